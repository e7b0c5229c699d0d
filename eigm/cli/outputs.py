"""What a command may write over. A slip such as `-o *.csv` makes the first log the output."""

import gzip
import os
import stat
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TextIO

Kind = Literal["fit", "trace", "comparison", "report"]

# Columns that only an earlier result of each kind has.
MARKERS = {
    "trace": ({"p_correct"}, {"learner", "answers", "correct"}),
    "comparison": ({"model", "log_loss"},),
}
PEEKED_BYTES = 4 << 20


def check_output(output: Path | None, inputs: Sequence[Path], kind: Kind) -> None:
    """Refuse before the work what would fail after it, or would destroy an input, a log or a fit."""
    from eigm.data.write.replacing import descriptor_of

    if output is not None and (output.is_dir() or not output.resolve().parent.is_dir()):
        raise ValueError(f"cannot write {output}: it is a folder, or its folder does not exist")
    if output is None and kind != "trace":
        return
    check_not_an_input(output, inputs)
    if output is None or str(output) == "-" or not output.is_file() or descriptor_of(output) is not None:
        return
    if output.stat().st_size and (held := _other_content(output, kind)):
        raise ValueError(
            f"{output} holds {held}, not an earlier {kind}; delete it, or choose another name for the output"
        )


def check_not_an_input(output: Path | None, inputs: Sequence[Path]) -> None:
    target = _regular_file(output, sys.stdout)
    if target and any(
        (own := _regular_file(each, sys.stdin)) and os.path.samestat(target, own) for each in inputs
    ):
        raise ValueError(
            f"{output or 'standard output'} is also an input; choose another name for the output"
        )


def _regular_file(path: Path | None, standard: TextIO) -> os.stat_result | None:
    """Of a path, or for `-` of the standard stream, if that is a file."""
    with suppress(OSError, ValueError, AttributeError):
        found = os.fstat(standard.fileno()) if path is None or str(path) == "-" else path.stat()
        return found if stat.S_ISREG(found.st_mode) else None
    return None


def _other_content(path: Path, kind: Kind) -> str | None:
    """What a file holds, if that is a fit or a table and not of the `kind`."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if "eigm.npy" in archive.namelist():
            return None if kind == "fit" else "a saved fit"
    headers = _headers(path)
    if headers is None or any(own <= headers for own in MARKERS.get(kind, ())):
        return None
    return "a table"


def _headers(path: Path) -> set[str] | None:
    """A table's headers, from as little of it as will do. None if it is no table."""
    import pyarrow.parquet

    from eigm.data.read.files import header, json_lines, parquet, sequences, text, workbooks
    from eigm.data.read.files.sources import load
    from eigm.data.read.files.streams import GZIP_SIGNATURE
    from eigm.data.read.options import Options

    try:
        with path.open("rb") as file:
            packed = file.read(2) == GZIP_SIGNATURE
        with gzip.open(path) if packed else path.open("rb") as file:
            head = file.read(PEEKED_BYTES)
        if head.startswith(parquet.SIGNATURE) and not packed:
            return set(pyarrow.parquet.read_schema(path).names)
        if head.startswith((parquet.SIGNATURE, *workbooks.SIGNATURES)):
            return set(map(str, load(path, lambda _: False, Options()).frame.columns))
        head = text.whole_text(head if len(head) < PEEKED_BYTES else head[: head.rfind(b"\n") & ~1])[0]
        if json_lines.START.match(head) or sequences.START.match(head):
            return set()
        found = header.find_header(head, lambda _: False)
    except (ValueError, OSError, EOFError):  # what cannot be read here may still be somebody's data
        return None if path.suffix == ".eigm" else set()
    is_table = len(found.names) > 1 and head[found.end :].strip() and not head.lstrip().startswith(b"<")
    return set(found.names) if is_table else None
