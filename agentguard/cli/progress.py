"""Showing how far the gate has come: a bar on a terminal, and plain lines in a log."""

import threading
import time
from typing import Self

from rich import progress
from rich.console import Console

from agentguard.gate.bench import Progress

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_LOOKS = 1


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
        self._printed = time.monotonic()
        self._lock, self._done = threading.Lock(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="gate progress", daemon=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        else:
            self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        else:
            self._done.set()
            self._watcher.join()

    def begin(self, stage: str, steps: int | None) -> None:
        with self._lock:
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(stage, total=steps)
            self._print(f"running {stage}")

    def advance(self) -> None:
        self._bar.advance(self._task)
        self._print_if_due()

    def _watch(self) -> None:
        """One slow request is as silent as a hang, and a CI service may end a silent job."""
        while not self._done.wait(_SECONDS_BETWEEN_LOOKS):
            self._print_if_due()

    def _print_if_due(self) -> None:
        with self._lock:
            if time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
                (task,) = self._bar.tasks
                total = f" of {task.total:.0f}" if task.total else ""
                self._print(f"  {task.completed:.0f}{total} done")

    def _print(self, line: str) -> None:
        self._printed = time.monotonic()
        if not self._console.is_terminal:
            self._console.print(line, highlight=False)
