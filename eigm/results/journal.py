"""Answers as a store keeps them, with their keywords as JSON values, and as a log again."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.estimates import Estimates
from eigm.data.labels import label_text
from eigm.data.responses import AS_READ, IN_ORDER, Responses
from eigm.data.roles import KEYS, ROLES
from eigm.errors import DataError
from eigm.scoring.arrival import arrival_order
from eigm.scoring.keywords import read_number
from eigm.scoring.store import Taken

OWN = ("learner", "correct", "answer_id")


class Keeper:
    """Decides what is kept of an answer's columns, so that the next fit can read them and is not misled."""

    def __init__(self, fit: Estimates) -> None:
        self._fit = fit

    @cached_property
    def _estimated(self) -> dict[str, float]:
        """The difficulties that are the fit's own work."""
        found = self._fit.params.get("items", pd.DataFrame()).get("difficulty", pd.Series())
        return found[self._fit.bank.table["difficulty"].reindex(found.index).isna()].to_dict()

    def kept(self, columns: Mapping[Any, Any]) -> dict[str, Any]:
        own = {str(name): _as_json(value) for name, value in columns.items() if name not in OWN}
        for role in ("difficulty", "time"):
            if own.get(role) is not None and not self._is_usable(role, own):
                own[f"unused_{role}"] = own.pop(role)
        return own

    def _is_usable(self, role: str, columns: Mapping[str, Any]) -> bool:
        try:
            number = read_number(role, columns[role])
        except DataError:
            return False
        # An estimate that comes back with a recommended item would pass for known, and never be estimated again.
        estimate = self._estimated.get(label_text(columns.get("item"))) if role == "difficulty" else None
        return estimate is None or not (
            "own_items" in self._fit.context.constants or np.isclose(number, estimate)
        )


def _as_json(value: Any) -> Any:
    if type(value) in (str, int, bool):
        return value
    if pd.isna(value) is True:
        return None
    if isinstance(value, date | np.datetime64):
        return pd.Timestamp(value).isoformat()
    if isinstance(value, float | np.number | np.bool_):
        return np.asarray(value).item()
    return str(value)


def taken_from(log: Responses, ids: np.ndarray, keeper: Keeper) -> Iterator[Taken]:
    """The log's answers that have an outcome, as they arrived."""
    roles = [role for role in ROLES if getattr(log, role) is not None]
    others = [name for name in log.table.columns.unique() if name not in [*log.roles.values(), *ROLES]]
    table = pd.DataFrame({role: log.column(role).array for role in roles})
    table[others] = log.table_of_answers(others).set_axis(table.index)
    for role in (role for role in KEYS if log.dated.get(role)):
        table[role] = pd.to_datetime(table[role], unit="D").dt.round("us")
    order = arrival_order(log)
    order = order[~np.isnan(log.correct[order])]
    for row, answer_id in zip(table.take(order).to_dict("records"), ids[order].tolist(), strict=True):
        yield Taken(row["learner"], row["correct"], answer_id, keeper.kept(row))


def as_log(answers: Sequence[Taken]) -> pd.DataFrame:
    """A table that `eigm.read` takes as it stands, with `order` counting the answers as they arrived."""
    own = pd.DataFrame([answer[:3] for answer in answers], columns=list(OWN)).replace(
        {"answer_id": {"": None}}
    )
    own["order"] = np.arange(1, len(own) + 1)
    table = pd.DataFrame([answer.columns for answer in answers], dtype=object).drop(
        columns="order", errors="ignore"
    )
    table = table.dropna(axis=1, how="all").infer_objects()
    flags = [name for name in table if pd.api.types.infer_dtype(table[name]) == "boolean"]
    table[flags] = table[flags].astype(float)  # so that blanks among them leave numbers
    log = pd.concat([own.astype({"learner": "str", "correct": float, "answer_id": "str"}), table], axis=1)
    log.attrs[AS_READ] = IN_ORDER
    return log
