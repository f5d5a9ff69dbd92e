"""The gate's pieces in ordinary tests."""

import dataclasses
import datetime
import json
from typing import Annotated

import anthropic
import openai
import pytest
from helpers import seen
from pydantic import BaseModel

import agentguard as ag
from agentguard.testing import Chaos, Recording, Say, ScriptedServer, Trial

HELLO = [{"role": "user", "content": "hello"}]


class Order(BaseModel):
    status: str


@dataclasses.dataclass
class Row:
    status: str


def test_the_fixtures_give_a_fresh_run_and_its_trajectory(guard, guard_run, trial):
    guard.tool(lambda order_id: "shipped", name="get_order", effect="read")(7)
    assert guard_run is ag.current_run()
    assert (guard_run.session_id[:6], guard_run.source) == ("_test_", "validation")
    trial.trajectory.check(tool_arguments={"get_order": {"order_id": 7}}, max_steps=1)
    with pytest.raises(AssertionError) as failure:
        trial.trajectory.check(expected_tool_calls="refund")
    assert str(failure.value) == (
        "refund was not called; it called get_order\n"
        'The trajectory was:\n  1. get_order({"order_id": 7}) success'
    )
    with pytest.raises(ag.ConfigError, match="Did you mean max_steps"):
        trial.trajectory.check(max_step=1)


@pytest.mark.parametrize("fault", ["timeout", "error", "http_429", "http_503"])
def test_a_passing_fault_is_beneath_the_retry(guard, run, trial, either, fault):
    trial.inject(Chaos(fault))
    assert either(guard.tool(effect="read", retry=1))(lambda: "ok")() == "ok"
    assert seen(run) == [("tool.error", "retried")]


def test_a_delay_follows_the_guards_clock_and_a_hang_meets_its_time_out(guard, clock, run, trial):
    trial.inject(Chaos("delay", tool="slow", delay=90), Chaos("hang", tool="stuck"))
    guard.tool(lambda: 1, name="slow", effect="read")()
    assert clock.sleeps == [90]
    with pytest.raises(ag.GuardTimeoutError):
        guard.tool(lambda: 1, name="stuck", effect="read", timeout=0.05)()


@pytest.mark.parametrize(
    ("fault", "result", "spoilt"),
    [
        (Chaos("null_field", field="b"), {"a": {"b": 1}}, {"a": {"b": None}}),
        (Chaos("null_field"), '{"a": 1}', '{"a": null}'),
        (Chaos("null_field"), Row("ok"), Row(None)),
        (Chaos("missing_field"), [{"a": 1}, {"a": 2}], [{}, {"a": 2}]),
        (Chaos("wrong_type"), {"a": 1}, {"a": "n/a"}),
        (Chaos("huge_result", size=4), {"n": 1, "a": "x"}, {"n": 1, "a": "x x x "}),
        (Chaos("corrupt_text"), Order(status="abc"), Order(status="a\ufffdc")),
        (Chaos("null_field", field="absent"), {"a": 1}, {"a": 1}),
    ],
)
def test_a_copy_of_a_result_is_spoilt(guard, run, trial, fault, result, spoilt):
    before = repr(result)
    trial.inject(fault)
    assert guard.tool(lambda: result, effect="read")() == spoilt
    assert repr(result) == before
    assert len(trial.trajectory.injections) == (spoilt != result)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize(
    ("fault", "rule"),
    [("empty_reply", "empty"), ("truncated_reply", "truncated"), ("malformed_reply", "contract")],
)
def test_a_reply_is_spoilt_in_each_providers_format(
    guard, run, trial, scripted_model, api, fault, rule
):
    url = scripted_model(['{"status": "ok"}'] * 2).url
    with (anthropic.Anthropic if api == "anthropic" else openai.OpenAI)(
        base_url=url, api_key="x"
    ) as client:

        @guard.decision(Order)
        def think(messages):
            if api == "anthropic":
                return client.messages.create(model="m", messages=messages, max_tokens=9)
            if api == "responses":
                return client.responses.create(model="m", input=messages)
            return client.chat.completions.create(model="m", messages=messages)

        trial.inject(Chaos(fault))
        assert think(HELLO) == Order(status="ok")
    assert seen(run) == [(f"decision.{rule}", "retried")]


