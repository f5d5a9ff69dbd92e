"""Each action happens once, reaches every worker, and leaves one event."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import Script, StoreProxy, elsewhere, fail, misuse, raised, reading, within

import agentguard as ag
from agentguard.controls.controls import Controls
from agentguard.errors import AlreadyDone
from agentguard.stores.base import Delete
from agentguard.stores.events import undelivered

pytestmark = pytest.mark.filterwarnings("ignore:The tool t was called outside a run")

ACME, BOLT = ag.Principal("u1", "acme"), ag.Principal("u2", "bolt")


class Fleet:
    def __init__(self, store, clock):
        self.store, self.clock, self.events = store, clock, []
        self.guard = self.worker()
        self.controls = self.controls_of(None)

    def worker(self, name="shop", **options):
        return ag.Guard(name, store=self.store, clock=self.clock, loops=False, **options)

    def controls_of(self, name):
        return Controls(self.guard._store, self.clock, name, self.events.extend)

    def request(self, guard=None):
        guard = guard or self.guard
        self.pay = guard.tool(lambda: "paid", name="pay", risk="critical")
        error, self.run = within(guard, self.pay)
        return error.request.id

    def overtake_with(self, action):
        """Runs it between the next action's read and its write."""
        StoreProxy(self.guard).before_next = [None, action]


@pytest.fixture
def fleet(store, clock):
    return Fleet(store, clock)


@pytest.fixture
def shared(shared_store, clock):
    return Fleet(shared_store, clock)


def already(action, *args, **kwargs):
    return str(raised(AlreadyDone, action, *args, by="kim", **kwargs))


def test_a_request_says_where_it_came_from(fleet, clock):
    fleet.request()
    filed, first = clock.time(), fleet.run.trace_id
    clock.sleep(5)
    fleet.request()
    (request,) = fleet.controls.waiting()
    assert (request.guard, request.filed_at.timestamp(), request.trace_id) == ("shop", filed, first)


def test_an_answer_is_given_once_even_after_the_call_has_run(fleet):
    request, controls = fleet.request(), fleet.controls
    fleet.overtake_with(lambda: controls.approve(request, by="lee"))
    assert "approved by lee" in already(controls.approve, request)
    assert [call.approved_by for call in controls.approved()] == ["lee"]
    assert within(fleet.guard, fleet.pay)[0] == "paid"
    later = fleet.request()
    for action in (controls.approve, controls.deny):
        assert "approved by lee, and has been used" in already(action, request)
    assert [each.id for each in controls.waiting()] == [later]
    assert [(event.guard, event.by) for event in fleet.events] == [("shop", "lee")]


def test_a_denial_stands(fleet, clock):
    fleet.controls.deny(request := fleet.request(), by="lee")
    assert "denied by lee" in already(fleet.controls.deny, request)
    assert "denied by lee" in already(fleet.controls.approve, request)
    clock.sleep(86_400)
    assert "denied by lee" in already(fleet.controls.approve, request)


def test_one_guards_controls_leave_anothers_alone(shared):
    other = shared.worker("other")
    request = shared.request(other)
    limits = {"budget": ag.Budget(tool_calls=1, per="day"), "breaker": True, "once": True}
    within(other, other.tool(lambda: 1 / 0, name="t", **limits))
    every, own = shared.controls, shared.controls_of("shop")
    assert own.waiting() == own.unknown_writes() == own.breakers() == own.budgets() == []
    assert "other's" in misuse(own.approve, request, by="lee")
    assert "other's" in misuse(own.resolve, every.unknown_writes()[0].id, happened=True, by="lee")
    assert "other's" in misuse(own.reset_budget, every.budgets()[0].id, by="lee")


def test_an_old_answer_does_not_resolve_a_later_attempt(fleet):
    controls, send = fleet.controls, fleet.guard.tool(lambda: 1 / 0, name="send", once=True)
    within(fleet.guard, send)
    (first,) = controls.unknown_writes()
    fleet.overtake_with(lambda: controls.resolve(first.id, happened=False, by="lee"))
    assert "lee" in already(controls.resolve, first.id, happened=True)
    within(fleet.guard, send)
    assert "did not happen" in already(controls.resolve, first.id, happened=False)
    (second,) = controls.unknown_writes()
    assert (second.idempotency_key, second.guard) == (first.idempotency_key, "shop")
    controls.resolve(second.id, happened=True, by="lee")
    assert "already settled" in already(controls.resolve, first.id, happened=False)
    assert [event.detail["happened"] for event in fleet.events] == [False, True]


def test_events_wait_in_the_store_for_whoever_has_the_log(shared):
    Controls(shared.guard._store, shared.clock).approve(shared.request(), by="lee")
    assert [event.action for event in undelivered(shared.controls.client)] == ["approved"]


@pytest.mark.parametrize("wrong", ["", "nothing", "abc-0", "abc-123", "a:b-0"])
def test_a_wrong_id_is_no_repeat(wrong, clock):
    controls = Fleet("memory", clock).controls
    for action in (controls.approve, controls.reset_breaker, controls.reset_budget):
        assert type(raised(ag.ConfigError, action, wrong, by="lee")) is ag.ConfigError


