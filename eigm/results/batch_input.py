"""The forms in which a tracker takes many answers at once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from eigm.contract.rows import labels_in
from eigm.data.labels import Labels
from eigm.data.read.options import Options
from eigm.data.read.pipeline import read_with
from eigm.data.read.roles import LARGEST_EXACT
from eigm.data.responses import Responses
from eigm.data.roles import KEYS, LABEL_ROLES
from eigm.errors import DataError, warn_of_data
from eigm.results.journal import OWN
from eigm.scoring.follower import Follower


def read_batch(follower: Follower, source: Any) -> Responses | None:
    """A log, a list of mappings or a mapping of lists, as the follower takes it. `None` if it is empty."""
    options, of_keywords = Options(fitted=follower.scorer.reading), False
    if isinstance(source, Mapping) and "correct" in source:
        source, of_keywords = _table(source if is_list_like(source["correct"]) else [source]), True
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        source = _table(source)
        of_keywords = "correct" in source
    if isinstance(source, pd.DataFrame):
        if len(source) == 0:
            return None
        # Each entry is what a single call would take, unless an order says that some are one answer.
        if of_keywords:
            named = {role: role for role in KEYS if role in source}
            options = replace(
                options, named=named, is_converted=True, as_given="order" not in source, scale="logit"
            )
        # Where there are ids, they alone say which entries are one answer.
        if set(OWN) <= set(source.columns) and source["answer_id"].notna().to_numpy().any():
            options = replace(options, as_given=True)
    log = read_with(source, options)
    for message in follower.stepping.mismatches_in(log).values():
        warn_of_data(message)
    return follower.as_tracked(log)


def _table(rows: Any) -> pd.DataFrame:
    """Labels stay as they are: beside a blank, pandas would round long numbers to floats."""
    table = pd.DataFrame(rows)
    labels = [name for name in (*LABEL_ROLES, "answer_id") if name in table and table[name].dtype.kind == "f"]
    return table.assign(**pd.DataFrame(rows, dtype=object)[labels]) if labels else table


def answer_ids(log: Responses, warn: bool) -> Labels:
    """Each answer's id, or a blank."""
    if set(OWN) <= set(log.table.columns):
        if (column := log.column("answer_id")).dtype.kind == "f" and (column.abs() >= LARGEST_EXACT).any():
            raise DataError(
                "column 'answer_id' holds long numbers that were rounded to floats; give them as text"
            )
        return labels_in(log, "answer_id")
    if warn and "answer_id" in log.table.columns:  # in ASSISTments' exports it is the option that was chosen
        warn_of_data(
            "column 'answer_id' is not taken as ids, so sending these answers again would count them again; "
            "for it to be, call the learner's and the outcome's columns 'learner' and 'correct'"
        )
    return Labels.blank(log.size)
