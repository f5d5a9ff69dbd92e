import time

import pytest

from agentguard.audit.reader import open_log
from agentguard.console import formats
from agentguard.console.charts import Period, Series, bars, lines
from agentguard.console.ranges import RANGES
from agentguard.testing import FakeClock

FINE, BROKEN = ("get_order", {"order_id": 7}), ("get_order", {"order_id": -1})
PERIODS = [Period(str(n), str(n), "/") for n in range(4)]


@pytest.fixture
def zone(monkeypatch):
    def move_to(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield move_to
    monkeypatch.undo()
    time.tzset()


def test_a_quiet_agent_needs_no_attention(lead):
    text = lead.open("/").text
    assert "Nothing needs attention" in text
    assert "No runs in the last 24 hours" in text


def test_the_figures_count_the_runs_in_the_chosen_range(make_shop, console, audit_location):
    make_shop(db=audit_location, clock=FakeClock(time.time() - 3 * 86_400)).ask(FINE)
    shop = make_shop(db=audit_location)
    shop.ask(FINE), shop.ask(FINE), shop.ask(FINE, then=KeyError()), shop.ask(BROKEN)
    lead = console(db=audit_location)
    page = lead.open("/")
    for figure in ("Runs 4 50% went well", "Failed 1 25%", "Degraded 1 25%", "1 run failed"):
        assert figure in page.text
    assert "Runs 5 60% went well" in lead.open("/?range=7d").text
    described = [a["aria-label"] for _, a in page.tags if a.get("role") == "img"]
    assert (len(described), described[0]) == (4, "Runs and failures. 4 runs, of which 1 failed.")
    periods = set(page.links_to("/runs?since="))
    assert len(periods) == 24
    assert sum(len(lead.open(link).links_to("/runs/")) for link in sorted(periods)[-2:]) == 4


def test_spend_is_in_money_if_anything_was_priced(lead, shop):
    for cost, says in ((None, "Spend 1.5k tokens"), (0.25, "Spend 0.25 for 3k tokens")):
        with shop.guard.run() as run:
            run.add_usage(1_000, 500, cost=cost)
        shop.guard.flush()
        assert says in lead.open("/").text


def test_what_waits_for_a_person_is_at_the_top(make_shop, console):
    shop = make_shop(clock=FakeClock(time.time() - 600))
    shop.guard.approve(shop.wants_refund(order_id=1).approval.id, by="lead")
    shop.wants_refund(order_id=2), shop.ask(("send_coupon", {"order_id": -1}))
    text = console(shop.store, shop.db).open("/").text
    for concern in ("1 call waits", "1 approved call has not run", "Did send_coupon happen?"):
        assert concern in text


def test_records_that_were_lost_are_not_kept_quiet(lead, shop):
    with open_log(shop.db) as log, log.database.transaction():
        log.database.change("INSERT INTO losses VALUES (?, 3, 'disk full')", [time.time()])
    assert "may be missing records Just now: disk full" in lead.open("/").text


def test_bars_are_stacked_to_scale_and_a_rare_failure_still_shows():
    series = [Series("Failed", "bad", [0, 10, 0, 1]), Series("Fine", "calm", [0, 390, 0, 0])]
    chart = bars(PERIODS, series, formats.number)
    assert chart.scale == ["400", "200", "0"]
    assert [(m.tone, m.y, m.y2) for m in chart.marks] == [
        ("bad", 97.5, 100),
        ("calm", 0, 97.5),
        ("bad", 99, 100),
    ]


def test_a_line_has_a_gap_where_no_run_finished():
    chart = lines(PERIODS, [Series("Median", "info", [1.0, 2.0, None, 0.5])], formats.duration)
    assert [(m.x, m.y, m.x2) for m in chart.marks] == [
        (12.5, 50, 37.5),
        (37.5, 0, 37.5),
        (87.5, 75, 87.5),
    ]
    assert [column.values for column in chart.columns] == [["1 s"], ["2 s"], ["–"], ["500 ms"]]


@pytest.mark.parametrize(
    ("name", "shown"),
    [("UTC0", "08:00 UTC"), ("CST-8", "16:00 UTC+8"), ("NST3:30", "04:30 UTC-3:30")],
)
def test_a_time_says_its_zone_and_a_day_begins_at_local_midnight(zone, name, shown):
    zone(name)
    moment = 1_800_000_000
    assert formats.when(moment) == f"15 Jan, {shown}"
    since, until = RANGES["30d"].bounds(moment)
    assert since < moment < until
    assert formats.when(until).startswith("16 Jan, 00:00")
