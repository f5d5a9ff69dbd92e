"""A store that stalls, loses an answer or is locked. Nothing here is timed: a wrong wait hangs."""

import asyncio
import sqlite3
import sys
import threading
import time
from contextlib import closing

import anyio
import httpx
import pytest
from helpers import Script, run_python, seen, serving
from redis_server import Relay

import agentguard as ag
from agentguard.service import create_app
from agentguard.stores.base import Put
from agentguard.stores.urls import open_store
from agentguard.testing import FakeClock

IMPATIENT, PATIENT = "?socket_timeout=0.5", "?socket_timeout=1000"


@pytest.fixture
def relay(shared_redis):
    shared_redis.emptied()
    with Relay(shared_redis.port) as relay:
        yield relay


def dispatch(guard, tool, **arguments):
    with guard.run("s"):
        tools = guard.toolset([tool])
        return tools.dispatch(tools.schemas("anthropic")[0]["name"], arguments)


def refund_of(guard, **options):
    body = Script("refunded")

    @guard.tool(**{"risk": "dangerous", "budget": ag.Budget(tool_calls=1, per="day")} | options)
    def refund(order: int = 1):
        return body()

    return refund, body


def once_it_answers(guard):
    """After a time-out, a thread waits for the store."""
    while True:
        try:
            return guard.pending_approvals()
        except ag.StoreError:
            time.sleep(0.01)


@pytest.mark.parametrize("scope", [asyncio.timeout, anyio.fail_after])
async def test_a_deadline_holds_while_the_store_stalls_and_the_claim_is_given_back(
    own_redis, scope
):
    guard = ag.Guard(store=own_redis.url + PATIENT)
    refund, body = refund_of(guard, once=True)
    tools = guard.toolset([refund])
    guard.approve(dispatch(guard, refund).approval.id, by="ops")

    async def call():
        async with guard.run("s"):
            return await tools.adispatch("refund", {})

    async def cut_short():
        if scope is asyncio.timeout:
            async with scope(0.2):
                await call()
        else:
            with scope(0.2):
                await call()

    with own_redis.paused():
        outcomes = await asyncio.gather(*(cut_short() for _ in range(40)), return_exceptions=True)
    assert ({type(each) for each in outcomes}, body.count) == ({TimeoutError}, 0)
    assert guard.unknown_writes() == []
    assert ((await call()).value, body.count) == ("refunded", 1)


def test_after_one_time_out_no_call_waits_for_the_store(relay):
    guard = ag.Guard(store=relay.url + IMPATIENT, loops=False, clock=(clock := FakeClock()))
    pay = guard.tool(lambda n: n, name="pay", once=True)
    look = guard.tool(lambda n: n, name="look", effect="read", breaker=True)
    with relay.holding():
        for n in range(2_000):  # which would take longer than a test may
            clock.advance(10)
            assert dispatch(guard, pay, n=n).violation.rule == "store.unavailable"
            assert dispatch(guard, look, n=n).value == n
        with pytest.raises(ag.StoreError):
            guard.pending_approvals()
    once_it_answers(guard)
    assert dispatch(guard, pay, n=0).value == 0


@pytest.mark.parametrize("options", [{"once": True}, {"approve_for": 2}, {"risk": "critical"}])
@pytest.mark.parametrize("fault", ["holding", "losing_answers", "hanging_up"])
def test_a_call_that_is_told_it_did_not_run_has_used_nothing_up(relay, options, fault):
    guard = ag.Guard(store=relay.url + IMPATIENT)
    refund, body = refund_of(guard, **options)
    guard.approve(dispatch(guard, refund).approval.id, by="ann")
    with getattr(relay, fault)():
        assert "was not run" in dispatch(guard, refund).content
    assert (once_it_answers(guard), guard.flush(), guard.unknown_writes()) == ([], True, [])
    result = dispatch(guard, refund)
    assert (result.value, body.count) == ("refunded", 1)
    assert result.violation.message == "refund was approved by ann"


def test_a_request_that_arrives_after_it_was_given_up_is_not_applied(relay):
    guard = ag.Guard(store=relay.url + IMPATIENT)
    refund, body = refund_of(guard, once=True, risk="safe")
    guard.pending_approvals()
    with relay.delaying_one():
        assert not dispatch(guard, refund).ok
        assert guard.flush()
    once_it_answers(guard)
    assert (dispatch(guard, refund).value, body.count) == ("refunded", 1)


def test_a_use_of_a_grant_is_given_back_too(relay):
    guard = ag.Guard(store=relay.url + IMPATIENT)
    refund, _ = refund_of(guard, approve_for=2, budget=None)
    guard.approve(dispatch(guard, refund).approval.id, by="ann")
    assert dispatch(guard, refund).ok
    with relay.losing_answers():
        assert not dispatch(guard, refund, order=2).ok
    once_it_answers(guard)
    assert [dispatch(guard, refund, order=n).ok for n in (2, 3)] == [True, False]


