"""A tool that a framework owns, behind the same pipeline as any other."""

import concurrent.futures
import copy
import inspect
import json
import keyword
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Any, cast, get_args

from pydantic import Field

from agentguard.engine.bodies import Body, kind_of
from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.handoff import HANDOFF, Handoff, Shown, watch, way_through
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.parameters import Parameters
from agentguard.engine.sessions import arguments_as_data
from agentguard.errors import ConfigError
from agentguard.layers.tool import ToolFunction
from agentguard.rules.contracts.arguments import Arguments
from agentguard.rules.contracts.results import Results

MAX_REMEMBERED = 2_000
_ANY_OBJECT = {"type": "object"}
_FRAMEWORKS = (
    "ag2",
    "agents",
    "autogen_",
    "crewai",
    "langchain",
    "langgraph",
    "mcp",
    "pydantic_ai",
)
_NO_DEFAULT = Field(default=None)  # optional, but only the framework knows its value


class ControlFlow(concurrent.futures.CancelledError):
    """Raise this or a subclass from ``send``, ``invoke`` or ``pause`` to leave the guard at once.

    The guard knows the base class as control flow, so it neither retries nor counts a failure.
    """


class FrameworkTool(ToolFunction):
    """What ``Adapter.tool`` gives, to be handed back to the adapter's other methods.

    Arguments are held to the schema that the model was shown, or to a decorator's contract.
    """

    unusable_schema: str | None = None

    def __init__(
        self,
        config: GuardConfig,
        name: str,
        schema: Mapping[str, Any],
        function: Callable[..., Any] | None,
        envelope: bool,
        result_schema: Mapping[str, Any] | None = None,
    ) -> None:
        self.declared_results: Results | None = None
        if result_schema is not None:
            with suppress(ConfigError):  # the framework's own validation still applies
                self.declared_results = _FrameworkResults(name, result_schema)
        self.decorated = decorated = _decorated(config, function)
        self._schema, self._real = schema, None if envelope else function
        super().__init__(config, _stand_in(schema), name, {})
        self._by_annotations = False
        if decorated is not None:
            decorated.way_through = way_through
            self.own_options, self.names = decorated.own_options, (name, decorated.name)
            self.key = decorated.key
            shown, theirs = schema.get("properties", {}).keys(), decorated.parameters
            self._by_annotations = _describes(schema, theirs.declared)
            if self._by_annotations:
                self.parameters = copy.copy(theirs)
                self.parameters.ignore_if_present(theirs.declared.keys() - shown)
        self.build()

    def load_for(self, call: Call, written: Any, invoke: "Invoke") -> Proceed:
        """Load ``call`` with what the model wrote. Returns what is to handle it."""
        self.load(call, written)
        call.origin.injected = dict.fromkeys(self.parameters.injected)
        call.origin.function = _Attempts(self, call, invoke)
        return (self.pipeline or self.build()).handle

    def description(self) -> str:
        own = self._real and inspect.getdoc(self._real)
        return str(self._schema.get("description") or own or "")

    def argument_contract(self) -> Arguments:
        if self._by_annotations or self.options.get("args") is not None:
            return super().argument_contract()
        try:
            return Arguments(self.name, self.parameters, self._schema)
        except ConfigError as error:  # no fault of this call's, so it is not refused for it
            self.unusable_schema = str(error)
            return Arguments(self.name, None, _ANY_OBJECT)

    def result_contract(self) -> Results:
        if self.options.get("returns") is not None:
            return _FrameworkResults(self.name, self.options["returns"])
        try:
            return _FrameworkResults(self.name, self._return_annotation())
        except ConfigError:
            return _FrameworkResults(self.name, Any)

    def body(self) -> Body:
        return _FrameworkBody(self.function, self.parameters, None)

    def _return_annotation(self) -> Any:
        if self._real is None or kind_of(self._real).is_generator:
            return Any
        known = self.decorated.parameters if self.decorated else Parameters(self._real, self.name)
        annotation = known.annotation("return")
        return Any if _names_framework_class(annotation) else annotation

    def for_framework(self, call: Call, written: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The arguments as JSON, and the values of those that differ from what was written."""
        declared = self.parameters.declared
        given = [
            name
            for name, value in call.arguments.items()
            if name in written or name not in declared or value is not declared[name].default
        ]
        data = arguments_as_data(call, given)
        if not self._by_annotations:
            return data, {}
        changed = (n for n in given if n not in written or not _same_json(written[n], data[n]))
        return data, {name: call.arguments[name] for name in changed}


class ToolAttempt:
    """One attempt at a tool, which ``invoke`` is given beside the arguments.

    Most frameworks turn a function's value or error into text. If the function is decorated with
    ``@guard.tool`` or wrapped by ``watch``, the attempt knows what it really did.
    """

    __slots__ = ("_call", "_handoff", "_tool")

    def __init__(self, tool: FrameworkTool, call: Call, handoff: Handoff) -> None:
        self._tool, self._call, self._handoff = tool, call, handoff

    @staticmethod
    def watch(function: Callable[..., Any]) -> Callable[..., Any]:
        """``function``, made to report its value or error to the attempt that reaches it."""
        return watch(function)

    @property
    def entered(self) -> bool:
        """Whether the framework got as far as calling the function."""
        return self._handoff.entered

    @property
    def returned(self) -> bool:
        """Whether the function is known to have returned."""
        return self._handoff.returned

    @property
    def value(self) -> Any:
        """What the function returned."""
        return self._handoff.value

    @property
    def typed_arguments(self) -> dict[str, Any] | None:
        """The arguments in the types that a decorated function declares; otherwise ``None``."""
        if (decorated := self._tool.decorated) is None:
            return None
        declared = decorated.parameters.declared
        return {name: value for name, value in self._call.arguments.items() if name in declared}

    def outcome(
        self, shown: Any, *, failed: bool = False, watched: bool = False, for_model: Any = ()
    ) -> Any:
        """Return or raise what the function did. ``shown`` is what the framework made of it.

        ``watched`` says that an undecorated function went through ``watch``. ``for_model`` are the
        exception types whose text the framework's users write for the model.
        """
        return self._handoff.outcome(shown, failed=failed, watched=watched, for_model=for_model)

    def untyped(self, text: str) -> str:
        """Mark ``text`` as not the function's value, so that it need not meet the result's type."""
        return Shown(text)

    def check_result(self, data: Any) -> Any:
        """Hold ``data`` to the tool's ``result_schema``. Returns it, repaired if need be."""
        results = self._tool.declared_results
        return data if results is None else results.check(self._call, data)


Invoke = Callable[[dict[str, Any], ToolAttempt], Awaitable[Any]]
"""Has the framework run the tool on JSON arguments. Returns its result, or raises its error."""


class FrameworkTools:
    """Frameworks copy their tools, or make them anew, so they are remembered by what they say."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], FrameworkTool] = {}
        self._lock = threading.Lock()

    def get(
        self,
        config: GuardConfig,
        name: str,
        schema: Mapping[str, Any],
        function: Any,
        envelope: bool,
        result_schema: Mapping[str, Any] | None,
    ) -> FrameworkTool:
        plain = function and inspect.unwrap(getattr(function, "__func__", function))
        source: Any = _decorated(config, function) or _code(plain)
        key = name, json.dumps((schema, result_schema), default=repr), source, envelope
        if (tool := self._known.get(key)) is None:
            tool = FrameworkTool(config, name, schema, function, envelope, result_schema)
            with self._lock:
                if len(self._known) >= MAX_REMEMBERED:
                    del self._known[next(iter(self._known))]
                self._known[key] = tool
        return tool


class _Attempts:
    def __init__(self, tool: FrameworkTool, call: Call, invoke: Invoke) -> None:
        self._tool, self._invoke, self._written = tool, invoke, call.arguments

    async def __call__(self, call: Call) -> Any:
        convert = self._tool.for_framework
        data, changed = await offloaded(call, call.arguments, convert, call, self._written)
        handoff = Handoff(call, self._tool.decorated, changed)
        token = HANDOFF.set(handoff)
        try:
            return await self._invoke(data, ToolAttempt(self._tool, call, handoff))
        finally:
            handoff.is_over = True
            HANDOFF.reset(token)


class _FrameworkResults(Results):
    def __init__(self, name: str, spec: Any) -> None:
        lead = f"{name} returned an invalid result"
        super().__init__(spec, f"{name}: the result's type", "tool.result", lead)

    def check(self, call: Call, value: Any) -> Any:
        return str(value) if isinstance(value, Shown) else super().check(call, value)


class _FrameworkBody(Body):
    async def run(self, call: Call) -> Any:
        if call.progress.batch is not None and call.progress.batch.pending:
            await call.progress.batch.commit()
        call.start()
        result = await cast("_Attempts", call.origin.function)(call)
        call.progress.returned = True
        return result


def main_function(functions: Iterable[Any]) -> Any:
    """Of a tool's sync and async functions, the one with ``@guard.tool``, or else the first."""
    given = [each for each in functions if each is not None]
    decorated = [each for each in given if hasattr(each, "__agentguard_tool__")]
    return next(iter(decorated or given), None)


def _decorated(config: GuardConfig, function: Any) -> ToolFunction | None:
    """Another guard's decorator is left to do its own work, inside this guard's."""
    target: ToolFunction | None = getattr(function, "__agentguard_tool__", None)
    return target if target is not None and target.config is config else None


def _describes(schema: Mapping[str, Any], declared: Mapping[str, Parameter]) -> bool:
    """A schema that was written by hand may have other arguments or defaults than the function."""
    for name, described in schema.get("properties", {}).items():
        if name not in declared:
            return False
        own = declared[name].default
        if own is Parameter.empty and name not in schema.get("required", ()):
            return False
        is_plain = own is None or type(own) in (bool, int, float, str)
        if is_plain and isinstance(described, Mapping) and described.get("default", own) != own:
            return False
    return True


def _names_framework_class(annotation: Any) -> bool:
    """Such a result is an envelope, and the adapter hands over what is inside it."""
    package = getattr(annotation, "__module__", "").partition(".")[0]
    return package.startswith(_FRAMEWORKS) or any(map(_names_framework_class, get_args(annotation)))


def _code(function: Any) -> object:
    return getattr(function, "__code__", type(function))


def _stand_in(schema: Mapping[str, Any]) -> Callable[..., Any]:
    """A function with the schema's signature, which ``once``, checks and fallbacks are held to."""

    async def tool(**arguments: Any) -> Any:
        raise NotImplementedError

    properties, required = schema.get("properties"), schema.get("required")
    properties = properties if isinstance(properties, Mapping) else {}
    parameters = []
    for name, described in properties.items():
        if name.isidentifier() and not keyword.iskeyword(name):
            default = (
                described.get("default", _NO_DEFAULT) if type(described) is dict else _NO_DEFAULT
            )
            is_required = isinstance(required, list) and name in required
            parameters.append(
                Parameter(
                    name,
                    Parameter.KEYWORD_ONLY,
                    default=Parameter.empty if is_required else default,
                )
            )
    plain = schema.keys().isdisjoint(("$ref", "allOf", "anyOf", "oneOf"))
    if len(parameters) < len(properties) or schema.get("additionalProperties") or not plain:
        parameters.append(Parameter("agentguard_others", Parameter.VAR_KEYWORD))
    tool.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    tool.__qualname__ = "tool"
    return tool


def _same_json(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one == other)
