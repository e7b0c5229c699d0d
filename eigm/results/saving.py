"""A fit as the JSON content and the arrays that `archive` keeps."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.bank import Bank, Uses
from eigm.contract.estimates import Estimates
from eigm.contract.rows import Context
from eigm.contract.settings import decode_setting, encode_setting
from eigm.results import archive


def to_saved(fit: Estimates) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The fit as JSON content and named arrays."""
    content = {
        "model": fit.model.name,
        "settings": {each.name: encode_setting(getattr(fit.model, each.name)) for each in fields(fit.model)},
        "method": fit.method,
        "labels": {dim: labels.tolist() for dim, labels in fit.context.labels.items()},
        "facts": dict(fit.context.facts),
        "log_likelihood": fit.log_likelihood,
        "record": dict(fit.record),
        "warnings": dict(fit.warnings),
        "bank": {"items": fit.bank.items.tolist(), "skills": fit.bank.skills.tolist()},
    }
    groups = {"draws": fit.draws, "constants": fit.context.constants, "extras": fit.extras}
    groups["bank"] = fit.bank.uses._asdict() | {"typical": fit.bank.typical}
    groups |= {f"table {dim}": table for dim, table in fit.tables.items()}
    content["arrays"] = {group: list(members) for group, members in groups.items()}
    arrays = {
        f"{group}:{name}": np.asarray(a) for group, members in groups.items() for name, a in members.items()
    }
    return content, arrays


def from_saved(model_class: Any, content: Mapping[str, Any], arrays: Mapping[str, Any]) -> Estimates:
    """The fit that `to_saved` described."""
    model = model_class(**{name: decode_setting(value) for name, value in content["settings"].items()})
    groups = {group: {n: arrays[f"{group}:{n}"] for n in names} for group, names in content["arrays"].items()}
    labels = {dim: pd.Index(names) for dim, names in content["labels"].items()}
    context = Context(labels, groups.pop("constants"), content["facts"])
    draws, extras = groups.pop("draws"), groups.pop("extras")
    bank = Bank()
    if own := groups.pop("bank", None):
        items, skills = (pd.Index(content["bank"][name], dtype="str") for name in ("items", "skills"))
        bank = Bank(items, skills, Uses(*(own[name] for name in Uses._fields)), own["typical"])
    tables = {group.removeprefix("table "): table for group, table in groups.items()}
    figures = content["log_likelihood"], content["record"], content["warnings"]
    return Estimates(model, content["method"], context, draws, tables, *figures, extras, bank=bank)


def write(
    path: str | os.PathLike[str], kind: str, model: Any, content: Any, arrays: Mapping[str, Any]
) -> None:
    if "name" not in vars(type(model)):  # under its parent's name, it would load as that other model
        own = type(model).__name__
        raise ValueError(
            f'{own} has no name of its own to be saved under; put @eigm.register("a-name") on its class'
        )
    archive.write(path, kind, content, arrays)
