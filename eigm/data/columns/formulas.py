"""Text that a spreadsheet would run as a formula, made harmless in delimited files and restored from them."""

import pandas as pd

from eigm.data.columns import coded

# What a spreadsheet would run. Apostrophes already there count, so that the escape can be undone.
_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
_NUMBER_OR_DASH = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|-"


def escaped(text: pd.Series) -> pd.Series:
    """With an apostrophe before any text that a spreadsheet would take for a formula."""
    risky = text.str.match(_FORMULA)
    if not risky.any():
        return text
    return text.mask(risky & ~text.str.fullmatch(_NUMBER_OR_DASH), "'" + text)


def unescaped(table: pd.DataFrame) -> pd.DataFrame:
    """Less the apostrophes that writing put before formulas."""

    def unescape(text: pd.Series) -> pd.Series:
        return text.str.replace(f"^'({_FORMULA})", r"\1", regex=True)

    table = table.set_axis(unescape(pd.Series(table.columns, dtype="str")).array, axis=1)
    for position, (_, column) in enumerate(table.items()):
        text = coded.texts_of(column) if coded.is_coded(column) else column
        if text.dtype == "str" and text.str.startswith("'").any():
            table.isetitem(position, coded.respelled(column, unescape))
    return table
