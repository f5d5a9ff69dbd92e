"""What an undo is given, and what is reported of it."""

import asyncio
from contextlib import suppress

from helpers import (
    Script,
    misuse,
    said,
    seen,
)
from wording import wording

import agentguard as ag

USER = ag.Principal("u1", "north")


def paying(guard, body, **options):
    return guard.tool(lambda n=1, memo="": body(), name="pay", **{"once": True} | options)


def failing_block(guard, *tools):
    with guard.run("s", principal=USER) as run, suppress(KeyError), guard.transaction():
        for tool in tools:
            with suppress(OSError, ag.Refuse):
                tool()
        raise (error := KeyError())
    return run, getattr(error, "__notes__", [])


def test_a_failed_block_says_what_it_undid_and_what_is_left(make):
    guard = make()
    run, notes = failing_block(
        guard,
        guard.tool(lambda: 1, name="book", undo=lambda: None),
        guard.tool(lambda: 1, name="mail"),
        guard.tool(lambda: 1, name="hold", undo=lambda: 1 / 0),
        guard.tool(lambda: Script(OSError())(), name="lost", undo=lambda: None),
    )
    left = [
        ("undo.skipped", "warned", wording("lost")),
        ("undo.failed", "warned", wording("hold", "ZeroDivisionError")),
        ("undo.skipped", "warned", wording("mail", "undo")),
    ]
    assert said(run)[-4:] == [*left, ("undo.done", "repaired", wording("book"))]
    assert notes == [f"agentguard: {message}" for _, _, message in said(run)[-4:-1]]


def test_an_undo_acts_for_the_same_user_in_the_same_trace_under_a_key_of_its_own(make):
    guard, calls = make(), []

    def note():
        calls.append(ag.current_call())

    run, _ = failing_block(guard, guard.tool(note, undo=note))
    done, undo = calls
    assert (undo.layer, undo.name) == ("tool", "note")
    assert undo.idempotency_key == f"undo-{done.idempotency_key}"
    assert (undo.run.session_id, undo.run.principal) == ("s", USER)
    assert (undo.run.trace_id, undo.run.lineage) == (run.trace_id, (undo.run,))


def test_an_undo_is_given_what_was_injected(make):
    guard, undone = make(), []
    book = guard.tool(lambda db: 1, ignore="db", undo=lambda db: undone.append(db))
    failing_block(guard, lambda: book("connection"))
    assert undone == ["connection"]


def test_in_shadow_mode_nothing_is_undone(make):
    guard, undo = make(shadow=["undo.done"]), Script(None)
    run, _ = failing_block(guard, guard.tool(lambda: 1, undo=undo))
    assert (undo.count, seen(run)) == (0, [("undo.done", "repaired")])


def test_an_undo_frees_the_once_only_writes_inside_its_tool_too(make):
    guard = make()
    pay = paying(guard, body := Script(1))
    order = guard.tool(lambda: pay(), name="order", once=True, undo=lambda: None)
    for _ in range(2):
        assert failing_block(guard, order)[1] == []
    assert body.count == 2


def test_an_outer_block_undoes_the_writes_of_the_inner_ones(make):
    guard, undone = make(), []
    book = guard.tool(lambda n: n, undo=lambda n: undone.append(n))

    def inner():
        with guard.transaction():
            book(2)

    failing_block(guard, lambda: book(1), inner, lambda: book(3))
    assert undone == [3, 2, 1]


async def test_a_write_that_outlives_its_failed_block_is_undone_when_it_ends(make):
    guard, go_on, loops = make(), asyncio.Event(), []

    async def cancel():
        loops.append(asyncio.get_running_loop())

    @guard.tool(undo=cancel, once=True)
    async def book():
        await go_on.wait()

    async with guard.run("s"):
        with suppress(KeyError):
            async with guard.transaction():
                task = asyncio.create_task(book())
                await asyncio.sleep(0)
                raise (error := KeyError())
        assert error.__notes__ == [wording("book", "running")]
        go_on.set()
        await task
        with suppress(KeyError):
            async with guard.transaction():
                await book()
                raise KeyError
    assert loops == [asyncio.get_running_loop()] * 2


def test_a_transaction_needs_a_run(guard):
    assert misuse(guard.transaction().__enter__) == wording()
