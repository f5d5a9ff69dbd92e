"""``Guard``: the settings of one agent, and a decorator for each of its five layers."""

import inspect
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, ParamSpec, TypeVar, Unpack, cast, overload

from agentguard.audit.recorder import Auditor
from agentguard.audit.settings import Audit
from agentguard.clients.wrapping import wrap_client
from agentguard.clock import Clock
from agentguard.coverage import Coverage, coverage_of
from agentguard.engine.check import Check, name_of
from agentguard.engine.config import GuardConfig
from agentguard.engine.function import provide_for
from agentguard.engine.functions import Functions
from agentguard.engine.middleware import Middleware, users_middleware
from agentguard.engine.run import Run
from agentguard.errors import ConfigError, GuardError
from agentguard.layers.decision import DecisionFunction, DecisionOptions
from agentguard.layers.input import InputFunction
from agentguard.layers.output import OutputFunction
from agentguard.layers.rule_ids import require_rule_names
from agentguard.layers.runs import GuardedRun
from agentguard.layers.state import StateFunction
from agentguard.layers.tool import ToolFunction
from agentguard.layers.tool_options import ToolOptions, ToolPolicies, matches, validate
from agentguard.layers.wrappers import Decorator, TypedDecision, decorate
from agentguard.options import as_tuple, callables, names, require_amount, require_type, warn_user
from agentguard.policy.following import Follower
from agentguard.policy.in_force import PolicyInForce, Settings, file_source
from agentguard.principal import Principal
from agentguard.providers import Provider
from agentguard.providers.registry import Providers
from agentguard.replay.runs import replay
from agentguard.rules.actions.answering import Approvals
from agentguard.rules.actions.approval import ApprovalSettings
from agentguard.rules.actions.approvers import Approver
from agentguard.rules.actions.transaction import Transaction
from agentguard.rules.actions.untrusted import expect_untrusted
from agentguard.rules.budgets.budget import Budget, guard_limits
from agentguard.rules.budgets.prices import Prices
from agentguard.rules.contracts.states import Watch
from agentguard.rules.loops.calls import Loops, as_loops
from agentguard.rules.setup.functions import is_slip_for
from agentguard.rules.window.window import Window
from agentguard.runtime.finalizers import finish_postponed, watch_collector
from agentguard.stores.base import Store
from agentguard.stores.urls import open_store
from agentguard.telemetry.logs import log
from agentguard.telemetry.observer import Telemetry
from agentguard.toolset import Toolset
from agentguard.violation import Violation

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

Checks = Check | Sequence[Check]
Fallback = Callable[..., Any] | Sequence[Callable[..., Any]] | None


