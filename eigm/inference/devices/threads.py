"""Host work on all cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from threading import Event
from typing import Any

from eigm.inference.devices.work import under_same_settings

MOST_THREADS = 8  # where each holds a block's temporaries
SECONDS_PER_WAIT = 0.2  # a wait without end is deaf to Ctrl-C on Windows


def cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    function: Callable[[Any], Any], items: Iterable[Any], most: int = MOST_THREADS, stop: Event | None = None
) -> Iterator[Any]:
    """`map` on all cores, a few items ahead of the reader. After an error or Ctrl-C, `stop` is set."""
    items, workers = iter(items), min(cores(), most)
    first = list(islice(items, 2))
    if len(first) < 2 or workers == 1:
        while first:
            yield function(first.pop(0))
        yield from map(function, items)
        return
    pool, work = ThreadPoolExecutor(workers), under_same_settings(function)
    try:
        begun = deque(pool.submit(work, item) for item in first)
        del first
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) > workers:
                yield _result(begun.popleft())
        while begun:
            yield _result(begun.popleft())
    finally:
        if stop is not None:
            stop.set()
        pool.shutdown(cancel_futures=True)


def _result(future: Future[Any]) -> Any:
    while wait([future], SECONDS_PER_WAIT).not_done:
        pass
    return future.result()
