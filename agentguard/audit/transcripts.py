"""An audited trace as transcripts in OpenAI's chat format, for replay."""

from collections.abc import Iterator
from typing import Any

from agentguard.audit.reader import Record
from agentguard.values.rendering import render

_LONGEST_STAND_IN = 10_000_000
_REPLAYED = ("tool.arguments", "tool.unknown", "loop.", "budget.")


class Audited(dict[str, Any]):
    """``messages``, with the violations that the run really had as ``audited``.

    ``partial`` names the rules that had more to go by than the transcript shows.
    """


def transcripts(trace: Record) -> Iterator[Audited]:
    """One for each run whose steps were all kept. The service's steps are questions, not calls."""
    parents = {run["parent"] for run in trace["runs"]}
    for run in (each for each in trace["runs"] if each["whole"]):
        steps = [step for step in trace["steps"] if step["run"] == run["id"]]
        if any(step["attempts"] == 0 for step in steps):
            continue
        violations = [each for each in trace["violations"] if each["run"] == run["id"]]
        calls = [step for step in steps if step["layer"] == "tool"]
        shares = run["parent"] is not None or run["id"] in parents
        partial = {
            "budget.": shares or any(step["attempts"] > 1 for step in calls),
            "loop.": any(map(_was_kept_out, calls)) or any(map(_is_excused, violations)),
        }
        yield Audited(
            id=trace["trace_id"],
            messages=_messages(steps, violations),
            has_content=all(step["content"] is not None for step in steps),
            audited=[each for each in violations if not _outlasts_the_run(each)],
            partial=tuple(rules for rules, applies in partial.items() if applies),
        )


def _was_kept_out(step: Record) -> bool:
    """By a rule that is not replayed, such as a check."""
    outcome, cause = step["outcome"], step["error"] or ""
    # A tool's own Refuse has no rule's name, and came from a call that was made.
    is_refused = outcome == "refused" and cause.islower() and not cause.startswith(_REPLAYED)
    return is_refused or outcome == "repeated"


def _is_excused(violation: Record) -> bool:
    is_shadowed = violation["action"] == "blocked" and not violation["enforced"]
    return is_shadowed and not violation["rule"].startswith(_REPLAYED)


def _outlasts_the_run(violation: Record) -> bool:
    """A budget for a session or a window of time, which only its message tells from a run's."""
    message = violation["message"] or ""
    is_budget = violation["rule"].startswith("budget.")
    return is_budget and " per " in message and " per run" not in message


def _messages(steps: list[Record], violations: list[Record]) -> list[Record]:
    faulty = {
        each["step"]
        for each in violations
        if each["action"] == "blocked" and not each["rule"].startswith("loop.")
    }
    messages: list[Record] = []
    for step in steps:
        if step["layer"] == "input" and step["parent"] is None:
            messages.append({"role": "user"})
        elif step["layer"] == "decision":
            usage = {"input_tokens": step["input_tokens"], "output_tokens": step["output_tokens"]}
            messages += [{"role": "assistant"}] * (step["attempts"] - 1)
            messages.append({"role": "assistant", "usage": usage})
        elif step["layer"] == "tool" and _was_kept_out(step):
            messages.append({"role": "user"})  # it spent nothing, but it broke a streak
        elif step["layer"] == "tool" and step["outcome"] != "waiting":
            content = step["content"] or {}
            # Its own id keeps a call whose arguments are not known from looking like a repeat.
            function = {
                "name": step["name"],
                "arguments": content.get("arguments", {"": step["id"]}),
            }
            call = {"id": step["id"], "function": function}
            result = _result(step, content, is_faulty=step["id"] in faulty)
            messages.append({"role": "assistant", "tool_calls": [call], "continues": True})
            messages.append({"role": "tool", "tool_call_id": step["id"], **result})
    return messages


def _result(step: Record, content: Record, *, is_faulty: bool) -> Record:
    # What the tool gave, since the call that ends a loop has the loop's error in its place.
    given = (content.get("attempts") or [content])[-1]
    if step["outcome"] == "degraded" or "unfinished" in given:
        given = content
    failed = step["outcome"] in ("failed", "unknown", "refused")
    if (step["error"] or "").startswith("loop."):
        failed = is_faulty or "error" in given
    text = render(given.get("error") or given.get("result", step["id"]), _LONGEST_STAND_IN)
    took = step["duration"] if step["attempts"] == 1 and not step["approved_by"] else None
    return {
        "content": text.ljust(min(step["size"] or 0, _LONGEST_STAND_IN)),  # as long as it came
        "is_error": failed,
        "seconds": took,
    }
