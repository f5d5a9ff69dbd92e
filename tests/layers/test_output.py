"""The output layer: what reaches the user."""

import asyncio
import traceback

import pytest
from helpers import Script, seen
from pydantic import BaseModel

import agentguard as ag
from agentguard import checks


class Request(BaseModel):
    message: str


def python_traceback():
    try:
        raise KeyError("x")
    except KeyError:
        return "Sorry:\n" + traceback.format_exc()


@pytest.mark.parametrize(
    ("answer", "rule"),
    [
        ("", "output.empty"),
        (" \n", "output.empty"),
        (None, "output.empty"),
        (5, "output.contract"),
        (python_traceback(), "output.traceback"),
        ("TypeError\n    at f (/app/a.js:1:2)\n    at g (/app/b.js:3:4)", "output.traceback"),
        (KeyError(), "output.error"),
    ],
)
def test_a_bad_answer_gives_way_to_the_fallback(guard, run, either, answer, rule):
    @either(guard.output(fallback=lambda: "Sorry."))
    def respond() -> str:
        return Script(answer)()

    assert (respond(), seen(run)) == ("Sorry.", [(rule, "degraded")])


@pytest.mark.parametrize("answer", ["A traceback starts with 'Traceback'.", [], 0, False])
def test_a_plain_answer_is_left_alone(guard, run, answer):
    assert guard.output(lambda: answer)() is answer


def test_a_traceback_inside_a_structured_answer_is_found(guard, run):
    with pytest.raises(ag.ContractError, match="stack trace"):
        guard.output(lambda: Request(message=python_traceback()))()


def test_what_ends_a_run_is_not_degraded(guard, run):
    look = guard.tool(lambda: 1)
    with pytest.raises(ag.LoopError):
        guard.output(fallback=lambda: "Sorry.")(lambda: [look() for _ in range(9)])()


def test_a_timetable_is_no_stack_trace(guard, run):
    timetable = "Trains leave:\n  at 09:15\n  at 10:45"
    assert guard.output(lambda: timetable)() == timetable


@pytest.mark.parametrize(
    ("verdict", "rule"), [(False, "check.judge"), ("rude", "check.judge"), (0.3, "check.crashed")]
)
async def test_an_async_background_check_warns_after_the_answer(verdict, rule):
    warned = asyncio.Queue()
    guard = ag.Guard(on_violation=warned.put_nowait)

    async def judge(text):
        return verdict

    @guard.output(checks=checks.background(judge))
    async def answer() -> str:
        return "Shipped."

    assert await answer() == "Shipped."
    violation = await asyncio.wait_for(warned.get(), 30)
    assert (violation.rule, violation.action) == (rule, "warned")
