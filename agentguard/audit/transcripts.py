"""An audited trace as transcripts in OpenAI's chat format, for replay."""

from collections.abc import Iterator
from typing import Any

from agentguard.audit.reader import Record
from agentguard.core.rendering import render

_LONGEST_STAND_IN = 10_000_000


class Audited(dict[str, Any]):
    """``messages``, with the violations that the run really had as ``audited``."""


def transcripts(trace: Record) -> Iterator[Audited]:
    """One for each run whose steps were all kept."""
    for run in (each for each in trace["runs"] if each["whole"]):
        steps = [step for step in trace["steps"] if step["run"] == run["id"]]
        yield Audited(
            id=trace["trace_id"],
            messages=_messages(steps),
            has_content=all(step["content"] is not None for step in steps),
            audited=[each for each in trace["violations"] if each["run"] == run["id"]],
        )


def _messages(steps: list[Record]) -> list[Record]:
    messages: list[Record] = []
    for step in steps:
        if step["layer"] == "input" and step["parent"] is None:
            messages.append({"role": "user"})
        elif step["layer"] == "decision":
            usage = {"input_tokens": step["input_tokens"], "output_tokens": step["output_tokens"]}
            messages += [{"role": "assistant"}] * (step["attempts"] - 1)
            messages.append({"role": "assistant", "usage": usage})
        elif step["layer"] == "tool" and step["outcome"] != "waiting":
            content = step["content"] or {}
            # Its own id keeps a call whose arguments are not known from looking like a repeat.
            function = {
                "name": step["name"],
                "arguments": content.get("arguments", {"": step["id"]}),
            }
            call = {"id": step["id"], "function": function}
            messages.append({"role": "assistant", "tool_calls": [call], "continues": True})
            messages.append({"role": "tool", "tool_call_id": step["id"], **_result(step, content)})
    return messages


def _result(step: Record, content: Record) -> Record:
    text = render(content.get("error") or content.get("result", step["id"]), _LONGEST_STAND_IN)
    took = step["duration"] if step["attempts"] == 1 and not step["approved_by"] else None
    return {
        "content": text.ljust(min(step["size"] or 0, _LONGEST_STAND_IN)),  # as long as it came
        "is_error": step["outcome"] in ("failed", "unknown"),
        "seconds": took,
    }
