"""How a session remembers and tells apart its earlier calls."""

import threading

from helpers import (
    Script,
    raised,
    seen,
    within,
)

import agentguard as ag
from agentguard import checks


def paying(guard, body, **options):
    return guard.tool(lambda n=1, memo="": body(), name="pay", **{"once": True} | options)


def test_a_checkpoint_numbers_like_calls_and_belongs_to_its_name_and_session(make):
    guard = make()
    tools = guard.toolset([paying(guard, Script(*"abcdefg"), once=False)])

    def job(calls, name="job", session="s"):
        with guard.run(session, checkpoint=name) as job.run:
            return "".join(tools.dispatch("pay").content for _ in range(calls))

    assert [job(2), job(1, "other"), job(1, session="t"), job(3)] == ["ab", "c", "d", "abe"]
    assert seen(job.run).count(("checkpoint.repeat", "degraded")) == 2


def test_a_call_inside_a_tool_is_numbered_within_that_tool(make):
    guard = make()
    inner = paying(guard, Script(*"abc"), once=False)
    outer = guard.tool(lambda: inner(), name="outer")
    for _ in range(2):
        with guard.run("s", checkpoint="job"):
            assert [outer(), inner()] == ["a", "b"]


def test_a_call_is_remembered_for_preceded_by_as_long_as_its_session(make, clock):
    guard = make(session_ttl=100)
    look = guard.tool(lambda n: n, name="look", effect="read")
    pay = guard.tool(lambda n: "paid", before=checks.preceded_by("look", same="n"))
    within(guard, look, 7)
    clock.advance(99)
    assert within(guard, pay, "7")[0] == "paid"
    clock.advance(1)
    assert isinstance(within(guard, pay, 7)[0], ag.PolicyError)


def test_an_earlier_call_is_known_by_the_named_arguments_whatever_the_order_of_their_keys(make):
    guard = make()
    look = guard.tool(lambda where, other=None: 1, name="look", effect="read")
    pay = guard.tool(
        lambda where, other=None: "paid", before=checks.preceded_by("look", same="where")
    )
    within(guard, look, {"city": "Oslo", "shop": 1}, threading.Lock())
    assert within(guard, pay, {"shop": 1, "city": "Oslo"}, threading.Lock())[0] == "paid"
    assert isinstance(within(guard, pay, {"shop": 2, "city": "Oslo"})[0], ag.PolicyError)


def test_a_checkpoint_tells_calls_apart_by_guard_tool_and_arguments(tmp_path):
    def resumed(guard, tool, argument):
        guard = ag.Guard(guard, store=f"sqlite:///{tmp_path}/guard.db")
        with guard.run("s", checkpoint="job"):
            return guard.tool(lambda n: next(results), name=tool)(argument)

    results = iter(range(9))
    calls = [("a", "t", 1), ("b", "t", 1), ("a", "u", 1), ("a", "t", 2), ("a", "t", 1)]
    assert [resumed(*each) for each in calls] == [0, 1, 2, 3, 0]


def test_a_checkpointed_read_that_failed_is_made_again_and_then_remembered(make):
    guard, body = make(), Script(OSError(), "first", "second")
    look = guard.tool(lambda: body(), effect="read")
    with guard.run("s", checkpoint="job"):
        raised(OSError, look)
        assert look() == "first"
    with guard.run("s", checkpoint="job"):
        assert look() == "first"


def test_a_checkpoint_does_not_remember_what_a_fallback_gave(make):
    guard, body = make(), Script(OSError(), "fresh")
    look = guard.tool(lambda: body(), effect="read", fallback=lambda: "cached")
    for expected in ("cached", "fresh"):
        with guard.run("s", checkpoint="job"):
            assert look() == expected
    assert guard.unknown_writes() == []
