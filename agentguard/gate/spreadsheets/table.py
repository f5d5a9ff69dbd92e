"""The cases in a spreadsheet's rows, with the place of each and what was left unread."""

import re
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from agentguard.errors import ConfigError
from agentguard.gate.cases import Expectations
from agentguard.gate.spreadsheets.cells import value_of
from agentguard.gate.spreadsheets.headings import (
    ANSWER_KEYS,
    HEADER_ROWS,
    MESSAGE_KEYS,
    is_for_people,
    key_of,
    likeness_to_header,
    objection_to,
)
from agentguard.gate.spreadsheets.sheets import Row, Sheet, column_letters
from agentguard.options import needing_extra
from agentguard.text import clip
from agentguard.values.documents import Location

_TEXT_FILES = (".csv", ".tsv", ".tab")
_WORKBOOKS = (".xlsx", ".xlsm")
_UNREADABLE = (".xls", ".xlsb", ".ods", ".numbers", ".et", ".gsheet")
_CHECKS = {*Expectations.model_fields, "assert_state", "snapshot", "turns"}
_MOST_LISTED = 10


def is_spreadsheet(path: Path) -> bool:
    return _suffix(path) in (*_TEXT_FILES, *_WORKBOOKS, *_UNREADABLE)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


class _Header(NamedTuple):
    sheet: Sheet
    row: int
    headings: dict[int, str]
    keys: dict[int, str]
    """Of the columns that are read."""


