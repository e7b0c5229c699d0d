"""What fitting gives, and scoring reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.bank import Bank
from eigm.contract.params import Values
from eigm.contract.rows import Context
from eigm.data.responses import Responses
from eigm.errors import listed

Table = dict[str, np.ndarray]

TABLE_NAMES = {"": "population", "iteration": "curve", "time": "curve", "component": "skills"}

CONTRASTED = "feature"  # the dimension whose weights' covariance a fit keeps
SUFFIXES = ("_se", "_low", "_high")


def column_name(reported: str) -> str:
    """A derived value `x_` is shown as `x`, in place of that parameter."""
    return reported.removesuffix("_")


def estimated_columns(table: Iterable[str]) -> list[str]:
    return [column for column in table if not column.endswith(SUFFIXES)]


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    model: Any
    method: str
    context: Context
    draws: Values  # each [draws, ...]; a labelled one ends with the population's entry
    tables: Mapping[str, Table]  # by dimension, with "" for single numbers
    log_likelihood: float
    record: Mapping[str, Any]
    warnings: Mapping[str, str] = field(default_factory=dict)  # by their kinds in `errors.WARNINGS`
    extras: Values = field(default_factory=dict)  # arrays that scoring does not need
    training: Responses | None = None  # a Bayesian fit's log, for `to_arviz`; never saved
    bank: Bank = field(default_factory=Bank)

    @property
    def converged(self) -> bool:
        """Whether the search ended at an optimum, or the chains mixed."""
        return "convergence" not in self.warnings

    @property
    def params(self) -> dict[str, pd.DataFrame]:
        """The estimates as labelled tables. Single numbers are the one row of `"population"`.

        The context's fact "shown" may give a dimension's table its own "title", "index" and names of "columns".
        """
        named = {}
        for dim, table in sorted(self.tables.items(), key=lambda entry: entry[0] == ""):
            shown = self.context.facts.get("shown", {}).get(dim, {})
            index = _index(self.context.labels[dim], shown.get("index", [shown_dim(dim)])) if dim else None
            names = {
                old + end: new + end
                for old, new in shown.get("columns", {}).items()
                for end in ("", *SUFFIXES)
            }
            columns = {names.get(name, name): column for name, column in table.items()}
            named[shown.get("title") or TABLE_NAMES.get(dim, f"{dim}s")] = pd.DataFrame(
                columns, index, copy=True
            )
        if (
            "items" not in named
            and ("skills" in named or not self.record["answers"])
            and len(self.bank.items)
        ):
            named["items"] = self.bank.table[["answers"]].copy()
        return named

    def has_draws_of(self, column: str) -> bool:
        return f"derived {column}" in self.extras or column in self.draws

    def draws_of(self, column: str) -> np.ndarray:
        """A sampler's draws behind a column of `params`."""
        return self.extras[key] if (key := f"derived {column}") in self.extras else self.draws[column]

    @property
    def aic(self) -> float | None:
        """Akaike's criterion, for a fit by maximum likelihood."""
        return self._criterion(2)

    @property
    def bic(self) -> float | None:
        """The Bayesian information criterion, with the answers as the sample, for maximum likelihood."""
        return self._criterion(np.log(self.record["answers"]))

    def _criterion(self, price: float) -> float | None:
        count = self.record.get("parameters")
        return None if count is None else float(price * count - 2 * self.log_likelihood)


def shown_dim(dim: str) -> str:
    return "skill" if dim == "component" else dim


def _index(labels: pd.Index, names: list[str]) -> pd.Index:
    """With several `names`, each label holds as many parts, as in `learner | Intercept`."""
    if len(names) == 1:
        return labels.rename(names[0])
    return labels.str.split(" | ", n=len(names) - 1, expand=True, regex=False).set_names(names)


def counts_of(log: Responses) -> dict[str, Any]:
    """What a fit's record keeps of its log."""
    counts = {"answers": log.total_answers, "learners": log.total_learners, "dated": dict(log.dated)}
    reading = dict(log.reading)  # every process keeps the first one's, so that all have the same fit
    return counts | {"reading": log.processes.gather_json(reading)[0] if log.processes.count > 1 else reading}


def boundary_warning(names: list[str]) -> dict[str, str]:
    if not names:
        return {}
    count = f"{len(names):,} estimates are" if len(names) > 1 else "1 estimate is"
    return {"boundary": f'{count} at a bound: {listed(names)}. The default method, "map", keeps them finite'}
