"""The contract that every model fulfils."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from eigm.contract.params import Link, Param, Values
from eigm.contract.rows import Context, Input, Row, encode
from eigm.contract.settings import encode_setting, show_setting
from eigm.data.lanes import pad, round_up
from eigm.data.read.pipeline import Source, read
from eigm.data.responses import Responses
from eigm.fitting.objective import Objective, objective_of
from eigm.fitting.point import estimate_point
from eigm.fitting.problem import Problem
from eigm.fitting.shards import Shard, fitting
from eigm.inference import progress
from eigm.inference.devices.choice import computing_on, dtype_name
from eigm.inference.devices.work import under_own_settings, working_on
from eigm.inference.logistic import log_bernoulli_of
from eigm.inference.methods import Method, PointEstimate, as_method
from eigm.inference.search.optimise import Start
from eigm.inference.search.preconditioners import Preconditioner
from eigm.results.fit import Fit
from eigm.scoring import tracing
from eigm.scoring.tracing import Block, State


class Stepper:
    """How one learner's state moves with one answer. `trace` scans these, and the tracker calls them.

    All four are pure JAX, written for a single row. Under `jit`, `self` holds only structure: every number
    comes through `values`.
    """

    @property
    def slots(self) -> tuple[str, ...]:
        """What state is kept by, besides the learner: any of "skill", "item" and "component"."""
        return ()

    def begin(self, values: Values, row: Row) -> State:
        """The state of each slot that this row names, were it the slot's first."""
        raise NotImplementedError

    def predict(self, values: Values, state: State, row: Row) -> Row:
        """`p_correct`, and any other column from before the answer. It is never shown the outcome."""
        raise NotImplementedError

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        """The state after the outcome `y`."""
        raise NotImplementedError

    def describe(self, values: Values, state: State, row: Row) -> Row:
        """The trace's columns for a state, such as `ability`."""
        return {}


@dataclass(frozen=True)
class Wrapped(Stepper):
    """Another model's state and update, for a subclass that reads something else from them."""

    model: Stepper

    @property
    def slots(self) -> tuple[str, ...]:
        return self.model.slots

    def begin(self, values: Values, row: Row) -> State:
        return self.model.begin(values, row)

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        return self.model.update(values, state, row, y)


