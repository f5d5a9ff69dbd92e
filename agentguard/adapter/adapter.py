"""``Adapter``: a guard's five layers, as a framework's hooks call them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack, cast

from agentguard.adapter.hand_offs import HandOff
from agentguard.adapter.replies import FrameworkMessage, FrameworkReply
from agentguard.adapter.requests import PauseRecord, Request, open_run_of
from agentguard.adapter.streams import Preview, emitted
from agentguard.adapter.tools import FrameworkTool, FrameworkTools, Invoke, main_function
from agentguard.approval_request import ApprovalRequest
from agentguard.clients.calls import ASKING
from agentguard.clock import Clock
from agentguard.engine.call import CALL, Call
from agentguard.engine.check import layers_of
from agentguard.engine.findings import Finding, Findings, report
from agentguard.engine.function import GuardedFunction
from agentguard.engine.functions import Functions
from agentguard.engine.middleware import drive
from agentguard.engine.offloading import offloaded
from agentguard.engine.pipeline import run_call
from agentguard.engine.run import RUN, Run
from agentguard.engine.spans import SpanCheck
from agentguard.engine.verdicts import run_checks
from agentguard.errors import ConfigError, Refuse
from agentguard.guard import Checks, Guard
from agentguard.layers.decision import DecisionFunction, DecisionOptions
from agentguard.layers.input import InputFunction
from agentguard.layers.output import OutputFunction
from agentguard.layers.unknown_tool import UnknownTool
from agentguard.options import callables, require_known, require_type
from agentguard.principal import Principal
from agentguard.rules.actions.approval import ApprovalSettings
from agentguard.rules.actions.approvers import Approver, describe_request
from agentguard.rules.actions.untrusted import reads_untrusted
from agentguard.rules.contracts.answers import NO_TRACEBACK
from agentguard.rules.contracts.offered import OFFERED
from agentguard.rules.contracts.opt_in import repairs
from agentguard.rules.grounding.answers import holds_streams
from agentguard.rules.grounding.prompts import CONTEXT
from agentguard.rules.resilience.breaker import Breaker
from agentguard.rules.resilience.retry import Retry
from agentguard.rules.setup.functions import note_offered
from agentguard.rules.setup.traffic import outside_run, restarted_budget
from agentguard.rules.window.window import Window
from agentguard.runtime.signals import is_control_flow
from agentguard.toolset import ToolResult, tool_result
from agentguard.values.rendering import jsonable, render

Send = Callable[[list[Any]], Awaitable[FrameworkReply]]
"""Asks the model once, with messages for ``FrameworkMessage.to_native``."""


class AdapterOptions(TypedDict, total=False):
    """The keyword options that every adapter takes."""

    input_checks: Checks
    """Checks on each new message of the user's."""
    output_checks: Checks
    """Checks on the answer."""
    max_chars: int
    """The longest user message that is accepted; 100,000 characters by default."""
    reasks: int
    """How often the model is asked again after a reply that cannot be used; 2 by default."""
    retry: int | Retry | None
    """How often a model call is retried after a transient error; by default, never."""
    timeout: float | None
    """Seconds for each attempt at a model call. No limit by default."""
    slow: float | None
    """Seconds after which a warning is recorded for a model call."""
    breaker: bool | Breaker | None
    """Stops calling a model that keeps failing. ``True`` is ``Breaker()``. Off by default."""


