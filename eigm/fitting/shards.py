"""One log held by several processes, each with its own learners."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from eigm.contract.definition import Definition
from eigm.contract.protocols import Shardable
from eigm.data.labels import Labels
from eigm.data.processes import ALONE, Processes
from eigm.data.read.pipeline import Source, read
from eigm.data.responses import Responses
from eigm.errors import DataError
from eigm.inference.devices.sharding import gather_bytes
from eigm.inference.methods import Method, PointEstimate


def _all_processes() -> Processes:
    """The processes that `jax.distributed.initialize` has joined, or this one alone."""
    if jax.process_count() == 1:
        return ALONE
    return Processes(jax.process_count(), jax.process_index(), gather_bytes)


def shard(source: Source, **reading: Any) -> Shard:
    """Read this process's part of a log, for a fit that all processes of a `jax.distributed` program share.

    Every process calls it, each with its own files or table, and passes the result to `model.fit`. All of a
    learner's answers must be in one process. Keywords are those of `eigm.read`.
    """
    processes = _all_processes()
    processes.gather_json(None)  # connecting has a short time limit, so it comes before a long read
    with processes.together():
        log = read(source, **reading)
        held = [
            role
            for role in ("item", "skill", "difficulty", "order", "time")
            if getattr(log, role) is not None
        ]
        processes.require_same(held, "the log's optional columns")
        if processes.count > 1:
            _check_learners_apart(log.learner.names, processes)
    return Shard(log, processes)


@dataclass(frozen=True, eq=False)
class Shard:
    """This process's part of a log, from `eigm.shard`. `log` is that part alone, to trace or to inspect."""

    log: Responses
    processes: Processes


@contextmanager
def fitting(source: Source | Shard, model: Definition, method: Method, seed: int) -> Iterator[Responses]:
    """The answers to fit. A shard's have all processes' labels, and an error meanwhile is raised in all."""
    if not isinstance(source, Shard):
        yield read(source).for_fitting()
        return
    processes = source.processes
    with processes.together():
        if not isinstance(model, Shardable):
            raise ValueError(
                f"{model.name} cannot fit a shard; the manual's page on scale lists the models that can"
            )
        if not isinstance(method, PointEstimate):
            raise ValueError(f"a shard is fitted by a point estimate, such as map, not by {method.name}")
        call = f"{model!r}, {replace(method, optimizer=None)!r}, seed={seed}"
        processes.require_same(call, "the model, method and seed")
        log = source.log.for_fitting()
        item, skill = (_shared(labels, processes) for labels in (log.item, log.skill))
        yield replace(log, item=item, skill=skill, processes=processes)


def _shared(labels: Labels | None, processes: Processes) -> Labels | None:
    if labels is None:
        return None
    names = processes.union(labels.names)
    return Labels(labels.codes_in(names), names, processes)


def _check_learners_apart(names: pd.Index, processes: Processes) -> None:
    """Hashes find the suspects, so that only their names are sent."""
    hashes = pd.util.hash_array(names.to_numpy(object), categorize=False)
    everyone = np.sort(processes.concatenate(hashes))
    suspects = names[np.isin(hashes, everyone[1:][everyone[1:] == everyone[:-1]])]
    home: dict[str, int] = {}
    for index, own in enumerate(processes.gather_json(suspects.tolist())):
        for name in own:
            if home.setdefault(name, index) != index:
                raise DataError(
                    f"learner {name!r} is in processes {home[name]} and {index}; "
                    "divide the log so that all of a learner's answers are in one"
                )
