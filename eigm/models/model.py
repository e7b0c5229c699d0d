"""The public `Model`: a definition with the verbs that users call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.bank import Bank
from eigm.contract.definition import Definition
from eigm.contract.params import Values
from eigm.contract.rows import Context, encode
from eigm.contract.step import Block
from eigm.data.lanes import pad, round_up
from eigm.data.read.pipeline import Source, read
from eigm.data.responses import Responses
from eigm.fitting.jobs import Job, estimate
from eigm.fitting.objective import Objective, objective_of
from eigm.fitting.problem import Problem
from eigm.fitting.shards import Shard, fitting
from eigm.fitting.untrained import untrained
from eigm.inference import progress
from eigm.inference.devices.choice import computing_on, dtype_name
from eigm.inference.devices.work import under_own_settings, working_on
from eigm.inference.logistic import log_bernoulli_of
from eigm.inference.methods import NUTS, Method, as_method
from eigm.results.fit import Fit
from eigm.results.listed_items import listed_bank
from eigm.results.tracker import Tracker
from eigm.scoring import tracing


@dataclass(frozen=True, kw_only=True, repr=False)
class Model(Definition):
    """A model's frozen settings. A parameter given as a number is held fixed, and `None` is estimated.

    `priors` replaces default priors with NumPyro distributions, by parameter, or is `"flat"`.
    """

    @under_own_settings
    def fit(
        self,
        log: Source | Shard,
        method: str | Method = "map",
        *,
        seed: int = 0,
        device: Any = None,
        dtype: Any = "float64",
    ) -> Fit:
        """Estimate the model from a log.

        Args:
            method: "map", "ml", "em", "nuts" or "slice", or an object such as `eigm.NUTS(draws=2000)`.
            seed: Sets random starts and draws, so that a fit is repeatable.
            device: "cpu" or "gpu". By default JAX chooses.
            dtype: With "float32", the search passes over the answers in single precision.
        """
        settings = self.method_settings(method, dtype := dtype_name(dtype))
        with (
            computing_on(device),
            working_on(dtype=dtype),
            progress.showing(f"fitting {type(self).__name__}"),
            fitting(log, self, settings, seed) as own,
        ):
            fit = Fit.of(estimate(Job(self, own, settings), seed))
        fit.warn()
        return fit

    def tracker(
        self,
        history: Source | None = None,
        *,
        items: Any = None,
        learn_items: bool | None = None,
        store: Any = None,
    ) -> Tracker:
        """A tracker from no data: it uses the fixed values, and the centres of the priors for the rest.

        Args:
            history, store: As in `Fit.tracker`.
            items: A table with the column `item`, and any of `skill` and `difficulty`; or a mapping from items
                to difficulties.
            learn_items: Whether the difficulties that are not given are learned. By default they are, if the model
                reads any.
        """
        fit = Fit.of(untrained(self, Bank() if items is None else listed_bank(items)))
        learn_items = fit.scorer.reads("difficulty") if learn_items is None else learn_items
        return fit.tracker(history, learn_items=learn_items, store=store)

    def method_settings(self, method: str | Method, dtype: str) -> Method:
        """The method as an object, once it is known to suit this model."""
        settings = as_method(method)
        if settings.name not in self.methods:
            raise ValueError(
                f"{type(self).__name__} is fitted by {', '.join(self.methods)}, not {settings.name}"
            )
        if dtype != "float64" and settings.name not in ("map", "ml"):
            raise ValueError(f"{settings.name} needs dtype='float64'; only map and ml run in {dtype}")
        return settings

    @under_own_settings
    def objective(self, log: Source) -> Objective:
        """The log-likelihood and log prior as JAX functions of unconstrained parameters."""
        return objective_of(self._posterior(log)[0])

    @under_own_settings
    def numpyro_model(self, log: Source) -> Callable[[], None]:
        """The posterior of `method="nuts"` as a function of no arguments, for NumPyro's `MCMC` and `SVI`."""
        self.method_settings("nuts", "float64")
        from eigm.fitting.bayes.numpyro_model import program_of  # NumPyro is slow to import

        return program_of(*self._posterior(log))

    def _posterior(self, source: Source) -> tuple[Problem, Context]:
        job = Job(self, read(source).for_fitting(), NUTS())
        return Problem.of(job.solved, job.log, flat=False)

    # Unless a model has a quicker likelihood, it is that of the step's predictions.

    def pack(self, log: Responses, context: Context) -> Block:
        _, block = tracing.pack(log, encode(log, self.inputs(context), context), self.slots)
        return block | {"learner": numbered_learners(log)}

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        cells = block["cells"]
        p = jnp.where(cells["answered"], tracing.scan(self, values, block)["p_correct"], 0.5)
        terms = jnp.where(cells["answered"], log_bernoulli_of(p, cells["y"]), 0)
        terms = jnp.where(jnp.abs(p - 0.5) < 0.500001, terms, jnp.nan)  # a logit is no chance
        return jax.ops.segment_sum(terms.ravel(), cells["learner"].ravel() - 1, len(block["learner"]))


def numbered_learners(log: Responses) -> np.ndarray:
    """A block's `learner` entry where the units are the learners."""
    return pad(np.arange(1, len(log.learner) + 1, dtype=np.int32), round_up(len(log.learner)))
