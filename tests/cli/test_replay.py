import gzip
import json
from pathlib import Path

import pytest
from helpers import Script, seen
from pydantic import BaseModel
from typer.testing import CliRunner

import agentguard as ag
from agentguard import checks
from agentguard.cli.app import app

USER = {"role": "user", "content": "查一下"}
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]


def step(arguments='{"id": 1}', result="same", name="look", **more):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result, **more},
    ]


LOOPING = [USER, *step() * 7]


def test_replay_records_what_would_have_happened_and_tells_no_one(caplog):
    alert = Script(None)
    guard = ag.Guard(on_violation=alert, version="v1")
    with guard.run() as live:
        run = guard.replay(LOOPING, TOOLS)
    assert seen(run) == [("loop.repeat", "warned"), ("loop.repeat", "blocked")]
    assert {(v.enforced, v.version) for v in run.violations} == {(False, "v1")}
    assert (run.usage.model_calls, run.usage.tool_calls) == (7, 7)
    assert (alert.count, caplog.records, live.usage.tool_calls) == (0, [], 0)


def test_a_user_turn_restarts_the_history(guard):
    assert guard.replay([USER, *step() * 2] * 5).violations == []


def test_calls_with_no_recorded_result_are_no_loop(guard):
    assert guard.replay([USER, *step()[:1] * 6]).violations == []


def test_recorded_errors_count_as_errors(guard):
    steps = [m for n in range(10) for m in step(f'{{"id": {n}}}', "denied", is_error=True)]
    assert ("loop.error", "blocked") in seen(guard.replay(steps))


def test_names_and_arguments_are_checked_against_the_tools(guard):
    messages = [*step('{"id": "x"}'), *step('{"id": "2"}'), *step("{"), *step(name="lok")]
    assert seen(guard.replay(messages, TOOLS)) == [
        ("tool.arguments", "blocked"),
        ("tool.arguments", "repaired"),
        ("tool.arguments", "blocked"),
        ("tool.unknown", "blocked"),
    ]


def test_a_toolset_lends_its_options_and_is_not_run():
    guard, body = ag.Guard(budget=ag.Budget(model_calls=6)), Script(1)
    tools = guard.toolset([guard.tool(lambda id: body(), name="look", polls=20)])
    assert seen(guard.replay(LOOPING, tools)) == [("budget.model_calls", "blocked")]
    assert body.count == 0


def command(*arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)])


RECORD = {"id": "r1", "messages": LOOPING}


@pytest.mark.parametrize(
    ("content", "runs"),
    [
        (json.dumps(LOOPING).encode(), 1),
        (json.dumps(RECORD, indent=2).encode(), 1),
        (json.dumps([RECORD, LOOPING], indent=2).encode(), 2),
        ("\n".join(map(json.dumps, LOOPING)).encode(), 1),
        (f"{json.dumps(RECORD)}\r\n\r\n{json.dumps(RECORD)}".encode("utf-8-sig"), 2),
        (json.dumps(RECORD, ensure_ascii=False).encode("utf-16"), 1),
        (gzip.compress(f"{json.dumps(RECORD)}\n".encode() * 3), 3),
    ],
    ids=range(7),
)
def test_the_command_reads_files_as_people_save_them(tmp_path, content, runs):
    (path := tmp_path / "runs").write_bytes(content)
    report = json.loads(command(path, "--json").stdout)
    assert (report["runs"], report["stopped"], report["tool_calls"]) == (runs, runs, 7 * runs)
    assert {"rule": "loop.repeat", "action": "blocked", "violations": runs, "runs": runs} in report[
        "rules"
    ]


