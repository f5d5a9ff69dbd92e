import threading
import traceback
from dataclasses import dataclass, field
from typing import TypedDict

import pytest
from helpers import Script, seen
from pydantic import BaseModel, Field, model_validator

import agentguard as ag


class Request(BaseModel):
    message: str


@pytest.mark.parametrize(
    ("question", "rule"),
    [
        ("", "input.blank"),
        (" \n\u3000\u200b", "input.blank"),
        ("x" * 11, "input.too_long"),
        ("a\x00", "input.control"),
        ("\x1b[2J", "input.control"),
        ("\ud800", "input.control"),
        (None, "input.contract"),
        (5, "input.contract"),
    ],
)
def test_bad_input_never_reaches_the_agent(guard, run, either, question, rule):
    agent = Script("answer")

    @either(guard.input(max_chars=10))
    def answer(question: str):
        return agent()

    with pytest.raises(ag.ContractError, match="question"):
        answer(question)
    assert (agent.count, seen(run)) == (0, [(rule, "blocked")])


@pytest.mark.parametrize("question", ["x" * 10, "你好\t\r\n", "👩\u200d💻"])
def test_good_input_arrives_whole(guard, run, question):
    assert guard.input(max_chars=10)(lambda question, note="": question)(question, "") == question


def test_text_inside_a_structured_request_is_guarded(guard, run):
    @guard.input(max_chars=20)
    def answer(request: Request):
        return request

    assert answer({"message": "hi"}) == Request(message="hi")
    with pytest.raises(ag.ContractError, match="limit of 20"):
        answer(Request(message="x" * 21))


def test_checks_see_the_request_and_can_rewrite_it(guard, run):
    class Agent:
        @guard.input(checks=[lambda text: ag.Replace(text.upper())])
        def first(self, session_id: str, question: str):
            return question

        @guard.input(checks=[lambda text: ag.Replace(text.upper())], param="question")
        def named(self, user: str, question: str):
            return user + question

    assert (Agent().first("session", "q"), Agent().named("u", "q")) == ("Q", "uQ")


@pytest.mark.parametrize("layer", ["input", "output"])
def test_a_bad_session_argument_is_refused(guard, layer):
    with pytest.raises(ag.ContractError, match="session_id"):
        getattr(guard, layer)(lambda question, session_id: "x")("hi", "s" * 129)


class Item(BaseModel):
    count: int = Field(ge=0, alias="n")


class Cart(BaseModel):
    owner: str
    items: list[Item]
    limit: int = 5

    @model_validator(mode="after")
    def within_limit(self):
        if len(self.items) > self.limit:
            raise ValueError("too many items")
        return self


@dataclass
class Plan:
    owner: str
    steps: list[str] = field(default_factory=list)


class Notes(TypedDict):
    owner: str


def cart():
    return Cart(owner="a", items=[{"n": 1}])


@pytest.mark.parametrize(
    ("state", "change", "says"),
    [
        (cart, lambda s: setattr(s, "limit", "5"), "limit: expected an integer"),
        (cart, lambda s: setattr(s.items[0], "count", -1), "greater than or equal to 0"),
        (cart, lambda s: s.items.append(None), r"items\[1\]"),
        (cart, lambda s: setattr(s, "limit", 0), "too many items"),
        (cart, lambda s: setattr(s, "owner", "b"), "frozen field owner"),
        (lambda: Plan("a"), lambda s: s.steps.append(1), r"steps\[0\]"),
        (lambda: Notes(owner="a"), lambda s: s.clear(), "owner: missing"),
        (lambda: Notes(owner="a"), lambda s: s.update(owner="b"), "frozen field owner"),
    ],
)
def test_a_change_in_place_is_caught(guard, run, either, state, change, says):
    given = state()
    contract = Notes if isinstance(given, dict) else type(given)

    @either(guard.state(contract, frozen=["owner"]))
    def step(state):
        change(state)
        return state

    with pytest.raises(ag.ContractError, match=says):
        step(given)


def test_a_healthy_state_is_returned_as_it_is(guard, run, either):
    @either(guard.state)
    def step(state: Cart):
        state.items.append(Item(n=2))
        return state

    given = cart()
    assert step(given) is given
    assert guard.state(Cart)(lambda state: {"owner": "a", "items": []})(given).items == []
    assert run.violations == []


def test_none_is_a_state_only_for_a_step_that_says_it_works_in_place(guard, run):
    @guard.state
    def in_place(state: Plan, step) -> None:
        state.steps.append(step)

    assert in_place(Plan("a"), "fine") is None
    with pytest.raises(ag.ContractError):
        in_place(Plan("a"), 1)
    with pytest.raises(ag.ContractError):
        guard.state(Plan)(lambda state: None)(Plan("a"))


def test_a_frozen_field_is_compared_deeply(guard, run):
    step = guard.state(Plan, frozen="steps")(lambda s: s.steps.append("x") or Plan("a", s.steps))
    with pytest.raises(ag.ContractError, match="frozen"):
        step(Plan("a"))


class Cache:
    def __init__(self):
        self.lock, self.entries, self.itself = threading.Lock(), {"a": [float("nan")]}, self


def test_watch_catches_a_step_that_writes_to_a_shared_object(guard, run):
    cache = Cache()
    watched = guard.state(Plan, watch={"cache": cache, "other": []})
    watched(lambda state: state)(Plan("a"))
    with pytest.raises(ag.ContractError, match="the shared cache changed"):
        watched(lambda state: cache.entries["a"].append(1) or state)(Plan("a"))


def test_watch_on_a_whole_run_does_not_hide_another_error(guard):
    history = []
    with pytest.raises(ag.ContractError, match="history"), guard.run(watch={"history": history}):
        history.append(1)

    def request():
        history.append(2)
        raise KeyError

    with pytest.raises(KeyError), guard.run(watch={"size": lambda: len(history)}) as run:
        request()
    assert seen(run) == [("state.shared", "warned")]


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


def test_a_frozen_field_is_compared_as_built(guard, run):
    step = guard.state(Cart, frozen="items")(lambda state: {**state, "owner": "b"})
    assert step({"owner": "a", "items": [{"n": 1}]}).owner == "b"


def test_watch_calls_a_bound_method(guard):
    shared = {}
    with pytest.raises(ag.ContractError), guard.run(watch={"shared": shared.copy}):
        shared["key"] = 1
