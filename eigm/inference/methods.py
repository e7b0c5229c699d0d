"""The settings of each fitting method."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar


@dataclass(frozen=True, kw_only=True)
class Method:
    name: ClassVar[str]


@dataclass(frozen=True, kw_only=True)
class PointEstimate(Method):
    """Settings that `MAP`, `ML` and `EM` share.

    Attributes:
        optimizer: Any optax optimiser, in place of the model's own Newton or quasi-Newton steps.
        starts: How many starting points to try. By default one, or the model's own number for each skill.
        tolerance: Stop when the gain still expected is this share of the objective, or with thousands of
            parameters up to 40 times that.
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


@dataclass(frozen=True, kw_only=True)
class Sampling(Method):
    """Settings that `NUTS` and `Slice` share.

    Attributes:
        chains: How many chains to run. They share the cores.
        draws: How many draws to make in each chain. `None` keeps 1,000, and on a small log runs longer and
            thins until R-hat is at most 1.01 and the effective sample size at least 400.
        warmup: How many iterations each chain spends on tuning, before those.
        progress: Whether to show a progress bar, which appears only on a terminal.
    """

    chains: int = 4
    draws: int | None = None
    warmup: int = 300
    progress: bool = True

    def __post_init__(self) -> None:
        self._require_count("chains", 1)
        if self.draws is not None:
            self._require_count("draws", 10)
        self._require_count("warmup", 20)

    def _require_count(self, name: str, least: int) -> None:
        value = getattr(self, name)
        if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
            raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class NUTS(Sampling):
    """Draws from the posterior by NumPyro's No-U-Turn sampler: `NUTS(chains=4, draws=1000, warmup=300)`.

    Attributes:
        target_accept: The acceptance rate that sets the step size. Nearer 1 is slower, and diverges less.
            `None` is 0.95, or for a large posterior 0.97 unless the warm-up finds it nearly normal, and then 0.85.
            With `draws=None` too, a small log's run that diverges starts again with shorter steps.
        max_tree_depth: An iteration takes fewer than `2 ** max_tree_depth` steps.
    """

    target_accept: float | None = None
    max_tree_depth: int = 10

    name = "nuts"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("max_tree_depth", 1)
        accept = self.target_accept
        if accept is not None and (not isinstance(accept, Real) or not 0 < accept < 1):
            raise ValueError(f"target_accept must be between 0 and 1, not {accept!r}")


@dataclass(frozen=True, kw_only=True)
class Slice(Sampling):
    """Draws from the posterior by slice sampling in blocks: `Slice(chains=4, draws=1000, warmup=300)`."""

    name = "slice"


METHODS: dict[str, type[Method]] = {method.name: method for method in (MAP, ML, EM, NUTS, Slice)}


def as_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method.lower() not in METHODS:
        raise ValueError(f"method is one of {', '.join(METHODS)}, not {method!r}")
    return METHODS[method.lower()]()
