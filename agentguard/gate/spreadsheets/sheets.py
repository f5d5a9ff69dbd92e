"""A sheet of cells, whichever kind of file it came from."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Cell(NamedTuple):
    value: Any
    """Text, or in a workbook also a number, a boolean or a date."""
    number_format: str = "General"
    problem: str | None = None
    """Why it has no value. That matters only in a column that is read."""
    width: int = 1
    """The columns that it is merged across."""


Row = dict[int, Cell]
"""The cells that are not empty, by column. Rows and columns count from 1."""


@dataclass
class Sheet:
    name: str | None
    rows: dict[int, Row]
    is_hidden: bool = False
    hidden_rows: set[int] = field(default_factory=set)
    widths: dict[int, int] = field(default_factory=dict)
    """In a CSV file, how many fields each row has, with the empty ones."""


def trimmed(text: str) -> str:
    """Without what a sheet does not show at a cell's ends, and with one kind of line break."""
    return text.replace("\r\n", "\n").replace("\r", "\n").strip().strip("\ufeff\u200b").strip()


def column_letters(column: int) -> str:
    before, last = divmod(column - 1, 26)
    return (column_letters(before) if before else "") + chr(ord("A") + last)
