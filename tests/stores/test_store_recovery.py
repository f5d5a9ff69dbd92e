"""No update is lost without a word or applied twice, however a request is interrupted."""

import asyncio
import itertools
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from helpers import Script
from redis_server import Relay

import agentguard as ag
from agentguard.stores import Add, Expect, Get, Put, StoreFailure
from agentguard.stores import client as client_module
from agentguard.stores.client import StoreClient, resend
from agentguard.stores.memory import MemoryStore
from agentguard.stores.urls import open_store

LATER = time.time() + 86_400
ONE_MORE, TOTAL = [[Add("n", 1, LATER)]], [[Add("n", 0, 0)]]


class Faulty(MemoryStore):
    """Raises each of the errors in turn, and then works."""

    def __init__(self, *errors):
        super().__init__()
        self.fail, self.threads = Script(*errors, None), []

    def transact(self, transactions, now):
        self.threads.append(threading.current_thread())
        self.fail()
        return super().transact(transactions, now)

    def scan(self, prefix, now):
        self.threads.append(threading.current_thread())
        self.fail()
        yield from super().scan(prefix, now)


def time_out():
    return StoreFailure("slow", timed_out=True, find_out=lambda: None)


@pytest.fixture
def no_thread(monkeypatch):
    """The backlog's thread is taken to have started, and never gets a turn."""
    monkeypatch.setattr(client_module, "start_thread", lambda *_: True)


@contextmanager
def refusing_writes(server, setting):
    server.client.config_set(setting, 1)
    try:
        yield
    finally:
        server.client.config_set(setting, 0)


def test_a_request_that_another_overtakes_does_not_get_the_others_answer(shared_redis):
    store, numbers = open_store(shared_redis.emptied()), itertools.count()

    class Overtaken:
        def __next__(self):
            number, store._numbers = next(numbers), numbers
            store.transact([[Expect("a", None), Put("a", "first", LATER)]], time.time())
            return number

    store._numbers = Overtaken()
    (outcome,) = store.transact([[Expect("a", None), Put("a", "second", LATER)]], time.time())
    assert outcome == (0, ["first", None])


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"])
def test_the_backlog_waits_while_redis_refuses_writes(own_redis, setting, no_thread):
    client = StoreClient(open_store(own_redis.url), ag.Clock())
    client.transact(TOTAL)
    with refusing_writes(own_redis, setting):
        client.post(ONE_MORE)
        with pytest.raises(ag.StoreError):
            client.transact(ONE_MORE)
    assert client.transact(TOTAL)[0].found == ["1"]


def test_a_receipt_is_asked_for_again_if_redis_refuses_the_question(own_redis, no_thread):
    with Relay(own_redis.port) as relay:
        client = StoreClient(open_store(relay.url), ag.Clock())
        client.transact(TOTAL)
        with relay.hanging_up(), pytest.raises(ag.StoreError):
            client.transact(ONE_MORE, lambda outcomes: [[Add("n", -1, LATER)]] if outcomes else ())
        own_redis.client.execute_command("ACL", "SETUSER", "default", "-@scripting")
        with pytest.raises(ag.StoreError):
            client.transact(TOTAL)
        own_redis.client.execute_command("ACL", "SETUSER", "default", "+@scripting")
        assert client.transact(TOTAL)[0].found == ["0"]


def test_a_process_that_was_frozen_until_its_receipt_expired_sends_nothing_twice(
    shared_redis, no_thread, monkeypatch, caplog
):
    shared_redis.emptied()
    with Relay(shared_redis.port) as relay:
        client = StoreClient(open_store(relay.url), ag.Clock())
        client.transact(TOTAL)
        with relay.hanging_up(), pytest.raises(ag.StoreError):
            client.transact(ONE_MORE, resend(ONE_MORE))
        shared_redis.client.delete(*shared_redis.client.keys("agentguard:receipt:*"))
        thawed = time.time() + 7_201
        monkeypatch.setattr(time, "time", lambda: thawed)
        assert client.transact(TOTAL)[0].found == ["1"]
    assert "agentguard.store_lost" in caplog.text


def test_a_session_may_be_kept_for_ever(store):
    guard, body = ag.Guard(store=store, session_ttl=sys.maxsize), Script("paid")
    pay = guard.tool(lambda: body(), name="pay", once=True)
    with guard.run("s"):
        assert (pay(), pay(), body.count) == ("paid", "paid", 1)


