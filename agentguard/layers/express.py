"""The express lane: a healthy call to an ordinary tool, made without entering its chain.

Most stages act only on a fault, and entering them costs more than all else. So the lane looks for
whatever a stage would act on. Found before the function runs, the call takes the chain from its
start; found after, it joins the chain with the outcome of its first attempt in hand.
tests/test_express.py holds that the two ways cannot be told apart.
"""

from collections.abc import Sequence
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from agentguard.engine.bodies import require_guardable
from agentguard.engine.call import CALL, Call
from agentguard.engine.middleware import Middleware, Proceed, compose
from agentguard.engine.offloading import is_large
from agentguard.engine.run import RUN, Step
from agentguard.layers.flows import Accept
from agentguard.layers.runs import execute, tell_of_start
from agentguard.layers.tool_frame import frame
from agentguard.layers.tool_options import DEFAULT_MAX_RESULT_CHARS, always_acts
from agentguard.rules.budgets.allowance import count_tool_call, refund_if_due
from agentguard.rules.contracts.size import fits
from agentguard.rules.loops.calls import history_of
from agentguard.rules.resilience.breaker import Circuit, as_breaker, count_failure
from agentguard.rules.resilience.timeout import Deadline
from agentguard.runtime.abandonment import ATTEMPT
from agentguard.runtime.signals import CarriedStop
from agentguard.values.snapshot import snapshot

if TYPE_CHECKING:
    from agentguard.layers.tool import ToolFunction

_NEED_THE_CHAIN = ("before", "budget", "slow")


def is_ordinary(target: "ToolFunction") -> bool:
    """Whether the tool has no stage that acts on a healthy call, but those of the lane."""
    wiring, config = target.wiring, target.config
    return not (
        any(map(target.options.get, _NEED_THE_CHAIN))
        or always_acts(target.options)
        or wiring.approvals.require_risk
        or target.kind.is_generator
        or target.arguments.quick_test() is None
        or wiring.middleware
        or (wiring.loops and wiring.loops.same_tool)
        or config.shadow
        or config.meters
        or (config.audit and config.captures)
    )


class Express:
    """``recovery`` are the stages around ``attempts``, which end in ``handler`` and ``accept``."""

    def __init__(
        self,
        target: "ToolFunction",
        recovery: Sequence[Middleware | None],
        attempts: Proceed,
        handler: Proceed,
        accept: Accept,
        deadline: Deadline | None,
    ) -> None:
        options, loops = target.options, target.wiring.loops
        self._site, self._accept, self._attempts = target, accept, attempts
        self._handler, self._deadline = handler, deadline
        self._is_async = target.kind.is_async
        self._is_valid: Any = target.arguments.quick_test()
        self._parameter_count = len(target.parameters.declared)
        self._effect = options.get("effect", "write")
        self._watches_loops, self._polls = loops is not None, options.get("polls") or 0
        self._limit = options.get("max_result_chars", DEFAULT_MAX_RESULT_CHARS)
        self._trusted = None if options.get("checks") else target.returns.beyond_doubt
        self._breaker = as_breaker(options.get("breaker"))
        self._circuit = target.wiring.shared(Circuit, target.key) if self._breaker else Circuit()
        self._joined = frame(loops, options, lambda call: None, compose(recovery, self._attempt))

    async def carry(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """One long function on purpose: each call out of it would add about 2% to the cost."""
        target, run = self._site, RUN.get()
        config = target.config
        if run is None or run.config is not config or run.eventful or config.store.in_use:
            return await target.enter(args, kwargs)

        arguments, injected = target.parameters.bind(args, kwargs)
        if self._is_async and is_large(arguments):
            return await target.enter(args, kwargs)
        call = Call(config, "tool", target.name, arguments, run, self._is_async)
        call.parent = parent = CALL.get()
        call.injected = injected
        call.positional = len(args)
        history: Any = None
        if self._watches_loops:
            history = (parent is None and run.loop_history) or history_of(call)
            key, earlier = (target.name, snapshot(arguments)), history.keys
        lacks_defaults = len(arguments) < self._parameter_count
        circuit = self._circuit
        permit = circuit.epoch
        if (
            run.error is not None
            or (parent is not None and ATTEMPT.get() is not None)
            or (history is not None and key in earlier)
            or (lacks_defaults and not target.parameters.all_by_keyword)
            or not self._is_valid(arguments)
            or circuit.failures
            or (config.audit is not None and config.audit.is_behind)
            or not count_tool_call(run)
        ):
            return await execute(call, target.handler or target.build())

        watchers = tell_of_start(call) if run.observed or config.audit else ()
        token, started = CALL.set(call), config.clock.now()
        try:
            if lacks_defaults:
                call.arguments = target.arguments.with_defaults(arguments)
            call.effect = self._effect
            call.writes = self._effect == "write"
            if (deadline := self._deadline) is not None and self._is_async:
                result = await self._handler(call)
            else:
                try:
                    if deadline is None:
                        if call.writes:
                            call.start()
                        call.started = True
                        result = target.function(*args, **kwargs)
                    else:
                        deadline.require_room(call)
                        work = partial(target.function, *args, **kwargs)
                        result = deadline.on_thread(call, work, copy_context())
                except StopIteration as stop:
                    raise CarriedStop(stop) from None
                if self._is_async:
                    result = await result
                if type(result) is self._trusted:
                    call.returned = True
                else:
                    require_guardable(target.function, result)
                    call.returned = True
                    result = await self._accept(call, result)
        except BaseException as error:
            if self._breaker is not None:
                count_failure(call, self._breaker, circuit, permit, error)
            refund_if_due(call, error)
            call.first_outcome = None, error
        else:
            if circuit.failures:  # of a call that overlapped this one
                circuit.succeeded(permit)
            is_done = call.batch is None and (
                type(result) is not str or fits(call, result, self._limit)
            )
            if is_done and history is not None:
                run.lock.acquire()  # half the cost of a with block
                try:
                    if is_done := history.keys is earlier or key not in history.keys:
                        history.add_novel(key, result, self._polls)
                finally:
                    run.lock.release()
            if is_done:
                step = Step("tool", target.name, "ok", config.clock.now() - started, 1)
                run.add_step(step)
                for watcher, handle in watchers:
                    watcher.call_finished(call, handle, step, result, None)
                return result
            call.first_outcome = result, None
        finally:
            try:  # noqa: SIM105 - suppress() is slow for this path
                CALL.reset(token)
            except ValueError:  # the garbage collector closed a coroutine, in some other context
                pass

        call.loop_entry = None if history is None else (history, key)
        return await execute(call, self._joined, under_way=(started, watchers))

    async def _attempt(self, call: Call) -> Any:
        """The lane's outcome for the first attempt, and the chain for any other."""
        if call.first_outcome is None:
            return await self._attempts(call)
        (result, error), call.first_outcome = call.first_outcome, None
        if error is None:
            return result
        try:
            raise error
        finally:
            del error  # its traceback holds this frame