def states(controls):
    return [(each.name, each.state, each.failures) for each in controls.breakers()]


def test_a_breaker_goes_through_its_states_and_is_reset_for_every_worker(shared, clock):
    body, controls = Script(ConnectionError()), shared.controls
    first, second = (reading(shared.worker(), body, breaker=ag.Breaker(2, 60)) for _ in range(2))
    fail(first)
    assert states(controls) == [("t", "closed", 1)]
    fail(second)
    (breaker,) = controls.breakers()
    assert (breaker.guard, breaker.state, breaker.threshold) == ("shop", "open", 2)
    assert breaker.until.timestamp() == clock.time() + 60
    shared.overtake_with(lambda: controls.reset_breaker(breaker.id, by="lee", reason="mended"))
    assert "reset by lee" in already(controls.reset_breaker, breaker.id)
    assert "nothing since lee" in already(controls.reset_breaker, controls.breakers()[0].id)
    fail(first), fail(second)
    assert "reset by lee" in already(controls.reset_breaker, breaker.id)
    clock.sleep(60)
    assert states(controls) == [("t", "half_open", 2)]
    assert [event[2:7] for event in shared.events] == [
        ("shop", "breaker_reset", "t", "lee", "mended")
    ]


def test_a_breaker_that_would_stay_open_for_ever_can_be_listed_and_reset(shared):
    fail(reading(shared.guard, Script(ConnectionError()), breaker=ag.Breaker(1, 999_999_999_999)))
    (breaker,) = shared.controls.breakers()
    assert (breaker.state, breaker.until.year) == ("open", 9999)
    shared.controls.reset_breaker(breaker.id, by="lee")
    assert states(shared.controls) == [("t", "closed", 0)]


@pytest.mark.parametrize("threshold", [1, 2], ids=["a probe", "a call"])
def test_a_failure_that_began_before_the_reset_does_not_count(shared, clock, threshold):
    def body():
        if (found := shared.controls.breakers())[0].failures:
            shared.controls.reset_breaker(found[0].id, by="lee")
        raise ConnectionError

    tool = reading(shared.guard, body, breaker=ag.Breaker(threshold, 60))
    fail(tool), clock.sleep(60), fail(tool)
    assert (states(shared.controls), len(shared.events)) == ([("t", "closed", 0)], 1)


def test_a_reset_also_closes_the_circuit_that_stands_in_during_an_outage(shared, clock):
    worker = shared.worker()
    body = Script(ConnectionError(), ConnectionError(), "ok")
    tool, proxy = reading(worker, body, breaker=ag.Breaker(1, 3600)), StoreProxy(worker)
    proxy.down = True
    fail(tool)
    proxy.down = False
    clock.sleep(3), fail(tool)
    shared.controls.reset_breaker(shared.controls.breakers()[0].id, by="lee")
    assert tool() == "ok"
    proxy.down = True
    assert tool() == "ok"


def spend(guard, tool, who=ACME, session="s"):
    return not isinstance(within(guard, tool, principal=who, session=session)[0], ag.BudgetError)


def test_budgets_are_listed_in_words(fleet):
    budgets = [
        ag.Budget(tool_calls=2, per="hour", scope="tenant"),
        ag.Budget(tool_calls=4, per=90, scope="principal"),
        ag.Budget(tool_calls=5, per="session"),
        ag.Budget(cost=100, per="day", weight=lambda call: 2.5),
        ag.Budget(tool_calls=9),
    ]
    spend(fleet.guard, reading(fleet.guard, Script(1), budget=budgets))
    assert [
        (b.measure, b.scope, b.tenant, b.principal, b.session_id, b.spent, b.limit, b.period)
        for b in fleet.controls.budgets()
    ] == [
        ("tool_calls", "tenant", "acme", None, None, 1, 2, "hour"),
        ("tool_calls", "principal", "acme", "u1", None, 1, 4, "90 s"),
        ("tool_calls", "session", "acme", "u1", "s", 1, 5, "session"),
        ("cost", "global", None, None, None, 2.5, 100, "day"),
    ]


def test_tokens_that_no_call_has_reserved_are_listed_under_the_guard(clock):
    guard = ag.Guard("shop", store="memory", clock=clock, budget=ag.Budget(tokens=9, per="day"))
    with guard.run() as run:
        run.add_usage(10)
    (budget,) = Controls(guard._store, clock).budgets()
    assert (budget.name, budget.tool, budget.spent, budget.is_spent) == ("shop", None, 10, True)


def test_a_reset_frees_one_tenant_and_cannot_be_made_twice(fleet):
    guard, controls = fleet.guard, fleet.controls
    tool = reading(guard, Script(1), budget=ag.Budget(tool_calls=1, per="day", scope="tenant"))
    assert [spend(guard, tool, who) for who in (ACME, BOLT, ACME)] == [True, True, False]
    (acme,) = (each for each in controls.budgets() if each.tenant == "acme")
    controls.reset_budget(acme.id, by="lee")
    assert [spend(guard, tool, who) for who in (ACME, BOLT)] == [True, False]
    assert "reset by lee" in already(controls.reset_budget, acme.id)
    assert not spend(guard, tool)
    (event,) = fleet.events
    assert (event.action, event.detail["tenant"], event.detail["spent"]) == (
        "budget_reset",
        "acme",
        1,
    )


