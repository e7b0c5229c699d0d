"""`Rasch` and `KTIRT`."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import eigm
from eigm.data.simulate import mastery
from eigm.fitting import uncertainty
from tests.conftest import new_labels, repeated_rows

CHAIN = {"prior": 0.3, "learn": 0.2, "forget": 0.05}


def small_log():
    return mastery(6, 2, 3, items=4).rename(columns={"true_difficulty": "difficulty"})


@cache
def simulated_fit(method="map"):
    return eigm.KTIRT().fit(mastery(200, 4, 10, items=8), method)


def brute_force(answers, abilities, c0, gap):
    """For one sequence, the weight of each path of states `[abilities, paths]`, and the paths."""
    paths = np.array(list(product([0, 1], repeat=len(answers))))
    to_mastered = np.c_[
        np.full(len(paths), CHAIN["prior"]), np.where(paths[:, :-1], 1 - CHAIN["forget"], CHAIN["learn"])
    ]
    right = expit(abilities[:, None, None] - answers["difficulty"].to_numpy() + c0 + gap * paths)
    emitted = np.where(answers["correct"].to_numpy(), right, 1 - right)
    return (np.where(paths, to_mastered, 1 - to_mastered) * emitted).prod(axis=2), paths


@pytest.mark.parametrize("ability", ["shared", "per_skill"])
def test_likelihood_and_inferred_states_match_brute_force(ability):
    frame, abilities = small_log(), np.linspace(-6, 6, 601)
    fit = eigm.KTIRT(**CHAIN, c0=-0.7, gap=2.5, sd=0.9, ability=ability).fit(frame, "ml")
    traced, total = fit.trace(frame, smooth=True), 0
    for _, unit in frame.groupby(["learner"] if ability == "shared" else ["learner", "skill"]):
        chains = {
            skill: brute_force(answers, abilities, -0.7, 2.5) for skill, answers in unit.groupby("skill")
        }
        joint = (
            norm.pdf(abilities, 0, 0.9)
            * 0.02
            * np.prod([weight.sum(axis=1) for weight, _ in chains.values()], axis=0)
        )
        total += np.log(joint.sum())
        posterior, last = joint / joint.sum(), traced.loc[unit.index[-1]]
        mean = posterior @ abilities
        expected = [mean, np.sqrt(posterior @ abilities**2 - mean**2)] * 2
        assert last[
            ["ability", "ability_sd", "ability_smoothed", "ability_sd_smoothed"]
        ].tolist() == pytest.approx(expected, abs=1e-5)
        for skill, (weight, paths) in chains.items():
            smoothed = posterior @ (weight / weight.sum(axis=1, keepdims=True)) @ paths
            np.testing.assert_allclose(
                traced.loc[unit.index[unit["skill"] == skill], "learned_smoothed"], smoothed, atol=1e-5
            )
    assert fit.log_likelihood == pytest.approx(total, abs=1e-4)
    assert np.log(
        traced["p_correct"].where(frame["correct"] == 1, 1 - traced["p_correct"])
    ).sum() == pytest.approx(total, abs=1e-4)


@pytest.mark.slow
def test_without_abilities_and_items_it_is_bkt():
    frame = small_log().drop(columns=["item", "difficulty"])
    combined = eigm.KTIRT(**CHAIN, c0=logit(0.2), gap=logit(0.9) - logit(0.2), sd=0).fit(frame)
    plain = eigm.BKT(**CHAIN, guess=0.2, slip=0.1).fit(frame)
    assert combined.log_likelihood == pytest.approx(plain.log_likelihood)
    expected = plain.trace(frame, smooth=True).filter(regex="^(?!mastery)")
    pd.testing.assert_frame_equal(combined.trace(frame, smooth=True)[expected.columns], expected)


@pytest.mark.slow
def test_without_a_gap_it_is_rasch():
    frame = mastery(200, 4, 10, items=8)
    combined, rasch = eigm.KTIRT(**CHAIN, c0=0, gap=0).fit(frame, "ml"), eigm.Rasch().fit(frame, "ml")
    assert combined.log_likelihood == pytest.approx(rasch.log_likelihood, abs=1e-2)
    expected = rasch.trace(frame, smooth=True)
    pd.testing.assert_frame_equal(combined.trace(frame, smooth=True)[expected.columns], expected, atol=3e-3)


def test_lsat(real_data):
    wide = pd.read_csv(real_data("classic/LSAT.csv")).rename_axis("learner").reset_index()
    frame = wide.melt("learner", var_name="item", value_name="correct")
    difficulties = [-2.7300, -0.9986, -0.2399, -1.3065, -2.0994]
    fit = eigm.Rasch().fit(frame, "ml")
    assert fit.log_likelihood == pytest.approx(-2466.938, abs=1e-3)
    assert fit.params["population"]["sd"].item() == pytest.approx(0.7551, abs=5e-4)
    np.testing.assert_allclose(fit.params["items"]["difficulty"], difficulties, atol=5e-4)
    assert fit.aic == pytest.approx(2 * 2466.938 + 12, abs=0.01)
    np.testing.assert_allclose(eigm.Rasch().fit(frame).params["items"]["difficulty"], difficulties, atol=0.04)


@pytest.mark.slow
def test_em_never_falls_and_ends_where_direct_optimisation_does():
    direct, em = simulated_fit(), simulated_fit("em")
    assert np.diff(em.record["objective_path"]).min() > -1e-9
    assert em.record["objective"] == pytest.approx(direct.record["objective"], abs=1e-2)
    np.testing.assert_allclose(
        em.params["items"]["difficulty"], direct.params["items"]["difficulty"], atol=0.01
    )


@pytest.mark.slow
def test_errors_taken_table_by_table_are_near_those_of_the_full_hessian(monkeypatch):
    joint = simulated_fit().params
    monkeypatch.setattr(uncertainty, "JOINT_BUDGET", 0)
    separate = simulated_fit.__wrapped__().params
    for table, column in [
        ("items", "difficulty"),
        *(("skills", name) for name in ("c0", "c1", "learn", "prior")),
    ]:
        ratio = separate[table][f"{column}_se"] / joint[table][f"{column}_se"]
        assert ratio.between(0.7, 1.4).all(), column


@pytest.mark.slow
def test_simulated_parameters_and_spreads_are_recovered():
    frame = mastery(600, 20, 12, ability_sd=0.7, difficulty_sd=0.9, forget=0.03)
    fit, truth = eigm.KTIRT().fit(frame), pd.DataFrame(frame.attrs["skills"]).assign(forget=0.03)
    assert fit.params["population"][["sd", "difficulty_sd"]].iloc[0].tolist() == pytest.approx(
        [frame[truth].drop_duplicates().std() for truth in ("reference", "true_difficulty")], rel=0.06
    )
    assert (fit.params["skills"].loc[truth.index, truth.columns] - truth).abs().mean().max() < 0.05
    items, true = fit.params["items"], frame.groupby("item")["true_difficulty"].first()
    assert 0.88 < true.loc[items.index].between(items["difficulty_low"], items["difficulty_high"]).mean() <= 1
    assert fit.learners(frame)["ability"].corr(frame.groupby("learner")["reference"].first()) > 0.93


@pytest.mark.parametrize("model", [eigm.Rasch(), eigm.KTIRT()], ids=repr)
@pytest.mark.slow
def test_known_difficulties_are_kept_and_anchor_the_rest(model):
    frame = mastery(200, 4, 10, items=8)
    if isinstance(model, eigm.Rasch):  # a log without learning, which it would take for easier items
        frame["correct"] = np.random.default_rng(0).binomial(
            1, expit(frame["reference"] - frame["true_difficulty"])
        )
    true = frame.groupby("item")["true_difficulty"].first() + 5
    fit = model.fit(eigm.read(frame, difficulties=true[::2]))
    found = fit.params["items"]["difficulty"].loc[true.index]
    np.testing.assert_allclose(found[::2], true[::2])
    assert (found - true)[1::2].abs().mean() < 0.3
    assert fit.predict(frame).mean() == pytest.approx(frame["correct"].mean(), abs=0.02)


@pytest.mark.parametrize("model", [eigm.Rasch(), eigm.KTIRT()], ids=repr)
def test_separation(model):
    frame = mastery(200, 4, 10, items=8)
    frame.loc[frame["item"] == "Q01", "correct"] = 1
    frame.loc[0, "item"] = "once"
    assert model.fit(frame).params["items"]["difficulty"].abs().max() < 6
    with pytest.warns(eigm.BoundaryWarning, match="'once'.*'Q01'"):
        fit = model.fit(frame, "ml")
    assert np.isfinite(fit.trace(frame)).all(axis=None)
    if isinstance(model, eigm.KTIRT):
        inside = fit.params["items"]["difficulty"].drop(["once", "Q01"])
        np.testing.assert_allclose(
            inside.groupby(frame.groupby("item")["skill"].first()).mean(), 0, atol=1e-9
        )


@pytest.mark.slow
def test_intervals_still_cover_after_five_thousand_answers():
    frame = mastery(300, 2, 2500, items=20, forget=0.05).rename(columns={"true_difficulty": "difficulty"})
    frame["correct"] = np.random.default_rng(0).random(len(frame)) < expit(
        frame["reference"] - frame["difficulty"]
    )
    fit = eigm.KTIRT(**CHAIN, c0=0, gap=0, sd=0.8).fit(frame[:5000])
    learners = fit.learners(frame)
    error = (learners["ability"] - frame.groupby("learner")["reference"].first()) / learners["ability_sd"]
    assert 0.85 < (error.abs() < 1.645).mean() < 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("statics_by_learner", 0.83), ("assistments09", 0.777)])
@new_labels
def test_held_out_learners_are_predicted(real_data, name, least):
    frame = pd.read_csv(real_data(f"tutors/{name}.csv.gz"))
    train, test = frame[frame["split"] == "train"], frame[frame["split"] != "train"]
    assert roc_auc_score(test["correct"], eigm.KTIRT().fit(train).predict(test)) >= least


@pytest.mark.slow
@repeated_rows
def test_an_answer_listed_under_two_skills_does_not_predict_itself():
    rng = np.random.default_rng(0)
    frame = mastery(200, 4, 10, items=8).assign(correct=lambda frame: rng.integers(2, size=len(frame)))
    twice = pd.concat([frame, frame.assign(skill="other")]).sort_values(["learner", "order"])
    assert roc_auc_score(twice["correct"], eigm.BKT(forget=None).fit(twice).predict(twice)) < 0.53


def test_rasch_recovers_the_spread_and_covers_abilities_under_partial_credit():
    frame = mastery(200, 4, 10, items=8)
    chance = expit(frame["reference"] - frame["true_difficulty"])
    frame["correct"] = np.random.default_rng(0).binomial(5, chance) / 5
    fit, truth = eigm.Rasch().fit(frame, "em"), frame.groupby("learner")["reference"].first()
    assert fit.params["population"]["sd"].item() == pytest.approx(truth.std(), abs=0.04)
    learners = fit.learners(frame)
    assert (
        0.84
        < ((learners["ability"] - truth + truth.mean()).abs() < 1.645 * learners["ability_sd"]).mean()
        < 0.96
    )


@pytest.mark.slow
def test_items_that_two_skills_share_are_not_constrained_twice():
    frame = mastery(200, 4, 10, items=8)
    frame["skill"] = np.random.default_rng(0).choice(["a", "b"], len(frame))
    model = eigm.KTIRT(**CHAIN, gap=0)
    fits = [model.fit(rows, "ml") for rows in (frame, frame.drop(columns="order")[::-1])]
    assert fits[0].log_likelihood == pytest.approx(fits[1].log_likelihood, abs=1e-2)
    assert fits[0].log_likelihood >= eigm.Rasch().fit(frame, "ml").log_likelihood
    assert fits[0].record["parameters"] == 32 + 2


def test_a_fit_reads_the_roles_that_it_was_fitted_with():
    frame = mastery(200, 4, 10, items=8)
    rasch = eigm.Rasch().fit(frame)
    pd.testing.assert_series_equal(rasch.predict(frame.assign(difficulty=6.0)), rasch.predict(frame))
    with pytest.raises(eigm.DataError, match="no item column"):
        rasch.predict(frame.drop(columns="item"))
    fit = eigm.BKT(**CHAIN, guess=0.2, slip=0.1).fit(small_log().drop(columns="skill"))
    expected = fit.predict(small_log().drop(columns="skill"))
    pd.testing.assert_series_equal(fit.predict(small_log()), expected)
    np.testing.assert_allclose(fit.tracker().update(small_log())["p_correct"], expected)
    tracker = fit.tracker()
    live = [
        tracker.update(row.learner, row.correct, skill=row.skill)["p_correct"]
        for row in small_log().itertuples()
    ]
    np.testing.assert_allclose(live, expected)


def test_a_learners_abilities_by_skill_are_averaged():
    frame = small_log()
    fit = eigm.KTIRT(**CHAIN, c0=-0.7, gap=2.5, sd=0.9, ability="per_skill").fit(frame, "ml")
    last = fit.trace(frame).groupby([frame["learner"], frame["skill"]]).last().groupby("learner").mean()
    np.testing.assert_allclose(fit.learners(frame)[["ability", "mastery"]], last[["ability", "mastery"]])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*share no item:eigm.DataWarning")
def test_a_thousand_small_skills_do_not_inflate_the_gap():
    rng, place = np.random.default_rng(0), np.arange(50_000)
    learner, skill = place // 100, (place // 5) % 1000
    item, mastered = (
        3 * skill + rng.integers(3, size=len(place)),
        place % 5 + 1 >= rng.geometric(0.3, 10_000).repeat(5),
    )
    logit = rng.normal(0, 0.8, 500)[learner] - rng.normal(0, 0.8, 3000)[item] - 0.7 + 2 * mastered
    frame = pd.DataFrame(
        {"learner": learner, "skill": skill, "item": item, "correct": rng.logistic(size=len(place)) < logit}
    )
    skills = eigm.KTIRT().fit(frame).params["skills"]
    assert skills[["c0", "gap"]].mean().tolist() == pytest.approx([-0.7, 2], abs=0.6)


@pytest.mark.parametrize(
    ("shape", "ability"), [((1500, 1, 3), "shared"), ((400, 1, 10), "shared"), ((120, 4, 10), "per_skill")]
)
@pytest.mark.slow
def test_few_answers_for_each_ability_do_not_inflate_its_spread(shape, ability):
    frame = eigm.simulate.mastery(*shape, ability_sd=0.8)[["learner", "skill", "item", "correct"]]
    assert 0.3 < eigm.KTIRT(ability=ability).fit(frame).params["population"]["sd"].item() < 1.1
