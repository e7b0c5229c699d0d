import numpy as np
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

import eigm
from eigm.contract.rows import numbers_in
from eigm.data.simulate import mastery
from eigm.fitting import problem
from eigm.scoring import tracing
from tests.conftest import new_labels

NAMES = ["prior", "learn", "guess", "slip"]
at_bounds = pytest.mark.filterwarnings("ignore::eigm.BoundaryWarning")


def plain_log(learners=400, skills=3, **settings):
    return mastery(learners, skills, 10, ability_sd=0, difficulty_sd=0, **settings)


def answers(*outcomes, skill="a"):
    rows = [(f"learner {i}", skill, y) for i, sequence in enumerate(outcomes) for y in sequence]
    return pd.DataFrame(rows, columns=["learner", "skill", "correct"])


def plain_log_likelihood(frame, prior, learn, guess, slip, forget=0):
    """Of one skill, with all its learners advancing together."""
    grid = frame.assign(t=frame.groupby("learner").cumcount()).pivot(
        index="t", columns="learner", values="correct"
    )
    known, total = prior, 0
    for y in grid.to_numpy():
        mastered, unmastered = (
            known * (1 - slip) ** y * slip ** (1 - y),
            (1 - known) * guess**y * (1 - guess) ** (1 - y),
        )
        total += np.nansum(np.log(mastered + unmastered))
        known = (mastered * (1 - forget) + unmastered * learn) / (mastered + unmastered)
    return total


def observed(fit, frame):
    p = fit.predict(frame)
    return np.log(p.where(frame["correct"] == 1, 1 - p))


def test_one_right_answer():
    frame = answers([1])
    row = eigm.BKT(prior=0.3, learn=0.1, guess=0.2, slip=0.1).fit(frame).trace(frame, smooth=True).iloc[0]
    expected = {
        "p_correct": 0.41,
        "mastery_before": 0.3,
        "mastery": 0.692683,
        "mastery_smoothed": 0.27 / 0.41,
    }
    expected |= {name.replace("mastery", "learned"): value for name, value in expected.items()}
    expected["proficiency"] = 0.2 + 0.7 * 0.692683
    assert row.to_dict() == pytest.approx(expected, abs=1e-6)


def test_maximum_likelihood_and_its_errors_match_a_plain_fit():
    frame = plain_log()
    fit = eigm.BKT().fit(frame, "ml")
    first = frame[frame["skill"] == "S1"]
    best = minimize(lambda x: -plain_log_likelihood(first, *expit(x)), logit([0.3, 0.2, 0.3, 0.1]), tol=1e-4)
    found = fit.params["skills"].loc["S1"]
    np.testing.assert_allclose(found[NAMES], expit(best.x), atol=1e-3)
    point, steps = found[NAMES].to_numpy(), 1e-4 * np.eye(4)

    def bend(a, b):
        return (
            sum(
                s * t * plain_log_likelihood(first, *(point + s * a + t * b))
                for s in (-1, 1)
                for t in (-1, 1)
            )
            / 4e-8
        )

    errors = np.sqrt(np.diag(np.linalg.inv([[-bend(a, b) for a in steps] for b in steps])))
    np.testing.assert_allclose(found[[f"{name}_se" for name in NAMES]], errors, rtol=0.01)
    assert fit.log_likelihood == pytest.approx(observed(fit, frame).sum())
    assert fit.aic == pytest.approx(2 * 12 - 2 * fit.log_likelihood)
    assert fit.bic == pytest.approx(np.log(len(frame)) * 12 - 2 * fit.log_likelihood)


@pytest.mark.slow
def test_simulated_parameters_spreads_and_intervals_are_recovered():
    frame = plain_log(300, 60, forget=0.05)
    fit, truth = eigm.BKT(forget=None).fit(frame), pd.DataFrame(frame.attrs["skills"]).assign(forget=0.05)
    skills = fit.params["skills"].loc[truth.index]
    assert (skills[truth.columns] - truth).abs().mean().max() < 0.035
    covered = [
        (skills[f"{name}_low"] < truth[name]) & (truth[name] < skills[f"{name}_high"]) for name in NAMES
    ]
    assert 0.88 < np.mean(covered) < 0.99
    np.testing.assert_allclose(fit.params["population"][[f"{name}_sd" for name in NAMES]], 0.4, atol=0.13)


