"""Bytes as text."""

import codecs
import math

import charset_normalizer

from eigm.data.read.files.streams import Bytes
from eigm.errors import DataError

NO_TEXT = (
    "it is not text in UTF-8, UTF-16 or Windows-1252, nor a workbook or Parquet; save it as CSV in UTF-8"
)


def in_utf8(raw: Bytes) -> tuple[bytes, str] | None:
    """The text in UTF-8 without a byte-order mark, and the encoding that it had. None if it is no text."""
    # Tables are full of symbols, so the first encoding that decodes is taken, however odd its text looks.
    best = charset_normalizer.from_bytes(
        raw := raw[:], 1, 1, math.inf, ["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False
    ).best()
    if best is None:
        return None
    text = raw if best.encoding == "utf_8" else best.output()
    return text.removeprefix(codecs.BOM_UTF8), best.encoding


def whole_text(raw: Bytes) -> tuple[bytes, str]:
    found = in_utf8(raw)
    if found is None or b"\0" in found[0][:4096].rstrip(b"\0").partition(b"\n")[0]:
        raise DataError(NO_TEXT)
    if not found[0] or found[0].isspace():
        raise DataError("the file is empty")
    return found
