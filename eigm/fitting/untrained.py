"""Estimates from no data: a model's fixed values, and the centres of its priors."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.bank import Bank
from eigm.contract.definition import Definition
from eigm.contract.estimates import Estimates, Table
from eigm.contract.params import (
    Normal,
    Param,
    Pooled,
    Values,
    in_order_of_need,
    to_value,
    upper_bound,
    with_priors,
)
from eigm.data.read.options import Options
from eigm.data.read.pipeline import read_with
from eigm.data.responses import Responses

ANSWERS = 40  # the length of a learner's record, for priors that scale with it
OF_SKILLS = ("skill", "component")


def untrained(model: Definition, bank: Bank) -> Estimates:
    model, chosen = model.untrained()
    log = _neutral_log(bank.typical[0, -1].mean())
    context = model.prepare(log)
    params = with_priors(
        model.parameters(log, context, False), None if model.priors == "flat" else model.priors
    )
    values: Values = {}
    for name in in_order_of_need(params):
        usual = _centre(name, params[name], values) if name not in chosen else chosen[name]
        values[name] = np.where(params[name].free, usual, params[name].value).astype(float)

    # With no labels, every skill is new: each has a state of its own, and the population's values.
    labels = {dim: own[:0] if dim in OF_SKILLS else own for dim, own in context.labels.items()}
    draws, population = {}, Table()
    for name, param in params.items():
        count = len(labels[param.dim]) if param.dim else 0
        draws[name] = np.resize(values[name], (1, count + 1) if param.dim else 1)
        if not count and not name.startswith(tuple(f"{other}_" for other in params if params[other].dim)):
            population[name] = draws[name].ravel()
    record: dict[str, Any] = {"answers": 0, "learners": 0, "dated": {}, "reading": {}}
    return Estimates(
        model, "prior", replace(context, labels=labels), draws, {"": population}, 0.0, record, bank=bank
    )


def _centre(name: str, param: Param, earlier: Values) -> Any:
    upper = upper_bound(param, earlier, np)
    if isinstance(param.prior, Normal | Pooled):
        centre = param.prior.loc if isinstance(param.prior, Normal) else earlier.get(f"{name}_mean", 0.0)
        return to_value(param.link, centre, upper, np)
    mean = np.asarray(getattr(param.prior, "mean", np.nan), float)
    return np.where(np.isfinite(mean) & ((param.link != "probability") | (mean < upper)), mean, param.value)


def _neutral_log(difficulty: float) -> Responses:
    """Priors take their place and scale from a log. In this one, half of the answers at each moment are right."""
    moment = np.tile(np.arange(ANSWERS), 2)
    learner = np.repeat([0, 1], ANSWERS)
    columns = {
        "learner": learner,
        "correct": (moment + learner) % 2,
        "difficulty": difficulty,
        "time": moment,
    }
    return read_with(pd.DataFrame(columns), Options(as_given=True))
