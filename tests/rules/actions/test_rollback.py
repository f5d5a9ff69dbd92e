"""Every write of a failed transaction is undone or named, however the block is cut short."""

import asyncio
import threading

import anyio
import pytest
from helpers import seen

import agentguard as ag

UNDONE = ("undo.done", "repaired")


class Seats:
    def __init__(self, store="memory"):
        self.guard = ag.Guard(store=store)
        self.held, self.released = [], []
        self.undoing, self.may_undo, self.all_free = (asyncio.Event() for _ in range(3))

        @self.guard.tool(undo=self.release, once=True)
        async def hold(seat: str) -> None:
            self.held.append(seat)

        self.hold = hold

    async def release(self, seat):
        self.undoing.set()
        await self.may_undo.wait()
        await asyncio.sleep(0)
        self.released.append(seat)

    async def book(self, then):
        async with self.guard.run("s") as self.run, self.guard.transaction():
            for seat in "ABC":
                await self.hold(seat)
            await then()


async def fail():
    raise ConnectionError


async def others_end():
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


async def test_an_anyio_scope_does_not_cancel_the_undoing(store):
    seats = Seats(store)
    seats.may_undo.set()

    async def leave():
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await seats.book(leave)
    await others_end()
    assert (scope.cancelled_caught, seats.released) == (True, [*"CBA"])
    assert seen(seats.run) == [UNDONE] * 3
    await seats.book(lambda: asyncio.sleep(0))
    assert seats.held == [*"ABCABC"], "an undone write can be made again"


@pytest.mark.parametrize("is_anyio", [False, True])
async def test_a_deadline_during_the_rollback_holds_and_the_rollback_goes_on(is_anyio):
    seats, notes = Seats(), []

    async def request():
        with scope:
            try:
                await seats.book(fail)
            except asyncio.CancelledError as error:
                notes.extend(error.__notes__)
                raise

    scope = anyio.CancelScope()
    task = asyncio.create_task(request())
    await seats.undoing.wait()
    (scope if is_anyio else task).cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), seats.released) == (not is_anyio, [])
    assert notes == ["agentguard: hold is still to be undone"] * 3
    seats.may_undo.set()
    await others_end()
    assert (seats.released, seen(seats.run)) == ([*"CBA"], [UNDONE] * 3)


async def test_nested_blocks_are_undone_last_first_though_their_caller_has_left():
    seats = Seats()

    async def inner():
        async with seats.guard.transaction():
            await seats.hold("D")
            await seats.hold("E")
            asyncio.current_task().cancel()
            await asyncio.sleep(0)

    await asyncio.wait([asyncio.create_task(seats.book(inner))])
    seats.may_undo.set()
    await others_end()
    assert seats.released == [*"EDCBA"]


def test_a_loop_that_shuts_down_finishes_the_rollback():
    seats = Seats()

    async def main():
        task = asyncio.create_task(seats.book(fail))
        await seats.undoing.wait()
        task.cancel()
        await asyncio.wait([task])
        asyncio.get_running_loop().call_later(0.01, seats.may_undo.set)

    asyncio.run(main())
    assert seats.released == [*"CBA"]


async def test_cancelling_every_task_names_the_undo_that_it_cut_and_spares_the_rest():
    seats = Seats()
    task = asyncio.create_task(seats.book(fail))
    await seats.undoing.wait()
    for each in asyncio.all_tasks() - {asyncio.current_task()}:
        each.cancel()
    seats.may_undo.set()
    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})
    assert (task.cancelled(), seats.released) == (True, [*"BA"])
    assert seen(seats.run) == [("undo.failed", "warned"), UNDONE, UNDONE]


async def test_an_undo_may_have_a_time_out_of_its_own(guard):
    async def release():
        async with asyncio.timeout(0):
            await asyncio.Event().wait()

    hold = guard.tool(lambda: 1, name="hold", undo=release)
    with pytest.raises(ConnectionError, match="undoing hold raised TimeoutError"):  # noqa: PT012
        async with guard.run(), guard.transaction():
            hold()
            await fail()


def test_ctrl_c_during_a_rollback_names_what_is_left(guard, run):
    def release(seat):
        if seat == "B":
            raise KeyboardInterrupt

    hold = guard.tool(lambda seat: 1, name="hold", undo=release)
    with pytest.raises(KeyboardInterrupt), guard.transaction():  # noqa: PT012
        list(map(hold, "ABC"))
        raise ConnectionError
    assert seen(run) == [UNDONE, ("undo.skipped", "warned"), ("undo.skipped", "warned")]


async def test_a_tool_that_ran_in_a_thread_is_undone_in_one(guard):
    threads = []
    hold = guard.tool(lambda: 1, name="hold", undo=lambda: threads.append(threading.get_ident()))
    with pytest.raises(ConnectionError):  # noqa: PT012
        async with guard.run(), guard.transaction():
            await guard.toolset([hold]).adispatch("hold")
            await fail()
    assert len(set(threads) - {threading.get_ident()}) == 1
