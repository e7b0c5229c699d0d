"""The settings of each fitting method."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True, kw_only=True)
class Method:
    name: ClassVar[str]


@dataclass(frozen=True, kw_only=True)
class PointEstimate(Method):
    """Settings that `MAP`, `ML` and `EM` share.

    Attributes:
        optimizer: Any optax optimiser, in place of the model's own Newton or quasi-Newton steps.
        starts: How many starting points to try. By default `BKT` tries five for each skill, the rest one.
        tolerance: Stop when the gain still expected is this share of the objective.
        max_steps: The most evaluations of the objective for one start.
    """

    optimizer: Any = None
    starts: int | None = None
    tolerance: float = 1e-9
    max_steps: int = 5000

    def __post_init__(self) -> None:
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise TypeError("optimizer is an optax optimiser, such as optax.adam(0.05)")
        if (self.starts is not None and self.starts < 1) or self.max_steps < 1 or not self.tolerance > 0:
            raise ValueError("starts, max_steps and tolerance must be positive")


@dataclass(frozen=True, kw_only=True)
class MAP(PointEstimate):
    """The posterior mode, with weak priors and pooling, so that every estimate is finite. The default."""

    name = "map"


@dataclass(frozen=True, kw_only=True)
class ML(PointEstimate):
    """Maximum likelihood, with learners' effects integrated out."""

    name = "ml"


@dataclass(frozen=True, kw_only=True)
class EM(PointEstimate):
    """Expectation-maximisation of the same objective as `MAP`."""

    name = "em"


METHODS: dict[str, type[Method]] = {method.name: method for method in (MAP, ML, EM)}


def as_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method.lower() not in METHODS:
        raise ValueError(f"method is one of {', '.join(METHODS)}, not {method!r}")
    return METHODS[method.lower()]()