def test_a_seed_decides_which_calls_are_struck():
    def struck(seed):
        guard = ag.Guard(loops=False)
        tools = guard.toolset([guard.tool(lambda: 1, name="a", effect="read")])
        with Trial(Chaos("error", probability=0.5), seed=seed), guard.run():
            return [tools.dispatch("a").ok for _ in range(30)]

    assert struck(1) == struck(1) != struck(2)


def test_faults_open_only_the_trials_own_breaker(store):
    guard = ag.Guard(store=store)
    tool = guard.tool(lambda: 1, name="a", effect="read", breaker=ag.Breaker(failures=1))
    with Trial(Chaos("persistent_error")), guard.run():
        for error in (ConnectionError, ag.CircuitOpenError):
            with pytest.raises(error):
                tool()
    with guard.run():
        assert tool() == 1


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize("shadow", [False, True])
def test_in_test_mode_only_reads_run(either, effect, shadow):
    guard, done = ag.Guard(shadow=shadow), []

    def pay(amount: int) -> str:
        done.append(amount)
        return "paid"

    options = {"effect": effect, "undo": pay, "fallback": pay}
    with Trial(), guard.run() as run:
        with pytest.raises(ag.PolicyError, match="needs a dry_run"):
            either(guard.tool(**options))(pay)(1)
        rehearsed = either(guard.tool(dry_run=lambda amount: f"not {amount}", **options))(pay)
        with pytest.raises(KeyError), guard.transaction():
            raise KeyError(rehearsed(2))
    assert (done, [step.outcome for step in run.steps]) == ([], ["refused", "ok"])


def test_a_stand_in_meets_the_tools_contract(guard, run, trial):
    @guard.tool(dry_run=lambda: {"status": None})
    def order() -> Order: ...

    with pytest.raises(ag.ContractError):
        order()


def test_a_trial_fixes_relative_time():
    with Trial(now=datetime.datetime(2031, 3, 9, 8)):
        day = ag.parse('"明天"', Annotated[datetime.date, ag.RelativeTime("Asia/Shanghai")])
    assert day == datetime.date(2031, 3, 10)


def test_a_loop_is_seen_in_a_trajectory(trial):
    guard = ag.Guard(loops=False)
    tool = guard.tool(lambda n: n, name="poll", effect="read")
    with guard.run():
        for n in (1, 2, 1, 2, 1):
            tool(n)
        trial.trajectory.check()
        tool(2)
    with pytest.raises(AssertionError, match="a loop: poll"):
        trial.trajectory.check()


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_is_recorded_once_and_then_replayed(tmp_path, stream):
    path = tmp_path / "model.jsonl"

    def ask(server, text="hello"):
        with openai.OpenAI(base_url=server.url, api_key="sk-private", max_retries=0) as client:
            reply = client.chat.completions.create(
                model="m",
                messages=[{"role": "user", "content": text}],
                stream=stream,
                stream_options={"include_usage": True},
            )
            if not stream:
                return reply.choices[0].message.content
            return "".join(c.choices[0].delta.content or "" for c in reply if c.choices)

    lines = [Say("你好", usage=(7, 2)), Say("再见", usage=(7, 2))]
    with (
        ScriptedServer(lines) as real,
        ScriptedServer(Recording(path, upstream=real.url)) as recorder,
    ):
        assert [ask(recorder), ask(recorder)] == ["你好", "再见"]
    with ScriptedServer(Recording(path)) as server:
        assert [ask(server), ask(server)] == ["你好", "再见"]
        with pytest.raises(openai.BadRequestError, match="no reply to this request"):
            ask(server, "other")
    assert server.usage == real.usage
    assert (server.usage.total_tokens, server.usage.model_calls) == (18, 2)
    assert "sk-private" not in path.read_text("utf-8")
    assert json.loads(path.read_text("utf-8").splitlines()[0])["version"] == 1


def test_test_traffic_leaves_real_traffic_its_budget():
    guard = ag.Guard(store="memory")
    pay = guard.tool(
        lambda: "paid", dry_run=lambda: "not", budget=ag.Budget(tool_calls=1, per="day")
    )
    for session in ("a", "b"):
        with Trial(), guard.run(session):
            assert pay() == "not"
    with guard.run("c"):
        assert pay() == "paid"