def test_partial_credit_is_soft_evidence():
    frame = answers([0.3, 1, 0.7, 0], [0, 0.5])
    values = {"prior": 0.3, "learn": 0.2, "guess": 0.25, "slip": 0.1, "forget": 0.05}
    fit = eigm.BKT(**values).fit(frame)
    assert fit.log_likelihood == pytest.approx(plain_log_likelihood(frame, **values))
    mastered, unmastered = 0.3 * 0.9**0.3 * 0.1**0.7, 0.7 * 0.25**0.3 * 0.75**0.7
    assert fit.trace(frame)["mastery"][0] == pytest.approx(
        (mastered * 0.95 + unmastered * 0.2) / (mastered + unmastered)
    )


@pytest.mark.slow
def test_em_never_falls_and_ends_where_direct_optimisation_does():
    direct, em = (eigm.BKT().fit(plain_log(), method) for method in ("map", eigm.EM(starts=1)))
    assert len(em.record["objective_path"]) > 5
    assert np.diff(em.record["objective_path"]).min() > -1e-9
    assert em.record["objective"] == pytest.approx(direct.record["objective"], abs=1e-3)
    np.testing.assert_allclose(em.params["skills"][NAMES], direct.params["skills"][NAMES], atol=1e-3)


@pytest.mark.slow
def test_a_users_optimiser_and_priors():
    own, other = (
        eigm.BKT().fit(plain_log(), eigm.MAP(optimizer=each, starts=1)) for each in (None, optax.lbfgs())
    )
    assert other.log_likelihood == pytest.approx(own.log_likelihood, abs=1e-2)
    sure = eigm.BKT(priors={"guess": dist.Beta(4e5, 6e5)}).fit(plain_log())
    np.testing.assert_allclose(sure.params["skills"]["guess"], 0.4, atol=2e-3)
    with pytest.raises(ValueError, match="gues;"):
        eigm.BKT(priors={"gues": dist.Beta(2, 2)}).fit(plain_log())


def test_a_fit_that_runs_out_of_steps_says_so():
    with pytest.warns(eigm.ConvergenceWarning, match="max_steps"):
        assert not eigm.BKT().fit(plain_log(), eigm.MAP(max_steps=2)).converged


@at_bounds
def test_bounds_and_fixed_parameters_hold():
    skills = eigm.BKT(max_guess=0.15, max_slip=0.05).fit(plain_log(), "ml").params["skills"]
    assert skills["guess"].between(0.14, 0.15).all()
    assert (skills["slip"] <= 0.05).all()
    skills = eigm.BKT(slip=0.6).fit(plain_log(), "ml").params["skills"]
    assert (skills["slip"] == 0.6).all()
    assert (skills["guess"] < 0.4).all()
    assert "slip_se" not in skills
    with pytest.raises(ValueError, match="guess \\+ slip"):
        eigm.BKT(guess=0.6, slip=0.5)


@at_bounds
@pytest.mark.parametrize("method", ["map", "ml"])
def test_a_right_answer_never_counts_against_a_learner(method):
    fit = eigm.BKT().fit(answers(*[[1, 1, 1, 0, 0, 0]] * 30), method)
    assert fit.params["skills"].eval("guess + slip").item() < 1
    right, wrong = fit.trace(answers([1], [0]))["mastery"]
    assert right > wrong or (method == "ml" and right == wrong)


def test_a_skill_that_is_always_right():
    frame = answers([1] * 5)
    fit = eigm.BKT().fit(frame)
    assert fit.params["skills"][NAMES].iloc[0].between(0.001, 0.999).all()
    assert fit.trace(answers([1] * 5 + [0]))["mastery"].iloc[-1] > 0.2
    with pytest.warns(eigm.BoundaryWarning, match="of skill 'a'"):
        eigm.BKT().fit(frame, "ml")


