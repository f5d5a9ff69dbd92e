"""Filters, pages, events and the overview, in each database."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import agentguard as ag
from agentguard.audit.connections import event_recorder
from agentguard.audit.overview import guards, overview
from agentguard.audit.reader import Filter, open_log
from agentguard.stores.events import new_event
from agentguard.testing import FakeClock

START = FakeClock().time()
ODD = "100%_'?; --你"


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def shop(request, tmp_path_factory):
    """Six runs, 100 s apart. Run n takes n + 1 seconds, and the odd ones have a failed call."""
    location, clock, traces = tmp_path_factory.mktemp("shop") / "audit.db", FakeClock(), []
    if request.param == "postgres":
        location = request.getfixturevalue("shared_postgres").new_database()
    for number, tenant in enumerate(["north", "north", "south", "south", ODD, "north"]):
        guard = ag.Guard("sales" if number == 2 else "support", audit=location, clock=clock)
        name = "refund" if number == 3 else "get_order"
        tools = guard.toolset([guard.tool(lambda n: 1 / n, name=name, effect="read")])
        with guard.run(f"s{number}", principal=ag.Principal(f"u{number % 3}", tenant)) as run:
            tools.dispatch(name, {"n": 1 - number % 2})
            run.add_usage(100, 10)
            with guard.run() if number == 0 else nullcontext():
                clock.advance(number + 1)
        clock.advance(99 - number)
        traces.append(run.trace_id)
        assert guard.flush()
    event_recorder(location)(
        [
            new_event(START + 1, "support", "approved", "refund", "li", trace_id=traces[3]),
            new_event(START + 2, "sales", "budget_reset", "cost", "wu", tenant="north"),
            new_event(START + 3, None, "denied", "pay", "li", "不\0行", session_id="s1"),
        ]
    )
    with open_log(location) as log:
        log.ids = traces
        yield log


def sessions(runs):
    return " ".join(run["session_id"] for run in runs if run["parent"] is None)


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ({"tenant": "south"}, "s3 s2"),
        ({"tenant": ODD}, "s4"),
        ({"principal": "u1"}, "s4 s1"),
        ({"guard": "sales"}, "s2"),
        ({"tenant": "north", "outcome": "degraded"}, "s5 s1"),
        ({"tool": "ref*", "rule": "tool.*"}, "s3"),
        ({"tool": "get_order", "until": START + 150}, "s1 s0"),
        ({"text": " s4 "}, "s4"),
        ({"text": "u2"}, "s5 s2"),
        ({"text": ODD}, "s4"),
        ({"text": "refund"}, "s3"),
        ({"text": "tool.error", "tenant": "north"}, "s5 s1"),
        ({"text": "%"}, ""),
        ({"text": "\0\ud800"}, ""),
    ],
)
def test_runs_are_filtered(shop, wanted, found):
    assert sessions(shop.runs(Filter(**wanted), 9)) == found


def test_a_search_finds_a_trace_by_its_start(shop):
    for text in (shop.ids[2][:8].upper(), f"00-{shop.ids[2]}-{1:016x}-01"):
        (run,) = shop.runs(Filter(text=text), 9)
        assert (run["session_id"], run["tools"], run["rules"]) == ("s2", ["get_order"], [])


def test_pages_miss_no_run_and_repeat_none(audit_location, clock):
    guard = ag.Guard(audit=audit_location, clock=clock)
    for number in range(9):
        with guard.run(f"s{number}"):
            clock.advance(3e-7 * (number % 2))  # ties, and less than a record's time can show
    assert guard.flush()
    with open_log(audit_location) as log:
        pages = [log.runs(Filter(), 2)]
        while page := log.runs(Filter(), 2, before=pages[-1][-1]):
            pages.append(page)
        assert [run for page in pages for run in page] == log.runs(Filter(), 99)
        assert (len(pages), log.runs(Filter(), 2, before="gone")) == (5, [])


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ({}, "pay cost refund"),
        ({"since": START + 2, "until": START + 3}, "cost"),
        ({"guard": "support"}, "pay refund"),
        ({"tenant": "north"}, "cost"),
        ({"tenant": "south"}, "refund"),
        ({"principal": "u0"}, "refund"),
        ({"session": "s1"}, "pay"),
        ({"tool": "re*"}, "refund"),
        ({"outcome": "degraded"}, "refund"),
        ({"outcome": "ok"}, ""),
        ({"text": "li"}, "pay refund"),
    ],
)
def test_events_are_filtered(shop, wanted, found):
    assert " ".join(event["target"] for event in shop.events(Filter(**wanted), 9)) == found


def test_the_overview_adds_up_each_period(shop):
    found = overview(shop, Filter(START, START + 800), 4)
    assert [(each.start - START, each.outcomes, each.p50, each.p95) for each in found.buckets] == [
        (0, {"ok": 1, "degraded": 1}, 1, 2),
        (200, {"ok": 1, "degraded": 1}, 3, 4),
        (400, {"ok": 1, "degraded": 1}, 5, 6),
        (600, {}, None, None),
    ]
    assert [each.violations for each in found.buckets] == [{"tool.error": 1}] * 3 + [{}]
    assert (found.total.runs, found.total.tokens, found.total.p50) == (6, 660, 3)
    assert found.top_rules == [("tool.error", 3)]
    assert found.failing_tools == [("get_order", 2), ("refund", 1)]
    assert guards(shop) == ["sales", "support"]


def test_the_overview_follows_the_filter(shop):
    found = overview(shop, Filter(tenant="south", outcome="degraded"), 2)
    assert (found.total.outcomes, found.failing_tools) == ({"degraded": 1}, [("refund", 1)])
    assert overview(shop, Filter(START + 5, START), 2).total.runs == 0


def test_an_empty_log_has_an_empty_overview(audit_location):
    ag.Guard(audit=audit_location)
    with open_log(audit_location) as log:
        assert ([each.runs for each in overview(log, Filter(), 2).buckets], guards(log)) == (
            [0, 0],
            [],
        )


def test_an_event_is_recorded_once(audit_location):
    event = new_event(START, "shop", "approved", "pay", "li", "fine", request="r1")
    ag.Guard(audit=audit_location)._config.audit.record_events([event, event])
    with open_log(audit_location) as log:
        log.record_events([event._replace(by="someone else")])
        (kept,) = log.events(Filter(), 9)
    assert (kept["by"], kept["reason"], kept["detail"]) == ("li", "fine", {"request": "r1"})


def test_of_several_who_mark_a_false_alarm_at_once_one_changes_it(audit_location):
    guard = ag.Guard("shop", audit=audit_location)
    with guard.run("s1") as run:
        guard.tool(lambda: 1, risk="warning")()
    assert guard.flush()

    def mark(by):
        with open_log(audit_location) as log:
            return log.mark(run.trace_id, True, None, by)

    with ThreadPoolExecutor(4) as pool:
        changed = dict(zip("abcd", pool.map(mark, "abcd"), strict=True))
    with open_log(audit_location) as log:
        (event,) = log.trace(run.trace_id)["events"]
    assert (sum(changed.values()), changed[event["by"]]) == (1, 1)
    assert (event["action"], event["target"], event["guard"]) == (
        "false_alarm",
        "risk.warning",
        "shop",
    )


def test_a_decision_shows_in_each_trace_that_waited_for_it_or_used_it(audit_location, clock):
    guard = ag.Guard(audit=audit_location, store="memory", clock=clock)
    tools = guard.toolset([guard.tool(lambda: 1, name="pay", risk="dangerous")])

    def turn(tenant, *, pays=True):
        clock.advance(1)
        with guard.run("s1", principal=ag.Principal("u", tenant)) as run:
            _ = pays and tools.dispatch("pay", {})
        return run.trace_id

    north = [turn("north"), turn("north")]
    south = [turn("south")]
    requests = {each.principal.tenant: each.id for each in guard.pending_approvals()}
    guard.approve(*requests.values(), by="li")
    north.append(turn("north"))
    south.append(turn("south"))
    idle = turn("north", pays=False)
    assert guard.flush()
    with open_log(audit_location) as log:
        shown = [
            [event["detail"]["request"] for event in log.trace(each)["events"]]
            for each in (*north, *south, idle)
        ]
    assert shown == [[requests["north"]]] * 3 + [[requests["south"]]] * 2 + [[]]