@pytest.mark.parametrize("tools", [TOOLS, {"tools": TOOLS}, {"shop": TOOLS, "other": []}])
def test_the_command_prints_a_table(tmp_path, tools):
    (runs := tmp_path / "runs.json").write_text(
        json.dumps({"tools": "shop", "messages": step("{}")})
    )
    (definitions := tmp_path / "tools.json").write_text(json.dumps(tools))
    result = command(runs, "--tools", definitions)
    assert result.exit_code == 0
    assert ["tool.arguments", "blocked", "1", "1"] in map(str.split, result.stdout.splitlines())


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "No such file"),
        (b"", "holds no runs"),
        (b'{"messages": []}\n{"messages": [}\n', "line 2, column 15: not valid JSON"),
        (b'{"messages": [\n', "line 1: not valid JSON (it ends too soon)"),
        (b'{"turns": []}', 'an object with "messages"'),
        (b'{"messages": [{"role": "\\u001b[2J"}]}', "messages[0]: role must be one of"),
        (b'[{"role": "tool", "tool_call_id": "x"}]', "no earlier call awaits"),
        (b'[{"role": "assistant", "tool_calls": [{}]}]', "tool_calls[0] has no function.name"),
        (json.dumps(RECORD, ensure_ascii=False).encode("gbk"), "Save it as UTF-8"),
        (gzip.compress(json.dumps(RECORD).encode())[:-9], "ended before"),
        (b"[" * 200_000, "nested too deeply"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named_with_the_place_and_the_cause(tmp_path, content, says):
    path = tmp_path / "[red]runs.jsonl"
    if content is not None:
        path.write_bytes(content)
    result = command(path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert str(path) in result.stderr
    assert says in result.stderr
    assert "\x1b" not in result.stderr


def test_the_command_counts_calls_to_unknown_tools_too(tmp_path):
    (runs := tmp_path / "runs.json").write_text(json.dumps({"tools": [], "messages": step()}))
    assert json.loads(command(runs, "--json").stdout)["tool_calls"] == 1


def ordering(guard, *more):
    def is_open(call):
        order = call.run.history.last("look", id=call.arguments["id"])
        return (order is not None and order.ok and order.result["open"]) or "it is not open"

    guard.tool_policy("look", effect="read")
    guard.tool_policy("cancel", before=[is_open, *more])
    return guard


@pytest.mark.parametrize(
    ("result", "refused"),
    [
        ('{"open": true}', []),
        ('{"open": false}', ["check.is_open"]),
        ("Error: no", ["check.is_open"]),
    ],
)
def test_with_checks_a_rule_reads_the_recorded_results_as_data(guard, result, refused):
    messages = [USER, *step(result=result), *step(name="cancel")]
    assert ordering(guard).replay(messages).violations == []
    assert [each.rule for each in guard.replay(messages, checks=True).violations] == refused


def test_a_replayed_check_gets_the_types_of_the_guards_own_tools(guard):
    class Order(BaseModel):
        open: bool

    @guard.tool(effect="read")
    def look(id: int) -> Order: ...

    @guard.tool(before=lambda call: call.run.history.last("look").result.open)
    def cancel(id: int) -> str: ...

    messages = [USER, *step(result='{"open": true}'), *step(name="cancel")]
    assert guard.replay(messages, checks=True).violations == []


def test_ready_made_checks_are_replayed_or_said_to_be_skipped(make):
    guard = ordering(make(), checks.confirmed(), checks.preceded_by("look"), checks.has_scopes("a"))
    asks = {"role": "assistant", "content": "Shall I cancel order 1?"}
    cancel, yes = step(name="cancel"), {"role": "user", "content": "Yes."}
    start = [USER, *step(result='{"open": true}'), asks]
    agreed = guard.replay([*start, yes, *cancel], checks=True)
    assert (seen(agreed), agreed.history.user_messages) == (
        [("check.skipped", "warned")],
        ["查一下", "Yes."],
    )
    assert ("check.confirmed", "blocked") in seen(
        guard.replay([*start, USER, *cancel], checks=True)
    )


@pytest.mark.parametrize(
    ("answer", "rule"),
    [
        ("I have cancelled the order.", "grounding.claim"),
        ("Write to help@acme-shop.com.", "grounding.value"),
        ('<tool_call>{"name": "look", "arguments": {"id": 1}}</tool_call>', "decision.text_call"),
        ("", "decision.empty"),
    ],
)
def test_a_recorded_answer_is_judged(guard, answer, rule):
    run = guard.replay([USER, {"role": "assistant", "content": answer}], TOOLS)
    assert [each.rule for each in run.violations] == [rule]


def test_the_command_tries_a_guards_checks_on_recorded_runs(tmp_path, monkeypatch):
    runs = tmp_path / "runs.json"
    runs.write_text(json.dumps([USER, *step('{"reservation_id": "A"}', name="cancel_reservation")]))
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    command = ["replay", str(runs), "--checks"]
    assert "--guard" in CliRunner().invoke(app, command).output
    printed = CliRunner().invoke(app, [*command, "--guard", "airline:guard"]).output
    assert "+ check.cancellable blocked on cancel_reservation" in printed
