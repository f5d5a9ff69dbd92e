"""Which records the audit log keeps of ordinary calls."""

import pytest
from helpers import within

import agentguard as ag
from agentguard.audit.reader import Filter, open_log


@pytest.fixture
def kept(tmp_path):
    """Reads one type of record from the audit log at ``kept.path``."""

    def read(guard, kind):
        assert guard.flush()
        with open_log(read.path) as log:
            return [record for record in log.everything(Filter()) if record["type"] == kind]

    read.path = tmp_path / "audit.db"
    return read


def test_a_step_is_kept_with_nothing_that_it_did_not_have(kept):
    guard = ag.Guard(audit=kept.path)
    within(guard, guard.decision(lambda: "hello"))
    (step,) = kept(guard, "step")
    assert [step.get(key) for key in ("effect", "approved_by", "model", "size")] == [None] * 4
    assert (step["input_tokens"], step["output_tokens"]) == (0, 0)


def test_a_sampled_log_keeps_no_step_that_passed_and_changed_nothing(kept):
    guard = ag.Guard(audit=ag.Audit(kept.path, sample=0))
    within(guard, guard.decision(lambda: "hello"))
    within(guard, guard.tool(lambda: 1, name="look", effect="read"))
    within(guard, guard.tool(lambda: 1, name="pay", effect="write"))
    assert [step["name"] for step in kept(guard, "step")] == ["pay"]


def test_a_run_with_no_calls_is_kept(kept):
    guard = ag.Guard(audit=kept.path)
    _, run = within(guard, lambda: None)
    assert [(each["trace_id"], each["outcome"]) for each in kept(guard, "run")] == [
        (run.trace_id, "ok")
    ]


def test_a_guest_tools_violation_is_kept_in_the_log_of_the_run(kept):
    guard = ag.Guard(audit=kept.path)
    within(guard, ag.Guard().tool(lambda: 1, risk="warning"))
    assert [each["rule"] for each in kept(guard, "violation")] == ["risk.warning"]


@pytest.mark.parametrize(
    ("risk", "marked", "outcomes"),
    [
        ("safe", False, []),
        ("warning", False, []),
        ("dangerous", False, ["started"]),
        ("critical", False, ["started"]),
        ("safe", True, ["started"]),
    ],
)
def test_only_a_call_that_needs_approval_is_in_the_log_before_it_runs(kept, risk, marked, outcomes):
    guard = ag.Guard(audit=kept.path, approver=lambda request: "ann", store="memory")
    fetch = guard.tool(lambda: "a page", name="fetch", effect="read", untrusted=marked)

    @guard.tool(effect="write", risk=risk)
    def pay():
        return [step["outcome"] for step in kept(guard, "step") if step["name"] == "pay"]

    assert within(guard, lambda: fetch() and pay())[0] == outcomes


def test_a_violation_between_steps_is_kept_with_no_step(kept):
    guard = ag.Guard(audit=kept.path)
    within(guard, ag.Window(10, warn=0.1).fit, [{"role": "user", "content": "hi"}])
    assert [(v["rule"], v["step"]) for v in kept(guard, "violation")] == [("window.near", None)]
