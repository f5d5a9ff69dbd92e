"""Budgets kept in a store: beyond one run, in money, or by weight. Reserve, then settle."""

import math
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any

from agentguard.engine.batch import Claim, batch_of
from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.run import Run, session_key
from agentguard.engine.sessions import required_session
from agentguard.errors import BudgetError, ConfigError, PolicyError, Refuse
from agentguard.rules.labels import RESET, Labels, not_reset_since
from agentguard.runtime.failures import describe
from agentguard.runtime.signals import is_control_flow
from agentguard.stores.base import Add, Get, Operation, Put, digest
from agentguard.stores.client import StoreClient
from agentguard.values.tokens import estimate_tokens

RESERVATION_SECONDS = 600.0
"""How long a worker that died keeps the tokens or money that it had reserved."""

# Stores count in whole numbers.
_UNITS = {"tokens": 1, "cost": 10**8, "seconds": 10**3, "model_calls": 10**6, "tool_calls": 10**6}
_UNITS_OF_WEIGHT = 10**5
_LARGEST = 2**52
_SLICES = 60
_PERIODS: dict[float, str] = {60: "minute", 3600: "hour", 86_400: "day"}
_GUESSED_OUTPUT_TOKENS = 500
_GUESSED_COST_PER_TOKEN = 5e-6


class Meter:
    """One limit of one budget."""

    def __init__(
        self,
        identity: list[Any],
        measure: str,
        limit: float,
        window: str | float,
        scope: str,
        weight: Callable[[Call], float] | None,
        *,
        on_tool: bool,
    ) -> None:
        self.measure, self._limit, self._window = measure, limit, window
        self._identity, self._scope, self._weight, self._on_tool = identity, scope, weight, on_tool
        self._counts_calls = (on_tool and measure != "seconds") or measure.endswith("_calls")
        self._largest_recent = 0.0
        self._labels = Labels()
        self._unit = _UNITS[measure] if weight is None else _UNITS_OF_WEIGHT
        if (weight or measure == "cost") and limit * self._unit > _LARGEST:
            most = _LARGEST // self._unit
            raise ConfigError(f"a budget can count up to {most:,}, so use a larger unit")

    def __str__(self) -> str:
        return f"{self.measure}={self._limit:g} per {self._period}"

    @property
    def _period(self) -> str:
        window = self._window
        return window if isinstance(window, str) else _PERIODS.get(window, f"{window:g} s")

    def applies_to(self, call: Call) -> bool:
        if self.measure == "seconds" or self._on_tool:
            return True
        return (call.layer == "tool") == (self.measure == "tool_calls")

    def charge(self, config: GuardConfig, call: Call, amount: float) -> None:
        """Count what turned out to be spent."""
        if amount and (place := self._place(config, call)):
            self._largest_recent = max(amount, 0.9 * self._largest_recent)
            store, key = place
            add = Add(key, self._units(amount), self._until(config))
            label = self._label(config, call, key, config.clock.time(), add.until)
            batch_of(call).defer(store, [add, *label])

    async def around(self, config: GuardConfig, call: Call, proceed: Proceed) -> Any:
        rule = f"budget.{self.measure}"
        enforced = call.config.enforces(rule)
        if self._window == "session" and enforced:
            required_session(call, 'a budget with per="session"')
        if (place := self._place(config, call)) is None:
            return await proceed(call)
        store, key = place
        limit, until = min(self._units(self._limit), _LARGEST), self._until(config)
        if self._counts_calls:
            add = Add(key, self._units(self._weigh(call)), until, limit)
        else:
            # It may start while anything is left. The reservation is to hold back the others.
            reserved = self._units(await offloaded(call, call.arguments, self._estimate, call))
            lapses = _round_up(config.clock.time() + RESERVATION_SECONDS, 10)
            add = Add(key, reserved, min(lapses, until), limit + reserved - 1)

        label = self._label(config, call, key, now := config.clock.time(), until)
        operations: list[Operation] = [add]
        if self._window != "run":
            operations += (Get(RESET + key), *label)
        with batch_of(call).claim(store, operations, "its budget" if enforced else None) as claim:
            claim.give_back = lambda found: [_taken_back(add, found)]
            if label:
                claim.on_commit = lambda _: self._labels.note_sent(label, now)
            return await self._settling(config, call, proceed, claim, add)
        if claim.conflict is not None and claim.conflict.index is not None:
            self._labels.send_alone(label, store, now)
            self._refuse(config, call, rule)
        return await proceed(call)

    async def _settling(
        self, config: GuardConfig, call: Call, proceed: Proceed, claim: Claim, add: Add
    ) -> Any:
        started, give_back = config.clock.now(), not self._counts_calls
        try:
            return await proceed(call)
        except BaseException as error:
            # A refused call moved no money and mailed no one, but it was still a call.
            weighed_nothing = (
                self._weight is not None
                and isinstance(error, Refuse)
                and not call.progress.writes_inside
            )
            give_back = (
                give_back
                or weighed_nothing
                or not call.progress.started
                or is_uncounted(call, error)
            )
            raise
        finally:
            if claim.found is not None:
                if give_back and add.amount:
                    batch_of(call).defer(claim.store, _taken_back(add, claim.found))
                nested = any(each.layer in ("tool", "decision") for each in call.enclosing())
                if self.measure == "seconds" and (self._on_tool or not nested):
                    self.charge(config, call, config.clock.now() - started)

    def _place(self, config: GuardConfig, call: Call) -> tuple[StoreClient, str] | None:
        run = self._run(config, call)
        if self._window == "run":
            store, prefix = run.own_store()
            return store, prefix + digest(self._identity)
        who = call.run.principal
        if self._window == "session":
            if call.run.session_id is None:
                return None
            whose: Any = session_key(run if run.session_id and not self._on_tool else call.run)
        elif _is_test(call):
            whose = "test", session_key(call.run)  # or a test could use up what real traffic needs
        else:
            whose = (
                who
                and {"global": None, "tenant": who.tenant, "principal": [who.tenant, who.id]}[
                    self._scope
                ]
            )
        config.store.note_lasting_use()
        return config.store, "budget:" + digest(config.name, self._identity, whose)

    def _label(
        self, config: GuardConfig, call: Call, key: str, now: float, until: float
    ) -> list[Put]:
        if self._window == "run":
            return []
        return self._labels.due(key, now, until, self._describe, config, call)

    def _describe(self, config: GuardConfig, call: Call) -> dict[str, Any]:
        """In words, all that ``_place`` makes a digest of."""
        run, scope, tool = call.run, self._scope, self._identity[0]
        if self._window == "session":
            outermost, scope = self._run(config, call), "session"
            run = outermost if outermost.session_id and not self._on_tool else run
        elif _is_test(call):
            scope = "test"
        who = None if scope == "global" else run.principal
        return {
            "guard": config.name,
            "name": tool or config.name,
            "tool": tool,
            "measure": "weight" if self._weight and self.measure != "cost" else self.measure,
            "scope": scope,
            "tenant": who and who.tenant,
            "principal": who.id if who and scope != "tenant" else None,
            "session_id": run.session_id if scope in ("session", "test") else None,
            "limit": self._limit,
            "unit": self._unit,
            "period": self._period,
        }

    def _run(self, config: GuardConfig, call: Call) -> Run:
        """The outermost, or opening a child run would be a way round the budget."""
        runs = call.run.lineage[::-1]
        return runs[0] if self._on_tool else next((r for r in runs if r.config is config), call.run)

    def _until(self, config: GuardConfig) -> float:
        seconds = config.session_ttl if isinstance(self._window, str) else self._window
        return _round_up(config.clock.time() + seconds, seconds / _SLICES)

    def _units(self, amount: float) -> int:
        # Nothing rounds down to free, and an amount too large to count is over any limit.
        return max(round(min(amount * self._unit, 2 * _LARGEST)), int(amount > 0))

    def _estimate(self, call: Call) -> float:
        if self.measure == "seconds":
            return 0
        if self._largest_recent:
            return self._largest_recent
        most = call.arguments.get("max_tokens")
        tokens = estimate_tokens(call.arguments) + (
            most if type(most) is int and most > 0 else _GUESSED_OUTPUT_TOKENS
        )
        return tokens * (_GUESSED_COST_PER_TOKEN if self.measure == "cost" else 1)

    def _weigh(self, call: Call) -> float:
        if self._weight is None:
            return 1
        try:
            weight = float(self._weight(call))
        except Exception as error:
            how = f"raised {describe(error)}"
        else:
            if math.isfinite(weight) and weight >= 0:
                return weight
            how = "is not a number of 0 or more"  # a negative one would refill the budget
        call.refuse(
            call.make_error(PolicyError, "check.crashed", f"the weight of {call.name} {how}")
        )
        return 0

    def _refuse(self, config: GuardConfig, call: Call, rule: str) -> None:
        whose = call.name if self._on_tool else config.name
        what = (
            "in weight"
            if self._weight
            else self.measure.replace("_", " ").replace("cost", "in cost")
        )
        over = f"this would go over {whose}'s budget of {self._limit:,} {what} per {self._period}"
        # The model is not told who the tenant is, as it could pass that on to the user.
        message = over + self._for_whom(config, call)
        error = call.make_error(BudgetError, rule, message, f"{call.name} was not run: {over}.")
        call.refuse(error, ends=None if self._on_tool else self._run(config, call))

    def _for_whom(self, config: GuardConfig, call: Call) -> str:
        """A principal's id may be personal, and a message is logged, so only a tenant is named."""
        if isinstance(self._window, str):
            return ""
        label = self._describe(config, call)
        if label["scope"] == "tenant":
            tenant = label["tenant"]
            return " for calls with no tenant" if tenant is None else f" for tenant {tenant}"
        return " for each principal" if label["scope"] == "principal" else ""


