"""eigm's samplers, from a DataFrame to a fit. The check is the smallest bulk effective sample size."""

import time

from benchmarks.sides.released import model_class
from eigm.inference.methods import METHODS


def per_effective_draw(frame, model, **settings):
    def run():
        began = time.perf_counter()
        size = model_class(model)(**settings).fit(frame, "nuts").record["ess"]
        return {"seconds": (time.perf_counter() - began) / size, "check": size}

    return run


def whole_run(frame, model, method, sampling):
    """The time of a run that must converge: R-hat at most 1.05 and 100 effective draws."""

    def run():
        began = time.perf_counter()
        record = model_class(model)().fit(frame, METHODS[method](**sampling)).record
        if record["rhat"] > 1.05 or record["ess"] < 100:
            raise RuntimeError(f"the chains did not mix in {time.perf_counter() - began:.0f} s: {record}")
        return record["ess"]

    return run
