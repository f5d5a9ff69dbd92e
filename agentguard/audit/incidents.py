"""A trace as a suite's case."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from agentguard.audit.reader import Record
from agentguard.errors import ConfigError
from agentguard.providers.fields import text_of
from agentguard.values.rewriting import map_texts

_UNHEALED = ("tool.error", "decision.error")
_MARKER = re.compile(r"\[[A-Z_]{4,}\]")
_SECRETS = re.compile(r"\[(?:[A-Z_]*(?:KEY|TOKEN|SECRET|PASSWORD)|JWT)\]")
_MADE_UP_SECRET = "sk-proj-" + "MadeUp0" * 7


def case_of(trace: Record, *, with_model: bool) -> tuple[Record, list[str]]:
    """The case, and what its reader should know."""
    _require_whole(trace)
    # The service, if it shares the log, has steps with no attempts.
    steps, trace_id = [step for step in trace["steps"] if step["attempts"]], trace["trace_id"]
    message, history = _request(steps)
    case: Record = {"name": f"incident {trace_id[:8]}", "description": f"Trace {trace_id}"}
    case |= {"priority": "P0", "now": steps[0]["started"], "input": message}
    if history:
        case["messages"] = history
    served = [step for step in _served(steps) if with_model or step["layer"] == "tool"]
    streamed = {s["name"] for s in served if any("streamed" in a for a in s["content"]["attempts"])}
    served = [step for step in served if step["name"] not in streamed]
    case |= (expectations := _expectations(trace))
    case["recorded"] = [
        {"model" if step["layer"] == "decision" else "tool": step["name"]}
        | ({"arguments": _arguments(step, attempt)} if step["layer"] == "tool" else {})
        | _outcome(attempt)
        for step in served
        for attempt in step["content"]["attempts"]
    ]
    if any(each["rule"] == "check.secrets" for each in trace["violations"]):
        _plant_secrets(case)
    notes = [f"{name} streamed, and is not played back: it will run." for name in sorted(streamed)]
    return case, [*notes, *_caveats(trace, case, served, has_expectations=bool(expectations))]


def _require_whole(trace: Record) -> None:
    steps, runs, trace_id = trace["steps"], trace["runs"], trace["trace_id"]
    if not all(run["whole"] for run in runs):
        raise ConfigError(f"{trace_id} was not in the sample, so its passing steps were not kept")
    if not steps or any(step["content"] is None for step in steps):
        raise ConfigError(
            f"{trace_id} has no content to reproduce. That needs capture_content=True."
        )
    if not any(step["attempts"] for step in steps):
        raise ConfigError(f"{trace_id} has only the service's verdicts. Use the agent's own log.")
    is_cut = not {step["run"] for step in steps} <= {run["id"] for run in runs}
    if is_cut or any("lost" in step["content"] for step in steps):
        raise ConfigError(f"Part of {trace_id} was rotated out or lost")


def _plant_secrets(case: Record) -> None:
    """The check that found a secret must have one to find again."""

    def planted(value: Any) -> Any:
        return map_texts(value, lambda text, _: _SECRETS.sub(_MADE_UP_SECRET, text))

    case["input"] = planted(case["input"])
    for entry in case["recorded"]:
        if "result" in entry:
            entry["result"] = planted(entry["result"])


def _caveats(
    trace: Record, case: Record, served: list[Record], *, has_expectations: bool
) -> Iterator[str]:
    runs = trace["runs"]
    if not has_expectations and all(run["outcome"] in ("ok", "degraded") for run in runs):
        yield "The guard saw nothing go wrong. Add what a right answer or trajectory is."
    if any(attempt.get("cut") for step in served for attempt in step["content"]["attempts"]):
        yield "A value was too long to be kept whole."
    if markers := sorted({*_MARKER.findall(json.dumps(case))}):
        yield f"Where a check or a type needs a value, put a made-up one for {', '.join(markers)}."
    for name in sorted({step["name"] for step in trace["steps"] if step["approved_by"]}):
        yield f"{name} was approved. To get as far as its result, the guard needs an approver."
    if principals := sorted({run["principal"] for run in runs} - {None}):
        yield f"The run acted for {', '.join(principals)}, so add a principal, with its scopes."


def _request(steps: list[Record]) -> tuple[str, list[Any]]:
    # An adapter checks each message of the history in turn, and the request is the last.
    opening = list(takewhile(lambda step: step["layer"] == "input" and not step["parent"], steps))
    for step in (*reversed(opening), *steps):
        arguments = step["content"].get("arguments")
        if step["layer"] == "input" and isinstance(arguments, dict):
            message, history = (
                arguments.get(step["content"].get("subject")),
                arguments.get("history"),
            )
            history = history if isinstance(history, list) else []
            if not isinstance(message, str):
                message = json.dumps(message, ensure_ascii=False)
            return message, [
                m for m in history if isinstance(m, dict) and {"role", "content"} <= m.keys()
            ]
    for step in (each for each in steps if each["layer"] == "decision"):
        arguments = step["content"]["arguments"] or {}
        messages = arguments.get("messages") or arguments.get("prompt")
        if isinstance(messages, str):
            return messages, []
        for message in reversed(messages if isinstance(messages, list) else []):
            if isinstance(message, dict) and message.get("role") == "user":
                return text_of(message.get("content")), []
    raise ConfigError(
        "The trace does not show the user's message. Guard the entry with guard.input."
    )


def _served(steps: list[Record]) -> Iterator[Record]:
    """The calls to answer from the recording: the innermost, unless a write lies around them."""
    children = defaultdict(list)
    for step in steps:
        children[step["parent"]].append(step)
    known = {step["id"] for step in steps}
    pending = [step for step in reversed(steps) if step["parent"] not in known]
    while pending:
        step = pending.pop()
        inner = [each for each in children[step["id"]] if each["layer"] != "output"]
        if inner and step["effect"] in (None, "read"):
            pending += reversed(children[step["id"]])
        elif step["content"].get("attempts"):
            yield step
        else:
            pending += reversed(children[step["id"]])


def _arguments(step: Record, attempt: Record) -> Any:
    return attempt.get("arguments", step["content"]["arguments"])


def _outcome(attempt: Record) -> Record:
    if attempt.get("unfinished"):
        return {"hangs": True}
    if "error" in attempt:
        return {"error": {k: v for k, v in attempt["error"].items() if v is not None}}
    result, kind = attempt.get("result"), attempt.get("type")
    if kind is None:
        return {"result": result}
    is_sdks = kind.startswith(("openai.", "anthropic."))
    return {"type": kind, "result": _without_nulls(result) if is_sdks else result}


def _without_nulls(value: Any) -> Any:
    """An SDK's reply has dozens of fields that are not set. A tool's own input keeps its nulls."""
    if isinstance(value, dict):
        return {
            k: v if k == "input" else _without_nulls(v) for k, v in value.items() if v is not None
        }
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _expectations(trace: Record) -> Record:
    """The first fault that was not healed must be next time. A defence that held must hold again.

    Later faults may have followed from the first, and their recording would outlast any fix.
    """
    first = ""
    faults: dict[str, None] = {}
    defences: dict[str, None] = {}
    for each in trace["violations"]:
        rule, action = each["rule"], each["action"]
        is_defence = each["kind"] != "technical" or each["layer"] == "input"
        if each["false_alarm"]:
            faults[rule] = None
        elif action == "blocked" and is_defence:
            defences[rule] = None
        elif action == "blocked" or (action == "warned" and rule in _UNHEALED):
            first = first or f"{rule}:{action}"
            faults[first] = None
    expectations: Record = {"forbidden_violations": [*faults], "expected_violations": [*defences]}
    top = next((run for run in trace["runs"] if run["parent"] is None), None)
    if top is not None and top["error"] in defences:
        expectations["expected_status"] = "waiting" if top["outcome"] == "waiting" else "rejected"
    return {key: value for key, value in expectations.items() if value}