class Table:
    """``data`` is a mapping for each case. It is of no use if there are ``problems``."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self.problems: list[str] = []
        self._sources: list[tuple[_Header, int]] = []
        sheets = [sheet for sheet in self._sheets() if sheet.rows]
        if not sheets:
            raise ConfigError(f"{path}: the file is empty, but a suite with no cases does not pass")
        headers = [header for sheet in sheets if (header := self._header(sheet))]
        if not (headers or self.problems):
            self.problems.append(
                f"{path}: there is no header. One of the first {HEADER_ROWS} rows of a visible "
                "sheet must name a column input, turns or messages."
            )
        if not self.problems:
            for header in headers:
                self._read_rows(header)

    def place(self, location: Location) -> str:
        """Such as ``cases.xlsx, sheet Refunds, row 7, column C (Timeout)``."""
        if not location:
            return str(self.path)
        header, row = self._sources[int(location[0])]
        column = next((n for n, key in header.keys.items() if (key,) == location[1:2]), None)
        inner = ".".join(key for key in location[2:] if isinstance(key, str))
        return self._place(header, row, column) + f", {inner}" * bool(inner)

    def _place(self, header: _Header, row: int, column: int | None = None) -> str:
        place = f"{_sheet_name(str(self.path), header.sheet)}, row {row}"
        return place if column is None else f"{place}, column {_column_name(header, column)}"

    def _note(self, sheet: Sheet, text: str) -> None:
        self.notes.append(f"{_sheet_name(self.path.name, sheet)}: {text}")

    def _sheets(self) -> list[Sheet]:
        if (suffix := _suffix(self.path)) in _UNREADABLE:
            raise ConfigError(f"{self.path}: {suffix} cannot be read. Save it as .xlsx or as CSV.")
        with needing_extra("cli", "a spreadsheet of cases"):  # imported late, as openpyxl is slow
            if suffix in _WORKBOOKS:
                from agentguard.gate.spreadsheets.workbooks import read_workbook

                return read_workbook(self.path)
            from agentguard.gate.spreadsheets.csv_files import read_csv
        sheet, encoding = read_csv(self.path)
        if encoding == "gb18030":  # a file in another code page can pass for it
            self._note(sheet, 'it is read as GB18030; if it is not Chinese, save it as "CSV UTF-8"')
        return [sheet]

    def _header(self, sheet: Sheet) -> _Header | None:
        if sheet.is_hidden:
            self._note(sheet, "it is hidden, so it is not read")
            return None
        top = {n: _headings(row) for n, row in islice(sheet.rows.items(), HEADER_ROWS)}
        likeness = {number: likeness_to_header(texts.values()) for number, texts in top.items()}
        # By keys alone where there are any: a case's text may well look like a misspelt key.
        row = max(top, key=lambda n: likeness[n][:2] if likeness[n][0] else (0, sum(likeness[n])))
        keys = {column: key for column, text in top[row].items() if (key := key_of(text))}
        header = _Header(sheet, row, top[row], keys)
        if likeness[row][0] or (sum(likeness[row]) > 1 and _has_checks(header)):
            self._check_headings(header)
            return header
        if sheet.name is None and likeness[row][2]:
            self._check_headings(header)
        self._note(sheet, "it has no column input, turns or messages, so it is not read")
        return None

    def _check_headings(self, header: _Header) -> None:
        first: dict[str, int] = {}
        for column, heading in header.headings.items():
            problem = objection_to(heading)
            if (key := header.keys.get(column)) and first.setdefault(key, column) != column:
                problem = f"column {_column_name(header, first[key])} is the key {key} already"
            if problem:
                self.problems.append(f"{self._place(header, header.row, column)}: {problem}")
        if not MESSAGE_KEYS & first.keys():
            self.problems.append(
                f"{self._place(header, header.row)}: no column is named input, turns or messages"
            )

    def _read_rows(self, header: _Header) -> None:
        sheet, before = header.sheet, len(self.data)
        remarks: dict[str, list[int]] = defaultdict(list)
        unread: set[int] = set()
        for number, row in sheet.rows.items():
            if number < header.row and len(row) > 1:
                remarks["above the header, so not read"].append(number)
            if number <= header.row or _headings(row) == header.headings:
                continue
            if _is_another_header(row):
                self.problems.append(
                    f"{self._place(header, number)}: this is a second header, unlike that in row "
                    f"{header.row}. Put each table in a sheet of its own."
                )
                return
            if _is_comment(header, row):
                remarks["not a case, so not read"].append(number)
                continue
            unread |= row.keys() - header.keys.keys()
            case = self._case(header, number, remarks)
            if number in sheet.hidden_rows:
                remarks["hidden, but run like the others"].append(number)
            if not case.keys() & _CHECKS:
                remarks["nothing is expected, so any answer passes"].append(number)
            self.data.append(case)
            self._sources.append((header, number))
        _restore_whole_ids(self.data[before:])
        names = ", ".join(_column_name(header, column) for column in sorted(unread))
        unknown = [n for n in sorted(unread) if not is_for_people(header.headings.get(n, ""))]
        if unknown and not any(case.keys() & _CHECKS for case in self.data[before:]):
            self.problems.append(
                f"{self._place(header, header.row)}: no column says what a right answer is, and "
                f"these are not keys: {names}. Rename one to {ANSWER_KEYS}. If any answer will do, "
                "start their headings with #."
            )
        if unread:
            self._note(sheet, f"these columns are not keys, and are ignored: {names}")
        for remark, rows in remarks.items():
            self._note(sheet, f"{_row_names(rows)}: {remark}")

    def _case(self, header: _Header, number: int, remarks: dict[str, list[int]]) -> dict[str, Any]:
        def remark(column: int, text: str) -> None:
            remarks[f"in column {_column_name(header, column)}, {text}"].append(number)

        row, case = header.sheet.rows[number], {}
        if max(row) > header.sheet.widths.get(header.row, max(row)):
            self.problems.append(
                f"{self._place(header, number, max(row))}: the row has more cells than the header. "
                "Put quotes round a cell with the separator in it, or give the column a heading."
            )
            return {}
        for column, cell in row.items():
            try:
                if _covers_keys(header, column, cell.width):
                    raise ValueError("it is merged across the column of another key. Unmerge it")
                if key := header.keys.get(column):
                    case[key] = value_of(key, cell, partial(remark, column))
            except ValueError as error:
                self.problems.append(f"{self._place(header, number, column)}: {error}")
        return {key: value for key, value in case.items() if value not in (None, [], {})}


def _headings(row: Row) -> dict[int, str]:
    return {column: str(cell.value) for column, cell in sorted(row.items())}


def _is_another_header(row: Row) -> bool:
    keys = {key_of(text) for text in _headings(row).values()}
    return bool(keys & MESSAGE_KEYS and keys & _CHECKS - MESSAGE_KEYS)


def _restore_whole_ids(cases: list[dict[str, Any]]) -> None:
    """pandas saves 1, 2, 3 as 1.0, 2.0, 3.0 if one is missing. In 1.0, 1.1 the point is meant."""
    numbered = [case for case in cases if "id" in case]
    if all(re.fullmatch(r"\d+\.0", case["id"]) for case in numbered):
        for case in numbered:
            case["id"] = case["id"].removesuffix(".0")


def _has_checks(header: _Header) -> bool:
    return any(key_of(each) in _CHECKS or objection_to(each) for each in header.headings.values())


def _covers_keys(header: _Header, column: int, width: int) -> bool:
    return width > 1 and any(column < each < column + width for each in header.keys)


def _is_comment(header: _Header, row: Row) -> bool:
    """A row with only notes, or a section's title that is merged across the columns."""
    (column, cell), *others = row.items()
    if not others and _covers_keys(header, column, cell.width):
        return True
    return not row.keys() & header.keys.keys()


def _sheet_name(file: str, sheet: Sheet) -> str:
    return file if sheet.name is None else f"{file}, sheet {sheet.name}"


def _column_name(header: _Header, column: int) -> str:
    heading = " ".join(header.headings.get(column, "no heading").split())
    return f"{column_letters(column)} ({clip(heading, 40)})"


def _row_names(rows: list[int]) -> str:
    more = f" and {len(rows) - _MOST_LISTED} more" * (len(rows) > _MOST_LISTED)
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_MOST_LISTED]))}{more}"
