"""Once, checkpoints and transactions, on every store."""

import asyncio
import threading
from contextlib import suppress
from datetime import date
from decimal import Decimal

import pytest
from helpers import Script, seen
from pydantic import BaseModel

import agentguard as ag


class Receipt(BaseModel):
    on: date
    amount: Decimal


RECEIPT = Receipt(on="2027-01-02", amount="9.50")


@pytest.fixture
def guard(store, clock):
    return ag.Guard("test", store=store, clock=clock)


def refunding(guard, body, **options):
    @guard.tool(**{"once": ["order_id"]} | options)
    def refund(order_id: int, amount: float = 1) -> Receipt:
        return body(ag.current_call().idempotency_key)

    return refund


def test_a_repeat_gets_the_first_result_and_the_model_is_told(guard):
    refund = refunding(guard, body := Script(RECEIPT))
    with guard.run("s"):
        refund(1)
    with guard.run("s") as run:
        assert refund(1, 1.0) == RECEIPT
        told = guard.toolset([refund]).dispatch("refund", {"order_id": "1", "amount": 2})
    assert (body.count, told.value, run.usage.tool_calls) == (1, RECEIPT, 0)
    assert 'not run again. That first call had other arguments: {"order_id": 1' in told.content
    assert (seen(run)[0], run.steps[0].outcome) == (("once.repeat", "degraded"), "repeated")


def test_what_is_not_a_repeat(guard):
    refund = refunding(guard, body := Script(RECEIPT), once=True)
    for session, tenant, amount in (("s", "a", 1), ("s", "a", 2), ("t", "a", 1), ("s", "b", 1)):
        with guard.run(session, principal=ag.Principal("u", tenant)):
            refund(1, amount)
    assert len(set(body.calls)) == 4


def test_a_repeat_is_answered_even_with_its_budget_spent(guard, run):
    refund = refunding(guard, Script(RECEIPT), budget=ag.Budget(tool_calls=1))
    assert refund(1) == refund(1)


def test_a_refusal_can_be_tried_again_under_the_same_key(guard, run):
    refund = refunding(guard, body := Script(ag.Refuse("not yet"), RECEIPT))
    with pytest.raises(ag.Refuse):
        refund(1)
    assert (refund(1), body.calls[0]) == (RECEIPT, body.calls[1])


@pytest.mark.parametrize("failure", [ConnectionError(), None, KeyboardInterrupt()])
@pytest.mark.parametrize("happened", [False, True])
def test_an_unknown_outcome_blocks_repeats_until_it_is_resolved(guard, run, failure, happened):
    refund = refunding(guard, body := Script(failure, RECEIPT))
    with suppress(BaseException):
        refund(1)
    with pytest.raises(ag.PolicyError, match="unknown"):
        refund(1)
    (write,) = guard.unknown_writes()
    assert (write.tool, write.arguments["order_id"], (write.id,)) == ("refund", 1, body.calls[0])
    guard.resolve(write.id, happened=happened, result=RECEIPT)
    assert (refund(1), body.count, guard.unknown_writes()) == (RECEIPT, 1 + (not happened), [])
    with pytest.raises(ag.ConfigError, match="no write"):
        guard.resolve(write.id, happened=False)


def test_a_result_that_cannot_be_kept_is_never_faked_and_never_made_again(guard, run):
    tool = guard.tool(lambda: body(), once=True)
    body = Script(threading.Lock())
    tool()
    with pytest.raises(ag.PolicyError, match="not kept"):
        tool()
    assert body.count == 1


def test_concurrent_duplicates_wait_for_the_first(store):
    guard, body = ag.Guard(store=store, loops=False), Script("done")

    @guard.tool(once=True)
    async def send():
        await asyncio.sleep(0.02)
        return body()

    async def main():
        with guard.run("s"):
            return await asyncio.gather(*(send() for _ in range(10)))

    assert (asyncio.run(main()), body.count) == (["done"] * 10, 1)


def test_once_needs_a_session(guard):
    with guard.run(), pytest.raises(ag.ConfigError, match="needs a session"):
        refunding(guard, Script(RECEIPT))(1)


def test_a_resumed_run_goes_on_from_the_call_that_failed(guard):
    poll, send, fetch = Script(1, 2, 3, 4), Script("sent"), Script(OSError(), "page")
    steps = [
        *[guard.tool(lambda: poll(), name="poll", effect="read")] * 2,
        guard.tool(lambda: send(), name="send"),
        guard.tool(lambda: fetch(), name="fetch", effect="read"),
    ]

    def request(name):
        with guard.run("s", checkpoint=name):
            return [step() for step in steps]

    with pytest.raises(OSError):  # noqa: PT011
        request("r1")
    assert (request("r1"), send.count) == ([1, 2, "sent", "page"], 1)
    assert (request("r2"), send.count) == ([3, 4, "sent", "page"], 2)


def test_a_resumed_run_does_not_repeat_a_write_that_may_have_happened(guard):
    send = guard.tool(lambda: Script(TimeoutError())())
    for error in (TimeoutError, ag.PolicyError):
        with guard.run("s", checkpoint="r1"), pytest.raises(error):
            send()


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


def test_a_once_call_inside_itself_is_an_error_and_no_wait():
    guard = ag.Guard(store="memory")

    @guard.tool(once=True)
    def pay() -> None:
        pay()

    with guard.run("s"), pytest.raises(ag.ConfigError, match="inside the very same call"):
        pay()
