"""The table of models. Nothing is imported until a model is asked for."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import Field
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from eigm.models.model import Model

Kind = TypeVar("Kind", bound=type)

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

REGISTERED: dict[str, type[Model]] = {}


def register(name: str) -> Callable[[Kind], Kind]:
    """A class decorator that gives your own model a name, under which it is saved, loaded and compared."""
    if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise ValueError(
            f'a name is small letters, digits and hyphens, as in @eigm.register("my-model"), not {name!r}'
        )

    def named(kind: Any) -> Any:
        from eigm.models.model import Model

        if not (isinstance(kind, type) and issubclass(kind, Model)):
            raise TypeError(f"only a class that extends eigm.Model can be registered, not {kind!r}")
        if any(isinstance(each, Field) for each in vars(kind).values()):
            raise TypeError(
                f"{kind.__name__} has settings, so it needs @dataclass(frozen=True) below @eigm.register"
            )
        # A notebook's cell that is run again makes a new class of the same name.
        if name in MODELS or REGISTERED.get(name, kind).__name__ != kind.__name__:
            raise ValueError(f"there is a model {name!r} already; choose another name")
        if vars(kind).get("name", name) != name:
            raise ValueError(f"{kind.__name__} is called {kind.name!r} already")
        kind.name, REGISTERED[name] = name, kind
        return kind

    return named


def model_class(name: str) -> type[Model]:
    key = name.strip().lower().replace("_", "-")
    if key in REGISTERED:
        return REGISTERED[key]
    if key not in MODELS:
        raise ValueError(
            f"there is no model {name!r}; the models are {', '.join([*MODELS, *REGISTERED])}. "
            "For one of your own, first import its file, or give it to the command as eigm --models-from FILE"
        )
    module, attribute = MODELS[key]
    return getattr(import_module(f"eigm.models.{module}"), attribute)