def test_a_probe_whose_answer_is_lost_is_handed_back(relay):
    guard = ag.Guard(store=relay.url + IMPATIENT, clock=(clock := FakeClock(time.time())))
    body = Script(ConnectionError(), "up")
    look = guard.tool(
        lambda: body(), name="look", breaker=ag.Breaker(1, 60), once=True, effect="read"
    )
    dispatch(guard, look)
    clock.advance(60)
    with relay.losing_answers(after=1):
        assert dispatch(guard, look).violation.rule == "store.unavailable"
    once_it_answers(guard)
    assert dispatch(guard, look).value == "up"


@pytest.mark.parametrize("fault", ["holding", "losing_answers"])
def test_what_a_call_settles_during_a_stall_is_applied_once(relay, fault):
    guard = ag.Guard(store=relay.url + IMPATIENT, budget=ag.Budget(tokens=100, per="day"))
    stall, stalls = getattr(relay, fault)(), iter([True, False, False])

    @guard.decision
    def think():
        if next(stalls):
            stall.__enter__()
        return {"choices": [{"message": {"content": "hi"}}], "usage": {"prompt_tokens": 60}}

    with guard.run() as run:
        think()
    stall.__exit__(None, None, None)
    assert seen(run) == [("store.unavailable", "warned")]
    once_it_answers(guard)
    think()
    with pytest.raises(ag.BudgetError):
        think()


def test_a_process_that_exits_gives_its_claims_back_first(relay):
    guard = ag.Guard(store=relay.url)
    refund, _ = refund_of(guard)
    guard.approve(dispatch(guard, refund).approval.id, by="ann")
    program = f"""if True:
        import asyncio, agentguard as ag
        guard = ag.Guard(store={relay.url!r})

        @guard.tool(risk="dangerous", budget=ag.Budget(tool_calls=1, per="day"))
        async def refund(order: int = 1): print("ran")

        async def main():
            with guard.run("s"):
                task = asyncio.create_task(refund())
                await asyncio.sleep(0)
                __import__("time").sleep(0.5)  # its claim is made, and it has not heard so
                task.cancel()
        asyncio.run(main())
    """
    assert run_python("-c", program) == ""
    assert dispatch(guard, refund).value == "refunded"


