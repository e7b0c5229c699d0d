"""A log's other columns, as numbers or as categories."""

import numpy as np
import pandas as pd

from eigm.contract.rows import numbers_in
from eigm.data.columns.cells import BLANK, BOOLEANS
from eigm.data.labels import Labels
from eigm.data.responses import Responses
from eigm.data.roles import LABEL_ROLES
from eigm.errors import DataError

FEW_LABELS = 1000  # up to which it is quicker to look at each than to try reading all as numbers


def _may_be_number(cell: object) -> bool:
    text = str(cell).strip().lower()
    return text in BOOLEANS or text in BLANK or not text[0].isalpha()


def numbers_unless_categories(log: Responses, column: str) -> np.ndarray | None:
    if column in LABEL_ROLES or isinstance((cells := log.column(column)).dtype, pd.CategoricalDtype):
        return None
    if (
        cells.dtype == "str"
        and len(distinct := cells.unique()) <= FEW_LABELS
        and not any(map(_may_be_number, distinct))
    ):
        return None
    try:
        return numbers_in(log, column)
    except DataError as error:
        if pd.to_numeric(cells.drop_duplicates(), errors="coerce").notna().mean() > 0.5:
            raise DataError(f"{error}; to take the column as categories, name it C({column})") from error
        return None


def level_order(log: Responses, column: str, levels: pd.Index) -> np.ndarray:
    """The levels' positions from the reference on: in a categorical's own order, else by number, else as text."""
    numbers = np.nan_to_num(pd.to_numeric(levels.to_numpy(object), errors="coerce"), nan=np.inf)
    keys = [levels.argsort().argsort(), numbers, levels == ""]
    if column not in LABEL_ROLES and isinstance(dtype := log.column(column).dtype, pd.CategoricalDtype):
        keys.append(Labels.of(dtype.categories).names.get_indexer(levels) % (len(dtype.categories) + 1))
    return np.lexsort(keys)