@dataclass(frozen=True, kw_only=True, repr=False)
class Model(Stepper):
    """A model's frozen settings. A parameter given as a number is held fixed, and `None` is estimated.

    `priors` replaces default priors with NumPyro distributions, by parameter, or is `"flat"`.
    """

    priors: Mapping[str, Any] | str | None = field(default=None, hash=False)

    name: ClassVar[str]
    methods: ClassVar[tuple[str, ...]] = ("map", "ml")
    # For a model with a cheap exact Hessian, `(problem, on_device, x) ->` each reported value's variance, or `None`.
    variances: ClassVar[Any] = None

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
            progress.showing(f"fitting {self.name}"),
            fitting(log, self, settings, seed) as own,
        ):
            fit = self.estimate(own, settings, seed)
        fit.warn()
        return fit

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
        return objective_of(Problem.of(self, read(log).for_fitting(), flat=False)[0])

    @under_own_settings
    def numpyro_model(self, log: Source) -> Callable[[], None]:
        """The posterior of `method="nuts"` as a function of no arguments, for NumPyro's `MCMC` and `SVI`."""
        self.method_settings("nuts", "float64")
        from eigm.fitting.bayes.numpyro_model import program_of  # NumPyro is slow to import

        return program_of(*Problem.of(self, read(log).for_fitting(), flat=False))

    # What a model defines. These run on the host.

    def prepare(self, log: Responses) -> Context:
        """The labels and constants that a fit takes from its training log."""
        return Context()

    def inputs(self, context: Context) -> dict[str, Input]:
        """What the step reads of each row."""
        raise NotImplementedError

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        """The parameters by name. `flat` says that there will be no priors to keep them finite."""
        raise NotImplementedError

    def pack(self, log: Responses, context: Context) -> Block:
        """A run of whole learners as arrays for `log_likelihood`, in which zeros are padding.

        `learner[units]` holds each unit's learner, counted from 1.
        """
        _, block = tracing.pack(log, encode(log, self.inputs(context), context), self.slots)
        return block | {"learner": numbered_learners(log)}

    def estimate(self, log: Responses, method: Method, seed: int) -> Fit:
        """The fit to a log in which every answer has an outcome."""
        with working_on(answers=log.total_answers):
            if isinstance(method, PointEstimate):
                return estimate_point(self, log, method, seed)
            from eigm.fitting.bayes.sampling import estimate_posterior  # NumPyro is slow to import

            return estimate_posterior(self, log, method, seed)

    def search_starts(self, problem: Problem, method: PointEstimate, seed: int) -> Start | None:
        """The problem's `x` at the best of several starts, for a model that can search them cheaply."""
        return None

    def preconditioner(self, problem: Problem) -> Preconditioner | None:
        """What is known of the curvature beyond each parameter's own, to speed the search."""
        return None

    def reported(self, params: Mapping[str, Param]) -> dict[str, tuple[str | None, Link]]:
        """The values that `fit.params` shows, each with its dimension and its scale for intervals."""
        return {name: (param.dim, param.link) for name, param in params.items()}

    def coupled(self, context: Context) -> str | None:
        """A real, unpooled parameter whose `coupling` saves standard errors one gradient for each entry."""
        return None

    def shared_variance(self, values: Values, log: Responses) -> Values:
        """Variance that standard errors miss when they take each table given the others."""
        return {}

    def smooth(self, values: Values, log: Responses, context: Context) -> dict[str, np.ndarray]:
        """The `*_smoothed` columns, one entry an answer."""
        raise ValueError(
            f"{type(self).__name__} has no smoothed values; DynamicRasch and the tracing models do"
        )

    def describe_learners(self, fit: Fit, log: Responses) -> pd.DataFrame | None:
        """More columns for `fit.learners`, one row for each of the log's learners."""
        return None

    # These are pure JAX.

    def derive(self, values: Values) -> Values:
        """The values with whatever else follows from them."""
        return values

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        """Each unit's log-likelihood given its `effects[units, dim]`. By default, that of the predictions."""
        cells = block["cells"]
        p = jnp.where(cells["answered"], tracing.scan(self, values, block)["p_correct"], 0.5)
        terms = jnp.where(cells["answered"], log_bernoulli_of(p, cells["y"]), 0)
        return jax.ops.segment_sum(terms.ravel(), cells["learner"].ravel() - 1, len(block["learner"]))

    def coupling(self, values: Values, block: Block) -> jax.Array:
        """The log-likelihood's negative Hessian among the `coupled` entries. The diagonal is not read."""
        raise NotImplementedError

    def confounding(self, values: Values) -> Values:
        """For pooled parameters, the variance that other pooled parameters add to each entry's estimate."""
        return {}

    def log_likelihood_by(self, dim: str, values: Values, effects: Any, block: Block) -> jax.Array | None:
        """For each label of `dim`, all terms that its parameters touch; `None` unless labels share no term."""
        return None

    # Settings.

    def __post_init__(self) -> None:
        if not (self.priors is None or self.priors == "flat" or isinstance(self.priors, Mapping)):
            raise ValueError(
                f"priors is a mapping from parameters to distributions or 'flat', not {self.priors!r}"
            )
        if isinstance(self.priors, Mapping):
            object.__setattr__(self, "priors", dict(self.priors))
            for name, prior in self.priors.items():
                if not hasattr(prior, "log_prob") and prior != "flat":
                    raise ValueError(
                        f"the prior of {name} is a NumPyro distribution or 'flat', not {prior!r}"
                    )
            encode_setting(self.priors)  # refuses now what could not be saved later

    def require(
        self, name: str, least: float = -math.inf, most: float = math.inf, *, open: bool = False
    ) -> None:
        """Check that a setting is `None` or a finite number in a range, without its ends if `open`."""
        value = getattr(self, name)
        optional = "None" in str(type(self).__dataclass_fields__[name].type)
        if value is None and optional:
            return
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
        if not is_number or not (least < value < most if open else least <= value <= most):
            words = ("above", "below") if open else ("at least", "at most")
            limits = [
                f"{word} {end:g}"
                for word, end in zip(words, (least, most), strict=True)
                if math.isfinite(end)
            ]
            wanted = " ".join(["a number", " and ".join(limits)]).strip()
            raise ValueError(f"{name} must be {wanted}{', or None to estimate it' * optional}, not {value!r}")

    def require_one_of(self, name: str, *choices: Any) -> None:
        """Check that a setting is one of the choices."""
        if getattr(self, name) not in choices:
            raise ValueError(f"{name} is one of {', '.join(map(repr, choices))}, not {getattr(self, name)!r}")

    @cached_property
    def structure(self) -> Self:
        """The settings that shape the computation. Those that are numbers or priors are data, and are blanked."""
        blanked = copy(self)
        for setting in fields(self):
            if "float" in str(setting.type) or setting.hash is False:
                object.__setattr__(blanked, setting.name, None)
        return blanked

    def __repr__(self) -> str:
        given = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        shown = ", ".join(
            f"{name}={show_setting(value)}" for name, value, default in given if value != default
        )
        return f"{type(self).__name__}({shown})"


def numbered_learners(log: Responses) -> np.ndarray:
    """A block's `learner` entry where the units are the learners."""
    return pad(np.arange(1, len(log.learner) + 1, dtype=np.int32), round_up(len(log.learner)))
