"""Findings, and what ``guard.coverage()`` says."""

import json
import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import Script, seen
from typer.testing import CliRunner

import agentguard as ag
from agentguard import checks
from agentguard.cli.app import app


def misspelt_policy(guard):
    refund = guard.tool(name="refund")(lambda: "ok")
    guard.tool_policy("refnud", risk="critical")
    return refund


def lowered_risk(guard):
    guard.tool_policy("ref*", risk="critical")
    return guard.tool(name="refund", risk="safe")(lambda: "ok")


def two_texts(guard):
    @guard.input(checks=checks.injection())
    def answer(user_id: str = "u1", question: str | None = "Why?"):
        return "ok"

    return answer


def two_untyped_texts(guard):
    answer = guard.input(checks=checks.injection())(lambda user_id, question: "ok")
    return lambda: answer("u1", "Why?")


def whole_result(guard):
    rows = guard.tool(effect="read", max_result_chars=100)(lambda: [{"text": "x" * 200}])
    return lambda: rows() and "ok"


def another_thread(guard):
    tool = guard.tool(effect="read")(lambda: "ok")

    def call():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(tool).result()

    return call


FAULTS = [
    (misspelt_policy, "setup.policy_name", "guard.tool_policy('refund', ...)"),
    (lowered_risk, "setup.risk_lowered", "Remove its risk="),
    (two_texts, "setup.input_argument", 'param="question"'),
    (two_untyped_texts, "setup.input_argument", 'param="question"'),
    (whole_result, "setup.oversized", "dispatch"),
    (another_thread, "setup.outside_run", "run.bind"),
]


@pytest.mark.parametrize(("make_call", "rule", "fix"), FAULTS)
def test_a_finding_is_a_violation_and_a_warning_once(make, make_call, rule, fix):
    alerts = []
    guard = make(on_violation=alerts.append)
    call = make_call(guard)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for _ in range(2):
            with guard.run():
                assert call() == "ok"
    assert [(each.rule, each.action) for each in alerts] == [(rule, "warned")]
    assert [fix in str(each.message) for each in warned] == [True]
    assert [each.rule for each in guard.coverage().findings] == [rule]


@pytest.mark.parametrize(("make_call", "rule", "fix"), FAULTS)
def test_turned_up_a_finding_is_an_error_each_time(make, make_call, rule, fix):
    guard = make(enforce=["setup.*"])
    call = make_call(guard)
    for _ in range(2):
        with guard.run(), pytest.raises(ag.ConfigError) as raised:
            call()
        assert fix in str(raised.value)


def test_an_ordinary_set_up_has_no_finding(make):
    guard = make(budget=ag.Budget(tokens=1000), enforce=["setup.*"])
    guard.tool_policy("*", risk="dangerous")
    guard.tool_policy("get_orders", timeout=5)
    guard.tool_policy("an_unrelated_tool", timeout=5)
    one, many = (
        guard.tool(name=name, effect="read", risk="safe")(lambda: ["x"] * 2500)
        for name in ("get_order", "get_orders")
    )

    @guard.input(checks=checks.injection())
    def answer(question: str, session_id: str, tags: list[str], limit=3):
        return one() + many()

    answer("Why?", "s", ["a"], 5)
    assert guard.coverage().findings == []


def test_a_budget_that_starts_afresh_with_each_call_is_a_finding(make):
    think = make(budget=ag.Budget(model_calls=3)).decision(lambda messages: "Hello.")
    think([])
    with pytest.warns(UserWarning, match="starts afresh"):
        think([])
    look = make(budget=ag.Budget(tool_calls=3)).tool(lambda: "ok")
    with pytest.warns(UserWarning, match="outside a run"):
        look()


def test_a_token_budget_that_hears_nothing_is_a_finding_at_the_default_cap(make):
    guard = make(budget=ag.Budget(tokens=50_000))
    think = guard.decision(lambda messages: "Hello.")
    with guard.run() as run:
        for _ in range(500):
            think([])
        with pytest.warns(UserWarning, match="500 model calls"):
            think([])
        assert seen(run) == [("setup.unmetered", "warned")]


def test_a_config_error_at_run_time_is_logged_once(make, caplog):
    guard = make()
    refund = guard.tool(once=True, name="refund")(lambda: "ok")
    with pytest.raises(ag.ConfigError):
        guard.input(lambda question: refund())("Refund it.")
    (record,) = caplog.records
    assert (record.levelno, "once needs a session" in record.getMessage()) == (logging.ERROR, True)


def settings_of(guard, name):
    (function,) = (each for each in guard.coverage().functions if each.name == name)
    return {(each.name, each.value, each.source) for each in function.settings}


def test_coverage_says_where_each_setting_came_from(make):
    def is_open(call): ...

    guard = make()
    guard.tool_policy("*", timeout=9, before=is_open)
    guard.tool_policy("refund", risk="critical")
    guard.tools = [guard.tool(name="refund", timeout=2, before=checks.has_scopes("pay"))(lambda: 1)]
    assert settings_of(guard, "refund") == {
        ("effect", "write", "default"),
        ("max_result_chars", "100000", "default"),
        ("timeout", "2", "decorator"),
        ("risk", "critical", "tool_policy('refund')"),
        ("before", "is_open", "tool_policy('*')"),
        ("before", "has_scopes", "decorator"),
    }
    assert "output: nothing is guarded" in str(guard.coverage())


