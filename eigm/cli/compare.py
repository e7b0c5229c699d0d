"""The `eigm compare` command."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from eigm.cli.arguments import Device, Files, Seed
from eigm.cli.options import reads_a_log, say
from eigm.cli.outputs import check_output
from eigm.models.registry import model_class


@reads_a_log
def compare(
    files: Files,
    models: Annotated[
        str | None,
        typer.Option(
            metavar="A,B:METHOD", help="Such as bkt,kt-irt:slice. Without it, all that the log allows."
        ),
    ] = None,
    formulas: Annotated[
        list[str] | None, typer.Option("--formula", help="A GLMM to compare; it may be given several times.")
    ] = None,
    by: Annotated[Literal["learner", "time", "tail"], typer.Option(help="What to hold out.")] = "learner",
    test: Annotated[float | None, typer.Option(help="The share to hold out; 0.2 unless given.")] = None,
    folds: Annotated[
        str | None, typer.Option(metavar="N|COLUMN", help="Hold out folds of learners in turn.")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="True abilities, in logits.")
    ] = None,
    rank_by: Annotated[
        Literal["log_loss", "auc", "rmse"], typer.Option(help="Decides the best.")
    ] = "log_loss",
    resample: Annotated[Literal["learners", "answers"], typer.Option(help="For the intervals.")] = "learners",
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write the findings as a page.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the whole table here.")] = None,
    seed: Seed = 0,
    device: Device = None,
    *,
    read: Any,
) -> None:
    """Fit several models to the same rows, and score them on the same held-out answers."""
    from eigm.data.write.tables import write_table
    from eigm.evaluation import comparison
    from eigm.evaluation.trials import named_entries

    check_output(report, files, "report")
    check_output(output, files, "comparison")
    if report and output and report.resolve() == output.resolve():
        raise ValueError(f"--report and --output both name {report}")
    entries = (
        dict(named_entries([name for name in models.split(",") if name.strip()]))
        if models is not None
        else {}
    )
    glmm: Any = model_class("glmm")
    entries |= named_entries({text: glmm(formula=text) for text in formulas}) if formulas else {}
    compared = comparison.compare(
        read(files),
        entries or None,
        by=by,
        test=test,
        folds=int(folds) if folds and folds.isdecimal() else folds,
        reference=reference,
        rank_by=rank_by,
        resample=resample,
        seed=seed,
        device=device,
        progress=lambda name: say(f"fitting {name}"),
    )
    print(compared, flush=True)
    if output is not None:
        write_table(compared.table.reset_index(), output)
        say(f"wrote the table to {output}")
    if report is not None:
        from eigm.report.page import write_report

        write_report(compared, report, title=", ".join(file.name for file in files))
        say(f"wrote the report to {report}")
