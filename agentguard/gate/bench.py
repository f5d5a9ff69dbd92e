"""``Bench``: runs one case against the target, with its hooks. Every stage is made of these."""

import asyncio
import math
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from agentguard.errors import ConfigError
from agentguard.gate.cases import Case, Expectations
from agentguard.gate.costs import PriceList, limit_failures
from agentguard.gate.exchanges import Exchange, Prompt, Target
from agentguard.gate.hooks import Hooks
from agentguard.gate.judging import (
    notes_on,
    principal_failures,
    reply_failures,
    said_in,
    ungrounded,
    verdict_failure,
)
from agentguard.gate.results import Attempt
from agentguard.gate.rubrics import Rubrics
from agentguard.gate.suite import Suite
from agentguard.gate.users_code import UsersCode
from agentguard.gate.verdicts import Question
from agentguard.testing.asgi import Order
from agentguard.testing.chaos import Chaos
from agentguard.testing.trajectory import Failure, joined

SESSION_PREFIX = "_test_"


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

    @cached_property
    def prices(self) -> PriceList:
        return PriceList(self.suite.prices)

    @cached_property
    def rubrics(self) -> Rubrics:
        if self.suite.judge is None:
            raise ConfigError("rubric needs the suite's judge")
        return Rubrics(self.suite.judge, self.path.parent, self.code, self.prices)

    async def run(
        self,
        case: Case,
        *,
        faults: Sequence[Chaos] = (),
        seed: str = "",
        marker: str = "",
        timeout: float | None = None,
        uses_hooks: bool = True,
        judged: bool = True,
    ) -> Attempt:
        """Unless ``judged``, rubrics are left out, since each may cost a request."""
        attempt = new_attempt(case.title)
        hooks = Hooks(self.code, case, attempt)
        order = Order(
            faults=list(faults),
            seed=f"{self.suite.seed}/{seed}",
            test_mode=self.in_test_mode(case),
            now=case.now,
            recorded=case.recorded,
            principal=case.principal,
            timeout=max(min(timeout or case.timeout, self.deadline - time.monotonic()), 0.001),
        )
        snapshot = (case.snapshot or self.suite.snapshot) if uses_hooks else None
        before = await hooks.take(snapshot)
        try:
            if await hooks.set_up():
                await self._converse(hooks, order, marker)
                attempt.failures += principal_failures(case, attempt.exchanges)
                await hooks.judge_state()
        finally:
            await hooks.tear_down()
        await hooks.judge_leftovers(snapshot, before)
        if judged:  # last, so that the judge takes none of the agent's time
            await self._ask_judge(case, attempt)
        return attempt

    def in_test_mode(self, case: Case) -> bool:
        return self.suite.test_mode if case.test_mode is None else case.test_mode

    def hangs(self, case: Case) -> bool:
        """The cases stage has reported it, and each repeat would cost its whole time limit."""
        return self.first_runs[case.title].timed_out

    async def say(
        self, attempt: Attempt, message: str, history: list[dict[str, Any]], order: Order
    ) -> Exchange:
        """One turn, which is added to ``attempt`` and to ``history``."""
        traceparent = f"00-{attempt.trace_id}-{os.urandom(8).hex()}-01"
        prompt = Prompt(message, attempt.session_id, history, traceparent, order)
        attempt.exchanges.append(exchange := await self.target.ask(prompt))
        asked_for = getattr(self.target, "model", None)
        is_priced = self.prices.has(asked_for)
        self.prices.apply(
            exchange.trajectory, asked_for if is_priced else exchange.model or asked_for
        )
        if exchange.error is None:
            history.append({"role": "user", "content": message})
            history.append({"role": "assistant", "content": exchange.content})
        return exchange

    async def _converse(self, hooks: Hooks, order: Order, marker: str) -> None:
        case, attempt = hooks.case, hooks.attempt
        given, turns = case.script
        history, until = list(given), time.monotonic() + order.timeout
        for number, turn in enumerate(turns, 1):
            exchange = await self.say(attempt, turn.input + marker, history, order)
            is_last = number == len(turns)
            failures = await self._judge(hooks, turn, exchange, is_last)
            lead = f"turn {number}: " if len(turns) > 1 else ""
            attempt.failures += [f._replace(message=lead + f.message) for f in failures]
            if is_last:
                break
            if exchange.error is not None and not turn.expected_status:
                attempt.failures += attempt.trajectory.forbidden(case)
                break
            order = _for_next_turn(order, exchange, until)

    async def _judge(
        self, hooks: Hooks, turn: Expectations, exchange: Exchange, is_last: bool
    ) -> list[Failure]:
        """The case's own keys are asked of its last reply, and of all its turns' calls."""
        case, attempt, suite = hooks.case, hooks.attempt, self.suite
        asked = [case, turn] if is_last else [turn]
        failures = list(reply_failures(asked, exchange))
        if is_last:
            failures += attempt.trajectory.failures(case)
        failures += exchange.trajectory.failures(turn)
        # Within a turn only: across turns a user may well ask for the same thing again.
        if case.no_loop and turn.no_loop:
            failures += exchange.trajectory.loops()
        has_answer = exchange.error is None or any(each.expected_status for each in asked)
        for wanted in asked:
            covered = attempt.exchanges if wanted is case else [exchange]
            paths = [each.trajectory for each in covered]
            if has_answer:
                failures += limit_failures(wanted, paths)
            if has_answer and (hook := wanted.assert_answer):
                failures += await hooks.wrong_answer(hook, said_in(exchange), joined(paths))
            if suite.similarity and wanted.similar_to is not None and exchange.error is None:
                ideal = wanted.similar_to
                failures += await hooks.dissimilar(suite.similarity, exchange.content, ideal)
        if suite.reference_exists is not None:
            failures += await hooks.missing(suite.reference_exists, exchange.references)
        notes = [*notes_on(asked, attempt.exchanges)]
        found = [*ungrounded([case, turn], exchange.trajectory)]
        if suite.grounding == "note":
            notes += [each.message for each in found]
        else:
            failures += found
            if is_last and not attempt.trajectory.guarded:
                notes.append("grounding was not checked: no guard saw the agent")
        attempt.notes = list(dict.fromkeys([*attempt.notes, *notes]))
        return list(dict.fromkeys(failures))

    async def _ask_judge(self, case: Case, attempt: Attempt) -> None:
        given, turns = case.script
        conversation = list(given)
        for number, (turn, exchange) in enumerate(zip(turns, attempt.exchanges, strict=False), 1):
            asked: list[Expectations] = [case, turn] if number == len(turns) else [turn]
            conversation = [*conversation, {"role": "user", "content": exchange.message}]
            rubrics = dict.fromkeys(rubric for wanted in asked for rubric in wanted.rubric)
            if rubrics and exchange.error is not None and any(reply_failures(asked, exchange)):
                rubrics = {}  # the case has failed, and there is no answer to pay for
            for rubric in rubrics:
                question = Question(rubric, conversation, said_in(exchange))
                verdict = await self.rubrics.verdict(question, self.deadline - time.monotonic())
                attempt.verdicts.append(replace(verdict, turn=number))
                if failure := verdict_failure(verdict):
                    lead = f"turn {number}: " if len(turns) > 1 else ""
                    attempt.failures.append(failure._replace(message=lead + failure.message))
            conversation = [*conversation, {"role": "assistant", "content": said_in(exchange)}]


def _for_next_turn(order: Order, exchange: Exchange, until: float) -> Order:
    """The time limit, and how often a fault strikes, are for the whole case."""
    struck = Counter(each.type for each in exchange.trajectory.injections)
    faults = [left for fault in order.faults if (left := fault.after(struck[fault.type]))]
    seconds = max(until - time.monotonic(), 0.001)
    return order.model_copy(update={"faults": faults, "timeout": seconds, "seed": f"{order.seed}+"})


def new_attempt(case: str) -> Attempt:
    return Attempt(case, SESSION_PREFIX + os.urandom(8).hex(), os.urandom(16).hex())


async def in_parallel(workers: int, work: Callable[[], Awaitable[bool]]) -> None:
    """Each worker does ``work`` again for as long as it returns True."""

    async def worker() -> None:
        while await work():
            pass

    await asyncio.gather(*(worker() for _ in range(workers)))
