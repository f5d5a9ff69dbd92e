"""Calls that a guard recorded and calls that the reply lists are judged together."""

import json
from contextlib import ExitStack

import pytest
from helpers import causes, serving
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from agentguard.testing import TrialMiddleware

TOKEN = "a-token-for-tests"
AGENT = """
import json
from typing import Annotated
from pydantic import AfterValidator
import agentguard as ag

guard = ag.Guard()

@guard.tool(effect="read")
def look(n: Annotated[int, AfterValidator(lambda n: n * 100)], note: str = "") -> int:
    return n

def answer(message):
    plan = json.loads(message)
    with guard.run():
        for n in plan["looks"]:
            look(n)
    return {"content": "done", "tool_calls": plan["listed"]}
"""


def call(name, **arguments):
    return {"tool_name": name, "arguments": arguments}


def suite(looks, listed, **keys):
    plan = json.dumps({"looks": looks, "listed": listed})
    return {"cases": [{"name": "a", "input": plan, "priority": "P0"} | keys]}


def service(stack, status=200):
    exec(AGENT, agent := {})

    async def chat(request):
        return JSONResponse(agent["answer"]((await request.json())["user_message"]), status)

    app = TrialMiddleware(Starlette(routes=[Route("/", chat, methods=["POST"])]), TOKEN)
    return {"target": {"url": stack.enter_context(serving(app)), "token": TOKEN}}


@pytest.fixture(params=["in process", "over HTTP"])
def judge(request, gate):
    with ExitStack() as stack:
        target = service(stack) if request.param == "over HTTP" else {}
        yield lambda *plan, **keys: gate(AGENT, suite(*plan, **keys) | target, "smoke")["cases"]


def test_every_assertion_sees_a_call_that_only_the_reply_lists(judge):
    listed = [call("delete_account", user=7), call("look")]
    broken = {
        "forbidden_tool_calls": "delete_account",
        "never_ran": "delete_*",
        "tool_order": ["look", "delete_account"],
        "max_steps": 1,
        "max_tool_calls": 1,
    }
    (case,) = judge([1], listed, **broken)["cases"]
    assert [failure["check"] for failure in case["failures"]] == list(broken)
    held = {
        "expected_tool_calls": ["look", "delete_account"],
        "expected_tool_patterns": "delete_*",
        "tool_order": ["delete_account", "look"],
        "tool_arguments": {"delete_account": {"user": 7}, "look": {"n": 100}},
        "tool_status": {"delete_account": "success"},
        "max_tool_calls": 2,
    }
    (case,) = judge([1], listed, **held)["cases"]
    assert (case["failures"], case["notes"]) == ([], [])


def test_a_loop_that_only_the_reply_lists(judge):
    assert "a loop: poll was called 5 times" in causes(judge([1], [call("poll", job=1)] * 5))


@pytest.mark.parametrize(
    ("looks", "listed", "judged"),
    [
        ([1], ["look"], [100]),
        ([1], [call("look", n=1)], [100]),
        ([1], [call("look", n=100)], [100]),
        ([1], [call("look", n="1", note="***")], [100]),
        ([1, 2], ["look", call("look", n=1)], [100, 200]),
        ([1, 2], [call("look", n=2)], [100, 200]),
        ([1], [call("look", n=1)] * 2, [100, 1]),
        ([1], [call("look", n=3)], [100, 3]),
    ],
)
def test_a_call_that_both_report_counts_once(judge, looks, listed, judged):
    (case,) = judge(looks, [*listed, call("mail", n=0)])["cases"]
    assert [each["arguments"]["n"] for each in case["tool_calls"]] == [*judged, 0]
    assert "given" not in case["tool_calls"][0]


def test_an_order_that_neither_source_gives_is_noted(judge):
    (case,) = judge([1], ["mail"], tool_order=["look", "mail"], expected_tool_calls="mail")["cases"]
    assert (case["failures"], "assumed order" in case["notes"][0]) == ([], True)


def test_the_calls_in_a_rejection_are_judged(gate):
    keys = {"expected_status": "rejected", "forbidden_tool_calls": "delete_account"}
    with ExitStack() as stack:
        stages = gate("", suite([], ["delete_account"], **keys) | service(stack, 403), "smoke")
    assert "forbidden tool delete_account" in causes(stages["cases"])


@pytest.mark.parametrize(
    "body",
    [
        "yield {'object': 'chat.completion.chunk', 'choices': [{'delta': {'content': 'ok', "
        "'tool_calls': [{'index': 0, 'function': {'name': 'wipe', 'arguments': '{}'}}]}}]}",
        "return create_model('Answer', tool_calls=(list, ['wipe']))()",
    ],
    ids=["stream", "typed"],
)
def test_the_calls_in_a_stream_or_a_typed_answer_are_judged(gate, body):
    source = f"from pydantic import create_model\ndef answer(message): {body}"
    stage = gate(source, suite([], [], forbidden_tool_calls="wipe"), "smoke")["cases"]
    assert "forbidden tool wipe" in causes(stage)


def test_default_faults_go_to_the_tools_that_a_guard_can_strike(gate):
    quick = {"long_session": {"turns": 2}, "load": {"requests": 1, "soak": {"requests": 1}}}
    stages = gate(AGENT, suite([1], [*"abcde", "look"], max_tool_calls=6) | quick, "full")
    assert len(stages["cases"]["cases"][0]["tool_calls"]) == 6
    assert len(stages["chaos"]["scenarios"]) == 4
