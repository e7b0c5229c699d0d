"""Timing calls one by one."""

import time

import numpy as np


def time_each(call, rows, percentile):
    seconds = []
    for row in rows:
        began = time.perf_counter()
        call(row)
        seconds.append(time.perf_counter() - began)
    return {"seconds": float(np.percentile(seconds, percentile))}