@pytest.mark.parametrize("options", [{"once": True}, {"approve_for": 2}])
def test_a_locked_audit_file_uses_up_no_approval(store, tmp_path, options):
    guard = ag.Guard(store=store, audit=tmp_path / "audit.db")
    refund, body = refund_of(guard, **options | {"budget": None})
    guard.approve(dispatch(guard, refund).approval.id, by="ann")
    assert guard.flush()
    with closing(sqlite3.connect(tmp_path / "audit.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert dispatch(guard, refund).violation.rule == "audit.unavailable"
    assert dispatch(guard, refund, order=2).approval is not None
    assert (dispatch(guard, refund).value, body.count) == ("refunded", 1)


async def test_usage_that_is_added_on_an_event_loop_does_not_wait_for_the_store(own_redis):
    guard = ag.Guard(store=own_redis.url + PATIENT, budget=ag.Budget(tokens=5, per="day"))
    with own_redis.paused(), guard.run() as run:
        run.add_usage(5)
    with pytest.raises(ag.BudgetError):
        guard.decision(lambda: "hi")()


async def test_a_sync_stream_that_is_closed_on_an_event_loop_does_not_wait_either(own_redis):
    guard = ag.Guard(store=own_redis.url + PATIENT, budget=ag.Budget(tokens=5, per="day"))
    think = guard.decision(lambda: (yield "hi"))
    next(stream := think())
    with own_redis.paused():
        stream.close()
    assert list(think()) == ["hi"]


def ask(url, **question):
    about = {"run_id": "r", "session_id": "s", "name": "refund"}
    return httpx.post(f"{url}/v1/tool-call", json=about | question, timeout=None)


@pytest.mark.parametrize("fault", ["holding", "losing_answers"])
def test_a_service_run_is_free_as_soon_as_the_store_answers_again(relay, fault):
    guard = ag.Guard(store=relay.url + IMPATIENT, clock=FakeClock(time.time()))
    with serving(create_app(guard)) as url:
        ask(url)
        with getattr(relay, fault)():
            assert ask(url).status_code == 503
        once_it_answers(guard)
        assert ask(url).json()["allowed"]


def test_a_verdict_stands_if_its_run_cannot_be_saved_until_later(relay):
    clock = FakeClock(time.time())
    guard = ag.Guard(store=relay.url + IMPATIENT, clock=clock, budget=ag.Budget(tool_calls=1))
    stall = relay.holding()
    guard.tool_policy("refund", effect="read", before=lambda call: stall.__enter__() and None)
    with serving(create_app(guard)) as url:
        assert ask(url).json()["allowed"]
        clock.advance(60)
        stall.__exit__(None, None, None)
        once_it_answers(guard)
        assert ask(url, name="other").json()["error"] == "BudgetError"


def test_a_slow_verdict_keeps_its_run_and_a_dead_workers_is_soon_free(shared_store):
    inside, go_on, order = threading.Event(), threading.Event(), []
    slow, other = ag.Guard(store=shared_store), ag.Guard(store=shared_store)
    slow.tool_policy("*", before=lambda call: (inside.set(), go_on.wait(), order.append(1))[2])
    other.tool_policy("*", before=lambda call: order.append(2))
    later = ag.Guard(store=shared_store, clock=(clock := FakeClock(time.time())))
    with serving(create_app(slow)) as first, serving(create_app(other)) as second:
        (asking := threading.Thread(target=ask, args=[first])).start()
        inside.wait()
        threading.Timer(4, go_on.set).start()
        assert (ask(second).status_code, order) == (200, [1, 2])
        asking.join()

        inside.clear(), go_on.clear()
        (asking := threading.Thread(target=ask, args=[first])).start()
        inside.wait()
        clock.advance(time.time() + 4 - clock.time())  # as if its worker had died 4 s ago
        with serving(create_app(later)) as third:
            assert ask(third).status_code == 200
        go_on.set()
        asking.join()


@pytest.mark.parametrize("when_redeployed", [0, 3])
def test_an_open_breaker_follows_the_cool_down_of_the_new_release(shared_store, when_redeployed):
    clock, body = FakeClock(time.time()), Script(ConnectionError(), "up")

    def call(cooldown):
        guard = ag.Guard(store=shared_store, clock=clock)
        breaker = ag.Breaker(1, cooldown)
        return dispatch(guard, guard.tool(lambda: body(), name="t", effect="read", breaker=breaker))

    call(3600)
    clock.advance(when_redeployed)
    assert f"for {3600 - when_redeployed} s" in call(3600).content
    assert f"for {10 - when_redeployed} s" in call(10).content
    clock.advance(10 - when_redeployed)
    assert call(10).value == "up"


def test_a_breaker_in_memory_follows_a_new_policy_too(guard, clock):
    body = Script(ConnectionError(), "up")
    tool = guard.tool(lambda: body(), name="t", effect="read")
    guard.tool_policy("t", breaker=ag.Breaker(1, 3600))
    dispatch(guard, tool)
    guard.tool_policy("t", breaker=ag.Breaker(1, 10))
    clock.advance(10)
    assert dispatch(guard, tool).value == "up"


def test_the_lists_find_their_few_among_many_finished_writes(shared_store):
    guard = ag.Guard(store=shared_store, loops=False)
    pay = guard.tool(lambda n: 1 / (n % 70), name="pay", once=True)
    for n in range(250):
        dispatch(guard, pay, n=n)
    assert [write.arguments["n"] for write in guard.unknown_writes()] == [0, 70, 140, 210]


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("redis://:hunter2@127.0.0.1/0?timout=5", "unknown option, 'timout'"),
        ("redis://:hunter2@127.0.0.1/0?socket_timeout=soon", "bad value for 'socket_timeout'"),
        ("redis://:hunter2@127.0.0.1:port/0", "looks like redis://"),
        ("sqlite:///g.db?timeout=5", "takes no options. Leave out '?timeout=5'"),
    ],
)
def test_a_wrong_option_in_a_url_is_refused_where_it_is_written(url, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ag.ConfigError) as caught:
        ag.Guard(store=url)
    assert says in str(caught.value)
    assert ("hunter2" in str(caught.value), [*tmp_path.iterdir()]) == (False, [])


@pytest.mark.skipif(sys.platform == "win32", reason="no file there has such a name")
def test_a_file_that_was_named_with_an_option_stays_in_use(tmp_path):
    guard = ag.Guard(store=f"sqlite:///{tmp_path}/g.db")
    dispatch(guard, refund_of(guard, once=True, risk="safe")[0])
    with closing(sqlite3.connect(tmp_path / "g.db")) as connection:
        connection.execute("VACUUM INTO ?", [f"{tmp_path}/g.db?timeout=5"])
    with pytest.warns(UserWarning, match="the store is the file named"):
        guard = ag.Guard(store=f"sqlite:///{tmp_path}/g.db?timeout=5")
    refund, body = refund_of(guard, once=True, risk="safe")
    assert (dispatch(guard, refund).value, body.count) == ("refunded", 0)


def test_a_search_of_redis_takes_few_requests_and_misses_no_page(own_redis):
    store, now = open_store(own_redis.url), 1000.0
    puts = [Put(f"a*:{n:04}", "done" if n % 500 else "open", now + 600) for n in range(3000)]
    store.transact([[*puts, Put("ab:0", "open", now + 600)]], now)
    own_redis.client.config_resetstat()
    found = [key for key, _ in store.find("a*:", ("open",), now)]
    assert found == [f"a*:{n:04}" for n in range(0, 3000, 500)]
    assert own_redis.client.info("commandstats")["cmdstat_eval"]["calls"] <= 5
