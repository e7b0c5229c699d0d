"""TAM's `tam.mml`, timed inside R from the wide matrix that it takes."""

import os
import subprocess
from pathlib import Path

SCRIPT = """
suppressMessages(library(TAM))
wide <- read.csv(file("stdin"))
seconds <- system.time(fit <- tam.mml(wide, verbose = FALSE))[["elapsed"]]
cat(seconds, -fit$deviance / 2)
"""


def fit(frame):
    wide = frame.pivot(index="learner", columns="item", values="correct")
    command = [Path(os.environ["EIGM_PEERS"], "r", "bin", "Rscript"), "-e", SCRIPT]

    def run():
        done = subprocess.run(
            command, input=wide.to_csv(index=False), capture_output=True, text=True, check=True
        )
        seconds, log_likelihood = map(float, done.stdout.split()[-2:])
        return {"seconds": seconds, "check": log_likelihood}

    return run
