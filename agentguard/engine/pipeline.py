"""The one way through a function's rules: prepare, execute, finish."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from agentguard.engine.call import CALL, Call
from agentguard.engine.middleware import Middleware, Proceed, compose
from agentguard.engine.offloading import in_thread_for, is_large
from agentguard.engine.rule import Rule
from agentguard.engine.run import Step, StepOutcome
from agentguard.engine.watchers import Watcher
from agentguard.errors import ApprovalRequired, ConfigError, GuardError, Refuse
from agentguard.runtime.failures import is_failure
from agentguard.runtime.finalizers import when_safe
from agentguard.runtime.signals import raise_if_abandoned


class Hooks:
    """One hook of each rule that has it, for a value to pass through."""

    def __init__(self, rules: Iterable[Rule], name: str) -> None:
        self.each = [(hook, inspect.iscoroutinefunction(hook)) for hook in hooks_of(rules, name)]

    async def apply(self, call: Call, value: Any) -> Any:
        large = call.is_async and is_large(value)
        for hook, is_async in self.each:
            if is_async:
                value = await hook(call, value)
            elif large:
                value = await in_thread_for(call, hook, call, value)
            else:
                value = hook(call, value)
        return value


class Pipeline:
    """``attempt`` makes one attempt: by the function, a framework or a recording.

    ``latest`` gives the pipeline that has taken this one's place, if a policy has changed since.
    """

    def __init__(
        self,
        rules: Sequence[Rule],
        attempt: Proceed,
        middleware: Iterable[Middleware] = (),
        latest: "Callable[[Call], Pipeline] | None" = None,
    ) -> None:
        self._latest = latest
        self._prepare = Hooks(rules, "prepare").each
        self._execute = _nested(rules, attempt)
        self.finish = Hooks(reversed(rules), "finish").apply
        self._fail = hooks_of(reversed(rules), "fail")
        self.handle = compose(middleware, self._handle)

    async def _handle(self, call: Call) -> Any:
        if (follower := call.config.follower) is not None:
            # True for a process's first call, and for the first after a fork or a freeze.
            if call.config.clock.now() >= follower.fresh_until:
                await follower.catch_up(is_async=call.is_async)
            # A middleware, too, may have held the call while the policy changed.
            self = self._latest(call) if self._latest else self
        try:
            large = call.is_async and is_large(call.arguments)
            for hook, is_async in self._prepare:
                if is_async:
                    await hook(call)
                elif large:
                    await in_thread_for(call, hook, call)
                else:
                    hook(call)
            result = await self._execute(call)
        except Exception as error:
            self.fail(call, error)
            raise
        if call.progress.is_pending:
            return None
        return await self.finish(call, result)

    def fail(self, call: Call, error: Exception) -> None:
        if not is_failure(error):
            return
        if error is not call.progress.settled:
            _record_failure(call, error)
        for hook in self._fail:
            hook(call, error)


async def run_call(call: Call, handle: Proceed) -> Any:
    """Make ``call`` the current one while it is handled, then settle the store and record it."""
    run, clock, progress = call.run, call.config.clock, call.progress
    if run.error is not None or run.outer:
        run.raise_if_ended()
    if call.parent is not None:
        raise_if_abandoned()
    is_watched = run.observed or run.executor or run.audits or call.config.audit
    watchers = await _tell_of_start(call) if is_watched else ()
    started, token = clock.now(), CALL.set(call)
    result = failure = None
    try:
        try:
            if progress.recorder is not None:
                await progress.recorder.began(call)
            result = await handle(call)
            if progress.recorder is not None:
                await progress.recorder.returned(call, result)
        except BaseException as error:
            if progress.batch is not None:
                await progress.batch.close(error)
            raise
        if progress.batch is not None:
            await progress.batch.close()
        return result
    except BaseException as error:
        failure = error
        if isinstance(error, GuardError) and not error.recorded:
            call.settle(error, "blocked")  # a middleware's own
        elif isinstance(error, ConfigError):
            when_safe(call.config.observer.misused, call, error)
        raise
    finally:
        outcome = progress.outcome or ("ok" if failure is None else outcome_of(call, failure))
        took = clock.now() - started
        step = Step(call.layer, call.name, outcome, took, call.attempt, progress.approved_by)
        for each in run.lineage:
            each.add_step(step)
        for watcher, ticket in watchers:
            when_safe(watcher.call_finished, call, ticket, step, result, failure)
        if progress.holds_run:
            run.release()
        failure = None  # its traceback holds this frame
        try:  # noqa: SIM105 - suppress() is slow for this path
            CALL.reset(token)
        except ValueError:  # the garbage collector closed a coroutine, in some other context
            pass


async def run_in_own_run(call: Call, handle: Proceed) -> Any:
    with call.run:
        return await run_call(call, handle)


def hooks_of(rules: Iterable[Rule], name: str) -> list[Callable[..., Any]]:
    return [getattr(rule, name) for rule in rules if _has(rule, name)]


def _has(rule: Rule, hook: str) -> bool:
    return getattr(type(rule), hook) is not getattr(Rule, hook)


def _nested(rules: Sequence[Rule], proceed: Proceed) -> Proceed:
    """Neighbours that only recover share one ``try``, which is all that a healthy call pays."""
    recovering: list[Rule] = []
    for rule in reversed(rules):
        if _has(rule, "recover"):
            recovering.append(rule)
        if _has(rule, "around"):
            proceed, recovering = compose([rule.around], _recovered(recovering, proceed)), []
    return _recovered(recovering, proceed)


def _recovered(rules: Sequence[Rule], proceed: Proceed) -> Proceed:
    async def attempt(call: Call) -> Any:
        try:
            return await proceed(call)
        except Exception as error:
            failure = error
        try:
            for rule in rules:
                try:
                    return await rule.recover(call, failure, proceed)
                except Exception as error:
                    failure = error
            raise failure
        finally:
            del failure  # its traceback holds this frame

    return attempt if rules else proceed


async def _tell_of_start(call: Call) -> list[tuple[Watcher, object]]:
    """Each watcher with its ticket, innermost first."""
    run = call.run
    if (audit := call.config.audit or run.config.audit) is not None and audit.is_behind:
        await audit.wait_for_room(is_async=call.is_async)
    told: list[tuple[Watcher, object]] = []
    for watcher in (run.executor, audit, run.config.observer if run.observed else None):
        if watcher is not None:
            told.insert(0, (watcher, watcher.call_started(call)))
    return told


def _record_failure(call: Call, error: Exception) -> None:
    if isinstance(error, GuardError):
        if not error.recorded:
            call.settle(error, "blocked")
    elif call.layer in ("tool", "decision"):
        call.settle(error, "blocked" if isinstance(error, Refuse) else "warned")


def outcome_of(call: Call, error: BaseException) -> StepOutcome:
    if not is_failure(error):
        return "interrupted"
    if isinstance(error, ApprovalRequired):
        return "waiting"
    return "failed" if call.progress.started and not isinstance(error, Refuse) else "refused"
