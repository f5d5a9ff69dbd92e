"""What the adapter knows of smolagents beyond its documented names, and the check that it holds."""

import ast
import re
from typing import Any

import smolagents
from smolagents import ActionStep, LocalPythonExecutor, MessageRole, Timing, ToolCall
from smolagents.local_python_executor import InterpreterError

from agentguard import ConfigError

OLDEST = (1, 23)
"""Before it, parallel tool calls lose their context, and with it the run."""


def require_known_version() -> None:
    version = smolagents.__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        oldest = ".".join(map(str, OLDEST))
        raise ConfigError(f"The adapter needs smolagents {oldest} or later, not {version}")
    if not (_remembers_calls_as_known() and _words_unknown_functions_as_known()):
        raise ConfigError(
            f"smolagents {version} words its messages in a way that the guard cannot read. See "
            "docs/frameworks.md for the versions that are tested."
        )


def remembered_calls(text: str) -> list[tuple[str, Any]]:
    """The name and arguments of each call in a ``tool-call`` message, which is only text."""
    try:
        calls = ast.literal_eval(text.removeprefix("Calling tools:\n"))
        return [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
    except (SyntaxError, ValueError, TypeError, KeyError):
        return []


def unknown_function(error: Exception) -> str | None:
    """The name that a model's code called, if the code failed as there is no such function."""
    found = re.search(r"InterpreterError: Forbidden function evaluation: '(\w+)'", str(error))
    return found[1] if found else None


def _remembers_calls_as_known() -> bool:
    step = ActionStep(1, Timing(0), tool_calls=[ToolCall("probe", {}, "1")])
    calls = [each for each in step.to_messages() if each.role == MessageRole.TOOL_CALL]
    return [remembered_calls(each.content[0]["text"]) for each in calls] == [[("probe", {})]]


def _words_unknown_functions_as_known() -> bool:
    try:
        LocalPythonExecutor([])("probe()")
    except InterpreterError as error:
        return unknown_function(error) == "probe"
    return False
