"""A guard on a store that a user wrote."""

import logging
import threading
import time

import pytest
from helpers import Script, seen
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import agentguard as ag
from agentguard import stores
from agentguard.stores import Get, Outcome, Put, Store, StoreFailure, apply_transaction


class DriverError(Exception):
    pass


class ReadTimeout(DriverError):
    pass


class Table(dict):
    def get(self, key, now):
        value, until = super().get(key, (None, now))
        return value if now < until else None

    def put(self, key, value, until):
        self[key] = value, until

    def delete(self, key):
        self.pop(key, None)


class Mine:
    """Raises ``error`` while it is set. ``lose_answer`` makes the next request raise afterwards."""

    def __init__(self):
        self.table, self.lock = Table(), threading.Lock()
        self.error = self.lose_answer = None
        self.threads = []

    def transact(self, transactions, now):
        self.threads.append(threading.current_thread())
        if self.error:
            raise self.error
        with self.lock:
            outcomes = [apply_transaction(self.table, each, now) for each in transactions]
            lose_answer, self.lose_answer = self.lose_answer, None
        if lose_answer:
            raise lose_answer(outcomes)
        return outcomes

    def scan(self, prefix, now):
        self.threads.append(threading.current_thread())
        if self.error:
            raise self.error
        for key in list(self.table):
            if key.startswith(prefix) and (value := self.table.get(key, now)) is not None:
                yield key, value

    def find(self, query):
        raise AssertionError("this is not the find of a Store")


@pytest.fixture
def mine():
    store = Mine()
    yield store
    store.error = None  # so that a guard's thread stops waiting for it


def tool_on(store, body, decorate=lambda decorator: decorator, **options):
    """Gives a guard, and a function that calls its tool and gives the result and the run."""
    guard = ag.Guard(store=store, **options.pop("guard", {}))
    tool = decorate(guard.tool(name="pay", **options))(lambda: body())

    def call():
        with guard.run("s") as run:
            try:
                return tool(), run
            except ag.GuardError as error:
                return error, run

    return guard, call


def wait_for_store(guard):
    while True:
        try:
            return guard.pending_approvals()
        except ag.StoreError:
            time.sleep(0.01)


def test_no_name_goes_public_by_accident():
    exposed = {name for name, value in vars(stores).items() if type(value) is not type(stores)}
    assert {name for name in exposed if not name.startswith("_")} == set(stores.__all__)


def test_guards_share_approvals_and_once_writes_through_an_object_with_two_methods(mine, either):
    body = Script("paid")
    _, call = tool_on(mine, body, either, risk="dangerous", once=True)
    assert isinstance(call()[0], ag.ApprovalRequired)
    other = ag.Guard(store=mine)
    other.approve(other.pending_approvals()[0].id, by="ops")
    assert (call()[0], call()[0], body.count) == ("paid", "paid", 1)


@pytest.mark.parametrize("shared", [True, False])
async def test_async_callers_use_a_thread_unless_the_store_is_not_shared(mine, shared):
    mine.shared = shared
    guard = ag.Guard(store=mine)

    @guard.tool(once=True)
    async def pay():
        return "paid"

    with guard.run("s"):
        assert await pay() == "paid"
    assert {each is threading.current_thread() for each in mine.threads} == {not shared}


def test_a_subclass_may_filter_for_itself_and_hears_of_lasting_use():
    heard = []

    class Subclass(Mine, Store):
        def find(self, prefix, starts, now):
            heard.append(starts)
            return iter(())

        def note_lasting_use(self):
            heard.append("lasting")

    guard, call = tool_on(Subclass(), Script("paid"), once=True)
    assert (call()[0], guard.pending_approvals()) == ("paid", [])
    assert heard == ["lasting", ("pending:",)]


class OnlyTransacts(Store):
    def transact(self, transactions, now): ...


class OnlyScans:
    def scan(self, prefix, now): ...


class Async(OnlyScans):
    async def transact(self, transactions, now): ...


class Timeless(OnlyScans):
    def transact(self, transactions): ...


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (Mine, r"not a class. Write Mine\(...\)"),
        (OnlyTransacts(), r"scan\(prefix, now\), and OnlyTransacts has none"),
        (OnlyScans(), r"transact\(transactions, now\), and OnlyScans has none"),
        (Async(), "Async's is async"),
        (Timeless(), "Timeless's takes other arguments"),
        ({"password": "hunter2"}, "or an object with the methods transact and scan$"),
    ],
)
def test_what_is_no_store_is_refused_where_it_is_written(given, says):
    with pytest.raises(ag.ConfigError, match=says):
        ag.Guard(store=given)


