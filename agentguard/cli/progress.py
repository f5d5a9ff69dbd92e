"""Showing how far the gate has come: a bar on a terminal, and plain lines in a log."""

import time
from typing import Self

from rich import progress
from rich.console import Console

from agentguard.gate.bench import Progress

_SECONDS_BETWEEN_LINES = 10


class TerminalProgress(Progress):
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("")
        self._printed = 0.0

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def begin(self, stage: str, steps: int | None) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(stage, total=steps)
        self._print(f"running {stage}")

    def advance(self) -> None:
        self._bar.advance(self._task)
        if time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            (task,) = self._bar.tasks
            self._print(
                f"  {task.completed:.0f}{f' of {task.total:.0f}' if task.total else ''} done"
            )

    def _print(self, line: str) -> None:
        self._printed = time.monotonic()
        if not self._console.is_terminal:
            self._console.print(line, highlight=False)
