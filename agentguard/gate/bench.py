"""``Bench``: runs one case against the target, with its hooks. Every stage is made of these."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentguard.core.importing import with_place
from agentguard.core.rendering import jsonable
from agentguard.gate.cases import Case, Expectations, Snapshot
from agentguard.gate.exchanges import Exchange, Prompt, Target
from agentguard.gate.judging import reply_failures
from agentguard.gate.results import Attempt
from agentguard.gate.snapshots import differences
from agentguard.gate.suite import Suite
from agentguard.gate.users_code import Late, UsersCode
from agentguard.testing.asgi import Order
from agentguard.testing.chaos import Chaos
from agentguard.testing.trajectory import Failure, Trajectory

SESSION_PREFIX = "_test_"
_NEED_A_GUARD = ("max_model_calls", "expected_violations", "forbidden_violations")
_NEED_TOOL_CALLS = (
    "forbidden_tool_calls",
    "never_ran",
    "tool_order",
    "max_steps",
    "max_tool_calls",
)
_FAILED: Any = object()


class Progress:
    def begin(self, stage: str, steps: int | None) -> None:
        pass

    def advance(self) -> None:
        pass


@dataclass
class Bench:
    suite: Suite
    path: Path
    code: UsersCode
    progress: Progress
    target: Target = field(init=False)
    first_runs: dict[str, Attempt] = field(default_factory=dict)
    """What the cases stage saw of each case, for later stages to plan by."""
    deadline: float = math.inf

    async def run(
        self,
        case: Case,
        *,
        faults: Sequence[Chaos] = (),
        seed: str = "",
        marker: str = "",
        timeout: float | None = None,
        uses_hooks: bool = True,
    ) -> Attempt:
        attempt = new_attempt(case.title)
        order = Order(
            faults=list(faults),
            seed=f"{self.suite.seed}/{seed}",
            test_mode=self.suite.test_mode if case.test_mode is None else case.test_mode,
            now=case.now,
            timeout=max(min(timeout or case.timeout, self.deadline - time.monotonic()), 0.001),
        )
        snapshot = (case.snapshot or self.suite.snapshot) if uses_hooks else None
        before = await self._hook(attempt, "snapshot", snapshot and snapshot.take, case)
        before = before if before is _FAILED else jsonable(before)
        try:
            if await self._hook(attempt, "setup", case.setup, case) is not _FAILED:
                await self._converse(attempt, case, order, marker)
                await self._judge_state(attempt, case)
        finally:
            await self._hook(attempt, "teardown", case.teardown, case)
        if snapshot is not None and before is not _FAILED:
            await self._judge_leftovers(attempt, case, snapshot, before)
        return attempt

    async def say(
        self, attempt: Attempt, message: str, history: list[dict[str, Any]], order: Order
    ) -> Exchange:
        """One turn, which is added to ``attempt`` and to ``history``."""
        traceparent = f"00-{attempt.trace_id}-{os.urandom(8).hex()}-01"
        prompt = Prompt(message, attempt.session_id, history, traceparent, order)
        attempt.exchanges.append(exchange := await self.target.ask(prompt))
        if exchange.error is None:
            history.append({"role": "user", "content": message})
            history.append({"role": "assistant", "content": exchange.content})
        return exchange

    async def _converse(self, attempt: Attempt, case: Case, order: Order, marker: str) -> None:
        given, turns = case.script
        history, until = list(given), time.monotonic() + order.timeout
        for number, turn in enumerate(turns, 1):
            exchange = await self.say(attempt, turn.input + marker, history, order)
            is_last = number == len(turns)
            failures = await self._judge(attempt, turn, exchange, exchange.trajectory, case)
            if is_last:
                own = await self._judge(attempt, case, exchange, attempt.trajectory, case)
                # Whichever of the two names a status has the word on how the turn ended.
                if case.expected_status or not turn.expected_status:
                    failures = [f for f in failures if f.check != exchange.error_class]
                else:
                    own = [f for f in own if f.check != exchange.error_class]
                failures = list(dict.fromkeys(own + failures))
            failures += await self._missing_references(attempt, case, exchange)
            lead = f"turn {number}: " * (len(turns) > 1)
            attempt.failures += [f._replace(message=lead + f.message) for f in failures]
            if exchange.error is not None and not turn.expected_status and not is_last:
                attempt.failures += attempt.trajectory.forbidden(case)
                break
            # A fault that has had its turn is spent, and the time limit is for the whole case.
            struck = {each.type for each in exchange.trajectory.injections}
            left = [fault for fault in order.faults if fault.type not in struck or fault.limit > 1]
            seconds = max(until - time.monotonic(), 0.001)
            order = order.model_copy(
                update={"faults": left, "timeout": seconds, "seed": f"{order.seed}+"}
            )

    async def _judge(
        self, attempt: Attempt, wanted: Expectations, last: Exchange, path: Trajectory, case: Case
    ) -> list[Failure]:
        failures = [*reply_failures(wanted, last), *path.failures(wanted)]
        # Across turns a user may well ask for the same thing again.
        if wanted is case or not case.no_loop:
            failures = [failure for failure in failures if failure.check != "no_loop"]
        if wanted.similar_to is not None and last.error is None:
            failures += await self._dissimilar(attempt, case, wanted.similar_to, last.content)
        reported = any(exchange.reports_tools for exchange in attempt.exchanges)
        blind = () if path.guarded else _NEED_A_GUARD + (() if reported else _NEED_TOOL_CALLS)
        notes = [
            f"{key} was not checked: the target does not report it"
            for key in blind
            if key in wanted.model_fields_set
        ]
        notes += [each.message for each in path.violations if each.rule == "tool.test_mode"]
        attempt.notes = list(dict.fromkeys(attempt.notes + notes))
        return failures

    async def _dissimilar(
        self, attempt: Attempt, case: Case, ideal: str, got: str
    ) -> list[Failure]:
        band = self.suite.similarity
        assert band is not None
        score = await self._hook(attempt, "similarity", band.function, case, got, ideal)
        if score is _FAILED:
            return []
        if isinstance(score, str) or not hasattr(score, "__float__") or math.isnan(score):
            return [Failure("similar_to", f"the similarity function returned {score!r:.60}")]
        if score < band.review_at:
            message = f"the answer's similarity is {float(score):.2f}, below {band.review_at:g}"
            return [Failure("similar_to", message)]
        if score < band.pass_at:
            attempt.needs_review = True
            attempt.notes.append(f"needs review: the answer's similarity is {float(score):.2f}")
        return []

    async def _missing_references(
        self, attempt: Attempt, case: Case, last: Exchange
    ) -> list[Failure]:
        if (exists := self.suite.reference_exists) is None:
            return []
        return [
            Failure("reference_exists", f"the answer cites {each!r:.80}, which does not exist")
            for each in last.references
            if not await self._hook(attempt, "reference_exists", exists, case, each)
        ]

    async def _judge_state(self, attempt: Attempt, case: Case) -> None:
        verdict = await self._hook(attempt, "assert_state", case.assert_state, case)
        if verdict is not _FAILED and (complaint := complaint_in(verdict)):
            attempt.failures.append(Failure("assert_state", f"{case.assert_state}: {complaint}"))

    async def _judge_leftovers(
        self, attempt: Attempt, case: Case, snapshot: Snapshot, before: Any
    ) -> None:
        after = await self._hook(attempt, "snapshot", snapshot.take, case)
        if after is not _FAILED and (
            left := [*differences(before, jsonable(after), snapshot.tolerance)]
        ):
            message = f"side effects were left behind: {'; '.join(left[:5])}"
            attempt.failures.append(Failure("snapshot", message))

    async def _hook(self, attempt: Attempt, key: str, path: Any, case: Case, *args: Any) -> Any:
        if path is None:
            return None
        try:
            return await self.code.hook(path, case.timeout, *args, session_id=attempt.session_id)
        except Late:
            why = f"did not finish within {case.timeout:g} s"
        except Exception as error:
            why = f"raised {with_place(error)}"
        attempt.failures.append(Failure(key, f"the {key} {path} {why}"))
        return _FAILED


def new_attempt(case: str) -> Attempt:
    return Attempt(case, SESSION_PREFIX + os.urandom(8).hex(), os.urandom(16).hex())


def complaint_in(verdict: Any) -> str | None:
    """As with a check, ``None`` or a true value passes, and text is what is wrong."""
    if isinstance(verdict, str):
        return verdict or None
    return None if verdict is None or verdict else f"it returned {verdict!r}"


async def in_parallel(workers: int, work: Callable[[], Awaitable[bool]]) -> None:
    """Each worker does ``work`` again for as long as it returns True."""

    async def worker() -> None:
        while await work():
            pass

    await asyncio.gather(*(worker() for _ in range(workers)))
