"""A GPU beside the same machine's CPU, on simulated logs: `python -m benchmarks gpu`.

It prints how far the two agree, and then every model's time for one log and for a batch. Times leave out
compilation. `python -m benchmarks.gpu` rehearses it with small logs and the CPU on both sides.
"""

import time
import warnings

import numpy as np
import pandas as pd

import eigm
from eigm.inference.devices.choice import computing_on
from eigm.models.registry import MODELS, model_class

AGREEMENT = {"float64": 1e-4, "float32": 5e-3}  # the largest difference in a prediction
BATCH_AGREEMENT = 0.01  # in a class's log-likelihood
BATCH_TARGET = 20
# No model is begun later than this. Agreement has its own limit, so that compiling cannot crowd out the timings.
AGREEMENT_SECONDS, SECONDS = 200, 480
BY_SKILL = ("afm", "pfa", "best-lr", "rasch", "bkt", "kt-irt", "kt-irt-rich")
FIRST = ("bkt", "glmm", "kt-irt", "elo-growth")


def simulated(name, learners, seed=0):
    if name in BY_SKILL:
        return eigm.simulate.mastery(learners, 4, 10, seed=seed)[["learner", "skill", "item", "correct"]]
    return eigm.simulate.growth(learners, 40, seed=seed)[["learner", "difficulty", "correct"]]


def classes(name, count):
    """One log whose `class` column divides it into classes of 30."""
    frame = simulated(name, 30 * count)
    return eigm.read(frame.assign(**{"class": pd.factorize(frame["learner"])[0] // 30}))


def later_seconds(call):
    """The time of a second call, and its result."""
    call()
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def agrees(name, device):
    model, log = model_class(name)(), eigm.read(simulated(name, 100))
    expected, gaps = model.fit(log, device="cpu").predict(log, device="cpu"), {}
    for dtype in AGREEMENT:
        found = model.fit(log, device=device, dtype=dtype).predict(log, device=device)
        gaps[dtype] = np.abs(found - expected).max()
    met = all(gap <= AGREEMENT[dtype] for dtype, gap in gaps.items())
    print(
        f"{name:<14}" + "".join(f"{dtype} {gap:.1e}  " for dtype, gap in gaps.items()) + "DIFFERS" * (not met)
    )
    return met


def timed(name, device, learners, count):
    """The batch's speed-up, and whether its fits are the CPU's."""
    model, log, many = model_class(name)(), eigm.read(simulated(name, learners)), classes(name, count)
    single = [later_seconds(lambda on=on: model.fit(log, device=on))[0] for on in ("cpu", device)]
    (on_cpu, expected), (on_device, found) = [
        later_seconds(lambda on=on: eigm.fit_many(model, many, group="class", device=on))
        for on in ("cpu", device)
    ]
    met = all(
        abs(found[key].log_likelihood - fit.log_likelihood) <= BATCH_AGREEMENT
        for key, fit in expected.items()
    )
    times = "".join(f"{cpu:>9.3f}{own:>9.3f}{cpu / own:>7.1f}x" for cpu, own in (single, (on_cpu, on_device)))
    print(f"{name:<14}{times}" + "  DIFFERS" * (not met), flush=True)
    return on_cpu / on_device, met


def run(device, learners=25_000, count=1024, models=MODELS):
    """Print the figures, and return whether the devices agree and the best batch met its target."""
    try:
        computing_on(device)
    except ValueError as error:
        raise SystemExit(error) from None
    warnings.simplefilter("ignore", eigm.ConvergenceWarning)
    warnings.simplefilter("error", eigm.BatchWarning)  # a batch that fails would be timed as a quick one
    began, names = time.monotonic(), sorted(models, key=lambda name: name not in FIRST)

    def in_time(seconds):
        for name in names:
            if time.monotonic() - began < seconds:
                yield name
            else:
                print(f"{name:<14}skipped for time")

    print(f"The largest difference from the CPU's predictions, on the {device}")
    agreed = [agrees(name, device) for name in in_time(AGREEMENT_SECONDS)]
    print(f"\nSeconds on the cpu and the {device}, for {learners:,} learners and then for {count:,} classes")
    batches = [timed(name, device, learners, count) for name in in_time(SECONDS)]
    best = max((ratio for ratio, _ in batches), default=0)
    print(
        f"\nthe best batch is {best:.1f}x; target {BATCH_TARGET}x {'met' if best >= BATCH_TARGET else 'MISSED'}"
    )
    return all(agreed) and all(met for _, met in batches) and best >= BATCH_TARGET


if __name__ == "__main__":
    run("cpu", learners=100, count=8)
