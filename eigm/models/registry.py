"""The table of models. Nothing is imported until a model is asked for."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eigm.models.model import Model

# name on the command line -> module in eigm.models, class
MODELS = {
    "elo-growth": ("growth.elo_growth", "EloGrowth"),
    "elo": ("ratings.elo", "Elo"),
    "glicko": ("ratings.glicko", "Glicko"),
    "glicko2": ("ratings.glicko", "Glicko2"),
    "glmm": ("mixed.glmm", "GLMM"),
    "dynamic-rasch": ("mixed.dynamic_rasch", "DynamicRasch"),
    "afm": ("logistic.presets", "AFM"),
    "pfa": ("logistic.presets", "PFA"),
    "best-lr": ("logistic.presets", "BestLR"),
    "rasch": ("irt.rasch", "Rasch"),
    "bkt": ("tracing.bkt", "BKT"),
    "kt-irt": ("tracing.kt_irt", "KTIRT"),
    "kt-irt-rich": ("tracing.rich_kt_irt", "RichKTIRT"),
}


def model_class(name: str) -> type[Model]:
    key = name.strip().lower().replace("_", "-")
    if key not in MODELS:
        raise ValueError(f"there is no model {name!r}; the models are {', '.join(MODELS)}")
    module, attribute = MODELS[key]
    return getattr(import_module(f"eigm.models.{module}"), attribute)
