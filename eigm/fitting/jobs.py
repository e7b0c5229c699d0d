"""From models and logs to estimates: each is prepared, those of one shape are solved together, each is labelled."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any, NamedTuple

import jax
import numpy as np

from eigm.contract.bank import Bank
from eigm.contract.definition import Definition
from eigm.contract.estimates import Estimates
from eigm.contract.protocols import Amends, SolvesAlone, as_protocol
from eigm.data.responses import Responses
from eigm.fitting.blocks import with_room
from eigm.fitting.linking import unlinked_warning
from eigm.fitting.point import Prepared, point_estimates, prepare
from eigm.fitting.protocols import EstimatesItems
from eigm.inference import progress
from eigm.inference.devices.stack import IN_TURN, room_for, stack_devices
from eigm.inference.devices.threads import MOST_THREADS, cores, in_threads
from eigm.inference.devices.work import platform, working_on
from eigm.inference.methods import EM, Method, PointEstimate
from eigm.inference.search.descent import LARGEST_DENSE
from eigm.scoring.item_error import with_item_errors
from eigm.scoring.tracing import BLOCK_ANSWERS

FEWEST_OPTIMISED = 200  # jobs that repay optimised code, however small their logs
MOST_PADDING = 4  # times a log's own cells, to share another's shape

Results = dict[int, Estimates | Exception]


class Job(NamedTuple):
    model: Definition
    log: Responses  # in which every answer has an outcome
    method: Method

    @property
    def solved(self) -> Any:
        return self.model.solved_as(self.method, self.log) if isinstance(self.model, Amends) else self.model

    def amended(self, estimates: Estimates) -> Estimates:
        """The solved model's estimates, with whatever follows from them and the log."""
        fit = as_protocol(Amends, self.model).amended(estimates, self.log)
        estimated = fit.draws.get("difficulty") if "item" in fit.context.labels else None
        if estimated is not None and "ability" in self.model.columns:
            fit = replace(fit, warnings={**fit.warnings, **unlinked_warning(self.log)})
        if estimated is not None and isinstance(self.model, EstimatesItems):
            fit = with_item_errors(fit, self.model.origin_variance(fit, self.log))
        return replace(fit, bank=Bank.of(self.log, estimated))


def attempt(function: Callable[..., Any], *args: Any) -> Any:
    """The result, or the exception."""
    try:
        return function(*args)
    except Exception as error:
        return error


def estimate(job: Job, seed: int) -> Estimates:
    model, log, method = job.solved, job.log, job.method
    if isinstance(model, SolvesAlone):
        return job.amended(model.solve(log, method, seed))
    with working_on(answers=log.total_answers):
        if isinstance(method, PointEstimate):
            return job.amended(point_estimates([prepare(model, log, method)], 0, method, seed)[0])
        from eigm.fitting.bayes.sampling import estimate_posterior  # NumPyro is slow to import

        return job.amended(estimate_posterior(model, log, method, seed))


def estimate_each(jobs: Mapping[int, Job], seed: int) -> Iterator[Results]:
    """Numbered jobs' estimates or errors, as they finish. All have the same method."""

    def alone(number: int) -> Results:
        return {number: attempt(estimate, jobs[number], seed)}

    def together(members: Mapping[int, Prepared], room: int) -> Results:
        each, method = list(members.values()), jobs[next(iter(members))].method
        largest = max(own.log.size for own in each)
        with working_on(answers=largest if len(jobs) < FEWEST_OPTIMISED else None):
            found = attempt(point_estimates, each, room, method, seed)
        if isinstance(found, Exception):  # which may be one log's fault
            return {number: alone(number)[number] for number in members}
        with working_on(answers=largest):
            return {n: attempt(jobs[n].amended, own) for n, own in zip(members, found, strict=True)}

    tasks: list[Callable[[], Results]] = []
    prepared: dict[int, Prepared] = {}
    for number, job in jobs.items():
        # Chains, and the blocks of a large log, fill the cores by themselves.
        if not isinstance(job.method, PointEstimate) or job.log.size > BLOCK_ANSWERS:
            yield alone(number)
        elif isinstance(solved := attempt(getattr, job, "solved"), SolvesAlone | Exception):
            tasks.append(partial(alone, number))
        elif isinstance(own := attempt(prepare, solved, job.log, job.method), Exception):
            yield {number: own}
        else:
            prepared[number] = own
            progress.report(f"{len(prepared):,} prepared")
    stackable = not any(isinstance(job.method, EM) for job in jobs.values())
    tasks += [partial(together, *stack) for stack in _stacks(prepared, stackable)]
    # Devices that share a stack must be given it by one thread.
    with working_on(stop=(stop := Event())):
        yield from in_threads(
            lambda task: task(), tasks, MOST_THREADS if len(stack_devices()) == 1 else 1, stop
        )


def _stacks(prepared: dict[int, Prepared], stackable: bool) -> Iterator[tuple[dict[int, Prepared], int]]:
    """The members of each stack, with their blocks in one shape, and its room."""
    kinds: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, (_, problem, *_) in prepared.items():
        leaves, structure = jax.tree.flatten(replace(problem, blocks={}))
        blocks, layout = jax.tree.flatten(problem.blocks)
        kind = structure, layout, *map(np.shape, leaves), *(leaf.dtype for leaf in blocks)
        # So that each is started and searched as it would be alone.
        estimated = np.maximum.reduceat(
            problem.params.entries.free, sorted(s.first for s in problem.params.spans)
        )
        manner = estimated.tobytes(), np.count_nonzero(problem.free) <= LARGEST_DENSE
        kinds[kind, manner][tuple([leaf.shape for leaf in blocks])].append(number)
    for shapes, numbers in (group for alike in kinds.values() for group in _common_shapes(alike)):
        members = [(number, _in_shape(prepared.pop(number), shapes)) for number in numbers]
        nbytes = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(members[0][1].problem))
        room = room_for(len(members), nbytes) * stackable
        most = min(room, -(-len(members) // cores()) if platform() in IN_TURN else room) or 1
        yield from ((dict(members[first : first + most]), room) for first in range(0, len(members), most))


def _common_shapes(alike: Mapping[Any, list[int]]) -> list[tuple[Any, list[int]]]:
    """Padded shapes, each with its members. From the largest down, as many as is cheap share theirs."""

    def cells(shapes: Any) -> int:
        return sum(int(np.prod(shape)) for shape in shapes)

    groups: list[tuple[Any, list[int]]] = []
    for shapes in sorted(alike, key=cells, reverse=True):
        last = groups[-1][0] if groups else shapes
        common = [tuple(map(max, *pair)) for pair in zip(last, shapes, strict=True)]
        if groups and cells(common) <= MOST_PADDING * cells(shapes):
            groups[-1] = common, groups[-1][1] + alike[shapes]
        else:
            groups.append((shapes, alike[shapes]))
    return groups


def _in_shape(prepared: Prepared, shapes: Sequence[tuple[int, ...]]) -> Prepared:
    leaves, layout = jax.tree.flatten(prepared.problem.blocks)
    padded = [
        with_room(leaf, shape, leaf.dtype, len(leaf)) for leaf, shape in zip(leaves, shapes, strict=True)
    ]
    return prepared._replace(problem=replace(prepared.problem, blocks=jax.tree.unflatten(layout, padded)))
