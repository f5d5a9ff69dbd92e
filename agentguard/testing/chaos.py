"""The faults that a trial can inject, beneath the guard's defences."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt, model_validator

from agentguard.engine.call import Call

FaultType = Literal[
    "delay",
    "hang",
    "timeout",
    "error",
    "persistent_error",
    "http_429",
    "http_503",
    "not_found",
    "null_field",
    "missing_field",
    "wrong_type",
    "huge_result",
    "corrupt_text",
    "empty_reply",
    "truncated_reply",
    "malformed_reply",
]
REPLY_FAULTS = ("empty_reply", "truncated_reply", "malformed_reply")
RESULT_FAULTS = ("null_field", "missing_field", "wrong_type", "huge_result", "corrupt_text")
_OTHER_NAMES = {
    "429": "http_429",
    "rate_limit": "http_429",
    "503": "http_503",
    "time_out": "timeout",
}


class Chaos(BaseModel):
    """A fault for a ``Trial`` to inject, such as ``Chaos("timeout", tool="get_order")``.

    With no ``probability`` it strikes once, so that recovery can be seen.
    """

    model_config = ConfigDict(extra="forbid")

    type: FaultType
    """Which fault it is, such as ``"timeout"``, ``"http_429"`` or ``"null_field"``."""
    tool: str | None = None
    """Which tools it strikes, as a name or a glob. By default, any tool."""
    model: bool = False
    """Strike model calls, and not tools. The faults of a reply always do."""
    probability: Annotated[float, Field(gt=0, le=1)] | None = None
    """The chance that it strikes each attempt, above 0 and up to 1."""
    times: PositiveInt | None = None
    """The most times that it strikes."""
    delay: tuple[NonNegativeFloat, NonNegativeFloat] = (1.0, 1.0)
    """Seconds: one number, or the least and the most."""
    field: str | None = None
    """Which field of a result is spoilt. By default, one is drawn."""
    size: Annotated[int, Field(gt=0, le=100_000_000)] = 1_000_000
    """The characters in a huge result."""

    def __init__(self, type: FaultType | None = None, /, **settings: Any) -> None:
        super().__init__(**({} if type is None else {"type": type}), **settings)

    @model_validator(mode="before")
    @classmethod
    def _spellings(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = dict(given)
        if "type" in given:
            name = str(given["type"]).replace("-", "_")
            given["type"] = _OTHER_NAMES.get(name, name)
        if isinstance(given.get("delay"), int | float):
            given["delay"] = given["delay"], given["delay"]
        return given

    @model_validator(mode="after")
    def _agreement(self) -> Self:
        if self.strikes_model and self.tool is not None:
            raise ValueError(f"this {self.type} strikes the model, so it takes no tool")
        if self.model and self.type in RESULT_FAULTS:
            raise ValueError(f"{self.type} spoils a tool's result, and cannot strike the model")
        if self.delay[0] > self.delay[1]:
            raise ValueError("delay is the least seconds, then the most")
        return self

    @property
    def strikes_model(self) -> bool:
        return self.model or self.type in REPLY_FAULTS

    @property
    def limit(self) -> float:
        unending = self.probability is not None or self.type == "persistent_error"
        return self.times or (float("inf") if unending else 1)

    def after(self, strikes: int) -> Self | None:
        """What is left of it once it has struck so often."""
        if strikes >= self.limit:
            return None
        return self.model_copy(update={"times": self.times and self.times - strikes})

    def aims_at(self, call: Call) -> bool:
        if self.strikes_model:
            return call.layer == "decision"
        pattern = self.tool or "*"
        return call.layer == "tool" and (call.name == pattern or fnmatchcase(call.name, pattern))

    def __str__(self) -> str:
        return f"{self.type} on {'the model' if self.strikes_model else self.tool or 'any tool'}"


class InjectedStatus(Exception):
    """Looks to the guard, and to most handlers, like a client's error for an HTTP status."""

    def __init__(self, status_code: int, phrase: str) -> None:
        super().__init__(f"{status_code} {phrase} (injected)")
        self.status_code = status_code


def error_of(fault: Chaos) -> Exception | None:
    match fault.type:
        case "timeout":
            return TimeoutError("timed out (injected)")
        case "error" | "persistent_error":
            return ConnectionError("connection reset (injected)")
        case "http_429":
            return InjectedStatus(429, "Too Many Requests")
        case "http_503":
            return InjectedStatus(503, "Service Unavailable")
        case "not_found":
            return InjectedStatus(404, "Not Found")
    return None
