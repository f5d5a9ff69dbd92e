"""Recordings name our own classes by where they were when they were recorded."""

import agentguard as ag
from agentguard.testing.playback import Recorded, RecordedError


def test_an_error_recorded_under_its_old_module_keeps_its_class():
    assert isinstance(RecordedError(type="agentguard.core.errors:Refuse").rebuilt(), ag.Refuse)


def test_a_result_recorded_under_its_old_module_keeps_its_class():
    result, old = {"tool_name": "look", "arguments": {}}, "agentguard.contracts.decision:ToolCall"
    assert isinstance(Recorded(model="think", result=result, type=old).play(), ag.ToolCall)
