"""What every model states: its settings, its parameters, its step and its likelihood."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import jax

from eigm.contract.params import Link, Param, Values
from eigm.contract.rows import Context, Input
from eigm.contract.settings import encode_setting, show_setting
from eigm.contract.step import Block, Stepper
from eigm.data.responses import Responses


@dataclass(frozen=True, kw_only=True, repr=False)
class Definition(Stepper):
    priors: Mapping[str, Any] | str | None = field(default=None, hash=False)

    name: ClassVar[str] = "unregistered"
    methods: ClassVar[tuple[str, ...]] = ("map", "ml")

    # These run on the host.

    def prepare(self, log: Responses) -> Context:
        """The labels and constants that a fit takes from its training log."""
        return Context()

    def inputs(self, context: Context) -> dict[str, Input]:
        """What the step reads of each row."""
        return {}

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        """The parameters by name. `flat` says that there will be no priors to keep them finite."""
        raise NotImplementedError

    def reported(self, params: Mapping[str, Param]) -> dict[str, tuple[str | None, Link]]:
        """The values that `fit.params` shows, each with its dimension and its scale for intervals."""
        return {name: (param.dim, param.link) for name, param in params.items()}

    def pack(self, log: Responses, context: Context) -> Block:
        """A run of whole learners for `log_likelihood`. `learner[units]` holds each unit's learner, from 1."""
        raise NotImplementedError

    def untrained(self) -> tuple[Any, Values]:
        """The model that stands in before there is a log, and any values to take in place of the priors' centres."""
        return self, {}

    # These are pure JAX.

    def derive(self, values: Values) -> Values:
        """The values with whatever else follows from them."""
        return values

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        """Each unit's log-likelihood, given any `effects[units, dim]`."""
        raise NotImplementedError

    # No model needs to change what follows.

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
        for setting in fields(self):
            if "check" in setting.metadata:
                setting.metadata["check"](setting.name, getattr(self, setting.name))

    @cached_property
    def structure(self) -> Self:
        """The settings that shape the computation. A `number` and the priors are data, and are blanked."""
        blanked = copy(self)
        for setting in fields(self):
            if setting.metadata.get("data") or setting.hash is False:
                object.__setattr__(blanked, setting.name, None)
        return blanked

    def __repr__(self) -> str:
        given = ((f.name, getattr(self, f.name), f.default) for f in fields(self))
        shown = ", ".join(
            f"{name}={show_setting(value)}" for name, value, default in given if value != default
        )
        return f"{type(self).__name__}({shown})"
