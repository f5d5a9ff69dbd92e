"""A CSV or TSV file as a sheet."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from agentguard.errors import ConfigError
from agentguard.gate.spreadsheets.headings import HEADER_ROWS, likeness_to_header
from agentguard.gate.spreadsheets.sheets import Cell, Sheet, trimmed
from agentguard.values.documents import MAX_VALUES
from agentguard.values.files import read_bytes

MAX_BYTES = 10_000_000

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_DECLARED = re.compile(r'"?sep=([^\r\n"])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how an export stops Excel from turning 007 into 7


def read_csv(path: Path) -> tuple[Sheet, str]:
    """The sheet, and the encoding that the file was read in."""
    # Guessing from a sample rejects or misreads short files. A sample of one byte leaves the choice
    # to whether the whole file is valid: as its byte-order mark says, as UTF-8, or as GB18030.
    decoded = from_bytes(
        read_bytes(path, MAX_BYTES),
        cp_isolation=["utf_8", "utf_16", "gb18030"],
        steps=1,
        chunk_size=1,
        threshold=10,
        preemptive_behaviour=False,
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise ConfigError(
            f"{path}: the text is not UTF-8, GB18030, or UTF-16 with a byte-order mark. "
            'Save it as "CSV UTF-8" or as .xlsx.'
        )
    if declared := _DECLARED.match(text):
        return _sheet(path, text[declared.end() :], declared[1]), decoded.encoding
    return _sheet(path, text, _delimiter(text)), decoded.encoding


def _records(text: str, delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimiter(text: str) -> str:
    """The one that gives the best header. The rows below it are full of commas of their own."""

    def fit(delimiter: str) -> tuple[tuple[bool, int, int], int]:
        best = ((False, 0, 0), 0)
        with suppress(csv.Error):
            filled = filter(any, _records(text.lstrip("\r\n"), delimiter, strict=False))
            for record in islice(filled, HEADER_ROWS):
                best = max(best, (likeness_to_header(filter(None, record)), len(record)))
        return best

    # The first wins a tie, so the lines of a file with one column are never split.
    return max(_NO_DELIMITER + _DELIMITERS, key=fit)


def _sheet(path: Path, text: str, delimiter: str) -> Sheet:
    sheet, number, cells = Sheet(None, {}), 0, 0
    try:
        for number, record in enumerate(_records(text, delimiter, strict=True), 1):
            if not any(record):
                continue
            if (cells := cells + len(record) - record.count("")) > MAX_VALUES:
                raise ConfigError(f"{path}: over the limit of {MAX_VALUES:,} cells")
            filled = ((n, trimmed(field)) for n, field in enumerate(record, 1) if field)
            if row := {column: _cell(field) for column, field in filled if field}:
                sheet.rows[number], sheet.widths[number] = row, len(record)
    except csv.Error as error:
        if "field limit" in str(error):
            why = f"a cell is over the limit of {csv.field_size_limit():,} characters"
        else:
            why = 'its quotes do not pair up. Put quotes round the cell, and write " in it as ""'
        raise ConfigError(f"{path}, row {number + 1}: {why}") from None
    return sheet


def _cell(text: str) -> Cell:
    return Cell(kept[1] if (kept := _KEPT_AS_TEXT.fullmatch(text)) else text)
