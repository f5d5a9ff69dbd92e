"""Printing. Whatever came from a file or a model is shown as text, never obeyed."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from agentguard.errors import ConfigError, StoreError
from agentguard.text import printable

_LONGEST_UNBROKEN = 32
_NOT_SPACING = re.compile(r"[^\t\n\xa0\u2000-\u200d\u202f\u3000]+")


def print_line(line: str, *, stderr: bool = False, style: str = "") -> None:
    Console(stderr=stderr, soft_wrap=True).print(Text(printable(line), style))


def print_document(text: str) -> None:
    """Tabs, wide spaces and joiners stay, since a copy of it has to mean the same."""
    text = text.replace("\r\n", "\n").removesuffix("\n")
    print(_NOT_SPACING.sub(lambda found: printable(found[0]), text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table, rows = Table(box=box.SIMPLE_HEAD), list(rows)
    for index, heading in enumerate(headings):
        counts = all(isinstance(row[index], int) for row in rows)
        # The first column names the row, and a name that is broken in two cannot be copied.
        whole = index == 0 and all(len(str(row[0])) <= _LONGEST_UNBROKEN for row in rows)
        justify: JustifyMethod = "right" if counts else "left"
        table.add_column(heading, justify=justify, overflow="fold", no_wrap=whole)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console().print(table)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, default=lambda moment: moment.isoformat()))


@contextmanager
def exit_on_bad_input() -> Iterator[None]:
    try:
        yield
    except (ConfigError, StoreError) as error:
        for line in str(error).split("\n"):
            print_line(f"error: {line}", stderr=True)
        raise typer.Exit(2) from None
