"""A week of the demo's traffic, and the worker that goes on while someone looks."""

import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from agentguard.audit.connections import event_recorder
from agentguard.clock import Clock
from agentguard.console.demo import conversations
from agentguard.console.demo.agent import MODEL, SupportAgent
from agentguard.console.demo.conversations import Script
from agentguard.controls.controls import Controls
from agentguard.errors import GuardError, StoreError
from agentguard.guard import Guard
from agentguard.policy.revisions import Revisions
from agentguard.principal import Principal
from agentguard.rules.budgets.budget import Budget
from agentguard.stores.urls import open_store

GUARD = "support"
_HOUR, _DAY = 3_600, 86_400
_POLICY = """\
version: support
budget:
  - model_calls: 12
  - cost: {daily}
    per: day
    scope: tenant
tools:
  search_help:
    retry: {retries}
"""


class Rewound(Clock):
    """A clock that can be set to the past, where waiting takes no time."""

    def __init__(self) -> None:
        self.moment: float | None = None

    def time(self) -> float:
        return time.time() if self.moment is None else self.moment

    now = time

    def sleep(self, seconds: float) -> None:
        if self.moment is None:
            super().sleep(seconds)
        else:
            self.moment += seconds


class Shop:
    def __init__(self, folder: Path) -> None:
        self.store, self.db = f"sqlite:///{folder / 'store.db'}", str(folder / "audit.db")
        self._clock, self._dice = Rewound(), random.Random(7)
        self._orders = itertools.count(48_210)
        self._guard = Guard(
            GUARD,
            store=self.store,
            audit=self.db,
            capture_content=True,
            budget=Budget(cost=5, per="day", scope="tenant"),
            prices={MODEL: (3, 15)},
            clock=self._clock,
        )
        self._agent = SupportAgent(self._guard, self._clock, self._dice)
        record = event_recorder(self.db)
        self._controls = Controls(open_store(self.store), self._clock, GUARD, record)
        self._revisions = Revisions(self._controls.client, self._clock, GUARD, record)

    def fill(self, ordinary_runs: int = 500) -> None:
        now = time.time()
        plan = [*self._incidents(), *((age, self._ordinary) for age in self._ages(ordinary_runs))]
        for age, happen in sorted(plan, key=lambda each: -each[0]):
            self._clock.moment = max(now - age, self._clock.moment or 0)
            happen()
        self._clock.moment = None
        self._guard.flush()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Carries out approved calls, and serves a customer now and then."""
        stop = threading.Event()

        def work() -> None:
            for second in itertools.count(1):
                if stop.wait(1):
                    return
                with suppress(StoreError):
                    self._agent.tools.run_approved()
                    if second % 20 == 0:
                        self._talk(conversations.where)

        thread = threading.Thread(target=work, name="agentguard-demo", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._guard.flush()

    def _ages(self, count: int) -> list[float]:
        """Half are from the last day, which is what the overview opens with."""
        return [
            self._dice.triangular(0, _DAY, _DAY / 3) + _HOUR / 3 + _DAY * days
            for days in self._dice.choices(range(7), [6, 1, 1, 1, 1, 1, 1], k=count)
        ]

    def _incidents(self) -> Iterator[tuple[float, Callable[[], object]]]:
        """Each with how many seconds ago it happened."""
        talk, revisions, script = self._talk, self._revisions, conversations
        yield 7.1 * _DAY, partial(self._apply, 5, 0, "First limits")
        why = "The coupon service is being moved"
        yield 2 * _DAY, partial(revisions.disable, "send_coupon", by="on-call", reason=why)
        yield 1.9 * _DAY, partial(revisions.enable, "send_coupon", by="on-call")
        yield 1.2 * _DAY, partial(self._apply, 3.5, 1, "Lower the daily limit, and retry searches")
        yield 20 * _HOUR, partial(self._settled_refund, True, "The photo shows the crack")
        yield 11 * _HOUR, partial(self._settled_refund, False, "Already replaced last week")
        for minute in range(0, 70, 9):
            yield 6 * _HOUR - minute * 60, partial(talk, script.model_down)
        yield 3 * _HOUR, partial(talk, script.lost_coupon)
        yield 2 * _HOUR, partial(talk, script.refund)
        yield 50 * 60, partial(talk, script.refund_in_chinese)
        yield 18 * 60, partial(talk, script.looping_model)
        yield 16 * 60, partial(talk, script.model_down)
        yield 14 * 60, partial(talk, script.returns)
        for minute in (12, 9, 7, 5, 4, 2):
            yield minute * 60, partial(talk, script.carrier_down)

    def _apply(self, daily: float, retries: int, reason: str) -> None:
        text = _POLICY.format(daily=daily, retries=retries)
        self._revisions.apply(text, by="platform-team", reason=reason, name="agentguard.yaml")

    def _settled_refund(self, is_approved: bool, reason: str) -> None:
        self._talk(conversations.refund)
        self._clock.sleep(120)
        answer = self._controls.approve if is_approved else self._controls.deny
        for request in self._controls.waiting():
            answer(request.id, by="support-lead", reason=reason)
        self._agent.tools.run_approved()

    def _ordinary(self) -> None:
        self._talk(*self._dice.choices(*zip(*conversations.USUAL.items(), strict=True)))

    def _talk(self, script: Script) -> None:
        order = next(self._orders)
        conversation = script(order)
        is_chinese = not conversation.question.isascii()
        tenant = "shop-cn" if is_chinese else self._dice.choice(["shop-eu", "shop-eu", "shop-us"])
        customer = Principal(f"customer-{self._dice.randint(1000, 9999)}", tenant)
        # These end the run, and the audit log has them.
        with suppress(GuardError, ConnectionError):
            self._agent.handle(conversation, f"chat-{order}", customer)
