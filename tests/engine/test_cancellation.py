"""A call is cancelled at its first suspension, a fresh one at its second, and so on to the end."""

import asyncio
import contextvars
import itertools
from collections import Counter
from collections.abc import Coroutine

import pytest
from helpers import Script
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import agentguard as ag
from agentguard.audit.reader import Filter, open_log
from agentguard.testing import FakeClock

DOWN = ConnectionError("down")
COOLDOWN = 5
BREAKER = ag.Breaker(1, COOLDOWN)
RETRY = ag.Retry(1, wait=COOLDOWN)  # so that a second attempt is a probe too

pytestmark = [
    pytest.mark.parametrize("store", ["memory", "sqlite"], indirect=True),
    # Waiting for a reading suspends a varying number of times, which would shift the later points.
    pytest.mark.usefixtures("no_reading_of_policies"),
]


class Watched(Coroutine):
    """A task's coroutine, which tells each time that it suspends."""

    def __init__(self, coroutine, tell):
        self.coroutine, self.tell = coroutine, tell

    def send(self, value):
        return self.suspend(self.coroutine.send(value))

    def throw(self, *error):
        return self.suspend(self.coroutine.throw(*error))

    def suspend(self, awaited):
        self.tell()
        return awaited

    def __await__(self):
        raise NotImplementedError


class OpenSpans(SpanProcessor):
    def __init__(self):
        self.started, self.open = 0, {}

    def on_start(self, span, parent_context=None):
        self.started += 1
        self.open[span.context.span_id] = span.name

    def on_end(self, span):
        del self.open[span.context.span_id]


class Scene:
    """A guard with tracing and an audit log, and one cancellation to come."""

    def __init__(self, point, store, folder, **options):
        self.point, self.clock, self.spans = point, FakeClock(), OpenSpans()
        self.audit = folder / "audit.db"
        self.name = f"point-{point}"
        self.expect(DOWN)
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(self.spans)
        self.guard = ag.Guard(
            self.name,
            store=store,
            clock=self.clock,
            audit=self.audit,
            tracer_provider=provider,
            **options,
        )

    def expect(self, *outcomes):
        self.script = Script(*outcomes)
        self.entered = self.finished = self.checked = 0

    async def body(self):
        self.entered += 1
        await asyncio.sleep(0)
        self.finished += 1
        return self.script()

    async def check(self, result):
        await asyncio.sleep(0)
        self.checked += 1

    async def call(self, function, *arguments):
        async with self.guard.run(self.name):
            return await function(*arguments)

    async def cancel(self, function, *arguments, again=False):
        """Returns False if the call ended before it came to this scene's point.

        Suspensions count in the tasks that the call starts too. With ``again``, the call is also
        cancelled at each of the next three, where it is cleaning up.
        """
        loop, suspensions, cancelled = asyncio.get_running_loop(), itertools.count(1), False
        contexts, others = [], asyncio.all_tasks()

        def tell():
            nonlocal cancelled
            if 0 <= next(suspensions) - self.point <= 3 * again:
                cancelled = task.cancel() or cancelled

        async def caller():
            contexts.append(dict(contextvars.copy_context()))
            try:
                async with self.guard.run(self.name):
                    contexts.append(dict(contextvars.copy_context()))
                    try:
                        await function(*arguments)
                    finally:
                        contexts.append(dict(contextvars.copy_context()))
            finally:
                contexts.append(dict(contextvars.copy_context()))

        loop.set_task_factory(
            lambda loop, work, **options: asyncio.Task(Watched(work, tell), loop=loop, **options)
        )
        task = asyncio.create_task(caller())
        await asyncio.wait([task])
        loop.set_task_factory(None)

        assert task.cancelled() == cancelled, "the cancellation was swallowed"
        assert cancelled or task.exception() is None
        assert contexts == contexts[::-1]
        assert (self.spans.started > 1, self.spans.open) == (True, {})
        assert asyncio.all_tasks() == others
        return cancelled

    def check_audit(self):
        """Each run has its ending, and each intent its outcome."""
        assert self.guard.flush()
        with open_log(self.audit) as log:
            records = [each for each in log.everything(Filter()) if each["session_id"] == self.name]
        outcomes = Counter((each["type"], each.get("outcome")) for each in records)
        assert outcomes["run", "interrupted"] == 1
        assert outcomes["run", "unfinished"] == outcomes["step", "started"] == 0


async def ask_ops(request):
    await asyncio.sleep(0)
    return "ops"