@pytest.mark.parametrize(("store", "source"), [(None, "default"), ("memory", "Guard")])
def test_coverage_says_who_chose_the_store(store, source):
    settings = ag.Guard(store=store).coverage().settings
    assert [each.source for each in settings if each.name == "store"] == [source]


def test_after_some_traffic_coverage_says_what_was_never_used(make):
    guard = make(budget=ag.Budget(tokens=100))
    guard.tool_policy("send_*", risk="critical")
    look, guard.refund = (guard.tool(name=name)(lambda: "ok") for name in ("look", "refund"))
    assert guard.coverage().unused == []
    with guard.run():
        look()
    unused = guard.coverage().unused
    assert [
        word in each for word, each in zip(("refund", "send_*", "tokens"), unused, strict=True)
    ] == [True] * 3


@pytest.mark.parametrize(("policy", "status"), [("refund", 0), ("Refund", 1)])
def test_doctor_exits_with_1_on_a_finding(tmp_path, monkeypatch, policy, status):
    (tmp_path / f"shop{status}.py").write_text(
        "import agentguard as ag\n"
        "budget = [ag.Budget(model_calls=9), ag.Budget(tokens=5, per='day')]\n"
        "guard = ag.Guard('shop', budget=budget)\n"
        f"guard.tool_policy({policy!r}, timeout=5)\n"
        "@guard.tool\n"
        "def refund(): ...\n"
        "@guard.decision(retry=ag.Retry(2))\n"
        "def think(messages): ...\n"
    )
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["doctor", f"shop{status}:guard"])
    assert (result.exit_code, "tool: refund" in result.output) == (status, True)
    assert ("No findings." in result.output) == (not status)
    report = json.loads(CliRunner().invoke(app, ["doctor", f"shop{status}:guard", "--json"]).output)
    assert len(report["findings"]) == status


class Submitted(Exception):
    pass


def test_declared_control_flow_is_no_failure(make, either):
    guard, body = make(control_flow=[Submitted]), Script(Submitted())
    tool = either(guard.tool(effect="idempotent", retry=2, fallback=lambda: "no"))(lambda: body())
    with guard.run() as run, pytest.raises(Submitted):
        tool()
    assert (body.count, run.violations, run.steps[0].outcome) == (1, [], "interrupted")
    with make().run() as other, pytest.raises(Submitted):
        make().tool(lambda: Script(Submitted())())()
    assert ("tool.error", "warned") in seen(other)


def test_a_once_write_that_ends_in_a_declared_signal_is_not_made_again(make):
    guard, body = make(control_flow=[Submitted]), Script(Submitted())
    submit = guard.tool(once=True)(lambda: body())
    with guard.run("s"):
        with pytest.raises(Submitted):
            submit()
        with pytest.raises(ag.GuardError):
            submit()
    assert body.count == 1


@pytest.mark.parametrize("kind", [Exception, ag.LoopError, "Submitted"])
def test_control_flow_cannot_take_in_the_guards_own_errors(kind):
    with pytest.raises(ag.ConfigError, match="control_flow"):
        ag.Guard(control_flow=[kind])


def test_a_nested_part_that_is_ignored_does_not_tell_calls_apart(guard, run):
    got = []

    @guard.tool(effect="read", ignore="action.call_id")
    def execute(action: dict) -> str:
        got.append(action["call_id"])
        return "same"

    with pytest.raises(ag.LoopError):
        [execute({"command": "ls", "call_id": number}) for number in range(9)]
    assert got == [0, 1, 2, 3, 4]


def test_nor_for_once(make):
    guard, body = make(), Script("paid")
    guard.tool_policy("pay", once=True, ignore="lines.id")
    pay = guard.tool(name="pay")(lambda lines: body())
    with guard.run("s"):
        for id_, amount in [("a", 5), ("b", 5), ("c", 6)]:
            pay([{"id": id_, "amount": amount}])
    assert body.count == 2
    with pytest.raises(ag.ConfigError, match="linse"):
        guard.tool(ignore="linse.id")(lambda lines: None)


def test_a_bound_toolset_dispatches_in_its_run_on_any_thread(guard):
    tools = guard.toolset([guard.tool(name="look", effect="read")(lambda: "ok")])
    with pytest.raises(ag.ConfigError, match="no run"):
        tools.bind()
    with guard.run() as run:
        thread = threading.Thread(target=tools.bind().dispatch, args=["look"])
        thread.start()
        thread.join()
    assert run.usage.tool_calls == 1


def test_an_ended_run_stays_ended_when_a_framework_wraps_and_retries_the_error(make):
    guard, model = make(budget=ag.Budget(model_calls=1)), Script("Hello.")
    think = guard.decision(retry=2)(lambda messages: model())

    @guard.output(fallback=lambda: "All is well.")
    def framework():
        for _ in range(5):
            try:
                with guard.run():
                    think([])
            except ag.GuardError as error:
                wrapped = RuntimeError(error)
        raise wrapped

    with pytest.raises(RuntimeError, match="budget"):
        framework()
    assert model.count == 1


def test_a_finding_outside_a_run_leaves_the_audit_log_readable(make, tmp_path):
    guard = make(budget=ag.Budget(tool_calls=3), audit=tmp_path / "audit.db")
    with pytest.warns(UserWarning, match="outside a run"):
        guard.tool(name="look")(lambda: "ok")()
    assert guard.flush()
    result = CliRunner().invoke(app, ["audit", "stats", "--db", str(tmp_path / "audit.db")])
    assert (result.exit_code, "look" in result.output) == (0, True)
