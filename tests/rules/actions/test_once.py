"""Once-only writes and resumed runs, on every store."""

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


def test_a_once_call_inside_itself_is_an_error_and_no_wait():
    guard = ag.Guard(store="memory")

    @guard.tool(once=True)
    def pay() -> None:
        pay()

    with guard.run("s"), pytest.raises(ag.ConfigError, match="inside the very same call"):
        pay()
