"""Transactions, on every store."""

import asyncio
from contextlib import suppress

import pytest
from helpers import Script

import agentguard as ag


@pytest.fixture
def guard(store, clock):
    return ag.Guard("test", store=store, clock=clock)


class Trip:
    def __init__(self, guard, **options):
        self.log = log = []

        @guard.tool
        def cancel(what: str):
            if what == "stubborn":
                raise OSError
            log.append(f"cancel {what}")

        @guard.tool(undo=lambda what, result: cancel(result), **options)
        def book(what: str) -> str:
            if what == "lost":
                raise TimeoutError
            log.append(f"book {what}")
            return what

        self.book = book

    def fail_after(self, guard, *bookings, then=lambda: 1 / 0):
        try:
            with guard.transaction():
                for what in bookings:
                    self.book(what)
                then()
        except Exception as error:
            return getattr(error, "__notes__", [])


def test_a_failed_block_is_undone_in_reverse_and_can_be_done_again(guard, run):
    trip = Trip(guard, once=True)
    trip.book("earlier")
    assert trip.fail_after(guard, "earlier", "flight", "hotel") == []
    assert trip.log[3:] == ["cancel hotel", "cancel flight"]
    with guard.transaction():
        trip.book("flight")
    assert trip.log[5:] == ["book flight"]


def test_what_could_not_be_undone_is_named_and_the_rest_still_is(guard, run):
    trip, mail = Trip(guard), guard.tool(lambda: 1, name="mail")
    notes = trip.fail_after(guard, "flight", "stubborn", then=lambda: (mail(), trip.book("lost")))
    assert trip.log[-1] == "cancel flight"
    assert notes == [
        "agentguard: book was not undone, because its outcome is unknown",
        "agentguard: mail was not undone, because it has no undo",
        "agentguard: undoing book raised OSError",
    ]


def test_undo_works_in_a_run_that_has_ended(guard, run):
    trip, breach = (
        Trip(guard),
        guard.tool(lambda: 1, before=lambda c: ag.Fail("no", kind="security")),
    )
    trip.fail_after(guard, "flight", then=breach)
    assert (run.ended, trip.log) == (True, ["book flight", "cancel flight"])


def test_an_inner_block_that_succeeded_is_undone_with_the_outer_one(guard, run):
    trip = Trip(guard)

    def inner_then_fail():
        with guard.transaction():
            trip.book("hotel")
        raise OSError

    trip.fail_after(guard, "flight", then=inner_then_fail)
    assert trip.log[2:] == ["cancel hotel", "cancel flight"]


def test_cancellation_undoes_an_async_block(guard, run):
    undone = []

    async def release(seat):
        await asyncio.sleep(0)
        undone.append(seat)

    @guard.tool(undo=release)
    async def hold(seat):
        pass

    async def main():
        async with guard.transaction():
            await hold(7)
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert undone == [7]


def test_undoing_a_write_frees_the_once_writes_inside_it(guard, run):
    charge = guard.tool(lambda: body(), name="charge", once=True)
    checkout, body = guard.tool(lambda: charge(), undo=lambda: None), Script("charged")
    with suppress(OSError), guard.transaction():
        checkout()
        raise OSError
    assert (checkout(), body.count) == ("charged", 2)


def test_a_write_that_outlasts_its_failed_block_is_undone_when_it_ends(guard, run):
    seats = []

    async def main():
        started, go = asyncio.Event(), asyncio.Event()

        @guard.tool(undo=lambda: seats.pop(), once=True)
        async def hold():
            started.set()
            await go.wait()
            seats.append("12A")

        with suppress(OSError):
            async with guard.transaction():
                task = asyncio.create_task(hold())
                await started.wait()
                raise OSError
        go.set()
        await task
        assert seats == []
        await hold()

    asyncio.run(main())
    assert seats == ["12A"]
