import itertools
import random

import pytest

import agentguard as ag

QUERIES = [
    "refund policy for late deliveries",
    "late delivery refund policy",
    "policy on refunds when delivery is late",
    "refund rules late delivery",
    "can late deliveries get a refund",
    "what is the refund policy if a delivery is late",
    "late delivery refunds",
    "delivery late refund policy details",
    "refund for a late delivery policy page",
]


def stalls(guard, result, calls, name="check_job", **options):
    """How many stalls these calls of one tool are reported as."""
    count = itertools.count(1)
    tool = guard.tool(name=name, **({"effect": "read"} | options))(
        lambda query: result(next(count), query)
    )
    with guard.run() as run:
        for each in calls:
            tool(each)
    return sum(each.rule == "loop.stalled" for each in run.violations)


@pytest.mark.parametrize(
    "result",
    [
        lambda n, _: f"pending (checked at 2026-05-01T10:00:{n:02}Z)",
        lambda n, _: {"status": "pending", "took_ms": 10 + n, "request_id": f"req_a{n}b7c"},
        lambda n, _: f"排队中，耗时 {n}.5 秒",
    ],
)
def test_results_that_differ_only_by_noise_are_a_stall(guard, result):
    assert stalls(guard, result, ["job"] * 12) == 1


@pytest.mark.parametrize(
    "result",
    [
        lambda n, _: f"{n * 5}% done at 10:00:{n:02}",
        lambda n, _: f"running, {60 - n} seconds remaining",
        lambda n, _: {"rows": n, "request_id": f"req_a{n}b7c"},
    ],
)
def test_polling_that_progresses_is_no_stall(guard, result):
    assert stalls(guard, result, ["job"] * 12) == 0


def test_a_tool_that_polls_may_wait(guard):
    assert stalls(guard, lambda n, _: f"pending at 10:00:{n:02}", ["job"] * 20, polls=True) == 0


def test_rewordings_with_one_result_are_a_stall(guard):
    assert stalls(guard, lambda n, _: "No results found.", QUERIES, name="search") == 1


def test_look_ups_of_different_things_are_no_stall(guard):
    cities = ["Oslo", "Rome", "Lima", "Bern", "Kyiv", "Doha", "Baku", "Riga", "Apia", "Suva"]
    queries = [f"hotels in {city}" for city in cities]
    assert stalls(guard, lambda n, _: "No results found.", queries, name="search") == 0


def test_a_batch_of_writes_that_each_say_ok_is_no_stall(guard):
    notes = [f"remind the team about item {n}" for n in range(30)]
    assert stalls(guard, lambda n, _: "ok", notes, name="add_note", effect="write") == 0


def test_rewordings_that_find_one_page_are_a_stall(guard):
    page = "Late deliveries: we give the postage back if a parcel comes more than a week late."
    assert stalls(guard, lambda n, _: page, QUERIES, name="search") == 1


def test_searches_that_each_find_something_else_are_no_stall(guard):
    page = "Late deliveries: we give the postage back if a parcel comes more than a week late. "
    assert stalls(guard, lambda n, _: page * n, QUERIES, name="search") == 0


def test_rewordings_in_chinese_are_a_stall(guard):
    queries = [
        "退款政策",
        "退款的规定",
        "如何申请退款",
        "退款流程说明",
        "退款政策是什么",
        "怎么退款",
    ]
    queries += ["申请退款的条件", "退款规则", "退款 政策 详情", "关于退款的说明"]
    assert stalls(guard, lambda n, _: "未找到相关结果", queries, name="search") == 1


def test_a_clock_is_not_stalled(guard):
    assert stalls(guard, lambda n, _: f"2026-05-01T10:00:{n:02}Z", ["utc"] * 12) == 0


def test_a_long_cycle_is_a_stall(guard):
    assert stalls(guard, lambda n, page: f"page {page}", [*"abcdef"] * 4) == 1


def test_a_cycle_in_no_fixed_order_is_a_stall(guard):
    order = random.Random(1)
    pages = [page for _ in range(5) for page in order.sample("abcde", 5)]
    assert stalls(guard, lambda n, page: f"page {page}", pages) == 1


def test_turned_up_the_model_is_told_before_the_run_ends(clock):
    guard, count = ag.Guard(enforce=["loop.stalled"], clock=clock), itertools.count()
    check = guard.tool(effect="read", name="check")(lambda: f"pending, took {next(count)} ms")
    tools, told = guard.toolset([check]), []
    with guard.run(), pytest.raises(ag.LoopError):
        told.extend(tools.dispatch("check", {}).content for _ in range(30))
    assert "brought nothing new" not in told[3]
    assert sum("brought nothing new" in each for each in told) >= 3


def test_a_new_turn_starts_afresh(guard, run):
    count = itertools.count()
    check = guard.tool(effect="read", name="check")(lambda: f"pending, took {next(count)} ms")
    for _ in range(5):
        guard.input(lambda message: [check() for _ in range(3)])("And now?")
    assert run.violations == []