class Guard(Approvals):
    """Guards one agent. Make it once; it is safe to share between threads and tasks.

    Args:
        name: Names the agent in spans, metrics and logs.
        version: Put on every violation, to tell one release of your policy from another.
        policy: A YAML or JSON file of budgets, loops, shadow, enforce and tools' options. It is
            read once, and wins over the code. One that is published in the store wins over both.
        shadow: ``True`` records what would have happened and enforces nothing. A list of patterns,
            such as ``["loop.*"]``, does so for those rules only.
        enforce: Patterns of the rules that by default only warn, and are to refuse instead.
            ``shadow`` wins where both match.
        budget: The most that may be spent. Unless it limits a run's tokens, seconds or calls, a run
            gets 500 model calls and 1,000 tool calls.
        loops: The loop guard's thresholds, or ``False`` to turn it off.
        window: Fits each decision's ``messages`` to the model's context.
        providers: Readers for model APIs that are not built in. They are asked first.
        middleware: Each is ``async def middleware(call, proceed)``; the first is outermost.
        control_flow: Exceptions that steer your agent, and are never taken for failures.
        on_violation: Called with each violation. If it raises, the call goes on.
        store: Where state that outlasts a run is kept: ``"memory"`` (the default),
            ``"sqlite:///path"``, ``"redis://host:port/db"`` or a ``Store``. Guards with the same
            name and store share their state.
        session_ttl: Seconds for which a session's state is kept; 30 days by default.
        approver: Called with each ``ApprovalRequest``. It approves by returning a name or ``True``.
            Without one, the request waits in the store for ``approve`` or ``deny``.
        approval_timeout: Seconds that the approver has to answer. No answer is a denial.
        approval_ttl: Seconds until a waiting request, or a grant for several calls, expires.
        require_risk: Refuse any tool whose ``risk`` was not stated.
        prices: ``{"model": (input, output)}`` per million tokens, ahead of those of genai-prices.
        audit: Where each run, step and violation is recorded: a SQLite file, a ``postgresql://``
            URL or an ``Audit``.
        capture_content: Allow prompts, arguments and results in spans, logs and the audit log.
        tracer_provider: Used instead of OpenTelemetry's global tracer provider.
        meter_provider: Used instead of OpenTelemetry's global meter provider.
        clock: Replaces the system's clock, for tests.

    Raises:
        ConfigError: An argument is wrong. The decorators raise it for a wrong option too.
    """

    def __init__(
        self,
        name: str = "agent",
        *,
        version: str | None = None,
        policy: str | PathLike[str] | None = None,
        shadow: bool | Sequence[str] = False,
        enforce: Sequence[str] = (),
        budget: Budget | Sequence[Budget] | None = None,
        loops: Loops | bool = True,
        window: Window | None = None,
        providers: Sequence[Provider] = (),
        middleware: Sequence[Middleware] = (),
        control_flow: Sequence[type[Exception]] = (),
        on_violation: Callable[[Violation], object] | None = None,
        store: str | Store | None = None,
        session_ttl: float = 30 * 86_400,
        approver: Approver | None = None,
        approval_timeout: float = 300,
        approval_ttl: float = 86_400,
        require_risk: bool = False,
        prices: Mapping[str, tuple[float, float]] | None = None,
        audit: str | PathLike[str] | Audit | None = None,
        capture_content: bool = False,
        tracer_provider: Any = None,
        meter_provider: Any = None,
        clock: Clock | None = None,
    ) -> None:
        require_type("name", name or None, str, "text that is not empty")
        require_type("version", version, str | None, "a string")
        require_type("policy", policy, str | PathLike | None, "the path of a YAML or JSON file")
        require_type("on_violation", on_violation, Callable | None, "a callable")
        require_type("capture_content", capture_content, bool, "True or False")
        require_type("approver", approver, Callable | None, "a callable")
        require_type("require_risk", require_risk, bool, "True or False")
        require_amount("session_ttl", session_ttl)
        require_amount("approval_timeout", approval_timeout)
        require_amount("approval_ttl", approval_ttl)
        require_type("window", window, Window | None, "a Window")
        require_type("clock", clock, Clock | None, "a Clock")
        for provider, method in ((tracer_provider, "get_tracer"), (meter_provider, "get_meter")):
            if provider is not None and not hasattr(provider, method):
                raise ConfigError(
                    f"{method[4:]}_provider must have {method}(), unlike {provider!r}"
                )
        shadowed = ("*",) * shadow if isinstance(shadow, bool) else names("shadow", shadow)
        require_rule_names("shadow", shadowed)
        require_rule_names("enforce", enforced := names("enforce", enforce))
        for each in (stages := callables("middleware", middleware)):
            if not any(map(inspect.iscoroutinefunction, (each, type(each).__call__))):
                raise ConfigError(
                    f"Write `async def {name_of(each)}(call, proceed)` for a middleware"
                )

        for kind in (signals := as_tuple(control_flow)):
            is_exception = isinstance(kind, type) and issubclass(kind, BaseException)
            if not is_exception or issubclass(GuardError, kind) or issubclass(kind, GuardError):
                raise ConfigError(
                    f"control_flow takes your agent's own exception classes, not {kind!r}"
                )

        watch_collector()
        self.name = name
        self.version = version
        opened, auditor = open_store(store), _open_audit(audit)
        record = auditor.record_events if auditor else None
        super().__init__(opened, clock or Clock(), name, record)
        allowance, meters = guard_limits(budget)
        approval = ApprovalSettings(approver, approval_timeout, approval_ttl, require_risk)
        self._config = GuardConfig(
            name=name,
            version=version,
            shadow=shadowed,
            enforce=enforced,
            clock=self._clock,
            observer=Telemetry(
                name, tracer_provider, meter_provider, on_violation, capture_content
            ),
            captures=capture_content,
            store=self._client,
            session_ttl=session_ttl,
            middleware=tuple(map(users_middleware, stages)),
            allowance=allowance,
            meters=meters,
            providers=Providers(providers),
            settings={
                Prices: Prices(prices),
                Loops: as_loops(loops),
                Window: window,
                ApprovalSettings: approval,
            },
            audit=auditor,
            new_run=GuardedRun,
            control_flow=signals,
        )
        code = Settings(version, shadowed, enforced, budget, as_loops(loops))
        file = None if policy is None else file_source(policy)
        in_force = self._config.settings[PolicyInForce] = PolicyInForce(code, file)
        if file is not None:
            in_force.change(self._config)
        if opened.shared:
            self._config.follower = Follower(self._config, opened, in_force, record)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SETTINGS and "_config" in vars(self) and getattr(self, name, ...) is not value:
            live = ", or change it live with `agentguard policy apply`" * (name in _IN_A_POLICY)
            warn_user(f"Assigning to guard.{name} has no effect. Write Guard({name}=...){live}.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Guard {self.name}>"

    def run(
        self,
        session_id: str | None = None,
        *,
        principal: Principal | None = None,
        traceparent: str | None = None,
        watch: Mapping[str, Any] | None = None,
        checkpoint: str | None = None,
    ) -> Run:
        """Make a run, which is one user request, for ``with`` or ``async with``.

        A run that is opened inside another is its child, and what it spends counts for both.

        Args:
            session_id: Names the conversation, whose state is kept between runs.
            principal: Whom the run acts for.
            traceparent: A W3C header, to continue a caller's trace.
            watch: Shared objects, by name, that the request must leave as it found them.
            checkpoint: Names the request. If it is run again under that name in the same session,
                the tool calls that it completed give their stored results.
        """
        require_type("principal", principal, Principal | None, "a Principal")
        require_type("traceparent", traceparent, str | None, "a string")
        watching = None if watch is None else Watch(watch)
        run = GuardedRun(self._config, session_id, principal, traceparent, watching)
        if checkpoint is not None:
            require_type("checkpoint", checkpoint or None, str, "a name for the request")
            run.checkpoint = checkpoint
        return run

    def flush(self, timeout: float = 10) -> bool:
        """Wait at most ``timeout`` seconds for what is on its way to the store and the audit log.

        Returns whether all of it arrived, and the log has dropped nothing since the last flush.
        """
        audit, deadline = self._config.audit, time.monotonic() + timeout
        waits = [finish_postponed, *([audit.flush] if audit else []), self._client.flush]
        arrived = [wait(max(deadline - time.monotonic(), 0)) for wait in waits]
        return all(arrived)

    def transaction(self) -> Transaction:
        """Make a block for ``with`` or ``async with``. If it raises, each write's ``undo`` runs."""
        return Transaction()

    @overload
    def input(self, function: Callable[P, R], /) -> Callable[P, R]: ...
    @overload
    def input(
        self,
        /,
        *,
        max_chars: int = ...,
        checks: Checks = ...,
        param: str | None = ...,
        ignore: str | Sequence[str] = ...,
    ) -> Decorator: ...
    def input(
        self,
        function: Any = None,
        /,
        *,
        max_chars: int = 100_000,
        checks: Checks = (),
        param: str | None = None,
        ignore: str | Sequence[str] = (),
    ) -> Any:
        """Guard an agent's entry point. All arguments are held to their annotations.

        The request may not be blank or hold control characters, or ``ContractError`` is raised.

        Args:
            max_chars: The longest text that is accepted. Longer text is refused, never cut.
            checks: Checks on the request.
            param: The parameter that holds the request; by default, the first.
            ignore: Parameters that are not validated.
        """
        options = {"max_chars": max_chars, "checks": checks, "param": param, "ignore": ignore}
        return decorate(function, lambda f: InputFunction(self._config, f, options))

    @overload
    def decision(  # type: ignore[overload-overlap]
        self, contract: type[T], /, **options: Unpack[DecisionOptions]
    ) -> TypedDecision[T]: ...
    @overload
    def decision(
        self, function: Callable[P, R], /, **options: Unpack[DecisionOptions]
    ) -> Callable[P, R]: ...
    @overload
    def decision(
        self, contract: None = None, /, **options: Unpack[DecisionOptions]
    ) -> Decorator: ...
    @overload
    def decision(
        self, contract: Any, /, **options: Unpack[DecisionOptions]
    ) -> TypedDecision[Any]: ...
    def decision(self, contract: Any = None, /, **options: Unpack[DecisionOptions]) -> Any:
        """Guard a model call that returns text or a provider's response.

        With a type or a JSON Schema as ``contract``, the function returns the parsed value.
        Without, it returns the response, its tool calls repaired. A reply that cannot be used is
        asked for again, and at last raises ``ContractError``. See ``DecisionOptions``.
        """
        function, spec = _function_or_contract(contract)
        return decorate(function, lambda f: DecisionFunction(self._config, f, spec, options))

    @overload
    def tool(
        self, function: Callable[P, R], /, *, name: str | None = ..., **options: Unpack[ToolOptions]
    ) -> Callable[P, R]: ...
    @overload
    def tool(self, /, *, name: str | None = ..., **options: Unpack[ToolOptions]) -> Decorator: ...
    def tool(
        self, function: Any = None, /, *, name: str | None = None, **options: Unpack[ToolOptions]
    ) -> Any:
        """Guard a function that a model may call. Arguments and result are held to its annotations.

        The model knows it as ``name``, by default the function's own. See ``ToolOptions`` for the
        rest. Called directly, it raises a ``GuardError`` for whatever the guard refuses.
        """
        return decorate(function, lambda f: ToolFunction(self._config, f, name, options))

    @overload
    def state(  # type: ignore[overload-overlap]
        self,
        contract: type[Any] | Mapping[str, Any] | None = None,
        /,
        *,
        frozen: str | Sequence[str] = ...,
        watch: Mapping[str, Any] | None = ...,
        checks: Checks = ...,
        param: str | None = ...,
    ) -> Decorator: ...
    @overload
    def state(self, function: Callable[P, R], /) -> Callable[P, R]: ...
    def state(
        self,
        contract: Any = None,
        /,
        *,
        frozen: str | Sequence[str] = (),
        watch: Mapping[str, Any] | None = None,
        checks: Checks = (),
        param: str | None = None,
    ) -> Any:
        """Guard a step that takes a state and returns the next, which is validated afresh.

        Args:
            contract: The state's type or JSON Schema; by default, the parameter's annotation.
            frozen: Fields that the step may not change.
            watch: Shared objects, by name, that the step may not change.
            checks: Checks on the next state.
            param: The parameter that holds the state; by default, the first.
        """
        function, spec = _function_or_contract(contract)
        options = {"contract": spec, "frozen": frozen, "watch": watch, "checks": checks}
        return decorate(
            function, lambda f: StateFunction(self._config, f, options | {"param": param})
        )

    @overload
    def output(self, function: Callable[P, R], /) -> Callable[P, R]: ...
    @overload
    def output(
        self, /, *, fallback: Fallback = ..., checks: Checks = ..., timeout: float | None = ...
    ) -> Decorator: ...
    def output(
        self,
        function: Any = None,
        /,
        *,
        fallback: Fallback = None,
        checks: Checks = (),
        timeout: float | None = None,
    ) -> Any:
        """Guard the answer: it must fit its annotation, not be empty, and hold no stack trace.

        Args:
            fallback: Called with the same arguments after a technical failure; or several, in
                order.
            checks: Checks on the answer.
            timeout: Seconds after which the call fails with ``GuardTimeoutError``.
        """
        options = {"fallback": fallback, "checks": checks, "timeout": timeout}
        return decorate(function, lambda f: OutputFunction(self._config, f, options))

    def wrap(self, client: T, **options: Unpack[DecisionOptions]) -> T:
        """Return a copy of an OpenAI, Anthropic or google-genai client, with guarded model calls.

        The guard does the retrying, by default as often as the client would have. The
        ``decision.*`` repairs are enforced. ``client`` itself is left as it is.
        """
        return cast("T", wrap_client(self._config, client, options))

    def toolset(self, functions: Iterable[Callable[..., Any]]) -> Toolset:
        """Gather functions and bound methods, decorated or not, in a ``Toolset`` for a model."""
        return Toolset(self._config, functions)

    def tool_policy(self, pattern: str, **options: Unpack[ToolOptions]) -> None:
        """Set ``tool``'s options for the tools whose names match ``pattern``, defined or to come.

        A policy document wins, then a decorator, then the more specific pattern. ``before`` and
        ``checks`` add up instead. A glob's ``retry`` passes over the writes that it matches.
        """
        require_type("A policy's pattern", pattern or None, str, "a tool's name or a glob")
        validate(f"tool_policy({pattern!r})", options)
        config, policies = self._config, self._config.shared(ToolPolicies)
        tools = [
            tool
            for tool in config.shared(Functions).of("tool")
            if matches(pattern, tool.names) or is_slip_for(pattern, tool.name)
        ]
        policies.add(pattern, options)
        try:
            for tool in tools:
                tool.prepare()
        except ConfigError:
            policies.remove(options)
            for tool in tools:
                tool.prepare()
            raise
        # A framework's tool is known only from its first call, when these would come too late.
        provide_for(config, (*as_tuple(options.get("before")), *as_tuple(options.get("checks"))))
        if options.get("untrusted"):
            expect_untrusted(config)

    def coverage(self) -> Coverage:
        """Report each layer and tool with its protections, and what is wrong with the set-up."""
        return coverage_of(self._config)

    def replay(
        self,
        messages: Sequence[Any],
        tools: Sequence[Any] | Toolset | None = None,
        *,
        checks: bool = False,
    ) -> Run:
        """Return a run whose violations say what the rules would have done to a conversation.

        No tool is run, and nothing is enforced or reported elsewhere.

        Args:
            messages: The conversation, in any provider's format.
            tools: A toolset or a list of definitions. With them, the calls' names and arguments are
                checked too.
            checks: Run the tools' ``before`` checks too. Their history has the recorded JSON
                results as data.
        """
        return replay(self._config, messages, tools, checks=checks)


_SETTINGS = frozenset(Guard.__init__.__annotations__) - {"return"}
_IN_A_POLICY = ("policy", "budget", "loops", "shadow", "enforce")


def _open_audit(option: str | PathLike[str] | Audit | None) -> Auditor | None:
    if option is None:
        return None
    return Auditor(option if isinstance(option, Audit) else Audit(option), log)


def _function_or_contract(value: Any) -> tuple[Any, Any]:
    """Tell ``@guard.decision`` from ``@guard.decision(Type)``. Many types are callable too."""
    is_type = isinstance(value, type) or type(value).__module__.startswith(("typing", "types"))
    is_function = isinstance(value, classmethod) or (callable(value) and not is_type)
    return (value, None) if is_function else (None, value)
