"""Text that a spreadsheet would run as a formula, made harmless in delimited files and restored from them."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from eigm.data.columns.frames import with_text_changed

# What a spreadsheet would run. Apostrophes already there count, so that the escape can be undone.
_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
_NUMBER_OR_DASH = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|-"


# A spreadsheet that splits at semicolons honours quotes only at the start of its own cells. The closing quote then
# spoils a formula after a semicolon, unless more text lets the formula end first.
_AFTER_SEMICOLON = r"""(?=(?:'*\s*[=+\-@]).*[;"\r\n])"""


def escaped(text: pd.Series) -> pd.Series:
    """With an apostrophe before any text that a spreadsheet would take for a formula."""
    text = _replaced_after_semicolons(text, f";{_AFTER_SEMICOLON}", ";'")
    risky = text.str.match(_FORMULA)
    if not risky.any():
        return text
    return text.mask(risky & ~text.str.fullmatch(_NUMBER_OR_DASH), "'" + text)


def unescaped(table: pd.DataFrame) -> pd.DataFrame:
    """Less the apostrophes that writing put before formulas."""

    def unescape(text: pd.Series) -> pd.Series:
        if not _has_apostrophe(text):
            return text
        text = text.str.replace(f"^'({_FORMULA})", r"\1", regex=True)
        return _replaced_after_semicolons(text, f";'{_AFTER_SEMICOLON}", ";")

    table = table.set_axis(unescape(pd.Series(table.columns, dtype="str")).array, axis=1)
    return with_text_changed(table, range(table.shape[1]), unescape)


def _has_apostrophe(text: pd.Series) -> bool:
    """By the column's bytes, which is ten times as fast as cell by cell."""
    held = pa.array(text.array)
    held = held if isinstance(held, pa.ChunkedArray) else pa.chunked_array([held])
    return any(
        (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) == ord("'")).any() for chunk in held.chunks
    )


def _replaced_after_semicolons(text: pd.Series, pattern: str, new: str) -> pd.Series:
    rows = text.str.contains(r";'*\s*[=+\-@]").to_numpy()
    if rows.any():
        text = text.copy()
        text[rows] = [re.sub(pattern, new, cell, flags=re.DOTALL) for cell in text[rows]]
    return text
