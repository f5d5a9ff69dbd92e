import gzip
import json

import pytest
from helpers import Script, seen
from typer.testing import CliRunner

import agentguard as ag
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
