"""A peer's side, once for each class. Splitting the log and building the peer's arrays are not timed."""

from importlib import import_module


def each_class(frame, side):
    module, name = side.split(":")
    fit = getattr(import_module(f"benchmarks.sides.{module}"), name)
    runs = [fit(part.reset_index(drop=True)) for _, part in frame.groupby("class")]

    def run():
        checks = [each() for each in runs]
        return lambda: sum(check() if callable(check) else check for check in checks)

    return run