def meters_around(call: Call) -> list[tuple[GuardConfig, Meter]]:
    """The stored budgets of the call's guard and of every run around it."""
    configs = dict.fromkeys([call.config, *(run.config for run in call.run.lineage)])
    return [(config, meter) for config in configs for meter in config.meters]


def through_meters(
    meters: Iterable[tuple[GuardConfig, Meter]], call: Call, proceed: Proceed
) -> Coroutine[Any, Any, Any]:
    for config, meter in reversed(list(meters)):
        if meter.applies_to(call):
            proceed = partial(meter.around, config, proceed=proceed)
    return proceed(call)


def is_uncounted(call: Call, error: BaseException) -> bool:
    """Control flow is not counted, unless it cut into something that has had its effect."""
    progress = call.progress
    opened_stream = progress.streams and progress.returned
    cancelled_write = progress.has_effects and not isinstance(error, Exception)
    return is_control_flow(error) and not (progress.emitted or opened_stream or cancelled_write)


def _is_test(call: Call) -> bool:
    executor = call.run.executor
    return call.layer == "tool" and executor is not None and not executor.runs_writes


def _taken_back(add: Add, found: list[str | None]) -> list[Operation]:
    """Not after a reset, which has taken it back already: it would come off others' spending."""
    unless_reset = [not_reset_since(add.key, note) for note in found[1:2]]
    return [*unless_reset, Add(add.key, -add.amount, add.until)]


def _round_up(moment: float, step: float) -> float:
    return math.ceil(moment / step) * step
