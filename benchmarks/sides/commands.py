"""Whole processes. The first of ours begins with an empty compilation cache."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = tempfile.TemporaryDirectory()
LOG, SAVED = Path(FOLDER.name, "log.csv"), Path(FOLDER.name, "fit")

PYBKT = """
import sys
import pandas as pd
from pyBKT.models import Model
log = pd.read_csv(sys.argv[1], dtype={"skill": str}).rename(columns={"learner": "user_id", "skill": "skill_name"})
model = Model(seed=0, num_fits=5)
model.fit(data=log.assign(order_id=range(len(log))))
model.save(sys.argv[2])
"""


def _process(frame, *command):
    frame.to_csv(LOG, index=False)
    settings = os.environ | {"EIGM_CACHE_DIR": str(Path(FOLDER.name, "cache"))}
    return lambda: subprocess.run(command, env=settings, check=True, capture_output=True)


def eigm_fit(frame):
    compileall.compile_dir(Path(__file__).parents[2] / "eigm", quiet=2)  # as pip does, and did for the peer
    return _process(frame, sys.executable, "-m", "eigm", "fit", LOG, "--model", "bkt", "-o", SAVED)


def pybkt_script(frame):
    return _process(frame, Path(os.environ["EIGM_PEERS"], "pybkt", "bin", "python"), "-c", PYBKT, LOG, SAVED)
