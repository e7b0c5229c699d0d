"""A fit as text."""

from __future__ import annotations

import pandas as pd

from eigm.contract.estimates import SUFFIXES, Estimates, estimated_columns

MOST_ROWS = 20


class Summary(str):
    """Text that a notebook or a prompt shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def headline(fit: Estimates) -> str:
    record = fit.record
    if not record["answers"]:
        return f"{fit.model!r} from its fixed values and priors, with no log\nparams: population"
    lines = [
        f"{fit.model!r} fitted by {fit.method} to {record['answers']:,} answers of {record['learners']:,} learners",
        f"log-likelihood {fit.log_likelihood:.2f}, {'converged' if fit.converged else 'NOT converged'}",
    ]
    if fit.aic is not None:
        lines[1] += f", AIC {fit.aic:.2f}, BIC {fit.bic:.2f}"
    if "rhat" in record:
        lines.append(
            f"{record['chains']} chains of {record['draws']:,} draws: R-hat at most {record['rhat']:.3f}, "
            f"bulk effective sample size at least {record['ess']:,.0f}"
            + (f", {record['divergences']:,} divergences" if "divergences" in record else "")
        )
    tables = (f"{name} ({len(table):,} x {table.shape[1]})" for name, table in fit.params.items())
    return "\n".join([*lines, f"params: {', '.join(tables)}"])


def _shown(number: float) -> str:
    """Four decimals, unless they would leave fewer than two digits."""
    return f"{number:.2e}" if 0 < abs(number) < 0.001 else f"{number:.4f}"


def summarise(fit: Estimates) -> Summary:
    parts = [headline(fit).rpartition("\n")[0], *(f"Warning: {message}" for message in fit.warnings.values())]
    for name, table in fit.params.items():
        estimates = estimated_columns(table)
        if name == "population":
            row = table.iloc[0]
            columns = {
                suffix[1:] or "estimate": [row.get(e + suffix) for e in estimates]
                for suffix in ("", *SUFFIXES)
            }
            shown = pd.DataFrame(columns, estimates, dtype=float).dropna(axis=1, how="all")
        else:
            shown = table if len(estimates) <= 2 else table[estimates]
        parts.append(f"{name}\n{shown.to_string(max_rows=MOST_ROWS, float_format=_shown, na_rep='')}")
    return Summary("\n\n".join(parts))
