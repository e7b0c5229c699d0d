"""The order in which all learners' answers arrived, for state that learners share."""

from __future__ import annotations

import numpy as np

from eigm.data.lanes import WIDEST, Lanes
from eigm.data.responses import Responses, earlier_alike, stable_order


def arrival_order(log: Responses) -> np.ndarray:
    """The answers by `time`, else `order`, else as they stand in the table. Each learner's keep their order."""
    keys = [key for key in (log.table_row, log.order, log.time) if key is not None]
    turns = stable_order(log.learner.codes[np.lexsort(keys)])
    order = np.empty(log.size, np.int64)
    order[turns] = np.arange(log.size)
    return order


def waves(log: Responses, item: np.ndarray) -> Lanes:
    """Steps that hold no learner and no `item[answers]` twice, and keep the order of arrival for both.

    Running a step's answers side by side then gives exactly what one answer at a time would.
    """
    order = arrival_order(log)
    by_learner, by_item, found = [0] * len(log.learner), [0] * (int(item.max()) + 1), []
    for learner, code in zip(log.learner.codes[order].tolist(), item[order].tolist(), strict=True):
        wave = max(by_learner[learner], by_item[code])
        by_learner[learner] = by_item[code] = wave + 1
        found.append(wave)
    number = np.empty(log.size, np.int64)
    number[order] = found
    sizes = np.bincount(number)
    width = min(WIDEST, 4 ** (int(log.size // len(sizes)).bit_length() // 2))
    steps = -(-sizes // width)
    place = earlier_alike(number)
    step = (np.cumsum(steps) - steps)[number] + place // width
    return Lanes.of(np.full(width, steps.sum()), place % width, step)
