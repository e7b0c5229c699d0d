"""`eigm trace`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from eigm.cli.arguments import Device, Files, TableOut
from eigm.cli.options import reads_a_log, say
from eigm.cli.outputs import check_output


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
    device: Device = None,
    *,
    read: Any,
) -> None:
    """Write each answer with its prediction and the learner's state after it."""
    from eigm.inference.devices.choice import computing_on
    from eigm.models.load import load_fit

    check_output(output, [model, *files, *(history or [])], "trace")
    chosen = computing_on(device)  # an absent GPU is refused before a long read
    fitted = load_fit(model)
    log = read(files, fitted=fitted.scorer.reading, needs_outcomes=False)
    earlier = read(history, fitted=fitted.scorer.reading) if history else None
    with chosen:
        if learners:
            write(fitted.learners(log, earlier).reset_index(), output)
        else:
            _write_as_traced(fitted, log, earlier, smooth, output)


def _write_as_traced(fitted: Any, log: Any, earlier: Any, smooth: bool, output: Path | None) -> None:
    from eigm.data.write.streaming import rows_with_results
    from eigm.data.write.tables import write_parts
    from eigm.inference import progress
    from eigm.scoring.tracing import each_block

    whole = fitted.scorer.with_history(log, earlier)
    blocks = each_block(partial(fitted.scorer.trace_answers, smooth=smooth), whole)

    def parts() -> Iterator[Any]:
        done = 0
        for part in rows_with_results(log, whole.answer_of_row, blocks):
            yield part
            if output is not None:
                progress.report(f"{(done := done + len(part)):,} of {len(log):,} rows")

    with progress.showing("Tracing"):
        # A column whose decimal mark is in doubt stays text.
        write_parts(parts(), output, log.table.drop(columns=list(log.doubts), errors="ignore"), len(log))
    _say_written(len(log), output)


def write(table: Any, output: Path | None) -> None:
    from eigm.data.write.tables import write_table

    write_table(table, output)
    _say_written(len(table), output)


def _say_written(rows: int, output: Path | None) -> None:
    if output is not None:
        say(f"wrote {rows:,} rows to {output}")