def test_a_list_that_times_out_makes_later_calls_fail_at_once(no_thread):
    client = StoreClient(store := Faulty(time_out()), ag.Clock())
    with pytest.raises(ag.StoreError):
        list(client.find("", ("",)))
    with pytest.raises(ag.StoreError, match="slow"):
        client.transact(TOTAL)
    assert len(store.threads) == 1


def test_a_caller_that_timed_out_on_the_backlog_does_not_wait_again(no_thread, caplog):
    client = StoreClient(open_store(store := Faulty(TimeoutError())), ag.Clock())
    client.post(ONE_MORE)
    with pytest.raises(ag.StoreError):
        client.transact(TOTAL)
    assert len(store.threads) == 1
    assert "agentguard.store_lost updates=1" in caplog.text


def test_the_thread_pauses_between_time_outs_that_come_at_once(monkeypatch):
    pauses = []
    monkeypatch.setattr(
        client_module, "time", SimpleNamespace(monotonic=lambda: 0.0, sleep=pauses.append)
    )
    monkeypatch.setattr(client_module, "start_thread", lambda work, name: work() or True)
    client = StoreClient(Faulty(*(time_out() for _ in range(5))), ag.Clock())
    with pytest.raises(ag.StoreError):
        client.transact(TOTAL)
    assert pauses == [0.1, 0.2, 0.4, 0.5]


def test_a_remedy_that_crashes_holds_up_no_later_request(no_thread, caplog):
    client = StoreClient(Faulty(StoreFailure("down", find_out=lambda: None)), ag.Clock())
    with pytest.raises(ag.StoreError):
        client.transact(ONE_MORE, Script(KeyError()))
    assert client.transact(TOTAL)[0].found == ["0"]
    assert "agentguard.store_lost updates=1 (KeyError)" in caplog.text


def test_an_update_that_is_given_up_for_want_of_an_answer_is_logged(no_thread, caplog):
    client = StoreClient(Faulty(ag.StoreError("unknown")), ag.Clock())
    with pytest.raises(ag.StoreError):
        client.transact(ONE_MORE, resend(ONE_MORE))
    assert client.transact([[Get("a")]])[0].failed is None
    assert "agentguard.store_lost updates=1" in caplog.text


def test_a_backlog_that_is_interrupted_on_its_way_is_logged(no_thread, caplog):
    client = StoreClient(Faulty(KeyboardInterrupt()), ag.Clock())
    client.post(ONE_MORE)
    with pytest.raises(KeyboardInterrupt):
        client.transact(TOTAL)
    assert "agentguard.store_lost updates=1 (KeyboardInterrupt)" in caplog.text


def test_waiting_out_anothers_time_out_is_not_followed_by_one_of_ones_own(no_thread):
    is_sent, may_fail = threading.Event(), threading.Event()

    def hang():
        is_sent.set()
        may_fail.wait()
        raise time_out()

    client = StoreClient(store := Faulty(), ag.Clock())
    store.fail, client.shared = hang, True

    async def cancelled_in_flight():
        task = asyncio.create_task(client.atransact(ONE_MORE, resend(ONE_MORE)))
        await asyncio.to_thread(is_sent.wait)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    asyncio.run(cancelled_in_flight())
    threading.Timer(0.1, may_fail.set).start()
    with pytest.raises(ag.StoreError):
        client.transact(TOTAL)
    assert len(store.threads) == 1


def test_the_thread_holds_no_caller_up_while_it_waits_for_a_stalled_store(no_thread):
    client, were_held = StoreClient(store := Faulty(), ag.Clock()), []
    serving = threading.Thread(target=client._serve)

    def time_out_once():
        were_held.append(client._sending_backlog._lock.locked())
        if len(were_held) == 1:
            serving.start()
            time.sleep(0.1)  # for the thread to queue behind this caller
            raise time_out()

    store.fail = time_out_once
    client.post(ONE_MORE)
    with pytest.raises(ag.StoreError):
        client.transact(TOTAL)
    serving.join()
    assert were_held == [True, False, True]
    assert client.transact(TOTAL)[0].found == ["1"]
