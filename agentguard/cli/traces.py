"""Printing a trace as a tree, and a record in full."""

import json
from datetime import datetime

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from agentguard.audit.reader import Record
from agentguard.cli.printing import print_line
from agentguard.text import clip, printable

_STYLES = {"ok": "", "degraded": "yellow", "violations": "yellow", "events": "cyan"}


def local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"


def print_record(record: Record) -> None:
    for line in json.dumps(record, indent=2, ensure_ascii=False).split("\n"):
        print_line(line)


def print_trace(trace: Record) -> None:
    root = Tree(Text(f"trace {trace['trace_id']}", "bold"))
    nodes: dict[str, Tree] = {}
    lines = {
        "runs": _run_line,
        "steps": _step_line,
        "violations": _violation_line,
        "events": describe_event,
    }
    records = [(record, kind) for kind in lines for record in trace[kind]]
    for record, kind in records:
        style = _STYLES.get(record.get("outcome", kind), "red")
        nodes[record["id"]] = Tree(Text(printable(lines[kind](record)), style))
    for record, _ in sorted(records, key=lambda pair: pair[0]["started"]):
        around = (nodes.get(record.get(key) or "") for key in ("step", "parent", "run"))
        next(filter(None, around), root).children.append(nodes[record["id"]])
    Console().print(root)


def describe_event(event: Record) -> str:
    detail, action = event["detail"], event["action"].replace("_", " ")
    facts = (
        local_time(event["started"]),
        f"{action} {event['target']}",
        detail.get("marked") is False and "(mark taken off)",
        "happened" in detail and ("(it happened)" if detail["happened"] else "(it did not happen)"),
        f"by {event['by']}",
        detail.get("request") and f"request {detail['request']}",
        event["tenant"] and f"tenant {event['tenant']}",
        event["reason"] and clip(json.dumps(event["reason"], ensure_ascii=False), 200),
    )
    return _joined(facts)


def _run_line(run: Record) -> str:
    tokens = run["input_tokens"] + run["output_tokens"]
    facts = (
        f"run of {run['guard']}" + f" {run['version']}" * bool(run["version"]),
        local_time(run["started"]),
        run["session_id"] and f"session {run['session_id']}",
        run["principal"] and f"for {run['principal']}",
        run["tenant"] and f"of {run['tenant']}",
        _ending(run),
        tokens and f"{tokens:,} tokens",
        not run["whole"] and "(passing steps were not sampled)",
    )
    return _joined(facts)


def _step_line(step: Record) -> str:
    content = step["content"] or {}
    if step["layer"] == "decision":
        shown = content.get("planned") or content.get("text")
    else:
        shown = content.get("result" if step["layer"] == "output" else "arguments")
    facts = (
        f"{step['layer']} {step['name']}",
        _ending(step),
        step["attempts"] > 1 and f"{step['attempts']} attempts",
        step["approved_by"] and f"approved by {step['approved_by']}",
        step["id"],
        shown and clip(json.dumps(shown, ensure_ascii=False), 100),
    )
    return _joined(facts)


def _violation_line(violation: Record) -> str:
    facts = (
        f"{violation['rule']} {violation['action']}",
        not violation["enforced"] and "(shadow)",
        violation["false_alarm"] and "(false alarm)",
        violation["id"],
        violation["message"] and clip(violation["message"], 200),
    )
    return _joined(facts)


def _ending(record: Record) -> str:
    took = "" if record["duration"] is None else f" in {record['duration'] * 1000:,.1f} ms"
    return f"{record['outcome']}{took}" + f" ({record['error']})" * bool(record["error"])


def _joined(facts: tuple[object, ...]) -> str:
    return "  ".join(str(fact) for fact in facts if fact)
