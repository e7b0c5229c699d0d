"""Delimited text files as tables of text."""

import csv
import gzip
import io
from collections.abc import Mapping
from pathlib import Path

import charset_normalizer
import pandas as pd

from eigm.data.roles import assign_roles
from eigm.errors import DataError

SEPARATORS = ",\t;|"
HEADER_SEARCH_LINES = 50


def read_file(path: Path, named: Mapping[str, str | None]) -> pd.DataFrame:
    """A file's rows, indexed from 0, with every cell as text."""
    try:
        raw = path.read_bytes()
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise DataError(f"{path} is not a text file")
    text = str(decoded)
    if not text.strip():
        raise DataError(f"{path} is empty")
    skipped, separator = _find_header(text, named)
    try:
        return pd.read_csv(io.StringIO(text), sep=separator, skiprows=skipped, dtype="str", na_filter=False)
    except pd.errors.ParserError as error:
        raise DataError(f"{path} is not a table: {str(error).strip()}") from error


def _find_header(text: str, named: Mapping[str, str | None]) -> tuple[int, str]:
    """The first line that holds the needed columns, and the separator with which it does."""
    failures = []
    for number, line in enumerate(text[: 1 << 20].splitlines()[:HEADER_SEARCH_LINES]):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator), [])
            try:
                assign_roles(cells, named)
            except DataError as error:
                failures.append((len(cells), error))
            else:
                return number, separator
    raise max(failures, key=lambda failure: failure[0])[1]
