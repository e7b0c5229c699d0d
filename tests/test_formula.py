"""`GLMM(formula=...)`, against plain dense arithmetic, the paper's model and other programs' values."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, stats
from scipy.special import expit, log_expit

import eigm
from eigm.inference.crossed import precision
from eigm.inference.crossed.design import Design, Group
from eigm.inference.crossed.sites import Sites, matched
from eigm.models.formula.syntax import parse
from tests.conftest import new_labels

FULL = "correct ~ x * condition + (1 + x | learner) + (1 | item) + (1 | room)"


def school(learners=48, answers=16, items=12, seed=0):
    rng, learner = np.random.default_rng(seed), np.arange(learners).repeat(answers)
    item, x, room = rng.integers(items, size=len(learner)), rng.normal(size=len(learner)), learner % 6
    own = rng.normal(size=(2, learners))[:, learner]
    logit = own[0] + (0.5 + 0.7 * own[1]) * x + rng.normal(size=items)[item] + rng.normal(size=6)[room]
    columns = {"learner": learner, "item": item, "skill": item % 3, "room": room, "x": x}
    return pd.DataFrame(
        columns
        | {"condition": np.where(room % 2, "B", "A"), "correct": 1 * (rng.random(len(x)) < expit(logit))}
    )


@cache
def fitted(formula=FULL, method="ml"):
    return eigm.GLMM(formula=formula).fit(school(), method)


def terms_of(text):
    formula = parse(text)

    def names(terms):
        return " ".join(":".join(each.text for each in term) or "1" for term in terms)

    return [names(formula.fixed), *(f"{names(block)}|{g.name}" for g in formula.groups for block in g.blocks)]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("y ~ a * b", ["1 a b a:b"]),
        ("y ~ (a + b + c)^2 - a:b - 1", ["a b c a:c b:c"]),
        ("y ~ (a + b)^2:c", ["1 a:c b:c a:b:c"]),
        ("y ~ 0 + a / b + b:a", ["a a:b"]),
        ("y ~ (x - 1 | class) + (1 | a / b)", ["1", "x|class", "1|a", "1|a:b"]),
        ("y ~ (x || g) + (0 + z | g)", ["1", "1|g", "x|g", "z|g"]),
        ("y ~ `time on task` + I((a.b + 1e-3)^2) + offset(d)", ["1 time on task I((a.b + 0.001)^2)"]),
    ],
)
def test_formulas_expand_as_in_r(text, terms):
    assert terms_of(text) == terms


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("correct + x", "a formula is like"),
        ("correct ~ x + (1 | learner", "cannot be read"),
        ("correct ~ `x", "cannot be read"),
        ("correct ~ x + 1 | learner", "brackets"),
        ("correct ~ x^2", r"write I\(x\^2\)"),
        ("correct ~ I(x:x)", "colon"),
        ("correct ~ when", "holds dates"),
        ("correct ~ print(x)", "not supported"),
        ("correct ~ I(__import__('os'))", "not supported"),
        ("correct ~ (1 | item) + (x | item)", "same term twice"),
        ("correct ~ a*b*c*d*e*f*g*h*i", "more than 200 terms"),
        ("x ~ 1 + (1 | item)", "left side"),
        ("correct ~ correct + (1 | item)", "both sides"),
        ("correct ~ learner", "as a group"),
        ("correct ~ y + (1 | item)", "no column 'y'"),
        ("correct ~ (1 | school)", "no column 'school'"),
        ("correct ~ log(x)", "is not a finite number"),
        ("correct ~ log(condition)", "holds labels"),
        ("correct ~ C(condition, 'Z')", "names no level"),
        ("correct ~ gaps", "row 3, column 'gaps' is blank"),
        ("correct ~ (1 | one)", "only one level"),
        ("correct ~ (1 + one | item)", "follows from the other"),
        ("correct ~ C(x):C(item)", "too many levels"),
    ],
)
def test_bad_formulas_are_refused(text, message):
    frame = school().assign(one=1, when="2024-01-02", gaps=lambda own: own["x"].mask(own.index == 3))
    with pytest.raises(ValueError, match=message):
        eigm.GLMM(formula=text).fit(frame)


@given(st.integers(0, 10**6), st.lists(st.integers(1, 3), min_size=1, max_size=3), st.booleans())
def test_the_precision_is_that_of_the_dense_matrix(seed, widths, iterated):
    rng = np.random.default_rng(seed)
    groups = [
        Group(rng.permutation(40) % (9 - g), 9 - g, list(rng.normal(size=(k, 40))))
        for g, k in enumerate(widths)
    ]
    design, weights, roots = (
        Design(groups),
        rng.random(40),
        [np.tril(rng.normal(size=(k, k))) for k in widths],
    )
    z = np.hstack([np.eye(g.levels)[g.codes] * own[:, None] for g in groups for own in g.covariates])
    z = z @ linalg.block_diag(
        *(np.kron(root, np.eye(g.levels)) for g, root in zip(groups, roots, strict=True))
    )
    whole, vectors = z.T * weights @ z + np.eye(z.shape[1]), rng.normal(size=(z.shape[1], 2))
    with patch.multiple(precision, MOST_DENSE_ENTRIES=0 if iterated else 1e9, PROBED=1e-9):
        found = precision.Precision(design, design.gram(weights), roots)
        np.testing.assert_allclose(found.solve(vectors), np.linalg.solve(whole, vectors), atol=1e-4)
        assert found.log_determinant() == pytest.approx(np.linalg.slogdet(whole)[1])
        variances = np.diag(z @ np.linalg.solve(whole, z.T))
        np.testing.assert_allclose(found.variances(found.covariance()), variances, rtol=1e-5)


@given(st.floats(-4, 4), st.floats(0.01, 6), st.sampled_from([0, 0.5, 1]), st.sampled_from([1, 4]))
def test_a_site_matches_the_moments_of_its_answer(mean, variance, y, weight):
    logit = np.linspace(-25, 25, 20001)
    mass = stats.norm.pdf(logit, mean, variance**0.5) * np.exp(weight * (y * logit + log_expit(-logit)))
    centre = np.average(logit, weights=mass)
    site = Sites(np.zeros(1), np.zeros(1))
    for _ in range(6):
        spread = 1 / (1 / variance + site.precision)
        site = matched(site, spread * (mean / variance + site.pull), spread, np.array([y]), weight)
    assert spread * (mean / variance + site.pull) == pytest.approx(centre, abs=0.01)
    assert spread == pytest.approx(np.average((logit - centre) ** 2, weights=mass), rel=0.02)


def plain_laplace(frame, numbers):
    """`FULL`, from its weights, its four spreads and the correlation."""
    x, is_b = frame["x"].to_numpy(), (frame["condition"] == "B").to_numpy()
    weights, (sd, slope, of_item, of_room, correlation) = numbers[:4], numbers[4:]
    learner, item, room = (
        pd.get_dummies(frame[name]).to_numpy(float) for name in ("learner", "item", "room")
    )
    loadings = sd + slope * correlation * x, slope * np.sqrt(1 - correlation**2) * x
    z = np.hstack([*(learner * own[:, None] for own in loadings), of_item * item, of_room * room])
    base, y, u = (
        np.c_[1 + 0 * x, x, is_b, x * is_b] @ weights,
        frame["correct"].to_numpy(),
        np.zeros(z.shape[1]),
    )
    for _ in range(9):
        p = expit(base + z @ u)
        hessian = z.T * (p * (1 - p)) @ z + np.eye(len(u))
        u += np.linalg.solve(hessian, z.T @ (y - p) - u)
    return stats.bernoulli.logpmf(y, p).sum() - (u @ u + np.linalg.slogdet(hessian)[1]) / 2


def test_ml_is_the_maximum_of_a_plain_laplace_approximation_with_its_curvature():
    fit, frame = fitted(), school()
    rows = fit.table().query("table in ('fixed', 'spreads')")
    at, errors = rows["estimate"].to_numpy(), rows["estimate_se"].to_numpy()
    assert plain_laplace(frame, at) == pytest.approx(fit.log_likelihood, abs=1e-5)

    def slope(moves):
        return optimize.approx_fprime(moves, lambda own: plain_laplace(frame, at + errors * own), 1e-3)

    assert np.abs(slope(0 * at)).max() < 0.01
    covariance = np.linalg.inv(-optimize.approx_fprime(0 * at, slope, 1e-3))
    np.testing.assert_allclose(np.sqrt(np.diag(covariance)), 1, rtol=0.02)
    assert fit.aic == pytest.approx(18 - 2 * fit.log_likelihood)


@pytest.mark.parametrize("method", ["ml", "map"])
def test_random_probes_agree_with_inverting(method):
    frame, model = (
        school(400, 8, 300),
        eigm.GLMM(formula="correct ~ x + (1 | learner) + (1 | item) + (1 | room)"),
    )
    exact = model.fit(frame, method)
    with patch.multiple(precision, MOST_DENSE_ENTRIES=0, MOST_FACTORED=0):
        probed = model.fit(frame, method)
    assert 0 < abs(probed.log_likelihood - exact.log_likelihood) < 0.5
    one, other = (own.table().query("table in ('fixed', 'spreads')") for own in (exact, probed))
    assert ((one["estimate"] - other["estimate"]).abs() < 0.15 * one["estimate_se"]).all()
    np.testing.assert_allclose(one["estimate_se"], other["estimate_se"], rtol=0.05)


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({}, "correct ~ 0 + C(iteration) + (1 | learner)"),
        ({"trend": "linear", "slope": True}, "correct ~ I(iteration - 1) + (1 + I(iteration - 1) | learner)"),
        pytest.param(
            {"trend": "linear", "nodes": 9},
            "correct ~ I(iteration - 1) + (1 | learner)",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_papers_model_is_a_special_case(settings, formula):
    frame = eigm.simulate.growth(120, 25, seed=3)
    paper = eigm.GLMM(**settings).fit(frame, "ml")
    fit = eigm.GLMM(formula=formula, nodes=settings.get("nodes", 1)).fit(frame, "ml")
    assert fit.aic == pytest.approx(paper.aic, abs=2e-3)
    own, theirs = fit.params["spreads"].iloc[0], paper.params["population"].iloc[0]
    np.testing.assert_allclose(own[["sd", "sd_se"]], theirs[["sd", "sd_se"]], rtol=0.02)
    assert (fit.trace(frame)["ability"] - paper.trace(frame)["ability"]).abs().mean() < 0.05
    assert len(fit.params["learner effects"]) == 120


def test_results_do_not_depend_on_units_references_or_column_names():
    frame, fit = school(), fitted(method="map")
    other = frame.assign(x=2020 + frame["x"] / 10).rename(columns={"learner": "Student", "correct": "score"})
    formula = "score ~ x * C(condition, 'B') + (1 + x | Student) + (1 | item) + (1 | room)"
    again = eigm.GLMM(formula=formula).fit(other)
    np.testing.assert_allclose(again.predict(other), fit.predict(frame), atol=1e-3)
    assert again.contrast({"condition[A]:x": -0.1}).tolist() == pytest.approx(
        fit.contrast({"x:condition[B]": 1}).tolist(), abs=2e-3
    )


def test_a_far_origin_changes_nothing():
    frame, model = school(), eigm.GLMM(formula="correct ~ x + I(x^2) + (1 + x | item) + (1 | learner)")
    far = frame.assign(x=frame["x"] + 2020)
    pd.testing.assert_frame_equal(model.fit(far).trace(far), model.fit(frame).trace(frame), atol=1e-3)


def test_a_logs_own_count_is_read_and_a_term_that_is_no_number_is_refused():
    frame = school().assign(opportunity=lambda own: own.groupby(["learner", "skill"]).cumcount())
    fit = eigm.GLMM(formula="correct ~ log1p(opportunity)").fit(frame)
    late = frame[frame["opportunity"] > 2]
    pd.testing.assert_series_equal(fit.predict(late), fit.predict(frame)[late.index])
    with pytest.raises(eigm.DataError, match="row 5: the prediction is not a number"):
        fit.predict(frame.assign(opportunity=frame["opportunity"].mask(frame.index == 5, -1)))


def test_tables_and_contrasts():
    fit = fitted(method="map")
    assert list(fit.params) == [
        "fixed",
        "spreads",
        "learner effects",
        "item effects",
        "room effects",
        "items",
    ]
    assert fit.params["fixed"].index.tolist() == ["Intercept", "x", "condition[B]", "x:condition[B]"]
    assert fit.params["spreads"]["correlation"].dropna().index.tolist() == [("learner", "x")]
    assert {"Intercept", "x_se"} < set(fit.params["learner effects"])
    row = fit.params["fixed"].loc["condition[B]"]
    np.testing.assert_allclose(fit.contrast({"condition[B]": 1})[row.index], row)
    # Six rooms leave four degrees of freedom, and the prior a few more.
    assert 2.2 < (row["estimate_high"] - row["estimate"]) / row["estimate_se"] < 2.9
    assert "condition[B]" in fit.summary()


def test_counts_see_only_earlier_answers():
    frame = school()
    by_skill = frame.groupby(["learner", "skill"])["correct"]
    given = frame.assign(a=by_skill.cumcount(), b=np.log1p(by_skill.cumsum() - frame["correct"]))
    plain = eigm.GLMM(formula="correct ~ a + b + (1 | learner)").fit(given, "ml")
    fit = eigm.GLMM(formula="correct ~ opportunity + skill_successes + (1 | learner)").fit(frame, "ml")
    np.testing.assert_allclose(fit.params["fixed"], plain.params["fixed"], atol=1e-8)
    np.testing.assert_allclose(fit.predict(frame), plain.predict(given), atol=1e-8)


@pytest.mark.parametrize("finer", ["skill", "day"])
def test_a_learners_effects_are_inferred_as_a_full_filter_would(finer):
    frame = school(60, 24).assign(day=lambda own: own.index % 24 // 8)
    rng = np.random.default_rng(0)
    logit = rng.normal(size=60)[frame["learner"]] + rng.normal(size=(60, 3))[frame["learner"], frame[finer]]
    frame["correct"] = 1 * (rng.random(len(frame)) < expit(logit))
    fit = eigm.GLMM(formula=f"correct ~ 1 + (1 | learner / {finer})").fit(frame)
    (sd, within), intercept = fit.params["spreads"]["sd"], fit.params["fixed"]["estimate"].item()
    draws = intercept + sd * rng.normal(size=200_000) + within * rng.normal(size=(3, 200_000))
    own, mass, expected = frame[:24], np.ones(200_000), []
    for at, y in zip(own[finer], own["correct"], strict=True):
        expected.append(np.average(p := expit(draws[at]), weights=mass))
        mass *= p if y else 1 - p
    np.testing.assert_allclose(fit.predict(own), expected, atol=0.012)


@new_labels
def test_a_new_level_gets_the_average_and_a_new_room_its_spread():
    frame, fit = school()[:1].assign(correct=np.nan), fitted(method="map")
    a, b, new = (fit.trace(frame.assign(condition=own))["ability"].item() for own in "ABC")
    assert new == pytest.approx((a + b) / 2)
    assert fit.trace(frame.assign(room=99))["ability_sd"].item() > fit.trace(frame)["ability_sd"].item()


def test_terms_that_the_answers_cannot_settle_are_named():
    frame = school().assign(
        twice=lambda own: 2 * own["x"], sure=lambda own: own["correct"] * (own.index < 30)
    )
    with pytest.warns(eigm.DataWarning, match="left out twice"):
        fit = eigm.GLMM(formula="correct ~ x + twice + I(x + 1) + (1 | learner)").fit(frame, "ml")
    assert fit.aic == pytest.approx(fitted("correct ~ x + (1 | learner)").aic)
    model = eigm.GLMM(formula="correct ~ sure + (1 | learner) + (1 | noise)")
    with pytest.warns(eigm.BoundaryWarning, match="sure, the spread of Intercept by noise"):
        model.fit(frame := frame.assign(noise=frame.groupby("correct").cumcount() % 5), "ml")
    assert 0 < model.fit(frame).params["fixed"].loc["sure", "estimate"] < 8


def test_the_likelihood_ratio():
    small, large = fitted("correct ~ 1"), fitted("correct ~ x + (1 | learner)")
    share, test = school()["correct"].mean(), eigm.likelihood_ratio(large, small)
    statistic = 2 * (large.log_likelihood + len(school()) * stats.bernoulli.entropy(share))
    assert test.tolist() == pytest.approx([statistic, 2, stats.chi2.sf(statistic, 2)])
    for other, message in {
        fitted(method="map"): 'method="ml"',
        fitted("correct ~ (1 | item)"): "special case",
        fitted("correct ~ condition"): "special case",
        eigm.GLMM(formula="correct ~ 1").fit(school(seed=1), "ml"): "different answers",
    }.items():
        with pytest.raises(ValueError, match=message):
            eigm.likelihood_ratio(large, other)


def test_batches_and_comparisons():
    model, frame = eigm.GLMM(formula="correct ~ x + (1 | learner) + (1 | item)"), school()
    fits = eigm.fit_many(model, frame, group="condition")
    assert fits["B"].log_likelihood == pytest.approx(
        model.fit(frame.query("condition == 'B'")).log_likelihood
    )
    compared = eigm.compare(
        frame, {"full": model, "bare": eigm.GLMM(formula="correct ~ 1")}, test=0.3, resamples=0
    )
    assert (compared.best, compared.errors) == ("full", {})


@pytest.mark.slow
def test_nuts_agrees_with_the_default():
    frame, point = school(), fitted(method="map").table()
    fit = eigm.GLMM(formula=FULL).fit(frame, eigm.NUTS(draws=500))
    both = point.merge(fit.table(), on=["table", "parameter", "label"], suffixes=("", "_drawn"))
    assert len(both) == len(point)
    assert ((both["estimate"] - both["estimate_drawn"]).abs() < 0.6 * both["estimate_se"]).all()
    assert (both["estimate_se_drawn"] / both["estimate_se"]).between(0.75, 1.5).all()
    assert (fit.predict(frame) - fitted(method="map").predict(frame)).abs().mean() < 0.015
    assert fit.contrast({"x": 1})["estimate"] == pytest.approx(fit.params["fixed"].loc["x", "estimate"])
    data = fit.to_arviz(log_likelihood=True)
    assert data["log_likelihood"]["correct"].shape == (4, 500, 48)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*share no item")
@pytest.mark.parametrize(
    ("file", "formula", "log_likelihood", "spreads", "weights"),
    [
        (
            "classic/verbagg.csv",
            "correct ~ anger + gender + behaviour + situation + (1 | learner) + (1 | item)",
            -4075.700,
            [1.3395, 0.4952],
            {"anger": (0.0574, 0.0168), "gender[M]": (0.3206, 0.1916), "situation[self]": (-1.0553, 0.2105)},
        ),
        (
            "tutors/geometry.csv",
            "correct ~ opportunity + (1 + opportunity | learner) + (1 + opportunity | skill)",
            -2518.777,
            [0.618, 0.0362, 0.989, 0.0651],
            {"Intercept": (0.7529, 0.2572), "opportunity": (0.1095, 0.0241)},
        ),
        (
            "tutors/cloze.csv.gz",
            "correct ~ C(delay_group) + (1 | learner) + (1 | item)",
            -14527.565,
            [0.9849, 1.0211],
            {"delay_group[1]": (-0.1268, 0.1172), "delay_group[2]": (-0.4424, 0.1153)},
        ),
        (
            "tutors/statics.csv.gz",
            "correct ~ log1p(opportunity) + (1 + log1p(opportunity) | learner) + (1 + log1p(opportunity) | skill)",
            -94584.911,
            [],
            {},
        ),
        (
            "tutors/statics.csv.gz",
            "correct ~ log1p(opportunity) + (1 | learner) + (1 | item)",
            -81222.355,
            [0.758, 1.543],
            {},
        ),
    ],
)
def test_other_programs_values(real_data, file, formula, log_likelihood, spreads, weights):
    frame = pd.read_csv(real_data(file))
    fit = eigm.GLMM(formula=formula).fit(
        frame[frame["phase"] != "practice"] if "phase" in frame else frame, "ml"
    )
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=0.01)
    np.testing.assert_allclose(fit.params["spreads"]["sd"][: len(spreads)], spreads, rtol=0.02)
    for term, figures in weights.items():
        np.testing.assert_allclose(fit.params["fixed"].loc[term][:2], figures, rtol=0.02)
