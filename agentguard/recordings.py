"""Replaying files of recorded runs, and adding up what the rules would have done."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from agentguard.audit.locations import require_location
from agentguard.audit.reader import Filter, is_audit_log, open_log
from agentguard.audit.transcripts import Audited, transcripts
from agentguard.engine.functions import Functions
from agentguard.errors import ConfigError
from agentguard.guard import Guard
from agentguard.providers.fields import get
from agentguard.providers.names import valid_name
from agentguard.providers.registry import Providers
from agentguard.providers.transcripts import RecordedTurn, read_definitions, read_transcript
from agentguard.replay.runs import Contracts, Recording, replay_recording
from agentguard.replay.tools import contract_of
from agentguard.text import suggest
from agentguard.values.files import read_json_values

# A run may be the body of a request, to any API.
_HISTORY_KEYS = ("messages", "contents", "input")
_TOOL_HOLDERS = ("toolConfig", "config")


@dataclass
class RuleCount:
    rule: str
    action: str
    violations: int
    runs: int


@dataclass
class Report:
    runs: int = 0
    tool_calls: int = 0
    stopped: int = 0
    """Runs that a loop or a budget would have ended."""
    unchecked: int = 0
    """Runs that call tools for which there were no definitions."""
    rules: list[RuleCount] = field(default_factory=list)
    violations: list[dict[str, Any]] = field(default_factory=list)
    changes: list[dict[str, Any]] | None = None
    """The runs that a changed policy would have treated otherwise."""
    without_content: int = 0
    """Audited runs whose arguments and results were not kept, so no loop can be seen in them."""


def replay_files(
    guard: Guard,
    files: Sequence[str | Path],
    tools_file: Path | None = None,
    *,
    compare: bool = False,
    checks: bool = False,
) -> Report:
    """With ``compare``, against what an audit log says happened, or else against the defaults.

    Each of ``files`` is a path, or the URL of an audit log in PostgreSQL as a ``str``.
    """
    providers = guard._config.providers
    known = None if tools_file is None else _read_tools(providers, tools_file)
    usual = Guard("replay", providers=providers.each)
    report, times, runs = Report(), Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for place, record in (found for path in files for found in _records(providers, path)):
        try:
            turns = read_transcript(providers, record["messages"])
            tools, own = _tools_of(providers, record, known), _own_tools(guard, record, turns)
            if tools or own is None:
                run = guard.replay(record["messages"], tools or None, checks=checks)
            else:
                run = replay_recording(guard._config, Recording(turns, own), checks=checks)
            if isinstance(record, Audited):  # it has no prompts, and its values may be redacted
                run.violations = [v for v in run.violations if not v.rule.startswith("grounding.")]
            before = record.get("audited") if isinstance(record, Audited) else None
            if compare and before is None:
                before = [
                    asdict(each) for each in usual.replay(record["messages"], tools).violations
                ]
        except ConfigError as error:
            raise ConfigError(f"{place}: {error}") from None
        if compare:
            report.changes = report.changes or []
            after = [asdict(each) for each in run.violations]
            # A log also has the verdicts of checks that are not replayed, such as a result's.
            partial = (*record["partial"], "check.") if isinstance(record, Audited) else ()
            judged = (*_judged(record, tools or own), *["check."] * checks)
            if change := _change(before or [], after, judged, partial):
                report.changes.append({"run": record.get("id"), "place": place} | change)
        report.without_content += isinstance(record, Audited) and not record["has_content"]
        seen = [(violation.rule, violation.action) for violation in run.violations]
        times.update(seen)
        runs.update(set(seen))
        report.runs += 1
        calls = sum(len(turn.calls) for turn in turns)
        report.tool_calls += calls
        report.unchecked += tools is None and own is None and calls > 0
        report.stopped += any(
            action == "blocked" and rule.startswith(("loop.", "budget.")) for rule, action in seen
        )
        report.violations += [
            {"run": record.get("id"), "place": place}
            | {
                name: getattr(each, name)
                for name in ("rule", "action", "target", "field", "message")
            }
            for each in run.violations
        ]
    report.rules = [RuleCount(*key, times[key], runs[key]) for key in sorted(times)]
    return report


def _own_tools(guard: Guard, record: dict[str, Any], turns: list[RecordedTurn]) -> Contracts | None:
    """The guard's contracts, for the tools that it has. Any other may take what it likes."""
    if isinstance(record, Audited) and not record["has_content"]:
        return None
    tools = guard._config.shared(Functions).of("tool")
    if not (own := {tool.name: tool.arguments for tool in tools if tool.pipeline}):
        return None
    own = {valid_name(name): contract for name, contract in own.items()} | own
    called = {call.name for turn in turns for call in turn.calls}
    return {name: own.get(name) or contract_of(name) for name in called}


