"""Logs without any learning, in which a careless summary finds some."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import eigm
from eigm.fitting import uncertainty
from eigm.report.findings import Findings, _may_be_sorted_by_skill

pytestmark = pytest.mark.slow


def course(rise, jitter, seed=0):
    """Constant abilities, and items whose difficulty changes by `rise` along a nearly fixed order."""
    rng = np.random.default_rng(seed)
    item = np.argsort(np.arange(40) + rng.normal(0, jitter, (25, 40)), axis=1)
    chance = expit(rng.normal(size=(25, 1)) - rise * (item / 39 - 0.5))
    columns = {"learner": np.repeat(np.arange(25), 40), "item": item, "correct": rng.binomial(1, chance)}
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()})


@pytest.mark.parametrize("budget", [uncertainty.JOINT_BUDGET, 0], ids=["full Hessian", "table by table"])
@pytest.mark.parametrize("rise", [3, -3])
def test_items_that_get_harder_or_easier_are_not_growth(rise, budget, monkeypatch):
    monkeypatch.setattr(uncertainty, "JOINT_BUDGET", budget)
    growth = Findings.of(eigm.read(course(rise, jitter=4))).growth
    assert growth.low < 0 < growth.high


def test_an_item_column_that_names_too_little_shows_no_growth():
    frame = course(-3, jitter=0)
    for item in ("quiz", frame["item"].where(frame["item"] % 2 == 0)):
        assert isinstance(Findings.of(eigm.read(frame.assign(item=item))).growth, str)


def test_rows_sorted_by_skill_show_no_growth_unless_a_column_says_that_is_their_order():
    frame = course(0, jitter=4).assign(skill=lambda rows: rows["item"] % 3)
    by_skill = frame.sort_values(["learner", "skill"])
    assert "sorted by skill" in Findings.of(eigm.read(by_skill)).growth
    for timed in frame, by_skill.assign(order=range(len(frame))):
        assert not _may_be_sorted_by_skill(eigm.read(timed))


def test_a_newcomer_who_gets_everything_right_is_not_behind():
    frame = eigm.simulate.growth(24, 40, seed=1)
    newcomer = frame[:5].assign(learner="new", correct=1)
    assert "new" not in Findings.of(eigm.read(pd.concat([frame, newcomer]))).learners.index[:10]


def test_stopping_after_three_right_answers_is_not_improvement():
    rng, rows = np.random.default_rng(0), []
    for learner, skill in np.ndindex(30, 10):
        run = 0
        while run < 3:
            rows.append((learner, skill, right := int(rng.random() < 0.55)))
            run = (run + 1) * right
    skills = Findings.of(eigm.read(pd.DataFrame(rows, columns=["learner", "skill", "correct"]))).skills
    assert (skills["gain_low"] > 0).all()
    assert (skills["verdict"] == "improving").sum() <= 1
