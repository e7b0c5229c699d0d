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
    return Side("eigm", "sampling:per_effective_draw", {"model": model, **settings}, agreement=None)


def peer(name, function, target, needs=None, **options):
    """Its check is an effective sample size, so there is nothing to agree on."""
    return Side(name, function, options, target, needs, rounds=2, agreement=None)


def to_the_end(method, **sampling):
    return Side(
        "eigm",
        "sampling:whole_run",
        {"model": "kt-irt", "method": method, "sampling": sampling},
        agreement=None,
    )


CASES = [
    Case(
        "bayes-bkt-geometry",
        geometry,
        ours("bkt", forget=None),
        (peer("StanBKT", "stan_bkt:per_effective_draw", 10, "stan"),),
        2,
    ),
    Case(
        "bayes-kt-irt-geometry",
        geometry,
        ours("kt-irt"),
        (peer("plain NumPyro", "plain_numpyro:kt_irt", 10, iterations=400),),
        2,
    ),
    Case(
        "bayes-glmm-644",
        cohort,
        ours("glmm"),
        (peer("plain NumPyro", "plain_numpyro:glmm", 3, iterations=1000),),
        3,
    ),
    Case(
        "bayes-statics-nuts", statics, to_the_end("nuts", warmup=200, draws=500, target_accept=0.95), rounds=1
    ),
    Case("bayes-statics-slice", statics, to_the_end("slice", warmup=200, draws=1500), rounds=1),
]
