"""`eigm trace`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from eigm.cli.arguments import Files, TableOut, check_output
from eigm.cli.options import reads_a_log, say, use_compilation_cache


@reads_a_log
def trace(
    model: Annotated[Path, typer.Argument(help="A fit saved by `eigm fit`.", show_default=False)],
    files: Files,
    output: TableOut = None,
    history: Annotated[
        list[Path] | None, typer.Option(help="Earlier answers, used and not reported.")
    ] = None,
    smooth: Annotated[bool, typer.Option("--smooth", help="Add columns that see the whole history.")] = False,
    learners: Annotated[bool, typer.Option("--learners", help="One row a learner, not an answer.")] = False,
    *,
    read: Any,
) -> None:
    """Write each answer with its prediction and the learner's state after it."""
    from eigm.api.load import load_fit

    check_output(output, [model, *files, *(history or [])])
    use_compilation_cache()
    fitted, log = load_fit(model), read(files)
    earlier = read(history) if history else None
    for role in ("item", "skill"):
        if (
            (held := getattr(log, role))
            and role in fitted.context.labels
            and not (role == "skill" and fitted.context.has_no_skills)
        ):
            unseen = len(held.names.difference(fitted.context.labels[role]))
            if unseen:
                say(f"{unseen:,} of {len(held):,} {role}s are new to the fit")
    if learners:
        write(fitted.learners(log, earlier).reset_index(), output)
    else:
        write(log.beside(fitted.trace(log, earlier, smooth=smooth)), output)


def write(table: Any, output: Path | None) -> None:
    from eigm.data.output import write_table

    write_table(table, output)
    if output is not None:
        say(f"wrote {len(table):,} rows to {output}")