async def yielding_check(value):
    await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("effect", "approver", "timeout", "again"),
    [
        ("write", None, 300, False),
        ("write", ask_ops, None, True),
        ("idempotent", ask_ops, 300, True),
        ("read", None, None, False),
    ],
)
async def test_a_cancelled_tool_call_leaves_nothing_behind(
    store, tmp_path, timeout, effect, approver, again
):
    async def cancelled_at(point):
        scene = Scene(point, store, tmp_path, approver=approver)
        guard = scene.guard

        @guard.tool(
            effect=effect,
            timeout=timeout,
            retry=None if effect == "write" else RETRY,
            breaker=BREAKER,
            budget=ag.Budget(tool_calls=10, per="day", weight=lambda call: call.arguments["size"]),
            once=effect != "read" and ["order"],
            risk=lambda call: "dangerous" if call.arguments["order"] == "big" else "safe",
            before=[yielding_check],
            checks=[scene.check],
        )
        async def send(order: str, size: int) -> str:
            return await scene.body()

        async def approve():
            if approver is None:
                with pytest.raises(ag.ApprovalRequired) as waiting:
                    await scene.call(send, "big", 1)
                await guard.aapprove(waiting.value.request.id, by="ops")

        with pytest.raises(ConnectionError):
            await scene.call(send, "opens the breaker", 0)
        scene.clock.advance(COOLDOWN)
        await approve()
        scene.expect(*[DOWN] * (effect != "write"), "sent")
        if not await scene.cancel(send, "big", 1, again=again):
            return None
        entered, finished = scene.entered, scene.finished
        scene.check_audit()

        # The probe is free, and just the attempts that may have had an effect are paid for.
        spent = entered if effect == "write" else min(finished, 1) + scene.checked
        scene.expect("sent")
        assert await scene.call(send, "the rest", 10 - spent) == "sent"
        with pytest.raises(ag.BudgetError):
            await scene.call(send, "one more", 1)

        # Its claim on once is never left running, which a repeat would have to wait for.
        unknown = [
            each
            for each in guard.unknown_writes()
            if (each.session_id, each.arguments["order"]) == (scene.name, "big")
        ]
        if effect == "write" and entered and not finished:
            assert len(unknown) == 1
        if effect != "write" or not entered:
            assert unknown == []
        scene.expect("sent again")
        scene.clock.sleeps.clear()
        try:
            repeat = await scene.call(send, "big", 0)
        except ag.GuardError as error:
            repeat = error.violation.rule
        assert scene.clock.sleeps == []
        afresh = "approval.required" if approver is None else "sent again"
        if unknown:
            assert repeat == "once.unknown"
        elif effect == "write":
            assert repeat == ("sent" if finished else afresh)
        else:
            assert repeat in ([afresh, "sent"] if finished == 2 else [afresh])
        return entered, finished

    reached = {(0, 0), (1, 0), (1, 1)} | (set() if effect == "write" else {(2, 1), (2, 2)})
    assert await at_every_point(cancelled_at) == reached


@pytest.mark.parametrize(("timeout", "again"), [(300, False), (None, True)])
async def test_a_cancelled_decision_leaves_nothing_behind(store, tmp_path, timeout, again):
    def reply(text, tokens=10):
        return {"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": tokens}}

    async def cancelled_at(point):
        scene = Scene(point, store, tmp_path, budget=ag.Budget(tokens=100, per="day"))

        @scene.guard.decision(
            list[int], timeout=timeout, retry=RETRY, breaker=BREAKER, checks=[scene.check]
        )
        async def think(prompt: str):
            return await scene.body()

        with pytest.raises(ConnectionError):
            await scene.call(think, "opens the breaker")
        scene.clock.advance(COOLDOWN)
        scene.expect(DOWN, reply("junk"), reply("[1]"))
        if not await scene.cancel(think, "count", again=again):
            return None
        entered, finished = scene.entered, scene.finished
        scene.check_audit()

        # The probe is free, and to the token, the budget holds what the replies used.
        scene.expect(reply("[2]", 99 - 10 * max(finished - 1, 0)), reply("[3]", 1))
        assert [await scene.call(think, "count") for _ in range(2)] == [[2], [3]]
        with pytest.raises(ag.BudgetError):
            await scene.call(think, "count")
        return entered, finished

    assert await at_every_point(cancelled_at) >= {(1, 0), (1, 1), (2, 1), (3, 2), (3, 3)}


async def at_every_point(cancelled_at):
    """Gives how many attempts had begun and ended, at each point where a call was cancelled."""
    reached = set()
    for point in range(1, 100):
        try:
            progress = await cancelled_at(point)
        except BaseException as error:
            error.add_note(f"cancelled at suspension {point}")
            raise
        if progress is None:
            return reached
        reached.add(progress)
    pytest.fail("the call never came to its end")
