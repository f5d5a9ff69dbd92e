"""What release 0.1.0 wrote to Redis keeps its meaning."""

import json
from pathlib import Path

import pytest

import agentguard as ag

DUMP = Path(__file__).parent.parent / "data/redis_format_1.json"
OPTIONS = {
    "refund": {"risk": "dangerous"},
    "pay": {"once": True},
    "lost": {"once": True},
    "search": {"effect": "read", "budget": ag.Budget(tool_calls=2, per="day", scope="tenant")},
    "stock": {"effect": "read", "breaker": ag.Breaker(1, 3600)},
}


@pytest.fixture
def guard(shared_redis, clock):
    url = shared_redis.emptied()
    for key, value in json.loads(DUMP.read_text("utf-8")).items():
        if isinstance(value, dict):
            shared_redis.client.hset(key, mapping=value)
        else:
            shared_redis.client.set(key, value)
    return ag.Guard("shop", store=url, clock=clock)


def call(guard, name, **options):
    tools = guard.toolset([guard.tool(lambda n: "ran", name=name, **OPTIONS[name] | options)])
    with guard.run("会话", principal=ag.Principal("u1", "north")):
        return tools.dispatch(name, {"n": 1})


def test_a_pending_approval_can_be_answered_and_admits_one_call(guard):
    (request,) = guard.pending_approvals()
    assert (request.tool, request.arguments) == ("refund", {"n": 1})
    assert call(guard, "refund").approval.id == request.id
    guard.approve(request.id, by="ops")
    assert [call(guard, "refund").ok for _ in range(2)] == [True, False]


def test_a_once_write_is_answered_with_its_result(guard):
    assert call(guard, "pay").value == {"receipt": "收据-1"}


def test_a_write_with_an_unknown_outcome_waits_to_be_resolved(guard):
    assert call(guard, "lost").violation.rule == "once.unknown"
    (write,) = guard.unknown_writes()
    guard.resolve(write.id, happened=False)
    assert call(guard, "lost").value == "ran"


def test_a_daily_budget_has_only_its_rest_until_the_day_is_over(guard, clock):
    clock.advance(23 * 3600)
    assert call(guard, "search").ok
    assert call(guard, "search").violation.rule == "budget.tool_calls"
    clock.advance(2 * 3600)
    assert [call(guard, "search").ok for _ in range(2)] == [True, False]


def test_an_open_breaker_stays_open_for_its_cool_down(guard, clock):
    clock.advance(3599)
    assert call(guard, "stock").violation.rule == "breaker.open"
    clock.advance(1)
    assert call(guard, "stock").value == "ran"


def test_an_open_breaker_follows_a_shorter_cool_down_from_when_it_is_first_seen(guard, clock):
    shorter = {"breaker": ag.Breaker(1, 10)}
    clock.advance(100)
    assert "for 10 s" in call(guard, "stock", **shorter).content
    clock.advance(9)
    assert "for 1 s" in call(guard, "stock", **shorter).content
    clock.advance(1)
    assert call(guard, "stock", **shorter).value == "ran"
