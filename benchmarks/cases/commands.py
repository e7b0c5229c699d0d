"""What a user waits for: a whole process that reads a log, fits BKT and saves it."""

from benchmarks.cases.tracing import tutor
from benchmarks.harness import SAME_MODEL, Case, Side


def pybkt(target):
    return (Side("a pyBKT script", "commands:pybkt_script", {}, target, "pybkt", agreement=SAME_MODEL),)


def of_other_sizes(round):
    """Statics, and then logs that lack 5%, 10%, ... of its learners, for which the cache was not made."""
    return tutor("statics", percent_left_out=5 * round)(round)


CASES = [
    Case("command-bkt-statics", of_other_sizes, Side("eigm fit", "commands:eigm_command"), pybkt(1.5), 8),
    *(
        Case(
            f"script-bkt-{name}",
            tutor(name),
            Side("an eigm script", "commands:eigm_script"),
            pybkt(target),
            4,
        )
        for name, target in (("statics", 1), ("assistments", 1), ("geometry", None))
    ),
]
