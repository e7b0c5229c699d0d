"""Problems of one shape, solved together. A single fit is a stack of one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.params import Values
from eigm.contract.protocols import SeveralStarts
from eigm.contract.step import Block
from eigm.fitting.problem import Problem
from eigm.inference.devices.sharding import add_blocks
from eigm.inference.devices.stack import Stack
from eigm.inference.devices.threads import MOST_THREADS, in_threads
from eigm.inference.search.descent import Search, Solution, loosened
from eigm.inference.search.preconditioners import Preconditioner

FEWEST_THREADED = 20_000  # answers, below which a thread costs more than it saves


class Evaluation(NamedTuple):
    loss: Any
    gradient: Any
    log_likelihood: Any  # of a variational problem, its lower bound
    by_label: Any = None  # for a model with `SeveralStarts`, each label's part of the loss


@dataclass(frozen=True)
class Problems:
    """`each` problem on the host, and all of them in a `stack` on the devices. Arrays are `[problems, ...]`."""

    each: Sequence[Problem]
    stack: Stack

    @classmethod
    def of(cls, each: Sequence[Problem], room: int = 0) -> Problems:
        return cls(each, Stack.of(each, room) if room else Stack(each[0].on_device()))

    @property
    def model(self) -> Any:
        return self.each[0].model

    @cached_property
    def limit(self) -> np.ndarray:
        return np.array([problem.longest_moves() for problem in self.each])

    @cached_property
    def free(self) -> np.ndarray:
        return np.array([problem.free for problem in self.each])

    def changed(self, **fields: Any) -> Problems:
        """The same problems, with other fields on the devices."""
        return replace(self, stack=replace(self.stack, data=replace(self.stack.data, **fields)))

    def evaluate(self, x: np.ndarray, running: Any = True, wanted: np.ndarray | None = None) -> Evaluation:
        """The one program that a search compiles. Labels that are not `wanted` may be skipped."""
        if not isinstance(self.model, SeveralStarts):
            return self.stack.map(_evaluate, x, running=running)
        if wanted is None:
            wanted = np.ones((len(x), self.each[0].params.labels_of(self.model.starts_by)), bool)
        return self.stack.map(_evaluate_by_label, x, wanted, running=running)

    def loss_and_gradient(self, x: np.ndarray, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`evaluate`, as a search takes it."""
        return self.evaluate(x, running)[:2]

    def evaluate_each(self, calls: Iterable[tuple[Any, ...]]) -> Iterator[Evaluation]:
        """`evaluate` of several arguments, on all cores unless the stack or its blocks fill them already."""
        spread = (
            not self.stack.room and self.stack.data.mesh is None and self.each[0].answers >= FEWEST_THREADED
        )
        return in_threads(lambda call: self.evaluate(*call), calls, MOST_THREADS if spread else 1)

    def minimise(
        self, x: np.ndarray, tolerance: float, max_steps: int, preconditioner: Preconditioner | None = None
    ) -> Solution:
        search = Search(x, self.limit, loosened(tolerance, self.free.sum(axis=1)), self.free, preconditioner)
        return search.run(self.loss_and_gradient, max_steps)


def _evaluate(problem: Problem, x: jax.Array) -> Evaluation:
    (loss, fit), gradient = jax.value_and_grad(problem.loss_and_fit, has_aux=True)(x)
    return Evaluation(loss, gradient, fit)


def _evaluate_by_label(problem: Problem, x: jax.Array, wanted: jax.Array) -> Evaluation:
    model, params = problem.model, problem.params

    def of_block(shared: Any, block: Block) -> tuple[jax.Array, Values]:
        values, constants, wanted = shared

        def by_label(values: Values) -> jax.Array:
            narrow = problem.narrowed((model.derive(constants | values), None, block | {"wanted": wanted}))
            return model.log_likelihood_by(model.starts_by, *narrow).astype(float)

        fit, pull_back = jax.vjp(by_label, values)
        return fit, pull_back(jnp.ones_like(fit))[0]

    (values, priors), pull_back = jax.vjp(params.at, x)
    fit, slopes = add_blocks(of_block, (values, problem.constants, wanted), problem.blocks, problem.mesh)
    own = sum(priors[span.where] for span in params.spans if span.dim == model.starts_by)
    gradient = -pull_back((slopes, jnp.ones_like(priors)))[0]
    return Evaluation(-fit.sum() - priors.sum(), gradient, fit.sum(), -fit - own)
