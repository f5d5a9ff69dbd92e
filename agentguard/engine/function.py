"""A guarded function: its chain, and the way into it."""

from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any, ClassVar

from agentguard.engine.bodies import Body, kind_of
from agentguard.engine.call import CALL, Call
from agentguard.engine.check import Check, built_ins, name_of
from agentguard.engine.middleware import Middleware, Proceed, compose
from agentguard.engine.parameters import Parameters, UnresolvedAnnotation, callers_scope
from agentguard.engine.run import RUN, Run
from agentguard.errors import ConfigError
from agentguard.layers.runs import GuardedRun, execute, execute_in_own_run
from agentguard.layers.wiring import Wiring
from agentguard.options import callables, require_amount, require_known
from agentguard.rules.contracts.inputs import session_id_of
from agentguard.rules.resilience.breaker import Circuit, as_breaker, breaker_stage
from agentguard.rules.resilience.fallback import answer_without_tool, fallback_stage
from agentguard.rules.resilience.timeout import Deadline, slow_stage
from agentguard.runtime.workers import Workers
from agentguard.stores.base import digest
from agentguard.violation import Layer


class GuardedFunction:
    """Each layer is a subclass that says, in ``chain``, which stages surround the function."""

    layer: ClassVar[Layer]
    takes_session: ClassVar[bool] = False
    wrapper: Any = None

    def __init__(
        self,
        wiring: Wiring,
        function: Callable[..., Any],
        name: str | None = None,
        ignore: Collection[str] = (),
    ) -> None:
        self.wiring = wiring
        self.config = wiring.config
        self.function = function
        self.name = name or name_of(function)
        self.kind = kind_of(function)
        self.parameters = Parameters(function, self.name, ignore, callers_scope())
        # Methods of two classes may share a name, and must not share a breaker.
        owner = (
            getattr(function, "__qualname__", "").rpartition(".")[0].rpartition(">")[2].lstrip(".")
        )
        self.key = ":".join((self.layer, owner, self.name))
        self.workers = wiring.shared(Workers, self.key)
        self.handler: Proceed | None = None
        self.express: Callable[[Any, Any], Coroutine[Any, Any, Any]] | None = None
        """Stands in for ``enter``, at less cost."""
        self.way_through: Callable[[GuardedFunction], Any] | None = None
        """Set once a toolset or an adapter reaches the function by way of its decorator."""

    def chain(self) -> Proceed:
        raise NotImplementedError

    def prepare(self) -> None:
        """Build the chain now, unless an annotation names a class that is defined further down."""
        try:
            self.build()
        except UnresolvedAnnotation:
            self.handler = self.express = None

    def build(self) -> Proceed:
        try:
            self.handler = self.chain()
        except ConfigError as error:
            if self.name not in str(error):
                error.args = (f"{self.name}: {error}",)
            raise
        return self.handler

    def enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Coroutine[Any, Any, Any]:
        handler = self.handler or self.build()
        arguments, injected = self.parameters.bind(args, kwargs)
        run = outer = RUN.get()
        if run is None or (self.takes_session and self._needs_own_run(run, arguments)):
            run = self.new_run(arguments)
        is_async, is_generator = self.kind
        call = Call(self.config, self.layer, self.name, arguments, run, is_async)
        call.parent = CALL.get()
        call.injected = injected
        call.positional = len(args)
        call.streams = is_generator
        if self.takes_session:
            self.describe(call)
        if run is outer:
            return execute(call, handler)
        if call.parent is not None and call.parent.run.closed:
            call.parent = None  # or a task that reschedules itself would keep every earlier call
        return execute_in_own_run(call, handler)

    def describe(self, call: Call) -> None:
        """Note on a new call what middleware and the audit log want to know of it."""

    def new_run(self, arguments: dict[str, Any]) -> Run:
        return GuardedRun(self.config, self._session(arguments) if self.takes_session else None)

    def around(self, stages: Iterable[Middleware | None], handler: Proceed) -> Proceed:
        return compose([*self.wiring.middleware, *stages], handler)

    def checks(self, option: str, given: Any) -> tuple[Check, ...]:
        """Read an option of checks, and see to what the ready-made ones among them need."""
        checks = callables(f"{self.name}: {option}", given)
        for check in built_ins(checks):
            self.require_arguments(check.__name__, check.arguments)
        self.wiring.provide_for(checks)
        return checks

    def require_arguments(self, option: str, wanted: Iterable[str]) -> None:
        if not self.parameters.star_kwargs:
            require_known(f"{option}: {self.name}", "argument", wanted, self.parameters.declared)

    def body(self) -> Body:
        return Body(self.function, self.parameters, self.workers)

    def deadline(self, timeout: float | None) -> Deadline | None:
        if timeout is None:
            return None
        require_amount("timeout", timeout)
        return Deadline(timeout, self.workers)

    def slow(self, seconds: float | None) -> Middleware | None:
        if seconds is None:
            return None
        require_amount("slow", seconds)
        return slow_stage(seconds)

    def breaker(self, option: Any, timeout: float | None) -> Middleware | None:
        if (breaker := as_breaker(option)) is None:
            return None
        local = breaker_stage(breaker, self.wiring.shared(Circuit, self.key), timeout)
        if not self.config.store.shared:
            return local
        from agentguard.rules.resilience.shared_breaker import SharedBreaker

        return SharedBreaker(breaker, digest(self.config.name, self.key), timeout, local)

    def fallback(self, option: Any, handler_for: Callable[[Body], Proceed]) -> Middleware | None:
        """``handler_for`` puts the function's own contract around a fallback's body."""
        functions = list(callables("fallback", option))
        if not functions:
            return None
        if then_tell_model := self.layer == "tool" and functions[-1] is answer_without_tool:
            functions.pop()
        alternatives = []
        for function in functions:
            alternatives.append((name_of(function), handler_for(self._other(function, "fallback"))))
        return fallback_stage(alternatives, then_tell_model=then_tell_model)

    def stand_in(self, dry_run: Callable[..., Any] | None) -> Proceed | None:
        return None if dry_run is None else self._other(dry_run, "dry_run").run

    def _other(self, function: Callable[..., Any], role: str) -> Body:
        """The body of a function that takes this one's place."""
        place, kind = f"the {role} {name_of(function)}", kind_of(function)
        if function is answer_without_tool:
            raise ConfigError("answer_without_tool can only be a tool's last fallback")
        if kind.is_async and not self.kind.is_async:
            raise ConfigError(f"{place} is async, but {self.name} is not")
        if kind.is_generator and not self.kind.is_generator:
            raise ConfigError(f"{place} is a generator, but {self.name} is not")
        return Body(function, self.parameters, None if self.kind.is_async else self.workers, place)

    def _session(self, arguments: dict[str, Any]) -> str | None:
        if "session_id" in arguments or "session_id" not in self.parameters.declared:
            return session_id_of(arguments.get("session_id"))
        return session_id_of(self.parameters.default("session_id"))

    def _needs_own_run(self, run: Run, arguments: dict[str, Any]) -> bool:
        """Another guard's agent, or another session, is a request of its own."""
        other_session = self._session(arguments) not in (None, run.session_id)
        return run.config is not self.config or run.closed or other_session
