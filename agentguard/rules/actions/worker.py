"""Finding the approved calls that have not run, and putting each through its tool's pipeline."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from agentguard.approval_request import ApprovedCall
from agentguard.engine.call import CALL, Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.pipeline import run_in_own_run
from agentguard.engine.run import RUN
from agentguard.errors import ConfigError, GuardError, StoreError
from agentguard.options import warn_user
from agentguard.rules.actions.approval import NOT_NEEDED, Approval
from agentguard.rules.actions.carried import Taken, unusable
from agentguard.rules.actions.requests import approved_calls, still_approved
from agentguard.rules.actions.turns import Turn, due_turns
from agentguard.rules.actions.undo import TRANSACTION
from agentguard.rules.contracts.arguments import Converted
from agentguard.runtime.failures import is_failure
from agentguard.runtime.signals import CarriedStop
from agentguard.stores.base import Delete
from agentguard.violation import Violation

R = TypeVar("R")

Load = Callable[[Call, ApprovedCall], None]
"""Gives a call the request's arguments, and the values that are injected."""


@dataclass(frozen=True, slots=True)
class ApprovedResult:
    """What came of an approved call that a worker tried to run."""

    request: ApprovedCall
    """The request whose call was tried."""
    ok: bool
    """Whether the call gave a result."""
    started: bool
    """Whether the tool was entered. A call that is neither this nor ``ok`` keeps its approval."""
    value: Any = None
    """What the tool returned."""
    error: Exception | None = None
    """The exception with which the call failed. It is not raised."""
    violation: Violation | None = None
    """Why it failed; or, if it did not, the last thing that the guard noticed."""
    trace_id: str | None = None
    """The trace id of the run that the worker opened for the call."""


async def run_approved(
    tools: Mapping[str, GuardedFunction], load: Load, *, is_async: bool
) -> list[ApprovedResult]:
    results: list[ApprovedResult] = []
    try:
        for config in dict.fromkeys(tool.config for tool in tools.values()):
            own = {name: tool for name, tool in tools.items() if tool.config is config}
            worker = _Worker(config, own, load, is_async)
            for turn in await worker.find():
                with _outside_any_run():
                    if (result := await worker.attempt(turn)) is not None:
                        results.append(result)
    except StoreError:
        if not results:  # else the caller must hear of them, and its next try meets the outage
            raise
    return results


class _Worker:
    def __init__(
        self, config: GuardConfig, tools: Mapping[str, GuardedFunction], load: Load, is_async: bool
    ) -> None:
        self._config, self._tools, self._load, self._is_async = config, tools, load, is_async

    async def find(self) -> list[Turn]:
        config = self._config
        # Now, as the policy decides which tools need approval, and which refusals are out of date.
        if config.follower is not None and config.clock.now() >= config.follower.fresh_until:
            await config.follower.catch_up(is_async=self._is_async)
        return await self._on_store(self._due)

    def _due(self) -> list[Turn]:
        config = self._config
        found = approved_calls(config.store, config.name)
        return due_turns(config, [r for r in found if r.guard and r.tool in self._tools])

    async def attempt(self, turn: Turn) -> ApprovedResult | None:
        """``None`` if someone else got there first."""
        config, request = self._config, turn.request
        tool = self._tools[request.tool]
        run = config.new_run(config, request.session_id, request.principal)
        try:
            tool.pipeline or tool.build()
            self._load(call := tool.new_call({}, run, self._is_async), request)
        except Exception as error:  # before the turn is taken, as another worker may be able to
            self._warn_once(request.tool, error)
            return ApprovedResult(request, False, False, error=error)
        call.state[ApprovedCall] = request
        # They have been through their validators, and the person saw what came out.
        call.origin.converted = Converted(call, replaces=call.arguments)
        if not await self._on_store(turn.take):
            return None
        result = await _outcome(call, request)
        if isinstance(result.error, Taken):
            return None
        with suppress(StoreError):
            is_repeat = result.violation is not None and result.violation.rule == "once.repeat"
            if not result.started and (result.ok or is_repeat):
                return result if await self._on_store(partial(self._discard, request)) else None
            if not result.started:
                await self._on_store(turn.put_off)
        return result

    def _discard(self, request: ApprovedCall) -> bool:
        """The call was answered without its approval, as by ``once``."""
        expected = still_approved(request.id)
        return self._config.store.transact([[expected, Delete(expected.key)]])[0].failed is None

    def _warn_once(self, tool: str, error: Exception) -> None:
        warned: dict[str, Exception] = self._config.shared(dict, "approved calls")
        if isinstance(error, ConfigError) and warned.setdefault(tool, error) is error:
            warn_user(f"An approved call of {tool} cannot be run here: {error}")

    async def _on_store(self, work: Callable[[], R]) -> R:
        return await self._config.store.off_loop(work) if self._is_async else work()


async def _outcome(call: Call, request: ApprovedCall) -> ApprovedResult:
    value = None
    error: Exception | None = None
    try:
        value = await run_in_own_run(call, _handle)
    except CarriedStop as carried:
        error = carried.stop
    except Exception as failure:
        if not (is_failure(failure) or isinstance(failure, ConfigError)):
            raise
        error = failure
    violation = error.violation if isinstance(error, GuardError) else call.progress.violation
    started, trace_id = call.progress.started, call.run.trace_id
    return ApprovedResult(request, error is None, started, value, error, violation, trace_id)


async def _handle(call: Call) -> Any:
    tool: GuardedFunction = call.origin.target
    pipeline = tool.pipeline or tool.build()
    if call.state[ApprovedCall].in_transaction:
        raise unusable(call, "it is one step of a transaction")
    if not any(isinstance(rule, Approval) for rule in tool.rules):
        raise unusable(call, NOT_NEEDED)
    return await pipeline.handle(call)


@contextmanager
def _outside_any_run() -> Iterator[None]:
    """Or the call would take on the principal, budget and transaction of whoever is polling."""
    run, call, transaction = RUN.set(None), CALL.set(None), TRANSACTION.set(None)
    try:
        yield
    finally:
        with suppress(ValueError):  # the garbage collector closed a coroutine, in another context
            RUN.reset(run)
            CALL.reset(call)
            TRANSACTION.reset(transaction)
