"""What compiling adds to each model's first point fit: `python -m benchmarks.first_fits [model ...]`.

The target is less than importing jax and pandas takes. Each model and log has a process of its own.
"""

import subprocess
import sys
import time
import warnings


def measure(name, size):
    began = time.perf_counter()
    import jax  # noqa: F401
    import pandas  # noqa: F401

    importing = time.perf_counter() - began
    import numpy as np

    import eigm
    from benchmarks.cases.tracing import tutor
    from benchmarks.gpu import BY_SKILL, simulated
    from eigm.models.registry import model_class

    frame = simulated(name, 30) if size == "class" else tutor("statics")(0)
    if size == "statics" and name not in BY_SKILL:  # these models are made for known difficulties
        right = frame.groupby("item")["correct"].transform("mean").clip(0.02, 0.98)
        frame["difficulty"] = np.log(1 / right - 1)
    model, log, seconds = model_class(name)(), eigm.read(frame), []
    warnings.simplefilter("ignore", eigm.ConvergenceWarning)
    for _ in range(2):
        began = time.perf_counter()
        model.fit(log)
        seconds.append(time.perf_counter() - began)
    print(importing, *seconds)


def main():
    from eigm import MODELS

    print(f"{'':<24}  import   first  second   excess over import")
    ratios = []
    for size in ("class", "statics"):
        for name in sys.argv[1:] or MODELS:
            code = f"from benchmarks.first_fits import measure; measure({name!r}, {size!r})"
            importing, first, second = map(
                float, subprocess.check_output([sys.executable, "-c", code]).split()
            )
            ratios.append((first - second) / importing)
            figures = "".join(f"{each:>8.2f}" for each in (importing, first, second, ratios[-1]))
            print(f"{size:<9}{name:<15}{figures}" + "  MISSED" * (ratios[-1] >= 1), flush=True)
    sys.exit(max(ratios) >= 1)


if __name__ == "__main__":
    main()