@pytest.mark.parametrize("kind", [ConnectionError, DriverError, TimeoutError, ag.StoreError])
def test_any_exception_is_an_outage_and_not_the_tools_failure(mine, either, kind):
    body = Script("paid")
    guard, write = tool_on(mine, body, either, once=True)
    _, read = tool_on(mine, Script("read"), either, effect="read", breaker=ag.Breaker(1))
    mine.error = kind("down")
    refusal, run = write()
    assert (type(refusal), body.count) == (ag.PolicyError, 0)
    assert seen(run) == [("store.unavailable", "blocked")]
    assert [read()[0], read()[0]] == ["read", "read"]
    for ask in (guard.pending_approvals, lambda: guard.approve("id", by="ops")):
        with pytest.raises(ag.StoreError, match="Mine"):
            ask()
    mine.error = None
    wait_for_store(guard)
    assert (write()[0], body.count) == ("paid", 1)


def test_a_call_that_has_run_keeps_its_result(mine):
    _, call = tool_on(mine, lambda: setattr(mine, "error", DriverError()) or "paid", once=True)
    result, run = call()
    assert (result, seen(run)) == ("paid", [("store.unavailable", "warned")])


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (TimeoutError(), 1),
        (ReadTimeout(), 1),
        (StoreFailure("slow", timed_out=True, find_out=lambda: None), 1),
        (ConnectionError(), 5),
    ],
)
def test_after_a_time_out_callers_leave_the_store_to_a_thread(mine, error, tries):
    _, call = tool_on(mine, Script("paid"), once=True)
    mine.error = error
    assert {call()[0].violation.rule for _ in range(5)} == {"store.unavailable"}
    assert mine.threads.count(threading.current_thread()) == tries


def test_a_claim_is_given_back_if_the_store_can_find_out_what_came_of_it(mine):
    guard, call = tool_on(mine, Script("paid"), once=True)
    mine.lose_answer = lambda outcomes: StoreFailure(
        "lost", find_out=Script(TimeoutError(), outcomes)
    )
    assert call()[0].violation.rule == "store.unavailable"
    assert (guard.flush(), mine.table) == (True, {})
    wait_for_store(guard)
    assert call()[0] == "paid"


@pytest.mark.parametrize(
    "error", [TimeoutError(), StoreFailure("lost", find_out=Script(KeyError()))]
)
def test_an_update_is_not_sent_again_if_nothing_says_whether_it_was_applied(mine, error):
    guard = ag.Guard(store=mine, budget=ag.Budget(tokens=100, per="day"))
    mine.lose_answer = lambda _: error
    with guard.run() as run:
        run.add_usage(60)
    assert guard.flush()
    wait_for_store(guard)
    assert guard.decision(lambda: "hi")() == "hi"
    with guard.run() as run:
        run.add_usage(40)
    with pytest.raises(ag.BudgetError):
        guard.decision(lambda: "hi")()


def test_the_backlog_outlasts_an_outage_that_is_known(mine):
    client = ag.Guard(store=mine)._client
    mine.error = ConnectionError()
    with pytest.raises(ag.StoreError):
        client.transact([[Get("a")]])
    client.post([[Put("a", "kept", time.time() + 3600)]])
    with pytest.raises(ag.StoreError):
        client.transact([[Get("a")]])
    mine.error = None
    assert client.transact([[Get("a")]])[0].found == ["kept"]


@pytest.mark.parametrize(
    "answer",
    [None, [], [(None, [None] * 3)], [Outcome(None, [])], [Outcome(-1, [None] * 3)]],
)
def test_a_malformed_answer_lets_nothing_run(mine, answer):
    mine.transact = lambda transactions, now: answer
    refusal, _ = tool_on(mine, body := Script("paid"), once=True)[1]()
    assert "an Outcome for each transaction" in str(refusal)
    assert body.count == 0


@pytest.mark.parametrize(
    "error",
    [
        DriverError("the login of app with hunter2 failed"),
        ag.StoreError("no answer from postgres://app:hunter2@db/guard"),
        StoreFailure("no answer from host=db password=hunter2", find_out=lambda: None),
    ],
)
def test_no_message_holds_a_password(mine, error, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    (provider := TracerProvider()).add_span_processor(
        SimpleSpanProcessor(spans := InMemorySpanExporter())
    )
    guard, call = tool_on(mine, Script("paid"), once=True, guard={"tracer_provider": provider})
    mine.error = error
    refusal, run = call()
    with pytest.raises(ag.StoreError) as caught:
        guard.unknown_writes()
    said = [refusal, run.violations, caught.value, caplog.text, capsys.readouterr()]
    said += [span.to_json() for span in spans.get_finished_spans()]
    assert "Mine: " in str(refusal)
    assert "hunter2" not in " ".join(map(str, said))
    assert caught.value.__cause__ is error
