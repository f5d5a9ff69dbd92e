"""The tool layer, around each call of a tool or a managed agent."""

from collections.abc import Callable, Collection
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from smolagents import (
    AgentExecutionError,
    AgentText,
    AgentToolCallError,
    LocalPythonExecutor,
    ToolCallingAgent,
)
from smolagents.local_python_executor import CodeOutput, InterpreterError

from agentguard import ConfigError, Refuse, ToolResult
from agentguard.integrations import Adapter, FrameworkTool, ToolAttempt
from agentguard.integrations.smolagents.answers import Answers
from agentguard.integrations.smolagents.errors import carrying
from agentguard.integrations.smolagents.internals import unknown_function

_NOT_JSON = ("any", "image", "audio")


def execute_tool_call(
    adapter: Adapter,
    answers: Answers,
    agent: ToolCallingAgent,
    execute: Callable[[str, Any], Any],
    tool_name: str,
    arguments: Any,
) -> Any:
    """For a ``ToolCallingAgent``, whose model reads what this returns."""

    def run(checked: dict[str, Any]) -> Any:
        # smolagents takes only a list for an array.
        lists = {n: list(v) for n, v in checked.items() if isinstance(v, tuple | set | frozenset)}
        try:
            return execute(tool_name, checked | lists)
        except AgentToolCallError as error:  # smolagents' own validation
            raise Refuse(str(error)) from error
        except AgentExecutionError as error:
            raise error.__cause__ or error from None

    def looked_up(value: Any) -> Any:
        """A model names a variable to pass its value, and the checks must see that value."""
        return agent.state.get(value, value) if isinstance(value, str) else value

    tools = agent.tools | agent.managed_agents
    if tool_name not in tools:
        return _unknown(adapter, tool_name, arguments, tools)
    if tool_name == "final_answer":
        return answers.checked(looked_up(execute(tool_name, arguments)))
    if isinstance(arguments, dict):
        arguments = {name: looked_up(value) for name, value in arguments.items()}
    result = _call(adapter, tools[tool_name], arguments, run)
    return result.content if result.content_differs else result.value


class ToolError(Exception):
    """What a model's code gets from a call that was refused or failed."""


class GuardedExecutor:
    """For a ``CodeAgent``, whose model reads only what its code prints."""

    def __init__(self, adapter: Adapter, answers: Answers, executor: Any) -> None:
        if not isinstance(executor, LocalPythonExecutor):
            raise ConfigError(
                f"{type(executor).__name__} runs tools out of the guard's sight. Use the local "
                "executor, or a ToolCallingAgent with a tool that runs code in your sandbox."
            )
        self._adapter, self._answers, self._executor = adapter, answers, executor
        self._context = copy_context()
        self._notes: list[str] = []
        self._tools: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_executor"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self if name.startswith("_") else self._executor, name, value)

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools = tools
        self._executor.send_tools({name: self._function(tool) for name, tool in tools.items()})

    def __call__(self, code: str) -> CodeOutput:
        self._context, self._notes = copy_context(), []
        try:
            output = self._executor(code)
        except InterpreterError as error:
            if name := unknown_function(error):
                self._notes.append(_unknown(self._adapter, name, {}, self._tools))
            raise InterpreterError("\n".join([str(error), *self._notes])) from error
        if output.is_final_answer:
            output = replace(output, output=self._answers.checked(output.output))
        return replace(output, logs=output.logs + "".join(f"{note}\n" for note in self._notes))

    def _function(self, tool: Any) -> Callable[..., Any]:
        call = tool if tool.name == "final_answer" else partial(self._call_tool, tool)
        # The code runs in a thread of smolagents' own, which knows nothing of the run.
        return lambda *args, **named: self._context.copy().run(call, *args, **named)

    def _call_tool(self, tool: Any, /, *args: Any, **named: Any) -> Any:
        given = _by_name(tool, args, named)
        result = _call(self._adapter, tool, given, lambda checked: tool(**checked))
        if not result.ok:
            raise ToolError(result.content)
        if result.content_differs and (note := _note_in(result)) not in ("", *self._notes):
            self._notes.append(note)
        return result.value


def described(adapter: Adapter, tool: Any, opaque: Collection[str] = ()) -> FrameworkTool:
    """``opaque`` names the arguments that are not data, which no schema can judge."""
    schema = {
        "type": "object",
        "description": tool.description,
        "properties": {n: {} if n in opaque else _schema(i) for n, i in tool.inputs.items()},
        "required": [name for name, each in tool.inputs.items() if not each.get("nullable")],
    }
    function, is_media = getattr(tool, "forward", None), tool.output_type in ("image", "audio")
    return adapter.tool(tool.name, schema, function, envelope=is_media)


def _call(adapter: Adapter, tool: Any, given: Any, run: Callable[[Any], Any]) -> ToolResult:
    """Arguments may be any objects. The guard sees them as data, and the tool as they came."""
    written = Adapter.as_data(given)
    named = given if isinstance(given, dict) else {}
    objects = {n: v for n, v in named.items() if not isinstance(v, str | int | float | None)}
    opaque = [name for name in objects if isinstance(written[name], str)]

    async def invoke(arguments: dict[str, Any], attempt: ToolAttempt) -> Any:
        kept = {n: v for n, v in objects.items() if arguments.get(n) == written[n]}
        value = run(arguments | kept | (attempt.typed_arguments or {}))
        return value.to_raw() if isinstance(value, AgentText) else value

    with carrying(Exception):
        guarded = described(adapter, tool, opaque)
        return Adapter.run_sync(adapter.call_tool(guarded, written, invoke, is_async=False))


def _unknown(adapter: Adapter, name: str, arguments: Any, known: dict[str, Any]) -> str:
    with carrying(Exception):
        told = adapter.unknown_tool(name, arguments, known, is_async=False)
        return Adapter.run_sync(told).content


def _schema(given: Any) -> Any:
    """smolagents' description of an input, as JSON Schema."""
    if isinstance(given, list):
        return list(map(_schema, given))
    if not isinstance(given, dict):
        return given
    schema = {key: _schema(value) for key, value in given.items()}
    types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if isinstance(types, list) and any(each in _NOT_JSON for each in types):
        del schema["type"]
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema


def _by_name(tool: Any, args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    match args:
        case [dict(given)] if not named and given.keys() <= tool.inputs.keys():
            return given  # as ``Tool.__call__`` reads it
    by_position = dict(zip(tool.inputs, args, strict=False))
    if len(by_position) < len(args) or by_position.keys() & named.keys():
        raise TypeError(f"{tool.name} takes each of these once: {', '.join(tool.inputs)}")
    return by_position | named


def _note_in(result: ToolResult) -> str:
    """What the guard has to say beside a value, such as a warning of a loop."""
    shown = Adapter.as_text(result.value)
    if result.content.startswith(shown):
        return result.content.removeprefix(shown).strip()
    return result.violation.message if result.violation else ""
