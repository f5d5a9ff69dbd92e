"""A set of tools: described to a model, and run as the model asks."""

import copy
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from agentguard.approval_request import ApprovalRequest, ApprovedCall
from agentguard.engine.bodies import kind_of
from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.handoff import way_through
from agentguard.engine.middleware import Proceed, drive
from agentguard.engine.offloading import in_thread_for, is_large, offloaded
from agentguard.engine.pipeline import run_call, run_in_own_run
from agentguard.engine.run import RUN
from agentguard.errors import ApprovalRequired, ConfigError, GuardError, Refuse
from agentguard.layers.tool import ToolFunction, run_of_its_own
from agentguard.layers.unknown_tool import UnknownTool
from agentguard.options import require_choice, warn_user
from agentguard.parsing.contract import load_repairs
from agentguard.parsing.findings import Mismatch
from agentguard.providers.base import Provider
from agentguard.providers.names import valid_name
from agentguard.providers.tuples import add_tuple_items
from agentguard.rules.actions.worker import ApprovedResult, run_approved
from agentguard.rules.contracts.arguments import RawArguments
from agentguard.runtime.failures import describe, is_failure
from agentguard.runtime.signals import CarriedStop
from agentguard.text import clip, encodable
from agentguard.values.rendering import render
from agentguard.violation import Violation

_UNLIMITED = 2**62
_LONGEST_REFUSAL = 10_000

Inject = Mapping[str, Any] | Callable[[ApprovedCall], Mapping[str, Any]] | None


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What came of a model's tool call."""

    ok: bool
    """Whether the call gave a result."""
    value: Any
    """What the tool returned, or ``None`` if it failed."""
    content: str
    """Text that is always fit to send back to the model."""
    violation: Violation | None = None
    """Why it failed; or, if it did not, the last thing that the guard noticed."""
    approval: ApprovalRequest | None = None
    """The request that a person must approve first, if there is one."""
    content_differs: bool = field(default=False, repr=False, compare=False)
    """Whether ``content`` says more or less than ``value`` does."""


class Member(NamedTuple):
    target: ToolFunction
    function: Callable[..., Any]
    """The tool's function, or the outermost of the decorators around it."""
    bound: dict[str, Any]
    """``self``, for a method."""


