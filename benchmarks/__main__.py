"""Time eigm beside its peers. A ratio is the peer's figure over ours, so above 1 eigm is ahead."""

import argparse
import pkgutil
import sys
from importlib import import_module

from benchmarks import cases, harness


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="run only the cases whose names start with one of these; or gpu"
    )
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    parser.add_argument(
        "--released", action="store_true", help="time the released eigm in place of the peers"
    )
    arguments = parser.parse_args()
    if arguments.names == ["gpu"]:
        sys.exit(0 if import_module("benchmarks.gpu").run("gpu") else 1)
    modules = [
        import_module(f"benchmarks.cases.{module.name}") for module in pkgutil.iter_modules(cases.__path__)
    ]
    chosen = [
        case
        for module in modules
        for case in module.CASES
        if case.name.startswith(tuple(arguments.names or [""]))
    ]
    if not chosen:
        parser.error("no case has such a name; see --list")
    if arguments.list:
        print("\n".join(case.name for case in chosen))
        return
    results = [harness.run(case.beside_release() if arguments.released else case) for case in chosen]
    sys.exit(0 if all(results) else 1)


main()
