"""A store written in format 1 must keep its meaning: the same keys, read the same way."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from helpers import Script

import agentguard as ag
from agentguard import checks

DUMP = Path(__file__).parents[1] / "data/store_format_1.sql"


def outcomes(path, clock, calls):
    guard, body = ag.Guard("shop", store=f"sqlite:///{path}", clock=clock), Script(OSError())
    daily = ag.Budget(tool_calls=1, per="day", scope="tenant")
    tools = guard.toolset(
        [
            guard.tool(lambda n: n, name="read", effect="read", untrusted=True),
            guard.tool(
                lambda n: n,
                name="after",
                effect="read",
                before=checks.preceded_by("read", same="n"),
            ),
            guard.tool(lambda n: n, name="once", once=True),
            guard.tool(lambda n: body(), name="lost", once=True),
            guard.tool(lambda n: n, name="daily", effect="read", budget=daily),
            guard.tool(lambda n: body(), name="down", effect="read", breaker=ag.Breaker(1)),
            guard.tool(lambda n: n, name="risky", risk="critical"),
            guard.tool(lambda n: n, name="write"),
        ]
    )
    with guard.run("会话", principal=ag.Principal("u1", "north")):
        results = {name: tools.dispatch(name, {"n": 1}) for name in calls}
    with suppress(KeyError, AttributeError):
        guard.approve(results["risky"].approval.id, by="ops")
    return {name: result.violation and result.violation.rule for name, result in results.items()}


def test_format_1_is_read_whole(tmp_path, clock):
    with closing(sqlite3.connect(tmp_path / "guard.db")) as connection:
        connection.executescript(DUMP.read_text("utf-8"))
    expected = {
        "once": "once.repeat",
        "lost": "once.unknown",
        "daily": "budget.tool_calls",
        "down": "breaker.open",
        "risky": "approval.granted",
        "after": None,
        "write": "approval.required",
    }
    assert outcomes(tmp_path / "guard.db", clock, expected) == expected
