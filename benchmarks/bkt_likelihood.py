"""BKT's maximum likelihood beside pyBKT's, over the skills where pyBKT's fit has `guess + slip < 1`."""

import io
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd

import eigm
from benchmarks.cases.tracing import FILES, tutor
from benchmarks.harness import PEERS, ROOT


def by_skill(model, frame):
    p = model.fit(frame, "ml").predict(frame)
    return np.log(p.where(frame["correct"] == 1, 1 - p)).groupby(frame["skill"]).sum()


def main():
    warnings.simplefilter("ignore", eigm.BoundaryWarning)
    met = True
    for name in FILES:
        frame = tutor(name)(0)
        command = [PEERS / "pybkt" / "bin" / "python", "-m", "benchmarks.sides.pybkt"]
        peer = subprocess.run(
            command, cwd=ROOT, input=frame.to_csv(), capture_output=True, text=True, check=True
        )
        table = pd.read_csv(io.StringIO(peer.stdout), index_col="skill")
        table = table.assign(
            eigm=by_skill(eigm.BKT(), frame), forgetting=by_skill(eigm.BKT(forget=None), frame)
        )
        total, gain = table[table["sound"]].sum(), table["forgetting"] - table["eigm"]
        met &= total["eigm"] >= total["pybkt"] and gain.min() > -1e-3
        print(
            f"{name}: {total['sound']:.0f} of {len(table)} skills; "
            f"pyBKT {total['pybkt']:.1f}, eigm {total['eigm']:.1f}, "
            f"with forgetting {total['forgetting']:.1f} (least gain of any skill {gain.min():.1e})"
        )
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