def _judged(record: dict[str, Any], tools: Any) -> tuple[str, ...]:
    """The rules on which a replay of this record can speak. Its silence on others is no change."""
    rules = (
        "budget.tokens",
        "budget.model_calls",
        "budget.tool_calls",
        "tool.timeout",
        "tool.oversized",
        "tool.disabled",
    )
    if isinstance(record, Audited) and not record["has_content"]:
        return rules
    return (
        *rules,
        "loop.repeat",
        "loop.cycle",
        "loop.error",
        "loop.same_tool",
        *(() if isinstance(record, Audited) else ("grounding.", "tool.duplicate", "loop.stalled")),
        *["tool.arguments"] * bool(tools),
    )


def _change(
    before: list[dict[str, Any]],
    after: list[dict[str, Any]],
    rules: tuple[str, ...],
    partial: tuple[str, ...],
) -> dict[str, list[str]]:
    def described(violations: list[dict[str, Any]]) -> set[str]:
        return {
            each["rule"]
            # What follows a time-out is up to retries and fallbacks, which are not replayed.
            + f" {each['action']}" * (each["rule"] != "tool.timeout")
            + f" on {each['target']}" * (each["layer"] == "tool")
            for each in violations
            if each["rule"].startswith(rules)
        }

    old, new = described(before), described(after)
    added, removed = sorted(new - old), sorted(e for e in old - new if not e.startswith(partial))
    return {"added": added, "removed": removed} if added or removed else {}


def _records(providers: Providers, source: str | Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """A file holds runs, a list of runs, or the messages of one run."""
    if is_audit_log(source):
        with open_log(source) as log:
            for trace in log.traces(Filter(real_only=True)):
                place = f"{log.name}, trace {trace['trace_id']}"
                yield from ((place, each) for each in transcripts(trace))
        return
    require_location(source)
    path = Path(source)
    loose: list[Any] = []
    found = False
    for line, value in read_json_values(path):
        place = f"{path}, line {line}"
        if _is_message(providers, value):
            loose.append(value)
            continue
        several = isinstance(value, list) and not (value and _is_message(providers, value[0]))
        for index, run in enumerate(value if several else [value]):
            where = f"{place}, item {index + 1}" if several else place
            record = {"messages": run} if isinstance(run, list) else run
            if (key := _history_key(record)) is None:
                raise ConfigError(
                    f'{where}: expected a list of messages, or an object with "messages", '
                    '"contents" or "input"'
                )
            found = True
            yield where, record | {"messages": record[key]}
    if loose:
        yield str(path), {"messages": loose}
    elif not found:
        raise ConfigError(f"{path}: it holds no runs")


def _history_key(record: Any) -> str | None:
    if not isinstance(record, dict):
        return None
    lists = (key for key in _HISTORY_KEYS if isinstance(record.get(key), list))
    return "messages" if "messages" in record else next(lists, None)


def _is_message(providers: Providers, value: Any) -> bool:
    if not isinstance(value, dict) or "messages" in value:
        return False
    return "role" in value or (
        _history_key(value) is None and providers.read_message(value)[1] is not None
    )


def _tools_in(request: Any) -> Any:
    holders = (request, *(get(request, key) for key in _TOOL_HOLDERS))
    return next((tools for each in holders if (tools := get(each, "tools")) is not None), None)


def _read_tools(providers: Providers, path: Path) -> list[Any] | dict[str, Any]:
    values = [value for _, value in read_json_values(path)]
    if not values:
        raise ConfigError(f"{path}: it holds no tool definitions")
    tools = values[0] if len(values) == 1 and not _is_definition(providers, values[0]) else values
    if isinstance(tools, dict) and isinstance(_tools_in(tools), list):
        tools = _tools_in(tools)  # a request's body, or an MCP server's answer
    try:
        for definitions in tools.values() if isinstance(tools, dict) else [tools]:
            read_definitions(providers, definitions)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return tools


def _is_definition(providers: Providers, value: Any) -> bool:
    return isinstance(value, dict) and (
        isinstance(value.get("function"), dict) or providers.read_tools(value) is not None
    )


def _tools_of(
    providers: Providers, record: dict[str, Any], known: list[Any] | dict[str, Any] | None
) -> Any:
    own = record.get("tools")
    if own is None and isinstance(nested := _tools_in(record), list):
        own = nested if any(_is_definition(providers, each) for each in nested) else None
    if own is not None and not isinstance(own, str):
        return own
    if not isinstance(known, dict):
        return known
    if own is not None and own not in known:
        raise ConfigError(f"the tools file has no list named {own!r}. {suggest(own, known)}")
    return None if own is None else known[own]
