"""The GLMM by maximum likelihood with Laplace's approximation, and the dynamic Rasch model."""

from benchmarks.cases.growth import cohort
from benchmarks.harness import SAME_MODEL, SAME_OBJECTIVE, Case, Side
from eigm import simulate

SLOPE = {"trend": "linear", "slope": True}


def ours(**settings):
    return Side("eigm", "ours:fit", {"model": "glmm", "method": "ml", **settings})


def gpboost(target=None, name="GPBoost", agreement=SAME_OBJECTIVE, **settings):
    return Side(name, "mixed_models:gpboost", settings, target, "gpboost", 6, agreement)


def glmm(rounds, **settings):
    return Side("glmm", "mixed_models:glmm_curve", settings, 3, "glmm", rounds)


def glmmtmb(rounds, **settings):
    return Side("glmmTMB", "mixed_models:glmmtmb", settings, needs="r", rounds=rounds)


def without_difficulties(round):
    return simulate.growth(644 + round, 50, items="shuffled", seed=round).drop(columns="difficulty")


CASES = [
    Case("glmm-644", cohort(644), ours(), (gpboost(5), glmm(3), glmmtmb(2)), 11),
    Case(
        "glmm-line-644",
        cohort(644),
        ours(trend="linear"),
        (gpboost(3, trend="linear"), glmm(11, trend="linear")),
        11,
    ),
    Case("glmm-6440", cohort(6440), ours(), (gpboost(5), glmm(2), glmmtmb(2))),
    Case(
        "glmm-slope-644",
        cohort(644),
        ours(**SLOPE),
        (
            gpboost(name="GPBoost, uncorrelated", agreement=SAME_MODEL, **SLOPE),
            glmm(6, **SLOPE),
            glmmtmb(2, **SLOPE),
        ),
    ),
    Case("glmm-trace-644", cohort(644), Side("eigm", "ours:predict", {"model": "glmm"})),
    Case("dynamic-rasch-644", cohort(644), Side("eigm", "ours:fit", {"model": "dynamic-rasch"})),
    Case(
        "dynamic-rasch-items-644", without_difficulties, Side("eigm", "ours:fit", {"model": "dynamic-rasch"})
    ),
]
