"""`fit_many`."""

from __future__ import annotations

import io
import json
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, ValuesView
from typing import Any

import jax
import numpy as np

from eigm.data.groups import by_group
from eigm.data.processes import Processes
from eigm.data.read.options import Options
from eigm.data.read.pipeline import read, read_with
from eigm.data.responses import Responses
from eigm.errors import WARNINGS, BatchWarning, DataError, listed
from eigm.fitting.jobs import Job, attempt, estimate_each
from eigm.inference import progress
from eigm.inference.devices.choice import computing_on, dtype_name
from eigm.inference.devices.sharding import gather_bytes
from eigm.inference.devices.work import platform, under_own_settings, working_on
from eigm.inference.methods import Method
from eigm.models.model import Model
from eigm.results.fit import Fit
from eigm.results.saving import from_saved, to_saved

# The logs that are packed at one time. A GPU wants more, to fill its stacks.
WAVE_LOGS = {"cpu": 2048, "gpu": 8192}
WAVE_ANSWERS = {"cpu": 8_000_000, "gpu": 32_000_000}

Pair = tuple[Model, Any]  # a model and its log, as the user gave it


def fit_many(
    model: Model | Mapping[Any, Model] | Iterable[Model],
    logs: Any,
    method: str | Method = "map",
    *,
    group: str | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = "float64",
    distributed: bool = False,
) -> Any:
    """Fit many logs, or many settings of a model, in batches. Each fit is the one that `model.fit` gives.

    Args:
        model: A model, or for one log a mapping or list of models.
        logs: A mapping or list of logs, or one log.
        group: Fit each part of the one log that has the same label in this column.
        distributed: Share the work among the processes of `jax.distributed`, which all make the same call. Each
            reads only the logs that it fits, and all get every fit.

    Returns:
        A dict of fits under the same keys or the groups' labels, or a list for a list. Where a log cannot be
        fitted, its entry is the error, and an `eigm.BatchWarning` says so.
    """
    keys, jobs = _jobs(model, logs, group)
    with computing_on(device), progress.showing(f"{len(jobs):,} fits"):
        results = list((_fit_shared if distributed else fit_each)(jobs, method, seed, dtype))
    _warn(dict(zip(keys or range(len(jobs)), results, strict=True)))
    return results if keys is None else dict(zip(keys, results, strict=True))


def _jobs(model: Any, logs: Any, group: str | None) -> tuple[list[Hashable] | None, list[Pair]]:
    """The keys, unless the result is a list, and each fit's model and log."""
    if isinstance(model, Model):
        if group is not None:
            if not isinstance(group, Hashable):
                raise TypeError(f"group is the name of one column, not {group!r}; join several into one")
            logs = by_group(read_with(logs, Options(group=group)), group)
        elif not isinstance(logs, Mapping | list | tuple | ValuesView | Iterator):
            raise TypeError("give a mapping or list of logs, or one log with group= or with several models")
        keys, each = _keys_and_values(logs)
        return keys, [(model, log) for log in each]
    keys, models = _keys_and_values(model) if isinstance(model, Iterable) else (None, [model])
    if not all(isinstance(each, Model) for each in models):
        raise TypeError(f"expected a model such as eigm.BKT(), or a mapping or list of them, not {model!r}")
    if group is not None or isinstance(logs, Mapping):
        raise ValueError(
            "several models are fitted to one log; for several logs, call fit_many for each model"
        )
    log = read(logs)
    return keys, [(each, log) for each in models]


def _keys_and_values(given: Iterable[Any]) -> tuple[list[Hashable] | None, list[Any]]:
    return (list(given), list(given.values())) if isinstance(given, Mapping) else (None, list(given))


