"""The Elo-informed growth model (Sigfrid et al., section 3.2)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

from eigm.contract.estimates import Estimates, boundary_warning, counts_of
from eigm.contract.params import Normal, Values
from eigm.contract.protocols import Shardable, SolvesAlone
from eigm.contract.rows import Context, Input, Row, encode
from eigm.contract.settings import encode_setting, number, scipy_distribution
from eigm.contract.step import State
from eigm.data.read.pipeline import Source, read
from eigm.data.responses import Responses
from eigm.errors import listed
from eigm.fitting.objective import Objective, own_copy
from eigm.inference import local
from eigm.inference.devices.work import under_own_settings
from eigm.inference.methods import MAP, ML, PointEstimate
from eigm.models.growth import ranks
from eigm.models.growth.curve import PRIOR_SCALES, Cohort, Priors
from eigm.models.model import Model
from eigm.models.ratings.elo import NEEDS_DIFFICULTIES, Elo, elo_step

USUAL_K, USUAL_BANDWIDTH = 0.5, 2.0
K_GRID = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0, 1.25, 1.5)
BANDWIDTH_GRID = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 9.0, 14.0)
FOLDS = 5
NO_INFORMATION = 1e-3  # the curvature left at an estimate that has run off to a bound


@dataclass(frozen=True, repr=False)
class EloGrowth(Model, SolvesAlone, Shardable):
    """Elo ranks the learners, and a distribution fitted at each iteration turns a rank into an ability.

    `ability = mean[t] + sd[t] z`, where `z` is the quantile of the learner's Elo rating among the training
    learners at iteration `t`.

    Attributes:
        k: Elo's step. `None` chooses it by how well held-out training learners' answers are predicted.
        bandwidth: The deviation, in iterations, of the kernel that smooths the curve. `None` chooses it.
        distribution: The abilities' shape: "normal", the name of one in `scipy.stats`, or a SciPy or NumPyro
            distribution.
    """

    k: float | None = number(USUAL_K, 0, open=True)
    bandwidth: float | None = number(USUAL_BANDWIDTH, 0, open=True)
    distribution: Any = field(default="normal", hash=False)

    name = "elo-growth"

    def __post_init__(self) -> None:
        super().__post_init__()
        if hasattr(self.distribution, "ppf") and not hasattr(self.distribution, "dist"):
            object.__setattr__(self, "distribution", self.distribution())  # SciPy's, with default parameters
        try:
            encode_setting(self.distribution)
            usable = bool(np.all(np.diff(self.quantile(np.array([0.1, 0.5, 0.9]))) > 0))
        except (TypeError, AttributeError, NotImplementedError):
            usable = False
        if not usable:
            raise ValueError(
                f"distribution has no quantile function, or lacks parameters: {self.distribution!r}"
            )
        self._priors(flat=False)

    def quantile(self, share: np.ndarray) -> np.ndarray:
        shape = self.distribution
        if isinstance(shape, str):
            return ({"normal": ndtri, "logistic": logit}.get(shape.lower()) or scipy_distribution(shape).ppf)(
                share
            )
        return np.asarray(shape.ppf(share) if hasattr(shape, "ppf") else shape.icdf(share), float)

    def inputs(self, context: Context) -> dict[str, Input]:
        return {"difficulty": Input("difficulty", "number", NEEDS_DIFFICULTIES)}

    def untrained(self) -> tuple[Any, Values]:
        return Elo(k=self.k), {}  # as it is past the end of its curve

    # Fitting: section 3.2.1.

    def solve(self, log: Responses, method: PointEstimate, seed: int) -> Estimates:
        flat = isinstance(method, ML) or self.priors == "flat"
        cohort, priors, start, k, bandwidths, settings = self._set_up(log, method, flat, seed)
        before, after = cohort.ratings(start, k)
        z, knots = cohort.rank(before, bandwidths, self.quantile)
        del before  # before the points take their memory
        elo_curve, windows = cohort.windows(after, bandwidths, priors)
        points = cohort.points(z, windows)
        lines = cohort.fit(cohort.rough_curve(elo_curve, windows, points), windows, points, method)
        on_curve = cohort.log_likelihood(lines.coefficients, points)

        count, again = cohort.iterations, cohort.rank_again(after, self.quantile)
        constants = ranks.lookup_tables(knots, again, cohort.someone_left) | {"iterations": np.array(count)}
        context = Context({"iteration": pd.RangeIndex(1, count + 1)}, constants)

        lines = local.Lines(*map(np.asarray, lines))
        curve, total = lines.coefficients[:count], float(on_curve)
        if again is not None and count < len(cohort.n):
            total += cohort.log_likelihood_past_curve(curve[-1], after, again, k)

        table = {"mean": curve[:, 0], "sd": curve[:, 1], "n": cohort.n[:count]}
        scalars = {name: np.array([value], float) for name, value in settings.items()}
        draws = {name: np.r_[table[name], table[name][-1]][None] for name in ("mean", "sd")} | scalars

        first = cohort.first_answers[1]
        unbounded = ["start (every first answer is the same)"] if first.min() == 1 or first.max() == 0 else []
        unbounded += [
            f"mean of iteration {t + 1}" for t in np.flatnonzero(lines.hessian[:count, 0, 0] < NO_INFORMATION)
        ]
        warnings = boundary_warning(unbounded) if flat else {}
        if not lines.converged:
            warnings["convergence"] = f"the curve did not converge in {lines.steps} steps; raise max_steps="
        record = counts_of(log) | {"steps": int(lines.steps)}
        return Estimates(
            self, method.name, context, draws, {"iteration": table, "": scalars}, total, record, warnings
        )

    def _priors(self, flat: bool) -> Priors:
        if flat or self.priors == "flat":
            return dict.fromkeys(PRIOR_SCALES)
        given = self.priors if isinstance(self.priors, Mapping) else {}
        if given.keys() - PRIOR_SCALES or any(
            p != "flat" and type(p).__name__ != "Normal" for p in given.values()
        ):
            raise ValueError(f"EloGrowth takes Normal priors for {listed(PRIOR_SCALES)}")
        return {
            name: None if p == "flat" else Normal(float(p.loc), float(p.scale)) for name, p in given.items()
        }

    def _set_up(self, log: Responses, method: PointEstimate, flat: bool, seed: int) -> tuple[Any, ...]:
        cohort = Cohort.of(log, lambda part: encode(part, self.inputs(Context()), Context())["difficulty"])
        priors = self._priors(flat)
        start, k, bandwidth = cohort.start(priors), self.k, self.bandwidth
        if k is None or bandwidth is None:
            fold = log.shuffled_learners(seed)[log.starts[:-1]] % FOLDS
            k, bandwidth = self._choose(cohort, fold, start, not flat)
        settings = {"start": start, "k": k, "bandwidth": bandwidth}
        return cohort, priors, start, float(k), cohort.bandwidths(bandwidth, not flat), settings

    def _choose(self, cohort: Cohort, fold: np.ndarray, start: float, widen: bool) -> tuple[float, float]:
        """The `k` and `bandwidth` under which each fold's answers are best predicted by the other folds' curve."""
        splits = [(cohort.weights(fold != each), cohort.weights(fold == each)) for each in range(FOLDS)]

        def score(k: float, bandwidth: float) -> float:
            before, after = cohort.ratings(start, k)
            bandwidths = cohort.bandwidths(bandwidth, widen)
            z = cohort.rank(before, bandwidths, self.quantile)[0]
            curve, windows = cohort.windows(after, bandwidths, self._priors(flat=False))
            points, total = cohort.points(z, windows), 0.0
            for weights in splits:
                kept, held_out = (points._replace(weight=weight) for weight in weights)
                curve = np.asarray(cohort.fit(curve, windows, kept, MAP()).coefficients)
                total += float(cohort.log_likelihood(curve, held_out))
            return total

        k, bandwidth = self.k or USUAL_K, self.bandwidth or USUAL_BANDWIDTH
        if self.k is None:
            k = max(K_GRID, key=lambda k: score(k, bandwidth))
        if self.bandwidth is None:
            bandwidth = max(BANDWIDTH_GRID, key=lambda bandwidth: score(k, bandwidth))
        return k, bandwidth

    @under_own_settings
    def objective(self, log: Source) -> Objective:
        """The sum over iterations of their kernel-weighted log-likelihoods, in `mean` and `sd`, given the ranks."""
        cohort, priors, start, k, bandwidths, _ = self._set_up(
            read(log).for_fitting(), MAP(), self.priors == "flat", 0
        )
        before, after = cohort.ratings(start, k)
        lines, windows = jax.tree.map(
            lambda leaf: leaf[: cohort.iterations], cohort.windows(after, bandwidths, priors)
        )
        z = cohort.rank(before, bandwidths, self.quantile, float)[0]
        data = {"windows": windows, "points": replace(cohort, mesh=None).points(z, windows)}

        def as_lines(params: Values) -> jax.Array:
            return jnp.stack([params["mean"], params["sd"]], axis=1)

        def log_likelihood(params: Values, data: Any) -> jax.Array:
            data = jax.tree.map(jnp.asarray, data)
            return local.log_likelihood(as_lines(params), data["windows"], data["points"], None)

        def log_prior(params: Values) -> jax.Array:
            return (
                own_copy(Normal(windows.prior_mean, windows.prior_precision**-0.5))
                .log_prob(as_lines(params))
                .sum()
            )

        return Objective({"mean": lines[:, 0], "sd": lines[:, 1]}, data, log_likelihood, log_prior, dict)

    # Scoring: section 3.2.2.

    @property
    def columns(self) -> Mapping[str, str]:
        return {"ability": "learner"}

    def begin(self, values: Values, row: Row) -> State:
        return {
            "learner": {"rating": values["start"], "ability": values["start"], "count": jnp.zeros((), int)}
        }

    def predict(self, values: Values, state: State, row: Row) -> Row:
        learner = state["learner"]
        ability = _estimate(values, learner["rating"], learner["count"], "span_before", learner["ability"])
        return {"p_correct": jax.nn.sigmoid(ability - row["difficulty"])}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        learner = state["learner"]
        rating, plain = (
            elo_step(learner[name], row["difficulty"], y, values["k"]) for name in ("rating", "ability")
        )
        ability = _estimate(values, rating, learner["count"], "span_after", plain)
        return {"learner": {"rating": rating, "ability": ability, "count": learner["count"] + 1}}

    def describe(self, values: Values, state: State, row: Row) -> Row:
        learner = state["learner"]
        return {"ability": jnp.where(learner["count"] > 0, learner["ability"], values["mean"][0])}


def _estimate(
    values: Values, rating: jax.Array, count: jax.Array, span: str, past_the_curve: jax.Array
) -> jax.Array:
    """`mean + sd z` at the iteration after `count` answers, plus any rating beyond the training learners'."""
    t = jnp.minimum(count, values["iterations"] - 1)
    first, last = values[span][t]
    z, excess = ranks.standing(rating, first, last, values["knots"], values["knot_z"])
    return jnp.where(count == t, values["mean"][t] + values["sd"][t] * z + excess, past_the_curve)
