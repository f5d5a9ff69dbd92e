"""What the adapter knows of smolagents beyond its documented names, and the check that it holds."""

import ast
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import smolagents
from smolagents import ActionStep, AgentError, CodeAgent, LogLevel, Model, Timing, ToolCallingAgent

from agentguard import ConfigError


@cache
def require_known_version() -> None:
    version = smolagents.__version__
    if not all(map(_steps_as_known, (ToolCallingAgent, CodeAgent))):
        raise ConfigError(
            f"smolagents {version} words its messages in a way that the guard cannot read. See "
            "docs/reference/frameworks/index.md for the versions that are tested."
        )


def is_step(options: Mapping[str, Any]) -> bool:
    """Whether a model that is called with these is asked for an action, and not for a plan."""
    return "Observation:" in (options.get("stop_sequences") or ())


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


def _steps_as_known(kind: Any) -> bool:
    """Take one step with a model that only calls ``probe``, and see that all the above holds."""
    asked: dict[str, Any] = {}

    def generate(messages: Any, **options: Any) -> Any:
        asked.update(options)
        return smolagents.ChatMessage(smolagents.MessageRole.ASSISTANT, "<code>probe()</code>")

    model: Any = Model()
    model.generate, step, missing = generate, ActionStep(1, Timing(0)), None
    try:
        kind([], model, verbosity_level=LogLevel.OFF).step(step)
    except AgentError as error:
        missing = unknown_function(error)
    if kind is not CodeAgent:
        return is_step(asked)
    parts: list[Any] = [each.content for each in step.to_messages()]
    calls = [call for part in parts for call in remembered_calls(part[0]["text"])]
    return is_step(asked) and missing == "probe" and calls == [("python_interpreter", "probe()")]
