"""The table of models. Nothing is imported until a model is asked for."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eigm.core.model import Model

# name on the command line -> module in eigm.models, class
MODELS = {
    "elo-growth": ("elo_growth", "EloGrowth"),
    "elo": ("elo", "Elo"),
    "glicko": ("glicko", "Glicko"),
    "glicko2": ("glicko", "Glicko2"),
    "glmm": ("glmm", "GLMM"),
    "dynamic-rasch": ("dynamic_rasch", "DynamicRasch"),
    "afm": ("logistic", "AFM"),
    "pfa": ("logistic", "PFA"),
    "best-lr": ("logistic", "BestLR"),
    "rasch": ("rasch", "Rasch"),
    "bkt": ("bkt", "BKT"),
    "kt-irt": ("kt_irt", "KTIRT"),
    "kt-irt-rich": ("rich_kt_irt", "RichKTIRT"),
}


def model_class(name: str) -> type[Model]:
    key = name.strip().lower().replace("_", "-")
    if key not in MODELS:
        raise ValueError(f"there is no model {name!r}; the models are {', '.join(MODELS)}")
    module, attribute = MODELS[key]
    return getattr(import_module(f"eigm.models.{module}"), attribute)
