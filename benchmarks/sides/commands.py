"""Whole processes that read a CSV file, fit BKT and save it. The check is the saved fit's log-likelihood."""

import compileall
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

FOLDER = tempfile.TemporaryDirectory()
LOG, SAVED = Path(FOLDER.name, "log.csv"), Path(FOLDER.name, "fit")

EIGM = """
import sys
import eigm
eigm.BKT().fit(sys.argv[1]).save(sys.argv[2])
"""
PYBKT = """
import sys
import pandas as pd
from pyBKT.models import Model
log = pd.read_csv(sys.argv[1], dtype={"skill": str}).rename(columns={"learner": "user_id", "skill": "skill_name"})
model = Model(seed=0, num_fits=5)
model.fit(data=log.assign(order_id=range(len(log))))
model.save(sys.argv[2])
"""


def _process(frame, check, *arguments):
    # pyBKT takes skills' names for regular expressions, so both sides get them numbered.
    frame.assign(skill=frame["skill"].factorize()[0]).to_csv(LOG, index=False)
    settings = os.environ | {"EIGM_CACHE_DIR": str(Path(FOLDER.name, "cache"))}

    def run():
        subprocess.run([sys.executable, *arguments], env=settings, check=True, stdout=subprocess.DEVNULL)
        return check

    return run


def _ours(frame, *arguments):
    compileall.compile_dir(
        Path(find_spec("eigm").origin).parent, quiet=2
    )  # as pip does, and did for the peer

    def check():
        import eigm

        return eigm.load(SAVED).log_likelihood

    return _process(frame, check, *arguments)


def eigm_command(frame):
    """Its cache is empty in the first round, and later holds the code of the earlier rounds' logs."""
    return _ours(frame, "-m", "eigm", "fit", LOG, "--model", "bkt", "-o", SAVED)


def eigm_script(frame):
    """The library keeps no code on disk, so every round compiles."""
    return _ours(frame, "-c", EIGM, LOG, SAVED)


def pybkt_script(frame):
    def check():
        from benchmarks.sides.pybkt import log_likelihood_of_saved

        return log_likelihood_of_saved(SAVED, frame)

    return _process(frame, check, "-c", PYBKT, LOG, SAVED)
