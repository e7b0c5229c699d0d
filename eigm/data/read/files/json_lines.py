"""JSON lines, or one JSON list of records."""

import json
import re
from typing import Any

import pandas as pd

from eigm.data import limits
from eigm.errors import DataError

START = re.compile(rb'\s*(?:\{\s*"|\[\s*[\[{])')


def read_records(text: bytes) -> pd.DataFrame:
    """A row for each record, labelled by its line. Cells stay Python's own, so that no long id is rounded."""
    if re.match(rb"\s*\[\s*\{", text) and not re.search(rb"\]\s*\n\s*\[", text):
        records = dict(enumerate(_parsed(text, 1), 1))
    else:
        lines = enumerate(text.splitlines(), 1)
        records = {number: _parsed(line, number) for number, line in lines if line.strip()}
    limits.check_answers(len(records))
    rows = [_as_record(record, number) for number, record in records.items()]
    frame = pd.DataFrame(rows, list(records), dtype=object)
    return frame.apply(lambda column: column if column.isna().any() else column.infer_objects())


def _parsed(text: bytes, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "it is nested too deeply")
        raise DataError(f"line {line} is not JSON ({cause}); each line must hold one whole record") from error


def _as_record(record: Any, number: int) -> dict[str, Any]:
    if isinstance(record, dict):
        return record
    if isinstance(record, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in record):
        return {"learner": number, "responses": record}
    raise DataError(f"row {number} is neither a JSON object nor a list of [item, outcome] pairs")
