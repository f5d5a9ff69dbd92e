"""Many sessions at once, each with a marker by which its words can be known elsewhere."""

import asyncio
import itertools
import random
import re
import time
from array import array
from collections import Counter
from typing import Any, NamedTuple

from agentguard.audit.figures import percentile
from agentguard.gate.bench import Bench, in_parallel
from agentguard.gate.cases import Case
from agentguard.gate.results import Attempt

BACK_OFF_AFTER = 10
GIVE_UP_AFTER = 30
"""Failures in a row, beyond those that were already under way."""
_MARKER_ROUNDS = 2
MOST_MARKER_TRIALS = 2 * _MARKER_ROUNDS
"""Runs of a case in ``bears_marker``."""

# Consonants only, so that an agent cannot take a marker for a number or a word of the request.
_LETTERS = "bcdfghjklmnpqrstvwxz"
_MARKER = re.compile(f"zqx[{_LETTERS}]{{10}}", re.IGNORECASE)
_RANDOM = random.Random()  # an agent may seed the shared one


class Sender(NamedTuple):
    case: Case
    is_marked: bool


async def bears_marker(bench: Bench, case: Case) -> bool:
    """Not if it fails with one and passes without, twice over: its agent reads every word."""
    if bench.first_runs[case.title].failures:
        return True
    for _ in range(_MARKER_ROUNDS):
        marked = await _send(bench, case, marker := _new_marker())
        if not marked.failures or marked.timed_out or _markers_in(marked) - {marker}:
            return True
        if (await _send(bench, case, None)).failures:
            return True
    return False


def requests_in_step(requests: int, concurrency: int, cases: int) -> int:
    """Each worker and each case gets a turn."""
    return max(requests, concurrency, cases)


class Traffic:
    """One step of load."""

    def __init__(self, bench: Bench, cases: list[Sender], concurrency: int) -> None:
        self.concurrency, self.seconds = concurrency, 0.0
        self.latencies, self.tokens = array("d"), array("q")
        self.errors: Counter[str] = Counter()
        self.examples: dict[str, Attempt] = {}
        self.crossed: Attempt | None = None
        """The first reply that held another session's marker."""
        self.crossings = 0
        self.gave_up = False
        self._bench, self._cases = bench, itertools.cycle(cases)
        self._case_count = len(cases)
        self._failures_in_a_row = 0

    async def send(self, requests: int, duration: float | None) -> "Traffic":
        left = iter(range(requests_in_step(requests, self.concurrency, self._case_count)))
        started = time.perf_counter()

        async def one() -> bool:
            await self._back_off()
            is_over = (
                time.perf_counter() - started >= duration if duration else next(left, None) is None
            )
            if is_over or self.gave_up:
                return False
            await self._request()
            return True

        await in_parallel(self.concurrency, one)
        self.seconds = time.perf_counter() - started
        return self

    @property
    def error_rate(self) -> float:
        return self.errors.total() / max(len(self.latencies), 1)

    def as_data(self) -> dict[str, Any]:
        ordered = sorted(self.latencies) or [0.0]
        return {
            "concurrency": self.concurrency,
            "requests": len(self.latencies),
            "requests_per_second": round(len(self.latencies) / self.seconds, 1),
            "success_rate": 1 - self.error_rate,
            **{f"p{n}_ms": round(percentile(ordered, n / 100), 1) for n in (50, 95, 99)},
            "errors": dict(self.errors.most_common()),
            "cross_talk": self.crossings,
            "gave_up": self.gave_up,
        }

    async def _back_off(self) -> None:
        if (beyond := self._failures_in_a_row - BACK_OFF_AFTER) >= 0 and not self.gave_up:
            await asyncio.sleep(min(0.02 * 1.2**beyond, 2.0))

    async def _request(self) -> None:
        case, is_marked = next(self._cases)
        attempt = await _send(self._bench, case, marker := _new_marker() if is_marked else None)
        self.latencies.append(attempt.latency_ms)
        self.tokens.append(attempt.tokens)
        self._bench.progress.advance()
        if _markers_in(attempt) - {marker}:
            self.crossings, self.crossed = self.crossings + 1, self.crossed or attempt
            self.errors["cross-talk"] += 1
        elif attempt.failures:
            self.errors[kind := attempt.failures[0].check] += 1
            self.examples.setdefault(kind, attempt)
            self._failures_in_a_row += 1
            self.gave_up |= self._failures_in_a_row >= GIVE_UP_AFTER + self.concurrency
        else:
            self._failures_in_a_row = 0


def _new_marker() -> str:
    return "zqx" + "".join(_RANDOM.choices(_LETTERS, k=10))


async def _send(bench: Bench, case: Case, marker: str | None) -> Attempt:
    suffix = f" [{marker}]" if marker else ""
    return await bench.run(case, marker=suffix, uses_hooks=False, judged=False)


def _markers_in(attempt: Attempt) -> set[str]:
    said = [(each.content, each.error, each.references) for each in attempt.exchanges]
    given = [call.arguments for call in attempt.trajectory.tool_calls]
    return {marker.lower() for marker in _MARKER.findall(repr((said, given)))}
