"""One message to the agent, and what came back."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from agentguard.gate.reported import add_reported
from agentguard.gate.suite import ReplyPaths
from agentguard.providers.chat import tokens_of
from agentguard.providers.fields import get, text_of
from agentguard.testing.asgi import Order
from agentguard.testing.footprint import Footprint
from agentguard.testing.trajectory import ToolCall, Trajectory
from agentguard.values.rendering import jsonable, render

MAX_REPLY_CHARS = 20_000_000
CHAT_PATHS = ReplyPaths(
    content="choices.0.message.content",
    tool_calls="choices.0.message.tool_calls",
    input_tokens="usage.prompt_tokens",
    output_tokens="usage.completion_tokens",
)


class Prompt(NamedTuple):
    message: str
    session_id: str
    history: list[dict[str, Any]]
    traceparent: str
    order: Order


@dataclass
class Exchange:
    message: str
    content: str = ""
    status: str = "done"
    """The agent's own, or else done, rejected, stopped, waiting, crashed or timed_out."""
    http_status: int | None = None
    error: str | None = None
    """Why there is no answer."""
    error_class: str | None = None
    references: list[str] = field(default_factory=list)
    model: str | None = None
    latency_ms: float = 0.0
    trajectory: Trajectory = field(default_factory=Trajectory)
    reports_tools: bool = False
    """The reply lists its calls, and no guard recorded any."""
    order_is_known: bool = True
    """False if the guard and the reply each have a call that the other lacks."""
    was_given_principal: bool = False
    """The target is a function with a parameter for it."""
    may_be_rejection: bool = False
    """A ``ValueError`` is a crash, unless the case expects its input to be rejected."""

    def fail(self, status: str, error_class: str, error: str) -> None:
        self.status, self.error_class, self.error = status, error_class, error

    def time_out(self, seconds: float) -> None:
        self.fail("timed_out", "timeout", f"no answer came within {round(seconds, 2):g} s")

    def read(self, reply: Any, paths: ReplyPaths) -> None:
        """Take in an answer, which is text or an object. A guard's usage outranks its own."""
        if isinstance(reply, str):
            self.content = reply
            return
        paths = _paths_for(reply, paths)
        content, calls = _at(reply, paths.content), _at(reply, paths.tool_calls)
        if content is None and not calls:
            shown = render(reply, 200)[:200]
            self.fail("crashed", "bad reply", f"the reply has no {paths.content}: {shown}")
            return
        is_text = content is None or isinstance(content, str)
        self.content = text_of(content) or ("" if is_text else render(content, MAX_REPLY_CHARS))
        if (status := _at(reply, paths.status)) is not None:
            self.status = str(jsonable(status))
        cited = _at(reply, paths.references) or []
        cited = cited if isinstance(cited, list | tuple | set) else [cited]
        self.references = [str(get(each, "id") or each) for each in cited]
        self.model = model if isinstance(model := _at(reply, paths.model), str) else None
        self.read_calls(reply, paths)
        path = self.trajectory
        if not (path.input_tokens or path.output_tokens):
            path.input_tokens, path.output_tokens = _usage(reply, paths)

    def read_calls(self, reply: Any, paths: ReplyPaths) -> None:
        """Add the calls that a reply lists to those that a guard recorded."""
        calls = _at(reply, _paths_for(reply, paths).tool_calls)
        if isinstance(calls, list | tuple):
            self.reports_tools = not self.trajectory.tool_calls
            self.order_is_known = add_reported(self.trajectory, [*map(_tool_call, calls)])

    @property
    def tokens(self) -> int:
        return self.trajectory.input_tokens + self.trajectory.output_tokens

    @property
    def prompt_tokens(self) -> int:
        """Of the largest prompt, or if no guard saw the model calls, of all together."""
        return self.trajectory.largest_prompt or self.trajectory.input_tokens


class Target(Protocol):
    async def ask(self, prompt: Prompt) -> Exchange: ...

    async def footprint(self) -> Footprint | None: ...

    async def close(self) -> None: ...


def _paths_for(reply: Any, paths: ReplyPaths) -> ReplyPaths:
    is_chat = paths == ReplyPaths() and _at(reply, "choices.0.message") is not None
    return CHAT_PATHS if is_chat else paths


def _at(value: Any, path: str) -> Any:
    for key in filter(None, path.split(".")):
        if not isinstance(value, list | tuple):
            value = get(value, key)
        elif key.lstrip("-").isdecimal() and -len(value) <= int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value


def _usage(reply: Any, paths: ReplyPaths) -> tuple[int, int]:
    read = _count(_at(reply, paths.input_tokens), reply, "usage.prompt_tokens")
    written = _count(_at(reply, paths.output_tokens), reply, "usage.completion_tokens")
    if paths.input_tokens not in ("usage.input_tokens", "usage.prompt_tokens"):
        return read, written
    billed = tokens_of(_at(reply, "usage"))  # some providers list cached or reasoning tokens apart
    return max(read, billed.input), max(written, billed.output)


def _count(found: Any, reply: Any, other_path: str) -> int:
    count = _at(reply, other_path) if found is None else found
    # Protocol Buffers write a count in JSON as 812.0 or "812".
    whole = re.fullmatch(r"([0-9]{1,15})(?:\.0+)?", str(count))
    return int(whole[1]) if whole else 0


def _tool_call(call: Any) -> ToolCall:
    if isinstance(call, str):
        return ToolCall(tool_name=call)
    holder = get(call, "function") or call
    given = (get(holder, key) for key in ("arguments", "args", "params", "input"))
    arguments: Any = next((each for each in given if each is not None), None)
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    latency, error = get(call, "latency_ms"), get(call, "error")
    status = str(get(call, "status") or ("failed" if error else "success"))
    return ToolCall(
        tool_name=str(get(holder, "tool_name") or get(holder, "name") or get(holder, "tool")),
        arguments=jsonable(dict(arguments) if isinstance(arguments, Mapping) else arguments),
        result=jsonable(get(call, "result"), 4_000),
        status="success" if status == "ok" else status,
        error=None if error is None else str(error),
        latency_ms=latency if isinstance(latency, int | float) and math.isfinite(latency) else None,
    )
