"""A stream that repeats itself."""

import pytest
from helpers import raised, said, within
from wording import wording

import agentguard as ag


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
    report = ("loop.text", "blocked", wording(4096))
    assert streamed(text, size, ag.Guard(shadow=len(text) == 9000)) == [report] * stopped


def test_a_stream_that_repeats_ends_the_run(guard, run):
    @guard.decision
    def talk():
        yield "a" * 4096

    assert raised(ag.LoopError, list, talk()) is run.error


def test_without_a_loop_guard_a_stream_may_repeat_itself():
    think = ag.Guard(loops=False).decision(lambda: iter(["again and again. "] * 2000))
    assert len(list(think())) == 2000
