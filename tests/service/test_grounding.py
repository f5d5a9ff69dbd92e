"""Each question goes to the other of two servers, which share nothing but the store."""

import itertools
from contextlib import ExitStack

import httpx
import pytest
from helpers import serving

import agentguard as ag
from agentguard import checks
from agentguard.service import create_app


def shop(store):
    guard = ag.Guard("shop", store=store, enforce=["grounding.*", "tool.duplicate", "loop.stalled"])

    def is_open(call):
        order = call.run.history.last("get_order", order=call.arguments["order"])
        return (order is not None and order.result["status"] == "open") or "it is not open"

    @guard.tool(effect="read")
    def get_order(order: int) -> dict: ...

    @guard.tool(before=is_open)
    def cancel_order(order: int) -> str: ...

    @guard.tool
    def save_file(path: str) -> str: ...

    @guard.tool(before=checks.confirmed())
    def refund(order: int) -> str: ...

    return create_app(guard)


@pytest.fixture
def ask(tmp_path):
    with ExitStack() as stack:
        urls = [stack.enter_context(serving(shop(f"sqlite:///{tmp_path}/g.db"))) for _ in range(2)]
        turns = itertools.cycle(urls)

        def ask(route, **question):
            question = {"run_id": "r1", "session_id": "s1"} | question
            return httpx.post(f"{next(turns)}/v1/{route}", json=question).raise_for_status().json()

        yield ask


def run_tool(ask, name, result, **arguments):
    verdict = ask("tool-call", name=name, arguments=arguments)
    if verdict["allowed"]:
        return ask("tool-result", name=name, arguments=arguments, result=result)
    return verdict


def rules(verdict):
    return [each["rule"] for each in verdict["violations"]]


def test_a_check_has_the_runs_history_and_a_write_is_made_once(ask):
    assert rules(run_tool(ask, "cancel_order", "ok", order=41)) == ["check.is_open"]
    run_tool(ask, "get_order", {"status": "open"}, order=41)
    assert run_tool(ask, "cancel_order", "ok", order=41)["allowed"]
    assert rules(run_tool(ask, "cancel_order", "ok", order=41)) == ["tool.duplicate"]
    ask("input", message="Again, please.")
    assert run_tool(ask, "cancel_order", "ok", order=41)["allowed"]


@pytest.mark.parametrize(("route", "field"), [("decision", "reply"), ("output", "answer")])
def test_a_claim_is_refused_until_its_write_has_been_reported(ask, route, field):
    claim = {field: "I have cancelled order 41."}
    run_tool(ask, "get_order", {"status": "open"}, order=41)
    ask("tool-call", name="cancel_order", arguments={"order": 41})
    assert "no tool call has done it" in ask(route, **claim)["feedback"]
    ask("tool-result", name="cancel_order", arguments={"order": 41}, result="ok")
    assert ask(route, **claim)["allowed"]
    assert ask(route, **claim, run_id="a later turn")["allowed"]


def test_a_near_miss_of_the_users_words_is_refused(ask):
    ask("input", message="请保存到 预算2027.xlsx")
    assert "预算2027.xlsx" in run_tool(ask, "save_file", "ok", path="预算 2027.xlsx")["feedback"]


def test_one_yes_admits_one_call(ask):
    ask("output", answer="Shall I refund order 41?")
    ask("input", message="Yes.")
    allowed = [ask("tool-call", name="refund", arguments={"order": 41})["allowed"] for _ in "ab"]
    assert allowed == [True, False]


def test_a_stall_ends_the_run(ask):
    verdicts = [
        run_tool(ask, "get_order", {"open": True, "took_ms": n}, order=41) for n in range(14)
    ]
    assert (verdicts[3]["allowed"], verdicts[-1]["error"]) == (True, "LoopError")
