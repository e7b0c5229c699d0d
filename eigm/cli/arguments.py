"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="The answers.", show_default=False)]
TableOut = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", help="A .csv, .tsv, .parquet or .xlsx file. Without it, CSV on standard output."
    ),
]
Device = Annotated[
    Literal["cpu", "gpu"] | None, typer.Option(help="Where to compute. Without it, JAX chooses.")
]
Seed = Annotated[int, typer.Option(help="Sets everything random.")]


def check_output(output: Path | None, inputs: list[Path]) -> None:
    """Refuse before the work what would fail after it, or would overwrite an input."""
    if output is None:
        return
    if output.is_dir() or not output.resolve().parent.is_dir():
        raise ValueError(f"cannot write {output}: it is a folder, or its folder does not exist")
    if output.is_file() and any(each.is_file() and output.samefile(each) for each in inputs):
        raise ValueError(f"{output} is also an input; choose another name for the output")
