"""The state layer: a step's contract, frozen fields and watched objects."""

import threading
from dataclasses import dataclass, field
from typing import TypedDict

import pytest
from helpers import seen
from pydantic import BaseModel, Field, model_validator

import agentguard as ag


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


def test_a_frozen_field_is_compared_as_built(guard, run):
    step = guard.state(Cart, frozen="items")(lambda state: {**state, "owner": "b"})
    assert step({"owner": "a", "items": [{"n": 1}]}).owner == "b"


def test_watch_calls_a_bound_method(guard):
    shared = {}
    with pytest.raises(ag.ContractError), guard.run(watch={"shared": shared.copy}):
        shared["key"] = 1


def test_a_class_is_watched_by_its_attributes_also_when_the_step_fails(guard, run):
    class Settings:
        language = "en"

    @guard.state(watch={"settings": Settings})
    def step(state: dict) -> dict:
        Settings.language = "zh"
        raise OSError("down")

    with pytest.raises(OSError, match="down"):
        step({})
    assert "state.shared" in [rule for rule, _ in seen(run)]
