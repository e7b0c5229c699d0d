"""One live update. The seconds are those of a single call: the median, or with "p99" the 99th percentile."""

from benchmarks.harness import Case, Side
from eigm import simulate


def practice(round):
    return simulate.mastery(50, seed=round)[["learner", "skill", "item", "correct"]]


def with_difficulties(round):
    return practice(round).assign(difficulty=lambda frame: frame["item"].factorize()[0] % 7 / 3 - 1)


def with_no_repeats(round):
    """No two answers have the same difficulty, so the tracker can reuse nothing that it made ready."""
    return practice(round).assign(difficulty=lambda frame: frame.index * 0.618 % 2 - 1)


def update(model, name="eigm", target=None, **options):
    return Side(name, "tracking:update", {"model": model, **options}, target, agreement=None)


def roster(**options):
    return Side("pyBKT Roster", "roster:update_state", options, None, "pybkt", 3, agreement=None)


CASES = [
    Case("tracker-bkt", practice, update("bkt"), (roster(),)),
    Case("tracker-elo-growth", with_difficulties, update("elo-growth")),
    Case("tracker-no-repeats", with_no_repeats, update("elo-growth")),
    Case("tracker-kt-irt", practice, update("kt-irt")),
    Case(
        "tracker-million-p99",
        practice,
        update("bkt", crowd=1_000_000, percentile=99),
        (update("bkt", "with 50 learners", 2 / 3, percentile=99), roster(percentile=99)),
        4,
    ),
    Case(
        "tracker-long-history",
        practice,
        update("bkt", earlier=10_000),
        (update("bkt", "no history", 2 / 3),),
        4,
    ),
    Case(
        "tracker-from-history",
        lambda round: simulate.mastery(10_000, seed=round),
        Side("eigm", "tracking:from_history", {"model": "bkt"}),
        rounds=3,
    ),
]
