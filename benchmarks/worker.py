"""Times one side in a process of its own: `python -m benchmarks.worker module:function options logs...`."""

import json
import re
import resource
import sys
import time
from importlib import import_module
from pathlib import Path

import pandas as pd


def peak_megabytes() -> float:
    """Of this process or of a program that it ran, whichever is more."""
    # Unlike `resource`'s figure for this process, this one does not start at the parent's.
    found = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return max(int(found[1]), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


def main(target: str, options: str, *logs: str) -> None:
    module, name = target.split(":")
    side = getattr(import_module(f"benchmarks.sides.{module}"), name)
    seconds, checks = [], []
    for log in logs:
        run = side(pd.read_pickle(log) if log.endswith(".pkl") else pd.read_csv(log), **json.loads(options))
        began = time.perf_counter()
        check = run()
        seconds.append(time.perf_counter() - began)
        if isinstance(check, dict):  # the side timed itself
            seconds[-1], check = check["seconds"], check.get("check")
        checks.append(check() if callable(check) else check)
        del run, check
    print("\n" + json.dumps({"seconds": seconds, "checks": checks, "megabytes": peak_megabytes()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
