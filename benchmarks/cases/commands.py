"""What a user waits for: a whole process that reads Statics, fits BKT and saves it."""

from benchmarks.cases.tracing import tutor
from benchmarks.harness import Case, Side

CASES = [
    Case(
        "command-bkt-statics",
        lambda round: tutor("statics")(0),
        Side("eigm fit", "commands:eigm_fit"),
        (Side("a pyBKT script", "commands:pybkt_script", target=1, first_target=0.5),),
        rounds=8,
    )
]
