"""What is recorded of a call that nothing special happens to, and of runs at their edges."""

import asyncio
import contextvars
from contextlib import suppress
from typing import get_args

import pytest
from helpers import Script, seen
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from probes import Wire, interrupt, raised, within

import agentguard as ag
from agentguard import checks
from agentguard.audit.reader import Filter, open_log
from agentguard.engine.executor import EXECUTOR, Executor
from agentguard.engine.run import StepOutcome
from agentguard.violation import Action, Kind, Layer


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


def test_metrics_name_a_known_tool_and_no_model_that_was_not_reported():
    reader = InMemoryMetricReader()
    guard = ag.Guard(meter_provider=MeterProvider([reader]))
    within(guard, guard.tool(lambda: 1, name="look", effect="read"))
    within(guard, guard.decision(lambda: "hello"))
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = [point.attributes for metric in scope.metrics for point in metric.data.data_points]
    assert {point.get("gen_ai.tool.name") for point in points} == {"look", None}
    assert {point.get("gen_ai.response.model") for point in points} == {None}
    assert {point.get("gen_ai.provider.name") for point in points} == {None}
    assert not any("gen_ai.token.type" in point for point in points)


@pytest.mark.parametrize(("words", "differs"), [(1, False), (100, True)])
def test_a_result_says_whether_the_model_is_told_anything_else(guard, run, words, differs):
    tool = guard.tool(lambda: "word " * words, name="t", effect="read", max_result_chars=200)
    result = guard.toolset([tool]).dispatch("t")
    assert (result.content_differs, result.violation is None) == (differs, not differs)


def test_a_write_that_raised_is_not_said_to_have_run(guard, run):
    tool = guard.tool(lambda: 1 / 0, name="pay", effect="write")
    assert "may or may not have taken effect" in guard.toolset([tool]).dispatch("pay").content
    assert seen(run)[-1] == ("tool.outcome_unknown", "warned")


def test_a_read_inside_a_tool_does_not_keep_it_from_being_retried(guard, run):
    look = guard.tool(lambda: 1, effect="read", slow=60)
    body = Script(ConnectionError(), "ok")
    assert guard.tool(lambda: look() and body(), effect="read", retry=1)() == "ok"


def test_a_call_that_would_have_been_refused_does_not_count_as_having_been_made():
    guard = ag.Guard(shadow=["check.lambda"])
    look = guard.tool(lambda: 1, name="look", effect="read", before=lambda call: "no")
    pay = guard.tool(lambda: "paid", before=checks.preceded_by("look"))
    assert isinstance(within(guard, lambda: look() and pay())[0], ag.PolicyError)


def test_a_fallback_sees_the_violation_that_it_stands_in_for(guard, run):
    def stand_in():
        violation = ag.current_call().error.violation
        return [violation.rule, violation.action]

    tool = guard.tool(lambda: 1, effect="read", returns=list, fallback=stand_in)
    assert tool() == ["tool.result", "blocked"]


def test_a_run_drops_its_oldest_200_steps_when_it_has_over_2000(guard, run):
    think = guard.output(lambda: "hello")
    think()
    run.steps *= 1999
    think()
    assert (len(run.steps), run.dropped) == (2000, 0)
    think()
    assert (len(run.steps), repr(run.dropped)) == (1801, "200")


def test_a_run_may_be_left_in_another_context_than_it_was_entered_in(guard):
    run = contextvars.copy_context().run(guard.run().__enter__)
    run.__exit__(None, None, None)
    assert (run.closed, ag.current_run()) == (True, None)


def test_a_child_run_is_test_traffic_if_its_parent_is(guard):
    def request():
        token = EXECUTOR.set(Executor())
        with guard.run():
            EXECUTOR.reset(token)
            with guard.run() as child:
                return child.source

    assert contextvars.copy_context().run(request) == "validation"


def test_a_harness_that_only_watches_shares_the_breakers_of_real_traffic(tmp_path):
    def tool_of(guard):
        return guard.tool(lambda: body(), name="t", effect="read", breaker=ag.Breaker(1))

    def watched():
        EXECUTOR.set(Executor())
        return within(other, tool_of(other))[0]

    body = Script(ConnectionError())
    guard, other = (ag.Guard(store=f"sqlite:///{tmp_path}/guard.db") for _ in range(2))
    within(guard, tool_of(guard))
    assert isinstance(contextvars.copy_context().run(watched), ag.CircuitOpenError)


