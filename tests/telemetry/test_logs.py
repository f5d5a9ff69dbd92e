"""What reaches the log, and what stays out of it."""

import logging
from copy import copy

import pytest
from helpers import Script, logged_details, within
from wording import wording

import agentguard as ag


@pytest.mark.parametrize(
    ("error", "recorded", "detail"),
    [
        (ag.Refuse("ann has none"), ("tool.refused", "business", "blocked", "ann has none"), None),
        (KeyError("ann"), ("tool.error", "technical", "warned", wording("KeyError")), True),
        (ag.PolicyError("not ann"), ("policy.refused", "business", "blocked", "not ann"), None),
    ],
)
def test_a_tools_own_words_stay_out_of_the_log(guard, caplog, error, recorded, detail):
    _, run = within(guard, guard.tool(lambda: Script(copy(error))(), name="t", effect="read"))
    assert [(v.rule, v.kind, v.action, v.message) for v in run.violations] == [recorded]
    assert logged_details(caplog) == [detail and recorded[3]]


def test_the_guards_own_words_reach_the_log(guard, caplog):
    within(guard, guard.tool(lambda: 1, risk="warning", budget=ag.Budget(tool_calls=0)))
    assert [len(detail) > 0 for detail in logged_details(caplog)] == [True, True]


def test_a_broken_alert_hook_is_logged_once(caplog):
    guard = ag.Guard(on_violation=Script(OSError()))
    with caplog.at_level(logging.ERROR):
        for _ in range(2):
            assert guard.decision(list[int])(lambda prompt: "[1,]")("Count") == [1]
    assert caplog.text.count("agentguard.telemetry_failed") == 1
