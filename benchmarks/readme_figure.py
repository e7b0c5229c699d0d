"""Draw docs/growth.png, the growth curve of the demo's report."""

from matplotlib.figure import Figure

import eigm
from benchmarks.harness import ROOT

if __name__ == "__main__":
    figure = Figure((6, 3.4), layout="constrained")
    eigm.plot.growth_curve(eigm.DynamicRasch().fit(ROOT / "examples" / "growth.csv"), ax=figure.subplots())
    figure.savefig(ROOT / "docs" / "growth.png", dpi=110)
