"""The samplers. Beside a peer, the figure is seconds for each effective draw of the worst parameter."""

from benchmarks.harness import Case, Side, real
from eigm import simulate


def geometry(round):
    return real("tutors/geometry.csv")


def statics(round):
    return real("tutors/statics.csv.gz")


def cohort(round):
    return simulate.growth(644, 50, seed=round).drop(columns=["item", "reference"])


def ours(model, **settings):
    return Side("eigm", "sampling:per_effective_draw", {"model": model, **settings})


def to_the_end(method, **sampling):
    return Side("eigm", "sampling:whole_run", {"model": "kt-irt", "method": method, "sampling": sampling})


CASES = [
    Case(
        "bayes-bkt-geometry",
        geometry,
        ours("bkt", forget=None),
        (Side("StanBKT", "stan_bkt:per_effective_draw", target=10, environment="stan", rounds=1),),
        2,
    ),
    Case(
        "bayes-kt-irt-geometry",
        geometry,
        ours("kt-irt"),
        (Side("plain NumPyro", "plain_numpyro:kt_irt", {"iterations": 400}, target=10, rounds=1),),
        2,
    ),
    Case(
        "bayes-glmm-644",
        cohort,
        ours("glmm"),
        (Side("plain NumPyro", "plain_numpyro:glmm", {"iterations": 1000}, target=3, rounds=2),),
        3,
    ),
    Case(
        "bayes-statics-nuts", statics, to_the_end("nuts", warmup=200, draws=500, target_accept=0.95), rounds=1
    ),
    Case("bayes-statics-slice", statics, to_the_end("slice", warmup=200, draws=1500), rounds=1),
]
