"""Knowledge tracing and IRT on two public logs, and on simulated ones of growing size."""

from benchmarks.harness import SAME_MODEL, Case, Side, most_learners, real
from eigm import simulate

FILES = {
    "statics": "tutors/statics.csv.gz",
    "assistments": "tutors/assistments09.csv.gz",
    "geometry": "tutors/geometry.csv",
}
ROLES = {"student": "learner", "user_id": "learner", "item_id": "item", "skill_id": "skill"}


def tutor(name, percent_left_out=1):
    def log(round):
        return most_learners(real(FILES[name]).rename(columns=ROLES), "learner", round, percent_left_out)

    return log


def as_a_matrix(round):
    """What TAM can take: each learner's first try at an item, and no item that is always right or always wrong."""
    frame = tutor("statics")(round).drop_duplicates(["learner", "item"])
    return frame[frame.groupby("item")["correct"].transform("nunique") > 1]


def simulated(learners):
    return lambda round: simulate.mastery(learners + round, 20, 10, seed=round)[
        ["learner", "skill", "item", "correct"]
    ]


def ours(side, model, **options):
    return Side("eigm", f"ours:{side}", {"model": model, **options})


def pybkt(side, target=None, agreement=SAME_MODEL):
    return (Side("pyBKT", f"pybkt:{side}", target=target, needs="pybkt", rounds=4, agreement=agreement),)


TAM = (Side("TAM", "tam:fit", target=10, needs="r", rounds=4, agreement=SAME_MODEL),)
FIVE_TIMES_PLAIN = Side("plain KTIRT", "ours:fit", {"model": "kt-irt"}, target=1 / 5, agreement=None)
CASES = [
    *(
        case
        for name in ("statics", "assistments")
        for case in (
            Case(f"bkt-{name}", tutor(name), ours("fit", "bkt"), pybkt("fit", 5)),
            Case(f"bkt-ml-{name}", tutor(name), ours("fit", "bkt", method="ml"), pybkt("fit", 5)),
            Case(f"bkt-predict-{name}", tutor(name), ours("predict", "bkt"), pybkt("predict", 20)),
            Case(f"kt-irt-{name}", tutor(name), ours("fit", "kt-irt"), pybkt("fit", 1, None)),
            Case(
                f"kt-irt-predict-{name}",
                tutor(name),
                ours("predict", "kt-irt"),
                pybkt("predict", agreement=None),
                3,
            ),
        )
    ),
    *(
        Case(f"kt-irt-rich-{name}", tutor(name), ours("fit", "kt-irt-rich"), (FIVE_TIMES_PLAIN,), 3)
        for name in ("statics", "assistments")
    ),
    Case("rasch-statics", as_a_matrix, ours("fit", "rasch"), TAM),
    Case("rasch-ml-statics", as_a_matrix, ours("fit", "rasch", method="ml"), TAM),
    *(
        Case(f"scale-{model}-{learners}", simulated(learners), ours("fit", model), rounds=3)
        for model in ("bkt", "kt-irt")
        for learners in (1100, 11000)
    ),
]
