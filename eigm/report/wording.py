"""The findings in plain words."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd
from scipy.special import expit

from eigm.errors import listed
from eigm.evaluation.comparison import Comparison
from eigm.report.findings import NOT_LEARNED, Findings

NAMED = 5
ENOUGH_ANSWERS = 5  # to be named in a finding
LONGEST_NAME = 120


class Statement(NamedTuple):
    """A finding, the labels that it names, and the section that backs it."""

    section: str
    headline: str
    detail: str
    named: tuple[tuple[str, str], ...] = ()


def name(label: object) -> str:
    text, half = str(label) or "(blank)", LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def statements(comparison: Comparison, findings: Findings) -> list[Statement]:
    said = [_best_model(comparison), _growth(findings)]
    if findings.items is not None:
        detail = "Difficulty allows for who answered, so it need not follow the share right."
        said.append(Statement("items", "The hardest items", detail, _first(findings.items)))
    if findings.skills is not None:
        said.append(_skills(findings.skills))
    if len(findings.learners) > 1:
        when = (
            "over the whole log"
            if isinstance(findings.growth, str)
            else "beside others who have answered as often"
        )
        detail = f"They have the lowest estimated ability {when}, allowing for what they were asked."
        named = _first(findings.learners.head(len(findings.learners) // 2))
        said.append(Statement("learners", "The learners furthest behind", detail, named))
    return said


def _best_model(comparison: Comparison) -> Statement:
    best, rivals = comparison.best, comparison.rivals
    row, ran = comparison.table.loc[best], len(comparison.fold_fits)
    if ran == 1:
        headline, detail = f"Only {best} was scored", "There is no other model to set it against."
    elif rivals:
        headline = f"{best} predicts best, but its lead is not clear"
        detail = f"Its lead over {listed(rivals)} could be chance."
    else:
        headline = f"{best} predicts best, and its lead is clear"
        detail = f"Its lead over {'the' if ran == 2 else 'every'} other model is more than chance explains."
    if pd.notna(row["auc"]):
        detail += (
            " Given one right and one wrong answer that it had not seen, it tells which is which "
            f"{row['auc']:.0%} of the time; a coin would get 50%."
        )
    if not row["converged"]:
        detail += " Its fit did not converge, so treat its figures with care."
    return Statement("models", headline, detail)


def _growth(findings: Findings) -> Statement:
    if isinstance(findings.growth, str):
        return Statement("", "This log cannot show growth", findings.growth)
    mean, low, high = findings.growth
    detail = (
        f"From their own first answer to their last, learners' ability changed by {mean:+.2f} logits on "
        f"average (95% interval {low:+.2f} to {high:+.2f})."
    )
    if not (low > 0 or high < 0):
        return Statement("growth", "There is no clear sign of growth", detail)
    detail += f" That turns a 50% chance of a right answer into {expit(mean):.0%}."
    return Statement("growth", "Learners are improving" if mean > 0 else "Learners are losing ground", detail)


def _skills(skills: pd.DataFrame) -> Statement:
    stuck = skills[skills["verdict"] == NOT_LEARNED]
    tally = ", ".join(f"{verdict} ({count:,})" for verdict, count in skills["verdict"].value_counts().items())
    if (skills["verdict"] == "too few answers").all():
        return Statement(
            "skills", "There are too few answers to judge the skills", f"Skills by verdict: {tally}."
        )
    if stuck.empty:
        return Statement("skills", "No skill is clearly going unlearned", f"Skills by verdict: {tally}.")
    headline = "1 skill shows" if len(stuck) == 1 else f"{len(stuck):,} skills show"
    named = tuple(
        (name(skill), f"{row['early']:.0%} right early, {row['late']:.0%} late")
        for skill, row in stuck.head(NAMED).iterrows()
    )
    detail = "The same learners do no better in the later half of their practice than in the earlier."
    return Statement("skills", f"{headline} no sign of learning", detail, named)


def _first(table: pd.DataFrame) -> tuple[tuple[str, str], ...]:
    """The first rows that rest on enough answers."""
    sure = table[table["answers"] >= min(ENOUGH_ANSWERS, table["answers"].max())]
    return tuple(
        (name(label), f"{row['correct']:.0%} right of {row['answers']:,.0f}")
        for label, row in sure.head(NAMED).iterrows()
    )
