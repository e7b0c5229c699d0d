"""`eigm fit`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from eigm.cli.arguments import Device, Files, Seed
from eigm.cli.options import reads_a_log, say
from eigm.cli.outputs import check_output
from eigm.cli.settings import parse_settings
from eigm.models.registry import MODELS, model_class

INDEX = "groups.csv"


@reads_a_log
def fit(
    files: Files,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where to save the fit; with --group, a new folder.")
    ],
    model: Annotated[str | None, typer.Option(help=f"One of {', '.join(MODELS)}.")] = None,
    formula: Annotated[
        str | None, typer.Option(help="A GLMM, such as 'correct ~ x + (1 | learner)'.")
    ] = None,
    method: Annotated[str, typer.Option(help="map, ml, em, nuts or slice.")] = "map",
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="A model's setting, such as k=0.4; none estimates it."
        ),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Fit each of this column's labels on its own.")
    ] = None,
    seed: Seed = 0,
    device: Device = None,
    dtype: Annotated[Literal["float64", "float32"], typer.Option(help="The search's precision.")] = "float64",
    *,
    read: Any,
) -> None:
    """Fit a model to a log and save it."""
    if model is None and formula is None:
        raise ValueError(f"give --model, one of {', '.join(MODELS)}; or --formula")
    if str(output) == "-":
        raise ValueError("a fit is saved to a file, not to standard output")
    if group is None:
        check_output(output, files, "fit")
    elif not output.resolve().parent.is_dir() or (
        output.exists() and (output.is_file() or any(output.iterdir()))
    ):
        raise ValueError(
            f"with --group, the output is a new or empty folder within an existing one, not {output}"
        )
    from eigm.inference.devices.choice import computing_on

    kind = model_class("glmm" if model is None else model)
    if formula is not None and kind.name != "glmm":
        raise ValueError(f"--formula is for the model glmm, not {kind.name}")
    chosen = kind(
        **parse_settings(kind, [*(settings or []), *[f"formula={formula}"] * (formula is not None)])
    )
    with computing_on(device):
        if group is None:
            fitted = chosen.fit(read(files), method, seed=seed, dtype=dtype)
            fitted.save(output)
            say(f"{fitted!r}\nsaved to {output}")
        else:
            from eigm.models.batches import fit_many

            _save_groups(
                fit_many(chosen, read(files, group=group), method, group=group, seed=seed, dtype=dtype),
                output,
            )


def _save_groups(fits: dict[str, Any], folder: Path) -> None:
    import pandas as pd

    from eigm.data.write.tables import write_table

    folder.mkdir(exist_ok=True)
    rows, digits = [], len(str(len(fits)))
    for number, (label, fitted) in enumerate(fits.items(), 1):
        if isinstance(fitted, Exception):
            rows.append({"group": label, "error": str(fitted)})
            continue
        # The number keeps names apart, whatever the file system makes of letter case and accents.
        name = re.sub("[^A-Za-z0-9]+", "-", f"{number:0{digits}}-{label}")[:60].strip("-") + ".eigm"
        fitted.save(folder / name)
        counts = {count: fitted.record[count] for count in ("answers", "learners")}
        figures = {"log_likelihood": fitted.log_likelihood, "converged": fitted.converged}
        rows.append({"group": label, "file": name, **counts, **figures})
    columns = ["group", "file", "answers", "learners", "log_likelihood", "converged", "error"]
    table = pd.DataFrame(rows, columns=columns).astype({"answers": "Int64", "learners": "Int64"})
    write_table(table, folder / INDEX)
    failed = int(table["error"].count())
    say(f"saved {len(fits) - failed:,} fits in {folder}, listed in {folder / INDEX}")
    if failed:
        raise ValueError(f"{failed:,} of {len(fits):,} groups could not be fitted; {INDEX} says why")
