"""At which call a loop is reported, and at which it is stopped."""

from contextlib import suppress
from itertools import count, cycle, islice

import pytest
from helpers import Script, raised, said, seen
from wording import wording

import agentguard as ag


def play(arguments, body=lambda: 1, guard=None, calls=40, **options):
    """Dispatch until the run is stopped. Gives each violation of a loop rule, by call number."""
    guard = guard or ag.Guard()
    tools = guard.toolset([guard.tool(lambda n: body(), name="t", effect="read", **options)])
    found, play.contents = [], []
    with guard.run() as run:
        for number, each in enumerate(islice(arguments, calls), 1):
            with suppress(ag.LoopError):
                play.contents.append(tools.dispatch("t", {"n": each}).content)
            found += [(number, *each) for each in said(run) if each[0].startswith("loop.")]
            run.violations.clear()
            if run.ended:
                break
    return found


@pytest.mark.parametrize("shadow", [False, True])
def test_a_repeat_is_reported_at_three_and_stopped_at_five(shadow):
    assert play(cycle([1]), guard=ag.Guard(shadow=shadow), calls=7) == [
        (3, "loop.repeat", "warned", wording(3)),
        (5, "loop.repeat", "blocked", wording(5)),
    ]
    warned = [wording(times) for times in (3, 4)]
    last_lines = [content.split("\n")[-1] for content in play.contents]
    assert last_lines == (["1"] * 7 if shadow else ["1", "1", *warned])


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_a_cycle_of_up_to_four_calls_is_stopped_in_its_third_round(length, shadow):
    stopped = [(3 * length, "loop.cycle", "blocked", wording(3))]
    found = play(cycle(range(length)), guard=ag.Guard(shadow=shadow), calls=20)
    assert found == (stopped if length < 5 else [(15, "loop.stalled", "warned", found[0][3])])


def test_a_cycle_may_hold_a_repeat():
    assert play(cycle([1, 1, 2])) == [(9, "loop.cycle", "blocked", wording(3))]


def test_a_cycle_that_polls_goes_round_that_often():
    assert play(cycle([1, 2]), polls=6) == [(12, "loop.cycle", "blocked", wording(6))]


@pytest.mark.parametrize(("shadow", "ran"), [(False, 8), (True, 12)])
def test_a_tool_that_polls_is_warned_two_before_its_last_call(shadow, ran):
    body = Script(1)
    assert play(cycle([1]), body, ag.Guard(shadow=shadow), calls=12, polls=8) == [
        (6, "loop.repeat", "warned", wording(6)),
        (9, "loop.repeat", "blocked", wording(9 if shadow else 8)),
    ]
    assert body.count == ran


def test_after_its_last_poll_a_tool_may_go_back_to_an_earlier_call():
    assert [each[2] for each in play([2, 1, 1, 1, 2], polls=3)] == ["warned"]


@pytest.mark.parametrize(
    ("stop", "polls", "warned", "stopped"), [(5, None, 3, 10), (12, None, 3, 12), (5, 12, 10, 13)]
)
def test_the_same_error_for_any_arguments_is_stopped_later(stop, polls, warned, stopped):
    guard = ag.Guard(loops=ag.Loops(stop=stop))
    assert play(count(), Script(OSError("down")), guard, polls=polls) == [
        (warned, "loop.error", "warned", wording(warned)),
        (stopped, "loop.error", "blocked", wording(stopped)),
    ]


def test_the_same_error_for_the_same_arguments_is_a_repeat():
    assert [each[:2] for each in play(cycle([1]), Script(OSError()))] == [
        (3, "loop.repeat"),
        (5, "loop.repeat"),
    ]


@pytest.mark.parametrize(
    "outcome",
    [
        lambda n: OSError(str(n)),
        lambda n: (OSError, KeyError)[n % 2](),
        lambda n: {"is_error": True, "text": n},
        lambda n: ag.ContractError(str(n)),
    ],
)
def test_errors_that_differ_are_no_loop(outcome):
    assert play(count(), Script(*map(outcome, range(12))), calls=12) == []


@pytest.mark.parametrize("shadow", [False, True])
def test_the_guards_own_refusal_is_an_error_like_any_other(shadow):
    found = play(count(), Script("text"), ag.Guard(shadow=shadow), calls=3, returns=int)
    assert found == [(3, "loop.error", "warned", wording(3))]


@pytest.mark.parametrize(("polls", "stopped"), [(None, 4), (6, 7)])
def test_one_tool_may_be_called_only_so_often_running(polls, stopped):
    guard = ag.Guard(loops=ag.Loops(same_tool=4))
    assert play(count(), guard=guard, polls=polls) == [
        (stopped, "loop.same_tool", "blocked", wording(stopped))
    ]


def test_a_result_that_is_changed_in_place_is_progress():
    items = []
    assert play(cycle([1]), lambda: items.append(1) or items, calls=6) == []


def test_calls_inside_a_tool_have_a_history_apart_even_through_a_decision(guard, run):
    inner = guard.tool(lambda: 1, name="inner")
    think = guard.decision(lambda: str(inner()))
    outer = guard.tool(lambda n, calls: [think() for _ in range(calls)], name="outer")
    for number in range(6):
        outer(number, 2)
    assert seen(run) == []
    raised(ag.LoopError, outer, 0, 5)


def test_streams_are_never_taken_for_the_same_result(guard, run):
    @guard.tool(effect="read")
    def lines():
        yield 1

    assert ([list(lines()) for _ in range(6)], seen(run)) == ([[1]] * 6, [])