def test_the_type_of_a_steps_outcome_lists_just_those_that_occur():
    guard = ag.Guard(store="memory")

    def tool(outcome, **options):
        return guard.tool(lambda: Script(outcome)(), **{"effect": "read"} | options)

    once = tool(1, effect="write", once=True)
    calls = {
        "ok": once,
        "repeated": once,
        "degraded": tool(OSError(), fallback=lambda: 1),
        "waiting": tool(1, risk="critical"),
        "refused": tool(ag.Refuse("no")),
        "failed": tool(OSError()),
        "unknown": tool(OSError(), effect="write"),
        "interrupted": tool(interrupt()),
    }
    assert [within(guard, each)[1].steps[0].outcome for each in calls.values()] == list(calls)
    assert set(get_args(StepOutcome)) == set(calls)


def test_the_types_of_a_violations_fields_list_just_the_values_that_occur(guard, run):
    def saying(verdict):
        return {"checks": lambda value: verdict}

    body = Script(ConnectionError(), 1)
    for function in (
        guard.input(lambda text="hi": text, **saying(ag.Replace("hello"))),
        guard.decision(lambda: body(), retry=1),
        guard.tool(lambda: 1 / 0, effect="read", fallback=lambda: 1),
        guard.state(lambda state=(): state, **saying(ag.Fail("no", action="warn"))),
        guard.output(lambda: "hi", **saying(ag.Fail("no", kind="security"))),
    ):
        with suppress(ag.SecurityError):
            function()
    for field, declared in {"layer": Layer, "kind": Kind, "action": Action}.items():
        assert {getattr(each, field) for each in run.violations} == set(get_args(declared))


def test_an_outage_at_the_end_of_a_call_does_not_hide_why_it_failed():
    guard = ag.Guard(store="memory")
    wire = Wire(guard)
    pay = guard.tool(lambda: setattr(wire, "cut", True) or 1 / 0, name="pay", once=True)
    result, run = within(guard, guard.toolset([pay]).dispatch, "pay")
    assert (result.violation.rule, seen(run)[-1][0]) == ("tool.error", "store.unavailable")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.usefixtures("run")
def test_a_functions_own_want_of_an_event_loop_is_not_blamed_on_middleware(is_async):
    async def through(call, proceed):
        return await proceed(call)

    async def awaited():
        raise error

    error, guard = RuntimeError("no running event loop"), ag.Guard(middleware=[through])
    tool = guard.tool(awaited if is_async else lambda: Script(error)())
    assert raised(RuntimeError, (lambda: asyncio.run(tool())) if is_async else tool) is error


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.usefixtures("run")
def test_any_other_runtime_error_of_a_middleware_is_passed_on(is_async):
    async def breaks(call, proceed):
        raise error

    async def awaited():
        pass

    error = RuntimeError("no running event loop" if is_async else "something else")
    tool = ag.Guard(middleware=[breaks]).tool(awaited if is_async else lambda: None)
    assert raised(RuntimeError, (lambda: asyncio.run(tool())) if is_async else tool) is error


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("seconds", [0, 1])
def test_a_middleware_that_waits_after_a_sync_function_is_told_what_to_do(seconds):
    async def waits(call, proceed):
        await proceed(call)
        await asyncio.sleep(seconds)

    tool = ag.Guard(middleware=[waits]).tool(lambda: 1)
    assert str(raised(ag.ConfigError, tool)) == (
        "A middleware waited on the event loop around a sync function, where there is none to wait "
        "on. Await only proceed(call) there (see call.is_async), or make the function async."
    )


def test_an_async_check_of_a_sync_function_leaves_the_threads_event_loop_in_place(guard, run):
    async def check(value):
        return True

    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    try:
        assert guard.tool(lambda: 1, checks=check)() == 1
        assert asyncio.get_event_loop() is loop
    finally:
        asyncio.set_event_loop(None)
        loop.close()


def test_a_violation_outside_a_run_names_no_trace_session_or_field():
    too_long = [{"role": "user", "content": "word " * 100}]
    found = raised(ag.ContractError, ag.Window(10).fit, too_long).violation
    assert [found.trace_id, found.session_id, found.version] == [None] * 3
    assert (found.field, found.repair) == (None, None)


def test_a_violation_between_steps_is_kept_with_no_step(kept):
    guard = ag.Guard(audit=kept.path)
    within(guard, ag.Window(10, warn=0.1).fit, [{"role": "user", "content": "hi"}])
    assert [(v["rule"], v["step"]) for v in kept(guard, "violation")] == [("window.near", None)]


def test_a_reply_that_reports_no_usage_is_charged_nothing(guard, run):
    guard.decision(lambda: {"choices": [{"message": {"content": "hi"}}]})()
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.model_calls) == (0, 0, 1)


@pytest.mark.parametrize("rule", ["check.crashed", "check.skipped"])
def test_the_rules_about_checks_themselves_can_be_shadowed(rule):
    guard = ag.Guard(shadow=[rule])
    result, _ = within(guard, guard.tool(lambda: "ran", before=lambda call: 1 / 0))
    assert (result == "ran") == (rule == "check.crashed")
