"""Readers of a CSV file. Writing the file is not timed."""

import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from eigm import read

FOLDER = tempfile.TemporaryDirectory()


def _written(frame):
    path = Path(FOLDER.name, "answers.csv")
    dates = {name: frame[name].dt.as_unit("s") for name in frame.select_dtypes("datetime")}
    table = pa.Table.from_pandas(frame.assign(**dates), preserve_index=False)
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path


def eigm_read(frame):
    path = _written(frame)
    return lambda: float(read(path).correct.mean())


def pandas_read(frame):
    path = _written(frame)
    return lambda: float(pd.read_csv(path)["correct"].mean())


def pandas_log(frame):
    """pandas doing what `eigm.read` does beyond parsing: dates, labels as codes, and learners' sequences."""
    path = _written(frame)

    def run():
        table = pd.read_csv(path, parse_dates=["time"], date_format="ISO8601")
        table = table.assign(**{role: pd.factorize(table[role])[0] for role in ("learner", "item", "skill")})
        return float(table.sort_values(["learner", "time"])["correct"].mean())

    return run