def test_what_was_reserved_before_a_reset_is_not_given_back_after_it(fleet):
    guard, controls = fleet.guard, fleet.controls

    @guard.tool(budget=ag.Budget(cost=10, per="day", weight=lambda call: 10))
    def pay(is_slow: bool = False):
        if is_slow:
            controls.reset_budget(controls.budgets()[0].id, by="lee")
            assert elsewhere(spend, guard, pay)
            raise ag.Refuse("no")

    assert isinstance(within(guard, pay, True)[0], ag.Refuse)
    assert not spend(guard, pay)


def test_what_is_spent_counts_against_a_changed_limit(clock):
    guard = ag.Guard(store="memory", clock=clock)
    tool, controls = reading(guard, Script(1)), Controls(guard._store, clock)
    for limit, admitted, spent in [(2, 2, 2), (3, 1, 3), (1, 0, 3)]:
        guard.tool_policy("t", budget=ag.Budget(tool_calls=limit, per="day"))
        assert sum(spend(guard, tool) for _ in range(4)) == admitted
        assert [(each.spent, each.limit) for each in controls.budgets()] == [(spent, limit)]


def test_a_label_outlasts_its_count_but_is_not_sent_with_every_call(clock):
    guard = ag.Guard(store="memory", clock=clock)
    tool = reading(guard, Script(1), budget=ag.Budget(tool_calls=999, per="minute"))
    sent, transact = [], guard._store.transact
    guard._store.transact = lambda each, now: sent.append(str(each)) or transact(each, now)
    for _ in range(200):
        spend(guard, tool), clock.sleep(1)
    assert len(sent) == 200
    assert sum("label:" in each for each in sent) < 10
    for _ in range(70):
        assert all(each.name == "t" for each in Controls(guard._store, clock).budgets())
        clock.sleep(1)


def test_counters_with_no_label_are_listed_and_get_one_from_the_next_call(shared, monkeypatch):
    def tools(guard):
        daily = ag.Budget(tool_calls=1, per="day")
        down = reading(guard, Script(ConnectionError()), breaker=ag.Breaker(1))
        for tool in (guard.tool(lambda: 1, name="daily", budget=daily), down):
            within(guard, tool)
        guard.flush()

    with monkeypatch.context() as as_released:
        as_released.setattr("agentguard.rules.labels.Labels.due", lambda *_: [])
        tools(shared.worker())
    controls = shared.controls_of("shop")
    assert states(controls) == [(None, "unknown", 1)]
    assert [each.name for each in controls.budgets()] == [None]
    tools(shared.worker())
    assert states(controls) == [("t", "open", 1)]
    assert [(each.name, each.is_spent) for each in controls.budgets()] == [("daily", True)]


def test_a_store_of_the_released_format_can_be_seen_and_changed(tmp_path, clock):
    with closing(sqlite3.connect(tmp_path / "guard.db")) as connection:
        dump = Path(__file__).parents[1] / "data/store_format_1.sql"
        connection.executescript(dump.read_text("utf-8"))
    fleet = Fleet(f"sqlite:///{tmp_path}/guard.db", clock)
    controls, other = fleet.controls, fleet.worker("other")
    (call,) = controls.approved()
    assert (call.tool, call.guard, call.approved_at) == ("risky", None, None)
    assert [each.guard for each in fleet.controls_of("shop").approved()] == ["shop"]
    results = [
        guard.toolset([guard.tool(lambda n: n, name="risky", risk="critical")]).run_approved()
        for guard in (other, fleet.guard)
    ]
    assert [[each.value for each in found] for found in results] == [[], [1]]
    controls.resolve(controls.unknown_writes()[0].id, happened=False, by="lee")
    controls.reset_breaker(controls.breakers()[0].id, by="lee")
    controls.reset_budget(controls.budgets()[0].id, by="lee")
    assert controls.breakers() == controls.budgets() == controls.unknown_writes() == []
    assert [event.guard for event in fleet.events] == [None, None, None]


def test_an_entry_has_only_the_fields_that_released_workers_take(clock):
    fleet = Fleet("memory", clock)
    fleet.controls.approve(fleet.request(), by="lee", reason="fine")
    ((_, entry),) = fleet.controls.client.find("approval:", ("",))
    assert [*json.loads(entry.partition(":")[2])] == [
        *("id", "tool", "arguments", "session_id", "principal", "expires_at", "reason", "covers"),
        "by",
    ]


def test_a_request_with_no_note_is_listed_and_answered(fleet):
    request = fleet.request()
    fleet.controls.client.transact([[Delete(f"request:{request}")]])
    assert [(each.id, each.guard) for each in fleet.controls.waiting()] == [(request, None)]
    fleet.controls_of("shop").approve(request, by="lee")
    assert [event.guard for event in fleet.events] == ["shop"]
