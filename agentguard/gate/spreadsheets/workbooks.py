"""An Excel workbook as sheets."""

import io
import re
import warnings
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from agentguard.errors import ConfigError
from agentguard.gate.spreadsheets.sheets import Cell, Sheet, trimmed
from agentguard.text import clip
from agentguard.values.files import read_bytes

MAX_BYTES = 100_000_000
"""Packed or unpacked, with its pictures."""
MAX_SHEET_BYTES = 10_000_000
"""Unpacked, without them."""
MAX_MERGED_CELLS = 100_000

_RANGE = re.compile(rb"<(?:\w+:)?(?:mergeCell|hyperlink)\s[^<>]*?ref=[\"']([^\"'<>]*:[^\"'<>]*)")
_WHOLE_COLUMN, _WHOLE_ROW = 1_048_576, 16_384
_NOT_COMPUTED = (
    "its formula has no saved value. Open the workbook in Excel and save it, or type the value"
)


def read_workbook(path: Path) -> list[Sheet]:
    content = read_bytes(path, MAX_BYTES)
    if not content:
        raise ConfigError(f"{path}: the file is empty, but a suite with no cases does not pass")
    try:
        _require_small(path, content)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of what it could not save again
            written = load_workbook(io.BytesIO(content), keep_links=False)
            computed = written
            if any(cell.data_type == "f" for each in written.worksheets for cell in _cells(each)):
                computed = load_workbook(io.BytesIO(content), keep_links=False, data_only=True)
        return [_sheet(each, computed[each.title]) for each in written.worksheets]
    except ConfigError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl have no error in common
        raise ConfigError(
            f"{path}: this is not an .xlsx workbook, or it is damaged or has a password "
            f"({clip(str(error), 80)}). Save it again as .xlsx with no password, or as CSV."
        ) from None


def _require_small(path: Path, content: bytes) -> None:
    """Before openpyxl, which makes an object of each formatted, merged or linked cell."""
    advice = "Copy the cases to a new workbook, or save them as CSV."
    with ZipFile(io.BytesIO(content)) as archive:
        everything = archive.infolist()
        parts = [each for each in everything if not each.filename.startswith("xl/media/")]
        for counted, limit in ((parts, MAX_SHEET_BYTES), (everything, MAX_BYTES)):
            if sum(each.file_size for each in counted) > limit:
                raise ConfigError(
                    f"{path}: unpacked, it is over the limit of {limit:,} bytes. Empty rows that "
                    f"are formatted count too. {advice}"
                )
        ranges = (found for each in parts for found in _RANGE.findall(archive.read(each)))
        if sum(_area(each.decode()) for each in ranges) > MAX_MERGED_CELLS:
            raise ConfigError(
                f"{path}: over the limit of {MAX_MERGED_CELLS:,} merged or linked cells. {advice}"
            )


def _area(cells: str) -> int:
    left, top, right, bottom = range_boundaries(cells)
    columns = abs((right or _WHOLE_ROW) - (left or 1)) + 1
    return columns * (abs((bottom or _WHOLE_COLUMN) - (top or 1)) + 1)


def _cells(worksheet: Any) -> list[Any]:
    # iter_rows() fills the whole rectangle, which one stray cell can make a million rows long.
    return [cell for cell in worksheet._cells.values() if cell.value is not None]


def _sheet(written: Any, computed: Any) -> Sheet:
    sheet = Sheet(written.title, {}, is_hidden=written.sheet_state != "visible")
    for each in _cells(written):
        if (cell := _cell(each, computed.cell(each.row, each.column))) is not None:
            sheet.rows.setdefault(each.row, {})[each.column] = cell
    for merged in written.merged_cells.ranges:
        if (cell := sheet.rows.get(merged.min_row, {}).get(merged.min_col)) is not None:
            cell = cell._replace(width=merged.max_col - merged.min_col + 1)
            for row in range(merged.min_row, merged.max_row + 1):
                # A row that has nothing of its own only makes the one above it taller.
                if row in sheet.rows:
                    sheet.rows[row][merged.min_col] = cell
    sheet.rows = dict(sorted(sheet.rows.items()))
    sheet.hidden_rows = {row for row, looks in written.row_dimensions.items() if looks.hidden}
    return sheet


def _cell(written: Any, computed: Any) -> Cell | None:
    value = computed.value
    if computed.data_type == "e":
        return Cell(value, problem=f"it holds the error {value}")
    if value is None:  # a formula that gave empty text is saved as text
        is_text = computed.data_type in ("s", "str")
        return None if is_text else Cell(written.value, problem=_NOT_COMPUTED)
    if isinstance(value, str) and not (value := trimmed(unescape(value))):
        return None
    return Cell(value, computed.number_format)