class Toolset:
    """The tools that a model may call: it describes them, and runs the model's calls.

    Make one with ``guard.toolset``.
    """

    def __init__(self, config: GuardConfig, functions: Iterable[Callable[..., Any]]) -> None:
        if not isinstance(functions, Iterable) or isinstance(functions, str | Mapping):
            raise ConfigError(f"toolset takes a list of functions, not {type(functions).__name__}")
        load_repairs()
        self._config = config
        self._members: dict[str, Member] = {}
        for function in functions:
            member = _member(config, function)
            if self._members.setdefault(member.target.name, member) is not member:
                raise ConfigError(
                    f"Two tools are named {member.target.name!r}. Rename one with name=."
                )
        self._by_any_name = {valid_name(n): m for n, m in self._members.items()} | self._members

    def schemas(self, format: str = "openai") -> list[Any]:
        """Describe the tools, as the ``tools`` of a request to a model.

        ``format`` is ``"openai"``, ``"responses"``, ``"anthropic"``, ``"gemini"``, ``"bedrock"``,
        ``"ollama"``, ``"mistral"``, ``"cohere"`` or the name of your own ``Provider``. Where the
        API would reject a tool's name, it gets a valid one, which ``dispatch`` takes too.
        """
        providers = {
            each.name: each
            for each in reversed(self._config.providers.each)  # the user's own has the last word
            if each.name and type(each).describe_tools is not Provider.describe_tools
        }
        require_choice("format", format, providers)
        provider, tools = providers[format], tools_of(self)
        return provider.describe_tools(
            [_describe(tool, self._name_for(provider, name)) for name, tool in tools.items()]
        )

    def _name_for(self, provider: Provider, name: str) -> str:
        if (valid := valid_name(name)) == name:
            return name
        if provider.has_strict_names:
            if self._by_any_name[valid] is not self._members[name]:
                raise ConfigError(
                    f"The tool {name!r} would be sent as {valid!r}, and so would another. "
                    "Rename one with name=."
                )
            return valid
        warned = self._config.shared(set, "tool names")
        if provider.name in ("openai", "responses") and name not in warned:
            warned.add(name)
            warn_user(
                f"OpenAI rejects the tool name {name!r}, though some compatible servers take it. "
                f"A valid one is 1 to 64 of a-z, A-Z, 0-9, _ and -, as in name={valid!r}."
            )
        return name

    def bind(self) -> "Toolset":
        """A copy that dispatches inside the current run, on whichever thread calls it."""
        if (run := RUN.get()) is None:
            raise ConfigError(
                "There is no run to bind the toolset to. Call it in `with guard.run():`."
            )
        bound = copy.copy(self)
        vars(bound).update(dispatch=run.bind(self.dispatch), adispatch=run.bind(self.adispatch))
        return bound

    def dispatch(
        self, name: str, arguments: Any = None, *, inject: Mapping[str, Any] | None = None
    ) -> ToolResult:
        """Run a tool call that a model wrote. A failure comes back as ``ok=False``.

        Args:
            name: The tool's name, as the model wrote it.
            arguments: The model's JSON text, or a dict.
            inject: Values for the parameters that the model does not see.

        Raises:
            GuardError: A rule has ended the run, as a loop or a spent budget does.
        """
        try:
            return drive(self._dispatch(name, arguments, inject, is_async=False))
        except CarriedStop as carried:
            stop = carried.stop
        raise stop

    async def adispatch(
        self, name: str, arguments: Any = None, *, inject: Mapping[str, Any] | None = None
    ) -> ToolResult:
        """As ``dispatch``. A sync tool runs in a thread, so that it cannot stall the event loop."""
        try:
            return await self._dispatch(name, arguments, inject, is_async=True)
        except CarriedStop as carried:
            stop = carried.stop
        raise stop

    def run_approved(self, *, inject: Inject = None) -> list[ApprovedResult]:
        """Run each approved call of these tools that has not run, and return what came of them.

        Each goes through all its rules, in a run with the session and principal that asked for it.
        Any number of workers may call this as often as they like: a call runs once, and the agent's
        repeat gets its result. One that is refused keeps its approval, and is tried again after a
        growing pause. ``inject`` is as in ``dispatch``, or a function of the request that gives it.

        Raises ``StoreError`` if the store is down.
        """
        return drive(self._run_approved(inject, is_async=False))

    async def arun_approved(self, *, inject: Inject = None) -> list[ApprovedResult]:
        """As ``run_approved``, for async tools too. The calls run one after another."""
        return await self._run_approved(inject, is_async=True)

    async def _run_approved(self, inject: Inject, *, is_async: bool) -> list[ApprovedResult]:
        tools = {name: member.target for name, member in self._members.items()}
        return await run_approved(tools, partial(self._load_approved, inject), is_async=is_async)

    def _load_approved(self, inject: Inject, call: Call, request: ApprovedCall) -> None:
        member = self._members[request.tool]
        if member.target.kind.is_async and not call.is_async:
            raise ConfigError(f"{request.tool} is async. Use `await toolset.arun_approved()`.")
        arguments = copy.deepcopy(request.arguments)  # the tool may change them
        _load(call, member, arguments, inject(request) if callable(inject) else inject)

    async def _dispatch(
        self, name: str, written: Any, inject: Mapping[str, Any] | None, *, is_async: bool
    ) -> ToolResult:
        outer_run = RUN.get()
        member = self._by_any_name.get(name) if isinstance(name, str) else None
        run = outer_run or run_of_its_own(
            self._config, member.target.name if member else "that the model named"
        )
        if member is None:
            call, handle = self._unknown.call_of(name, written, self._members, run, is_async)
        else:
            handle = (member.target.pipeline or member.target.build()).handle
            call = member.target.new_call({}, run, is_async)
            if is_async and is_large(written):
                await in_thread_for(call, _load, call, member, written, inject)
            else:
                _load(call, member, written, inject)
            if len(call.arguments) == 1 or call.origin.raw is not None:
                self._refuse_another_tools_call(call, member, written)
        return await tool_result(call, handle, own_run=outer_run is None)

    @cached_property
    def _unknown(self) -> UnknownTool:
        return UnknownTool(self._config)

    def _refuse_another_tools_call(self, call: Call, member: Member, written: Any) -> None:
        """``find({...})`` or ``{"find": {...}}`` must not be unwrapped and handed to ``delete``."""
        named = [*call.arguments] if len(call.arguments) == 1 else []
        if call.origin.raw is not None and isinstance(written, str):
            named += re.findall(r"[\w.-]+(?=[>(\s]*\Z)", written[:200].partition("{")[0])
        for name in named:
            if (
                self._by_any_name.get(name, member) is not member
                and name not in member.target.arguments.contract.shape.by_key
            ):
                call.origin.raw = RawArguments(
                    written, [], Mismatch.of(f"they are written for {name}")
                )