@new_labels
def test_labels_are_not_patterns_and_unseen_ones_get_the_populations_values():
    skills, learners = ["a(b", "C++", "x.y", "xzy"], ["007", "7", "NA"]
    frame = pd.DataFrame(
        [(j, s, i % 2) for i, s in enumerate(skills) for j in learners],
        columns=["learner", "skill", "correct"],
    )
    fit = eigm.BKT().fit(frame)
    assert list(fit.params["skills"].index) == skills
    assert list(fit.learners(frame).index) == learners
    unseen = fit.trace(answers([1], skill="new"))["mastery_before"].item()
    assert unseen == pytest.approx(0.949 * expit(fit.params["population"]["prior_mean"].item()))
    with pytest.raises(eigm.DataError, match="no skill column"):
        fit.trace(frame.drop(columns="skill"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["map", "em"])
def test_features_are_recovered(method):
    rng = np.random.default_rng(0)
    size = (12, 3000)
    hint, effort = rng.random(size) < 0.3, rng.normal(10, 2, size)
    keen, rested = rng.normal(size=size[1]), rng.random(size) < 0.5
    known, correct = rng.random(size[1]) < expit(-1 + 0.8 * keen), np.empty(size, int)
    for t in range(size[0]):
        correct[t] = rng.random(size[1]) < expit(np.where(known, 2.2, -1.2) + 0.7 * hint[t])
        known = rng.random(size[1]) < np.where(
            known, 1 - expit(-3 + rested[t]), expit(-1.5 + 0.3 * (effort[t] - 10))
        )
    columns = {"learner": np.arange(size[1]), "correct": correct, "hint": np.where(hint, "yes", "no")}
    columns |= {"effort": effort, "keen": keen, "rested": rested.astype(int)}
    frame = pd.DataFrame({name: np.broadcast_to(column, size).ravel() for name, column in columns.items()})
    features = {"emission": ["hint"], "learn": ["effort"], "prior": ["keen"], "forget": ["C(rested)"]}
    fit = eigm.BKT(forget=None, features=features).fit(frame, method)
    weight = fit.params["features"]["weight"]
    assert weight["emission: hint=yes"] - weight["emission: hint=no"] == pytest.approx(0.7, abs=0.1)
    assert weight["forget: rested=1"] - weight["forget: rested=0"] == pytest.approx(1, abs=0.35)
    assert weight[["learn: effort", "prior: keen"]].tolist() == pytest.approx([0.3, 0.8], abs=0.12)
    assert fit.log_likelihood == pytest.approx(observed(fit, frame).sum())


@pytest.mark.slow
@pytest.mark.parametrize("model", [eigm.BKT(), eigm.KTIRT(features={"emission": ["successes"]})], ids=repr)
def test_a_log_in_several_blocks_gives_the_same_fit(model, monkeypatch):
    frame = mastery(150, 3, 10)
    whole = model.fit(frame)
    expected = whole.trace(frame, smooth=True)
    for module in (problem, tracing):
        monkeypatch.setattr(module, "BLOCK_ANSWERS", 1300)
    assert model.fit(frame).record["objective"] == pytest.approx(whole.record["objective"], abs=1e-2)
    pd.testing.assert_frame_equal(whole.trace(frame, smooth=True), expected, atol=1e-10)


@pytest.mark.slow
@at_bounds
@pytest.mark.parametrize(("name", "peer"), [("geometry.csv", -2431.6), ("assistments09.csv.gz", -156951.0)])
def test_the_likelihood_reaches_pybkts_and_forgetting_never_lowers_it(real_data, name, peer):
    frame = pd.read_csv(real_data(f"tutors/{name}"))
    skill = frame.filter(like="skill").iloc[:, 0]
    plain, forgetful = (observed(eigm.BKT(forget=forget).fit(frame, "ml"), frame) for forget in (0, None))
    assert plain.sum() >= peer
    assert (forgetful - plain).groupby(skill).sum().min() > -1e-3


def test_features_that_would_mislead_are_refused():
    frame = plain_log(20).rename(columns={"correct": "Outcome"})
    frame["seconds"] = np.where(frame.index % 3, frame.index.astype(str), "timeout")
    for name, cause in [
        ("correct", "outcome itself"),
        ("C(outcome)", "outcome itself"),
        ("seconds", "'timeout'"),
        ("age", "age"),
    ]:
        with pytest.raises(eigm.DataError, match=cause):
            eigm.BKT(features={"emission": [name]}).fit(frame)
    for features in ({"emission": 3}, {"emission": [["a"]]}, {"guess": ["a"]}, ["hint"]):
        with pytest.raises(ValueError, match="list of columns"):
            eigm.BKT(features=features)


def test_a_feature_of_booleans_is_the_same_from_a_file(tmp_path):
    frame = plain_log(20).assign(late=lambda frame: frame["order"] > 9)
    frame.to_csv(tmp_path / "log.csv", index=False)
    from_file, from_frame = (
        numbers_in(eigm.read(source), "late") for source in (tmp_path / "log.csv", frame)
    )
    np.testing.assert_array_equal(from_file, from_frame)
