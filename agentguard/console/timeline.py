"""A trace as a person reads it: its steps in order, each with its attempts and violations."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from agentguard.audit.reader import Record
from agentguard.console.formats import local
from agentguard.providers.fields import text_of


@dataclass(frozen=True)
class Entry:
    step: Record
    violations: list[Record]
    offset: float = 0
    """Seconds from the start of the trace."""
    inside: str | None = None
    """The tool that made this call."""

    @property
    def content(self) -> dict[str, Any]:
        return self.step["content"] or {}

    @property
    def said(self) -> Any:
        """The words of the user, the model or the answer, where they were kept."""
        layer, content = self.step["layer"], self.content
        if layer == "input":
            arguments = content.get("arguments")
            return arguments.get(content.get("subject")) if isinstance(arguments, dict) else None
        if layer == "decision":
            return content.get("text")
        return content.get("result") if layer == "output" else None

    @property
    def attempts(self) -> list[dict[str, Any]]:
        return list(self.content.get("attempts", ()))

    @property
    def error(self) -> str | None:
        return error_in(self.content) or self.step["error"]


def error_in(holder: dict[str, Any]) -> str | None:
    if not (error := holder.get("error")):
        return None
    kind = str(error.get("type", "")).rpartition(":")[2]
    return f"{kind}: {error['message']}" if error.get("message") else kind


def entries_of(trace: Record) -> list[Entry]:
    steps = {step["id"]: step for step in trace["steps"]}
    violations = defaultdict(list)
    for violation in trace["violations"]:
        violations[violation["step"]].append(violation)
    start = min(map(_started, (*trace["runs"], *steps.values())), default=0)
    entries = []
    for step in steps.values():
        # An answer's step often lies around the whole run, and its words come at the end.
        at = _started(step) + (step["duration"] or 0) * (step["layer"] == "output")
        parent = steps.get(step["parent"])
        inside = parent["name"] if parent and parent["layer"] == "tool" else None
        entries.append(Entry(step, violations[step["id"]], at - start, inside))
    return sorted(entries, key=lambda e: (round(e.offset, 5), e.step["layer"] == "output"))


def violations_outside_steps(trace: Record) -> list[Record]:
    steps = {step["id"] for step in trace["steps"]}
    return [violation for violation in trace["violations"] if violation["step"] not in steps]


def request_in(entries: list[Entry]) -> Any:
    """What the user asked: the guarded input, or else the last of their words in a prompt."""
    inputs = [entry.said for entry in entries if entry.step["layer"] == "input" and entry.said]
    if inputs:
        return inputs[-1]  # an adapter checks each message of the history in turn
    for entry in entries:
        arguments = entry.content.get("arguments")
        if entry.step["layer"] == "decision" and isinstance(arguments, dict):
            messages = arguments.get("messages")
            for message in reversed(messages if isinstance(messages, list) else []):
                if isinstance(message, dict) and message.get("role") == "user":
                    return text_of(message.get("content"))
    return None


def _started(record: Record) -> float:
    return local(record["started"]).timestamp()
