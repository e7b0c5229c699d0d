"""The logistic and rating models on the two large tutor logs."""

from benchmarks.harness import SAME_MODEL, Case, Side, most_learners, real


def training(name):
    def log(round):
        frame = real(f"tutors/{name}.csv.gz")
        return most_learners(frame[frame["split"] == "train"].drop(columns="split"), "user_id", round)

    return log


def ours(model, **settings):
    return Side("eigm", "ours:fit", {"model": model, **settings})


SCIKIT_LEARN = (
    # Its default solver stops short of the optimum.
    Side("scikit-learn, default", "logistic:scikit_learn", target=2, rounds=3, agreement=SAME_MODEL),
    Side("scikit-learn, newton-cg", "logistic:scikit_learn", {"solver": "newton-cg"}),
    Side("scikit-learn, liblinear", "logistic:scikit_learn", {"solver": "liblinear"}, rounds=3),
)
LOGS = {"statics": training("statics_by_learner"), "assistments": training("assistments09")}

CASES = [
    *(Case(f"best-lr-{name}", log, ours("best-lr", penalty=1.0), SCIKIT_LEARN) for name, log in LOGS.items()),
    *(Case(f"best-lr-pooled-{name}", log, ours("best-lr")) for name, log in LOGS.items()),
    *(Case(f"{model}-statics", LOGS["statics"], ours(model), rounds=3) for model in ("afm", "pfa", "elo")),
]
