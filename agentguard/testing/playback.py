"""Answering a model or a tool from what an audit log recorded of it."""

import dataclasses
import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from agentguard.engine.call import Call
from agentguard.providers.registry import BUILT_IN
from agentguard.providers.replies import Reply
from agentguard.values.rendering import jsonable

_MARKER = re.compile(r"\[[A-Z_]+\]")
# Audit logs and cases name our own classes by where they were when they were recorded.
_MOVED_ERRORS = "agentguard.core.errors:", "agentguard:"
_MOVED = {
    "agentguard.bridge.replies:HostedReply": "agentguard.adapter.replies:FrameworkReply",
    "agentguard.contracts.decision:Decision": "agentguard.parsing.decision:Decision",
    "agentguard.contracts.decision:ToolCall": "agentguard.parsing.decision:ToolCall",
}


class RecordedError(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: str
    status: int | None = None
    message: str = ""

    def rebuilt(self) -> Exception:
        """Of its own class if that is loaded, whose constructor may want a live response."""
        base = _loaded(self.type)
        base = base if base is not None and issubclass(base, Exception) else Exception
        if (
            base.__module__ == "builtins"
            and self.status is None
            and self.type.endswith(f":{base.__name__}")
        ):
            with suppress(TypeError):
                return base(self.message)
        members = {"__str__": lambda _: self.message, "status_code": self.status}
        kind: Any = type(self.type.rpartition(":")[2], (base,), members)
        error: Exception = kind.__new__(kind, self.message)
        return error


class Recorded(BaseModel):
    """One attempt of a guarded ``model`` call or ``tool``."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    """If given, only a call with these is answered. What was redacted matches anything."""
    result: Any = None
    type: str | None = None
    error: RecordedError | None = None
    hangs: bool = False

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if (self.model is None) == (self.tool is None):
            raise ValueError("name either a model call or a tool")
        return self

    def answers(self, call: Call) -> bool:
        if call.name != (self.model if call.layer == "decision" else self.tool):
            return False
        return self.arguments is None or _alike(self.arguments, jsonable(call.arguments))

    def play(self) -> Any:
        if self.error is not None:
            raise self.error.rebuilt()
        result, kind = jsonable(self.result), _loaded(self.type or "")
        if kind is None:
            return result
        if issubclass(kind, Reply):  # an adapter's
            return result if BUILT_IN.read_reply(result) is not None else None
        if issubclass(kind, BaseModel) and kind.__module__.startswith(("openai.", "anthropic.")):
            return kind.model_construct(**result)  # as those SDKs build their own, unvalidated
        with suppress(ValidationError):
            return TypeAdapter(kind).validate_python(result) if _is_data(kind) else result
        return result


class Playback:
    """Each entry answers once, in order. A call that has none is made for real."""

    def __init__(self, recorded: Sequence[Recorded]) -> None:
        self._left, self._lock = list(recorded), threading.Lock()

    def has(self, call: Call) -> bool:
        return any(entry.answers(call) for entry in list(self._left))

    def take(self, call: Call) -> Recorded | None:
        with self._lock:
            index = next((i for i, entry in enumerate(self._left) if entry.answers(call)), None)
            return None if index is None else self._left.pop(index)


def _loaded(name: str) -> type | None:
    """Nothing is imported for a recording's sake."""
    module, _, path = _MOVED.get(name, name).replace(*_MOVED_ERRORS).partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _is_data(kind: type) -> bool:
    standard = kind.__module__ in ("datetime", "decimal", "uuid")
    return standard or issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)


def _alike(recorded: Any, actual: Any) -> bool:
    if isinstance(recorded, dict) and isinstance(actual, dict):
        return recorded.keys() == actual.keys() and all(
            _alike(recorded[k], actual[k]) for k in actual
        )
    if isinstance(recorded, list) and isinstance(actual, list):
        return len(recorded) == len(actual) and all(map(_alike, recorded, actual))
    return bool(recorded == actual or (isinstance(recorded, str) and _MARKER.search(recorded)))
