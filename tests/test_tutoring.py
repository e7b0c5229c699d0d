"""Starting with no data, learning items, and choosing the next item."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.special import expit

import eigm
from eigm.models.registry import MODELS
from tests.conftest import new_labels
from tests.test_conformance import build, fitted
from tests.test_proficiency import tracing_fit
from tests.test_tracker import assert_same, live_log, one_by_one
from tests.variants import VARIANTS


def test_a_formula_needs_a_log():
    with pytest.raises(ValueError, match="fit it first"):
        build("glmm by formula").tracker()


def test_fixed_values_with_skills_kept_apart(tmp_path):
    model = eigm.BKT(prior=0.3, learn=0.1, guess=0.2, slip=0.1)
    tracker = model.tracker()
    rows = [tracker.update("ana", 1, **skill) for skill in ({"skill": "a"}, {"skill": "b"}, {})]
    assert [row["mastery"] for row in rows] == pytest.approx([0.692683] * 3)
    assert tracker.skills("ana").index.tolist() == ["a", "b", ""]
    tracker.save(tmp_path / "tracker.eigm")
    (other := model.tracker()).restore(eigm.load(tmp_path / "tracker.eigm").state("ana"))
    assert other.state("ana") == tracker.state("ana")


def test_what_is_not_fixed_comes_from_the_priors():
    found = eigm.BKT(slip=0.05, priors={"prior": dist.Beta(1, 4)}).tracker().fit.params["population"].iloc[0]
    assert found[["prior", "guess", "slip"]].tolist() == pytest.approx([0.2, 0.95 * expit(-0.8), 0.05])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[] if n in ("elo-growth", "pfa") else pytest.mark.slow)
        for n in [*MODELS, *VARIANTS]
        if n != "glmm by formula"
    ],
)
def test_every_model_starts_with_no_data(name):
    tracker, frame = build(name).tracker(), live_log()
    assert_same(one_by_one(tracker, frame), tracker.fit.trace(frame))  # which gives every difficulty
    unnamed = {"skill": "a", "time": 0, "hint": "none", "spread": 0}
    for y in (1, 1, 1, 1):
        strong, weak = tracker.update("strong", y, **unnamed), tracker.update("weak", 1 - y, **unnamed)
    assert strong["proficiency"] > weak["proficiency"] + 0.1
    assert tracker.skills("strong").loc["a", "proficiency"] == strong["proficiency"]


@pytest.mark.parametrize("model", [eigm.Rasch(), pytest.param(eigm.KTIRT(), marks=pytest.mark.slow)])
def test_difficulties_are_given_or_learned(model):
    rng, difficulty = np.random.default_rng(0), np.linspace(-2, 2, 12)
    items = np.concatenate([rng.permutation(12) for _ in range(200)])
    right = rng.logistic(size=len(items)) < rng.normal(size=200).repeat(12) - difficulty[items]
    frame = pd.DataFrame({"learner": np.arange(200).repeat(12), "item": items, "correct": right})
    bank = pd.DataFrame({"item": [0, 11, 5], "difficulty": [-2, 2, None]})
    tracker, scanned = model.tracker(items=bank), model.tracker(items=bank)
    assert_same(one_by_one(tracker, frame), scanned.update(frame))
    learned = tracker.items().rename(index=int).sort_index()
    assert learned["difficulty"][[0, 11]].tolist() == pytest.approx([-2, 2])
    assert (learned["answers"] == 200).all()
    assert np.std((learned["difficulty"] - difficulty)[1:-1]) < 0.25


def test_a_bank_tells_the_skills_of_items_that_no_log_has_had():
    bank = pd.DataFrame({"item": ["x", "y", "Q01"], "skill": ["b", "other", "c"], "difficulty": [1, None, 9]})
    first_day, later = eigm.BKT().tracker(items=bank), fitted("bkt").tracker(items=bank)
    assert (
        first_day.recommend("ana", first_day.fit.params["items"]).sort_index()["skill"].equals(bank["skill"])
    )
    with pytest.raises(eigm.DataError, match="skill= is missing"):
        first_day.update("ana", 1, item="z")
    assert (
        later.predict("ana", item="x") == later.predict("ana", item="Q01") == later.predict("ana", skill="b")
    )
    assert (
        len(later.recommend("ana", ["x", "y"])) == 2
    )  # with no warning of a new skill, here or for one answer
    assert 0 < later.predict("ana", item="y") < 1
    assert later.skills("ana").index[-1] == "other"
    rated = fitted("elo").tracker(items=bank)
    assert rated.predict("ana", item="x") == rated.predict("ana", difficulty=1)


def test_a_fits_items_move_as_far_as_their_errors_allow():
    fit = tracing_fit()
    tracker, item = fit.tracker(learn_items=True), fit.params["items"].iloc[0]
    p = tracker.update("ana", 0, item=item.name)["p_correct"]
    assert p == pytest.approx(fit.tracker().predict("ana", item=item.name))
    assert 0 < tracker.items().loc[item.name, "difficulty"] - item["difficulty"] < item["difficulty_se"] ** 2


@pytest.mark.parametrize(("goal", "column"), [("information", "information"), ("learning", "gain")])
def test_goals_are_what_answering_would_bring(goal, column):
    fit = tracing_fit()
    tracker, other = fit.tracker(), fit.tracker()
    tracker.update("ana", [1] * 10 + [0], skill=["S2"] * 10 + ["S3"], difficulty=0)
    before, ranked = tracker.state("ana"), tracker.recommend("ana", fit.params["items"], goal=goal)

    def worth(item, y):
        other.restore(before)
        row = other.update("ana", y, item=item)
        return row["proficiency"] if goal == "learning" else row["ability_sd"] ** -2

    expected = [
        p * worth(i, 1) + (1 - p) * worth(i, 0) - worth(i, None)
        for i, p in ranked[["item", "p_correct"]].values
    ]
    np.testing.assert_allclose(ranked[column], expected, atol=1e-9)
    assert (np.diff(expected) < 1e-9).all()
    assert ("S2" in set(ranked["skill"])) == (goal == "information")
    assert tracker.state("ana") == before


def test_goals_that_a_model_cannot_serve_are_refused():
    for name, goal, cause in [
        ("bkt", "information", "ability"),
        ("elo", "learning", "skills"),
        ("elo", "fun", "one of"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fitted(name).tracker().recommend("ana", ["Q01"], goal=goal)
    tracker = fitted("elo").tracker()
    bank = {"easy": -9, "even": tracker.state("ana")["ability"], "hard": 9}
    assert tracker.recommend("ana", bank, goal="information")["item"].iloc[0] == "even"


@new_labels
def test_ties_fall_at_random_and_seen_items_can_be_left_out():
    fit = fitted("bkt")
    tracker, bank = fit.tracker(), fit.params["items"]

    def best(learner, **options):
        return tracker.recommend(learner, bank, **options)["item"].tolist()

    assert best("ana") == best("ana") != best("ana", seed=1)
    assert len({best(learner)[0] for learner in range(30)}) == len(bank) / 4  # all of the best skill's
    tracker.update("ana", [1, None], item=["Q01", "Q02"])
    tracker.update("ana", 0, item="Q03")
    tracker.predict("ana", item="Q04")
    (moved := fit.tracker()).restore(tracker.state("ana"))
    assert set(best("ana")) - set(best("ana", exclude_seen=True)) == {"Q01", "Q03"}
    assert moved.recommend("ana", ["Q01", "Q03"], exclude_seen=True).empty