async def tool_result(call: Call, handler: Proceed, *, own_run: bool = False) -> ToolResult:
    """Put a model's call through its pipeline. Only what ends the run is raised."""
    try:
        value = await (run_in_own_run if own_run else run_call)(call, handler)
    except Exception as error:
        if not is_failure(error):
            raise
        call.run.raise_if_ended()
        violation = error.violation if isinstance(error, GuardError) else call.progress.violation
        approval = error.request if isinstance(error, ApprovalRequired) else None
        told = _with_notes(call, _told(call, error))
        return ToolResult(False, None, told, violation, approval, content_differs=True)
    # A middleware may have put a value of its own in place of the one that was rendered.
    rendered, content = call.progress.rendered or (None, None)
    if content is None or rendered is not value:
        content = await offloaded(call, value, render, value, _UNLIMITED)
    differs = bool(call.progress.notes) or call.progress.shortened
    return ToolResult(
        True, value, _with_notes(call, content), call.progress.violation, None, differs
    )


def tools_of(toolset: Toolset) -> dict[str, ToolFunction]:
    tools = {name: member.target for name, member in toolset._members.items()}
    for tool in tools.values():
        if tool.pipeline is None:
            tool.build()
    return tools


def _member(config: GuardConfig, function: Any) -> Member:
    if isinstance(function, type) or not callable(function):
        raise ConfigError(f"toolset takes functions and bound methods, not {function!r:.80}")
    unbound = function.__func__ if inspect.ismethod(function) else function
    target: ToolFunction | None = getattr(unbound, "__agentguard_tool__", None)
    if target is None:
        target, unbound = ToolFunction(config, function, None, {}), function
        target.prepare()
    elif unbound is target.wrapper:
        unbound = target.function
    elif kind_of(unbound) == target.kind:
        target.way_through = way_through
    else:
        raise ConfigError(
            f"A decorator outside @guard.tool changed whether {target.name} is async or a "
            "generator. Put @guard.tool outermost."
        )
    first = next(iter(target.parameters.signature.parameters), None)
    if inspect.ismethod(function) and target.function is not function and first:
        target.parameters.ignore_if_present([first])
        return Member(target, unbound, {first: function.__self__})
    if first in ("self", "cls"):
        raise ConfigError(f"{target.name} is a method. Pass it bound, as instance.{target.name}.")
    return Member(target, unbound, {})


def _load(call: Call, member: Member, written: Any, inject: Mapping[str, Any] | None) -> None:
    target = member.target
    if target.kind.is_async and not call.is_async:
        raise ConfigError(f"{target.name} is async. Use `await toolset.adispatch(...)`.")
    target.load(call, written)
    call.origin.function, call.origin.positional = member.function, len(member.bound)
    if member.function is not target.function:

        def through_decorators(*args: Any, **kwargs: Any) -> Any:
            call.origin.guarded_outside = target
            return member.function(*args, **kwargs)

        call.origin.function = through_decorators
    if target.parameters.injected:
        call.origin.injected = target.parameters.injection({**(inject or {}), **member.bound})


def _describe(target: ToolFunction, name: str) -> tuple[str, str, dict[str, Any]]:
    add_tuple_items(schema := target.arguments.json_schema())
    return name, target.description(), schema


def _told(call: Call, error: Exception) -> str:
    if isinstance(error, GuardError):
        return f"Error: {error.feedback}"
    if isinstance(error, Refuse):
        did = "stopped part way" if call.progress.has_effects else "refused, and did nothing"
        return f"Error: {call.name} {did}: {clip(str(error), _LONGEST_REFUSAL)}"
    # Only the type: an exception's text may hold a connection string or another user's data.
    return f"Error: {call.name} failed with {describe(error)}."


def _with_notes(call: Call, content: str) -> str:
    notes = call.progress.notes
    return encodable("\n\n".join((content, *notes)) if notes else content)
