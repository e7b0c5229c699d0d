"""Arguments that several commands take."""

import glob
import os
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


def expanded(paths: list[Path]) -> list[Path]:
    """With patterns such as `*.csv` replaced by their files, which the shells of Windows leave to the program."""
    found = []
    for path in paths:
        pattern = "".join(part if part in "*?" else glob.escape(part) for part in str(path))
        found += (
            [path] if path.exists() else sorted(map(Path, glob.glob(os.path.expanduser(pattern)))) or [path]
        )
    return found
