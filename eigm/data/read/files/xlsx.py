"""What the workbook reader does not tell of an `.xlsx`: its size, its error cells, its formulas without values."""

import io
import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from xml.etree import ElementTree

from eigm.data import limits
from eigm.errors import DataError

_CELL_NAME = re.compile(rb"<(?:\w+:)?c [^>]*?\br=[\"']([A-Z]{1,3})(\d{1,9})")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
BOOK = "xl/workbook.xml"


@dataclass
class Survey:
    has_errors: bool = False
    # Sheet -> (row, column) from 0.
    uncalculated: dict[str, list[tuple[int, int]]] = field(default_factory=dict)


def survey(raw: bytes) -> Survey:
    """Refuse what would unpack, or spread over a sheet, beyond the limits."""
    found, with_formulas = Survey(), set()
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        limits.check_size(sum(member.file_size for member in archive.infolist()), len(raw))
        for member in archive.infolist():
            # Reading a member to its end also shows that its stated size is true.
            with archive.open(member) as stream:
                last_row, last_column, carried = 0, b"", b""
                while chunk := stream.read(1 << 20):
                    if names := _CELL_NAME.findall(text := carried + chunk):
                        last_column = max(last_column, *(letters.rjust(3, b"@") for letters, _ in names))
                        last_row = max(last_row, *(int(row) for _, row in names))
                    found.has_errors |= b' t="e"' in text
                    with_formulas |= {member.filename} if names and _FORMULA.search(text) else set()
                    carried = chunk[-200:]
            if last_row * (width := _column_number(last_column)) > limits.MOST_SHEET_CELLS:
                raise DataError(
                    f"a sheet spans {last_row:,} rows and {width:,} columns, and the limit is "
                    f"{limits.MOST_SHEET_CELLS:,} cells; delete stray cells far from the table"
                )
        if with_formulas and BOOK in archive.namelist():
            found.uncalculated = _uncalculated(archive, with_formulas)
    return found


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))


def _uncalculated(archive: zipfile.ZipFile, members: set[str]) -> dict[str, list[tuple[int, int]]]:
    """Programs that cannot calculate save no value, or else 0 with a request to calculate all on opening."""
    book, links = (
        ElementTree.fromstring(archive.read(name)) for name in (BOOK, "xl/_rels/workbook.xml.rels")
    )
    paths = {link.get("Id"): posixpath.join("/xl", link.get("Target", ""))[1:] for link in links}
    asks = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    found = {}
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        path = paths.get(next((value for name, value in sheet.items() if name.endswith("}id")), None), "")
        if path not in members:
            continue
        values = {}
        with archive.open(path) as stream:
            for _, node in ElementTree.iterparse(stream):
                if node.tag.endswith("}c") and node.find("{*}f") is not None:
                    name = re.fullmatch(r"([A-Z]+)(\d+)", node.get("r", ""))
                    value = node.findtext("{*}v")
                    if name:  # a calculated text may be empty
                        place = int(name[2]) - 1, _column_number(name[1].encode()) - 1
                        values[place] = "text" if value is not None and node.get("t") == "str" else value
                elif node.tag.endswith("}row"):
                    node.clear()
        zeros = asks and not any(value not in ("0", "", None) for value in values.values())
        found[sheet.get("name", "")] = [place for place, value in values.items() if zeros or not value]
    return found
