"""Estimate how learners' abilities change from their answers.

Names load on first use, so that importing eigm does not import JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eigm.errors import BatchWarning as BatchWarning
from eigm.errors import BoundaryWarning as BoundaryWarning
from eigm.errors import ConvergenceWarning as ConvergenceWarning
from eigm.errors import DataError as DataError
from eigm.errors import DataWarning as DataWarning
from eigm.errors import OtherFitError as OtherFitError
from eigm.inference.devices import forks as _forks  # noqa: F401 - it must see every fork from here on
from eigm.models.registry import MODELS
from eigm.models.registry import register as register

if TYPE_CHECKING:
    from eigm.data import simulate as simulate
    from eigm.data.read.pipeline import read as read
    from eigm.data.responses import Responses as Responses
    from eigm.evaluation import diagnostics as diagnostics
    from eigm.evaluation import metrics as metrics
    from eigm.evaluation.comparison import Comparison as Comparison
    from eigm.evaluation.comparison import compare as compare
    from eigm.evaluation.likelihood_ratio import likelihood_ratio as likelihood_ratio
    from eigm.fitting.shards import shard as shard
    from eigm.inference.methods import EM as EM
    from eigm.inference.methods import MAP as MAP
    from eigm.inference.methods import ML as ML
    from eigm.inference.methods import NUTS as NUTS
    from eigm.inference.methods import Slice as Slice
    from eigm.models.batches import fit_many as fit_many
    from eigm.models.growth.elo_growth import EloGrowth as EloGrowth
    from eigm.models.irt.rasch import Rasch as Rasch
    from eigm.models.load import load as load
    from eigm.models.logistic.presets import AFM as AFM
    from eigm.models.logistic.presets import PFA as PFA
    from eigm.models.logistic.presets import BestLR as BestLR
    from eigm.models.mixed.dynamic_rasch import DynamicRasch as DynamicRasch
    from eigm.models.mixed.glmm import GLMM as GLMM
    from eigm.models.model import Model as Model
    from eigm.models.ratings.elo import Elo as Elo
    from eigm.models.ratings.glicko import Glicko as Glicko
    from eigm.models.ratings.glicko import Glicko2 as Glicko2
    from eigm.models.tracing.bkt import BKT as BKT
    from eigm.models.tracing.kt_irt import KTIRT as KTIRT
    from eigm.report import plot as plot
    from eigm.report.page import write_report as write_report
    from eigm.results.fit import Fit as Fit
    from eigm.results.tracker import Tracker as Tracker

_MODULES = {
    "simulate": "data.simulate",
    "plot": "report.plot",
    "metrics": "evaluation.metrics",
    "diagnostics": "evaluation.diagnostics",
}
_HOMES = {
    "read": "data.read.pipeline",
    "Responses": "data.responses",
    "MAP": "inference.methods",
    "ML": "inference.methods",
    "EM": "inference.methods",
    "NUTS": "inference.methods",
    "Slice": "inference.methods",
    "Tracker": "results.tracker",
    "compare": "evaluation.comparison",
    "Comparison": "evaluation.comparison",
    "likelihood_ratio": "evaluation.likelihood_ratio",
    "write_report": "report.page",
    "Model": "models.model",
    "Fit": "results.fit",
    "load": "models.load",
    "shard": "fitting.shards",
    "fit_many": "models.batches",
} | {name: f"models.{module}" for module, name in MODELS.values()}

__all__ = [
    "BatchWarning",
    "BoundaryWarning",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "OtherFitError",
    "register",
    *_MODULES,
    *_HOMES,
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"eigm.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"eigm.{_HOMES[name]}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("eigm")
    raise AttributeError(f"module 'eigm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