def fit_each(
    jobs: Iterable[Pair], method: str | Method, seed: int, dtype: Any = "float64"
) -> Iterator[Fit | Exception]:
    """Each job's fit or error, without warnings. Jobs are taken, and their logs read, a wave at a time."""
    kind, dtype = "cpu" if platform() == "cpu" else "gpu", dtype_name(dtype)
    wave: list[Job] = []
    answers = done = 0
    for model, source in jobs:
        log = attempt(_answers_to_fit, source)
        wave.append(Job(model, log, model.method_settings(method, dtype)))
        answers += getattr(log, "size", 0)
        if len(wave) == WAVE_LOGS[kind] or answers >= WAVE_ANSWERS[kind]:
            yield from _fit_wave(wave, seed, dtype, done)
            wave, answers, done = [], 0, done + len(wave)
    yield from _fit_wave(wave, seed, dtype, done)


def _answers_to_fit(source: Any) -> Responses:
    return read(source).for_fitting()


@under_own_settings
def _fit_wave(wave: list[Job], seed: int, dtype: str, done: int) -> list[Fit | Exception]:
    results: dict[int, Any] = {n: job.log for n, job in enumerate(wave) if isinstance(job.log, Exception)}
    with working_on(dtype=dtype):
        for finished in estimate_each({n: job for n, job in enumerate(wave) if n not in results}, seed):
            results |= {n: own if isinstance(own, Exception) else Fit.of(own) for n, own in finished.items()}
            progress.report(f"{done + len(results):,} done")
    return [results[number] for number in range(len(wave))]


def _fit_shared(jobs: list[Pair], method: str | Method, seed: int, dtype: Any) -> list[Fit | Exception]:
    """Each process fits every `count`-th job, and all exchange the results in the saved format."""
    count, index = jax.process_count(), jax.process_index()
    Processes(count, index, gather_bytes).require_same(len(jobs), "the number of logs given to fit_many")
    described = []
    arrays: dict[str, Any] = {}
    own = list(fit_each(jobs[index::count], method, seed, dtype))
    for number, result in enumerate(own):
        content, named = to_saved(result) if isinstance(result, Fit) else (str(result), {})
        described.append(content)
        arrays |= {f"{number} {name}": array for name, array in named.items()}
    np.savez(sent := io.BytesIO(), described=json.dumps(described), **arrays)
    results: list[Any] = [None] * len(jobs)
    for process, received in enumerate(gather_bytes(sent.getvalue())):
        results[process::count] = own if process == index else _received(received, jobs[process::count])
    return results


def _received(message: bytes, jobs: list[Pair]) -> list[Fit | Exception]:
    arrays: list[dict[str, np.ndarray]] = [{} for _ in jobs]
    with np.load(io.BytesIO(message)) as named:
        described = json.loads(str(named["described"]))
        for key in named.keys() - {"described"}:
            number, name = key.split(" ", 1)
            arrays[int(number)][name] = named[key]
    return [
        DataError(content) if isinstance(content, str) else Fit.of(from_saved(type(model), content, own))
        for (model, _), content, own in zip(jobs, described, arrays, strict=True)
    ]


def _warn(results: Mapping[Any, Fit | Exception]) -> None:
    """One warning of each kind for the whole batch."""

    def warn(keys: list[Any], what: str, first: Any, category: type[Warning]) -> None:
        message = (
            f"{len(keys):,} of {len(results):,} fits {what}: {listed(map(repr, keys))}. The first: {first}"
        )
        warnings.warn(message, category, stacklevel=4)

    if failed := [key for key, result in results.items() if isinstance(result, Exception)]:
        warn(failed, "failed, and their entries hold the errors", results[failed[0]], BatchWarning)
    fits = {key: result for key, result in results.items() if isinstance(result, Fit)}
    kinds = {
        "convergence": "did not converge",
        "boundary": "have estimates at a bound",
        "unlinked": "have learners who cannot be compared",
        "dropped": "left out terms",
    }
    for kind, what in kinds.items():
        found = {key: fit.warnings[kind] for key, fit in fits.items() if kind in fit.warnings}
        if found:
            warn(list(found), what, next(iter(found.values())), WARNINGS[kind])
