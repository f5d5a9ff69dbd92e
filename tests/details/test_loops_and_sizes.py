"""At which call a loop is stopped, where a result is cut, and what the model is told of either."""

from contextlib import suppress
from itertools import count, cycle, islice

import pytest
from helpers import Script, seen
from probes import raised, said, within

import agentguard as ag

ADVICE = "This is a loop: try another way, or tell the user."
REPEAT = "t was called {} times in a row with the same arguments and result"
CYCLE = "a cycle that ends in t went round {} times with the same results"
ERROR = "t failed with the same error {} times in a row"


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
        (3, "loop.repeat", "warned", REPEAT.format(3)),
        (5, "loop.repeat", "blocked", REPEAT.format(5)),
    ]
    warned = [f"Warning: {REPEAT.format(times)}. {ADVICE}" for times in (3, 4)]
    last_lines = [content.split("\n")[-1] for content in play.contents]
    assert last_lines == (["1"] * 7 if shadow else ["1", "1", *warned])


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_a_cycle_of_up_to_four_calls_is_stopped_in_its_third_round(length, shadow):
    stopped = [(3 * length, "loop.cycle", "blocked", CYCLE.format(3))]
    found = play(cycle(range(length)), guard=ag.Guard(shadow=shadow), calls=20)
    assert found == (stopped if length < 5 else [])


def test_a_cycle_may_hold_a_repeat():
    assert play(cycle([1, 1, 2])) == [(9, "loop.cycle", "blocked", CYCLE.format(3))]


def test_a_cycle_that_polls_goes_round_that_often():
    assert play(cycle([1, 2]), polls=6) == [(12, "loop.cycle", "blocked", CYCLE.format(6))]


@pytest.mark.parametrize(("shadow", "ran"), [(False, 8), (True, 12)])
def test_a_tool_that_polls_is_warned_two_before_its_last_call(shadow, ran):
    body = Script(1)
    assert play(cycle([1]), body, ag.Guard(shadow=shadow), calls=12, polls=8) == [
        (6, "loop.repeat", "warned", REPEAT.format(6)),
        (9, "loop.repeat", "blocked", REPEAT.format(9 if shadow else 8)),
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
        (warned, "loop.error", "warned", ERROR.format(warned)),
        (stopped, "loop.error", "blocked", ERROR.format(stopped)),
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
    assert found == [(3, "loop.error", "warned", ERROR.format(3))]


@pytest.mark.parametrize(("polls", "stopped"), [(None, 4), (6, 7)])
def test_one_tool_may_be_called_only_so_often_running(polls, stopped):
    guard = ag.Guard(loops=ag.Loops(same_tool=4))
    assert play(count(), guard=guard, polls=polls) == [
        (stopped, "loop.same_tool", "blocked", f"t was called {stopped} times in a row")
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


def unit(length):
    return "".join(chr(0x4E00 + number) for number in range(length))


def streamed(text, size, guard=None):
    guard = guard or ag.Guard()

    @guard.decision
    def talk():
        yield from (text[at : at + size] for at in range(0, len(text), size))

    return said(within(guard, lambda: list(talk()))[1])


@pytest.mark.parametrize("size", [200, 512, 9000])
@pytest.mark.parametrize(
    ("text", "stopped"),
    [
        ("a" * 4096, True),
        ("a" * 4095, False),
        ("b" + "a" * 4606, False),
        ("b" + "a" * 4607, True),
        (unit(1024) + "a" * 4096 + unit(700), True),
        ("a" * 4095 + "b", False),
        (unit(1024) * 4, True),
        (unit(1025) * 6, False),
        ("a" * 9000, True),
    ],
    ids=range(9),
)
def test_a_stream_is_stopped_for_4096_characters_of_repeats_in_any_chunks(size, text, stopped):
    report = ("loop.text", "blocked", "the last 4096 characters only repeat themselves")
    assert streamed(text, size, ag.Guard(shadow=len(text) == 9000)) == [report] * stopped


def test_a_stream_that_repeats_ends_the_run(guard, run):
    @guard.decision
    def talk():
        yield "a" * 4096

    assert raised(ag.LoopError, list, talk()) is run.error


TEXT = "".join(str(number % 10) for number in range(1000))
MARKER = "\n[… truncated: the full result is 1,000 characters …]\n"
HEAD = "[Summary of a result that was too long to show in full]\n"


def shown(result, limit, shadow=False, **options):
    guard = ag.Guard(shadow=shadow)
    tool = guard.tool(lambda: result, name="t", max_result_chars=limit, **options)
    outcome, run = within(guard, guard.toolset([tool]).dispatch, "t")
    assert isinstance(result, str) or outcome.value is result
    return outcome.content, said(run)


@pytest.mark.parametrize(
    ("limit", "content"),
    [
        (154, TEXT[:75] + MARKER + TEXT[-25:]),
        (108, TEXT[:41] + MARKER + TEXT[-13:]),
        (107, TEXT[:72] + "[…truncated]" + TEXT[-23:]),
        (5, "[…truncated]"),
    ],
    ids=range(4),
)
def test_a_long_text_keeps_its_start_and_its_end(limit, content):
    report = ("tool.oversized", "degraded", f"the result of t was cut to {limit} characters")
    assert shown(TEXT, limit) == (content, [report])


def test_a_result_at_the_limit_is_left_alone():
    assert shown(TEXT, 1000) == (TEXT, [])
    assert shown([TEXT], 1004) == (f'["{TEXT}"]', [])


def test_of_other_values_the_model_sees_the_start():
    marker = "\n[… truncated: the full result is over 200 characters …]\n"
    assert shown([TEXT], 200)[0] == f'["{TEXT}'[: 200 - len(marker)] + marker


def test_in_shadow_mode_a_long_result_is_only_reported():
    report = ("tool.oversized", "degraded", "the result of t is over 200 characters")
    assert shown(TEXT, 200, shadow=True) == (TEXT, [report])


def test_a_summary_stands_in_and_is_itself_held_to_the_limit():
    async def summarize(result):
        return result[:150]

    limit = len(HEAD) + 150
    report = ("tool.oversized", "degraded", f"the result of t was summarised to {limit} characters")
    assert shown(TEXT, limit, summarize=summarize) == (HEAD + TEXT[:150], [report])
    content, _ = shown(TEXT, 200, summarize=summarize)
    assert (len(content), content[:50], content[-30:]) == (200, HEAD[:50], TEXT[120:150])


@pytest.mark.parametrize(("summary", "name"), [(OSError(), "OSError"), (7, "TypeError")])
def test_without_a_summary_the_result_is_cut(summary, name):
    content, (failure, _) = shown(TEXT, 200, summarize=Script(summary))
    assert failure == ("tool.summarize", "warned", f"summarize failed with {name}")
    assert MARKER in content