class Adapter:
    """A guard's layers, as coroutines for a framework's hooks. One serves any number of requests.

    In a sync hook, pass ``is_async=False`` and give the coroutine to ``run_sync``.
    """

    run_sync = staticmethod(drive)
    """Run one of these coroutines to its end with no event loop, and return its result."""
    stream = staticmethod(emitted)
    """``stream(work)`` yields what the coroutine ``work(emit)`` emits. Closing it cancels that."""

    def __init__(self, guard: Guard, **options: Unpack[AdapterOptions]) -> None:
        require_type("An adapter's guard", guard, Guard, "an agentguard.Guard")
        require_known("An adapter", "option", options, AdapterOptions.__annotations__)
        self._config = config = guard._config
        self.clock: Clock = config.clock
        """The guard's clock."""
        self._tools = config.shared(FrameworkTools)
        self._unknown, self._model_was_asked = UnknownTool(config), False
        self._has_approver = config.settings[ApprovalSettings].approver is not None
        self.output_checks = callables("output_checks", options.pop("output_checks", ()))
        """The ``output_checks`` that the adapter was given."""
        self._span_checks = [
            check
            for check in self.output_checks
            if any(isinstance(layer, SpanCheck) for layer in layers_of(check))
        ]
        limit, checks = options.pop("max_chars", 100_000), options.pop("input_checks", ())
        self._input = InputFunction(config, user_message, {"max_chars": limit, "checks": checks})
        self._model = DecisionFunction(config, model, None, cast("DecisionOptions", options))
        self._output = OutputFunction(config, answer, {"checks": self.output_checks})
        for target in (self._input, self._model, self._output):
            target.source = "adapter"
            target.build()

    @property
    def reads_history(self) -> bool:
        """Whether ``ask`` needs the history. If not, pass none, and ``send`` gets only additions.

        A live policy can change this, so read it once for each ``ask``.
        """
        config = self._config
        needs = config.setting(Window) or config.middleware or config.captures
        return bool(needs) or config.turns_up("decision.text_call")

    @property
    def filters_streams(self) -> bool:
        """Whether a model's streamed text must go through ``preview`` on its way to the user.

        It stays the same for a whole run, or a change of policy would lose or repeat some text.
        """
        memory = run.memory if (run := RUN.get()) is not None else {}
        if (filters := memory.get(key := (self, "filters"))) is None:
            config = self._config
            rewrites = (repairs(config, f"decision.{each}") for each in ("reasoning", "text_call"))
            filters = bool(self.output_checks) or any(rewrites) or holds_streams(config)
        return bool(memory.setdefault(key, filters))

    def __deepcopy__(self, memo: object) -> "Adapter":
        return self  # some frameworks copy whatever they are handed

    def request(
        self,
        session_id: Any = None,
        *,
        principal: Principal | None = None,
        traceparent: str | None = None,
    ) -> Request:
        """Make the ``Request`` for one invocation of an agent. Call the layers inside it."""
        return Request(self._config, session_id, principal, traceparent)

    @property
    def in_run(self) -> bool:
        """Whether a run of this guard is open here, which a new request would join."""
        return open_run_of(self._config) is not None

    def warn_if_outside_run(self, tool_name: str) -> None:
        """Warn if no run is open, for an adapter that sees only single tool calls."""
        if RUN.get() is None:
            outside_run(self._config, tool_name)

    def report_unused(self, options: Mapping[str, Any], reason: str, fix: str) -> None:
        """Record a ``setup.unused`` finding for those of the user's ``options`` that are set."""
        if unused := " and ".join(name for name, value in options.items() if value):
            message = f"The adapter's {unused} cannot apply, because {reason}."
            report(self._config, Finding("setup.unused", "adapter", message, fix), "input")

    def report_budget_restart(self, reason: str, fix: str) -> None:
        """Record a ``setup.budget`` finding, if the guard has a budget for each run."""
        restarted_budget(self._config, "adapter", reason, fix)

    def report_unguarded_tool(self, name: str, fix: str) -> None:
        """Record a ``setup.unguarded`` finding, unless a decorator guards a tool of that name."""
        if not any(t.name == name and t.wrapper for t in self._config.shared(Functions).of("tool")):
            message = f"The tool {name} ran with no guard."
            report(self._config, Finding("setup.unguarded", name, message, fix), "tool")

    def note_limit(self, text: str) -> None:
        """Tell ``guard.coverage()`` of something that the adapter cannot do, and how to get it."""
        self._config.shared(Findings).limits[text] = None

    def raise_if_ended(self) -> None:
        """Raise the error that ended the current run, in case the framework swallowed it."""
        if (run := RUN.get()) is not None:
            run.raise_if_ended()

    def enforces(self, rule: str) -> bool:
        """False if the guard shadows ``rule``."""
        return self._config.enforces(rule)

    async def check_input(
        self, text: str, *, starts_turn: bool = True, is_async: bool = True
    ) -> str:
        """The input layer, for one message of the user's.

        ``starts_turn=False`` is for a message that has been through it in this run already.
        """
        call = self._call(self._input, {"message": text}, is_async)
        call.origin.is_relayed = not starts_turn
        return cast("str", await _handled(call, self._input))

    async def check_output(self, value: Any, *, is_async: bool = True) -> Any:
        """The output layer, for an answer that did not come through ``ask`` as text."""
        return await self._through(self._output, {"value": value}, is_async)

    async def screen(self, value: Any, *, is_async: bool = True) -> Any:
        """Check text that a user may see but that is not the answer.

        Only the output checks that find spans of text, such as ``pii`` and ``secrets``, apply.
        """
        if not self._span_checks:
            return value
        return await run_checks(self._call(self._output, {}, is_async), self._span_checks, value)

    async def ask(
        self,
        send: Send,
        history: Sequence[FrameworkMessage],
        *,
        model: str | None = None,
        tools: Callable[[], Sequence[Any]] | None = None,
        context: Sequence[Any] = (),
        sees_all: bool = True,
        answers: bool | Callable[[FrameworkReply], bool] = True,
        is_async: bool = True,
    ) -> FrameworkReply:
        """Make a model call through the decision layer, and the output layer if it calls no tool.

        Args:
            send: Asks the model once, with messages for ``FrameworkMessage.to_native``.
            history: The conversation so far.
            model: The model's name, in case the reply does not give it.
            tools: Returns the definitions that the request offers, in any provider's format. It is
                called only if the reply's text may hold a call or a false claim. Without it, the
                guard's own tools count.
            context: What the model is sent before ``history``, as text or any provider's messages.
            sees_all: False if the provider holds more of the prompt than is given here.
            answers: False if the text is not the agent's answer, so that it is only screened. It
                may be a function of the accepted reply.
            is_async: False in a sync hook.
        """

        async def attempt(messages: list[Any], model: str | None = None) -> FrameworkReply:
            (asking := call.run.memory.setdefault(ASKING, [])).append(call)
            try:
                return await send(messages)
            finally:
                asking.remove(call)

        arguments = {"messages": list(history), "model": model}
        call = self._call(self._model, arguments, is_async)
        call.origin.function, call.state[OFFERED] = attempt, tools
        call.state[CONTEXT] = context, sees_all
        if not self._model_was_asked:
            self._model_was_asked = True
            note_offered(call)
        reply: FrameworkReply = await _handled(call, self._model)
        if not isinstance(reply, FrameworkReply):  # a middleware answered for the model
            reply = FrameworkReply.from_provider(reply)
            reply.changed = True
        if reply.text:
            is_answer = answers(reply) if callable(answers) else answers
            judge = self.check_output if is_answer and not reply.tool_calls else self.screen
            if (text := await judge(reply.text, is_async=is_async)) != reply.text:
                # A copy, since the history keeps what the model itself wrote.
                reply = replace(reply, text=str(text), changed=True)
        return reply

    def preview(self) -> Preview:
        """Make the ``Preview`` that filters the text of one streamed attempt, inside ``send``."""
        checks: Any = (NO_TRACEBACK, *self.output_checks) if self.output_checks else ()
        call = CALL.get()
        return Preview(self._config, checks, call if call and call.layer == "decision" else None)

    def tool(
        self,
        name: str,
        schema: Mapping[str, Any],
        *functions: Callable[..., Any] | None,
        envelope: bool = False,
        result_schema: Mapping[str, Any] | None = None,
    ) -> FrameworkTool:
        """Describe one of the framework's tools, for ``call_tool``.

        Args:
            name: What the model calls it.
            schema: The JSON Schema of its arguments, as the model is shown it.
            functions: Its function, or a sync and an async one. They bring their decorator and
                result type. A class of a framework with a built-in adapter is not checked.
            envelope: The adapter hands over only a part of what the function returns, so the result
                type is not checked.
            result_schema: The JSON Schema that ``ToolAttempt.check_result`` applies.
        """
        function = main_function(functions)
        return self._tools.get(self._config, name, schema, function, envelope, result_schema)

    def may_pause(self, tool: FrameworkTool) -> bool:
        """Whether some call of ``tool`` could reach ``pause``, for a framework that asks ahead."""
        config, options = self._config, tool.options
        if self._has_approver or not config.enforces("approval.required"):
            return False
        return options.get("risk") not in (None, "safe", "warning") or (
            reads_untrusted(config) and options.get("effect") != "read"
        )

    async def call_tool(
        self,
        tool: FrameworkTool,
        written: Any,
        invoke: Invoke,
        *,
        pause: Approver | None = None,
        is_async: bool = True,
    ) -> ToolResult:
        """Run a tool call through the tool layer. Raises only what ends the run, and control flow.

        Args:
            tool: What ``Adapter.tool`` gave.
            written: The arguments as the model wrote them.
            invoke: Makes one attempt, given the arguments and a ``ToolAttempt``.
            pause: The framework's way to wait for approval. Given the request, it raises the
                framework's signal, or once resumed returns a name or ``True`` to approve. The
                guard's own ``approver`` comes first. With neither, the request waits in the store
                and the model is told.
            is_async: False in a sync hook.
        """
        call = self._call(tool, {}, is_async)
        call.origin.pause = pause
        if tool.unusable_schema is not None and tool not in call.run.memory:
            call.run.memory[tool] = True
            call.report("tool.schema", f"its arguments go unchecked: {tool.unusable_schema}")
            call.progress.violation = None
        handler = await offloaded(call, written, tool.load_for, call, written, invoke)
        return await tool_result(call, handler)

    async def deny_tool(self, tool: FrameworkTool, written: Any) -> ToolResult:
        """Record a refusal that the framework acts on without coming back to the tool."""

        async def refuse(arguments: dict[str, Any], attempt: object) -> Any:
            raise Refuse("it was not approved")

        return await self.call_tool(tool, written, refuse, pause=lambda request: False)

    async def unknown_tool(
        self, name: str, written: Any, known: Iterable[str], *, is_async: bool = True
    ) -> ToolResult:
        """Refuse a call of a tool that does not exist, and tell the model the ``known`` ones."""
        call, handle = self._unknown.call_of(name, written, known, _run_around(name), is_async)
        return await tool_result(call, handle)

    def note_hand_off(self, name: str, source: str, said: str = "") -> None:
        """Record a hand-off to the agent ``name`` that is no tool call.

        ``source`` is the agent that makes it. Raises ``LoopError`` if agents only pass a request
        round. Something new that ``source`` has ``said`` counts as progress.
        """
        HandOff(self._config, name).note(_run_around(name), source, said)

    def pause_record(self, *names: Any) -> PauseRecord:
        """Return the ``PauseRecord`` that ``names`` identify: JSON data, such as a thread's id."""
        return PauseRecord(self._config, names)

    @staticmethod
    def describe(request: ApprovalRequest) -> str:
        """Describe the call that waits, as text for the person who is asked to approve it."""
        return "\n".join(describe_request(request))

    @staticmethod
    def is_unchanged(result: ToolResult, returned: Any) -> bool:
        """Whether the model may get the framework's own message for what ``invoke`` returned."""
        if not result.ok or result.content_differs:
            return False
        try:
            return result.value is returned or bool(result.value == returned)
        except Exception:  # an array has no single truth
            return False

    @staticmethod
    def is_control_flow(error: BaseException) -> bool:
        """Whether the guard lets ``error`` through untouched."""
        return is_control_flow(error)

    @staticmethod
    def as_text(value: Any) -> str:
        """``value`` as the guard would show it to a model."""
        return render(value, 2**62)

    @staticmethod
    def as_data(value: Any) -> Any:
        """``value`` as plain JSON data."""
        return jsonable(value)

    def _call(self, target: GuardedFunction, arguments: dict[str, Any], is_async: bool) -> Call:
        return target.new_call(arguments, _run_around(target.name), is_async)

    async def _through(
        self, target: GuardedFunction, arguments: dict[str, Any], is_async: bool
    ) -> Any:
        return await _handled(self._call(target, arguments, is_async), target)


def _handled(call: Call, target: GuardedFunction) -> Awaitable[Any]:
    return run_call(call, (target.pipeline or target.build()).handle)


def _run_around(name: str) -> Run:
    if (run := RUN.get()) is None:
        raise ConfigError(f"The adapter reached {name} outside the run that it opened")
    return run


# These give the three functions their names and signatures.


async def user_message(message: str) -> str:
    return message


async def model(messages: list[Any], model: str | None = None) -> FrameworkReply:
    raise NotImplementedError


async def answer(value: Any) -> Any:
    return value
