import asyncio
import json
import logging
import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import structlog
from helpers import Script, within
from observed import Observed
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from pydantic import BaseModel, field_validator

import agentguard as ag

REPLY = {
    "model": "small-1",
    "choices": [{"message": {"content": "hi"}}],
    "usage": {"prompt_tokens": 7, "completion_tokens": 2},
}


def test_a_run_is_one_trace_by_the_genai_conventions(either):
    observed = Observed(version="v2")
    guard = observed.guard
    with guard.run("s") as run:
        either(guard.decision)(lambda: REPLY)()
        with suppress(ag.ContractError):
            either(guard.tool(name="look", returns=int, timeout=60))(lambda: None)()
    agent, chat, tool = (
        observed.spans[name]
        for name in ("invoke_agent support", "chat small-1", "execute_tool look")
    )
    assert format(agent.context.trace_id, "032x") == run.trace_id
    assert chat.parent.span_id == tool.parent.span_id == agent.context.span_id
    assert agent.attributes["gen_ai.conversation.id"] == "s"
    assert chat.attributes["gen_ai.usage.input_tokens"] == 7
    assert (tool.status.is_ok, tool.attributes["error.type"]) == (False, "ContractError")
    (event,) = tool.events
    assert event.name == "agentguard.violation"
    said = [
        event.attributes[f"agentguard.{k}"] for k in ("rule", "layer", "kind", "action", "target")
    ]
    assert said == ["tool.result", "tool", "technical", "blocked", "look"]


def test_a_traceparent_links_two_services():
    caller, callee = Observed(), Observed()
    with caller.guard.run():
        header = caller.guard.tool(lambda: ag.current_run().traceparent, name="ask")()
    with callee.guard.run(traceparent=header):
        pass
    sent, received = caller.spans["execute_tool ask"].context, callee.spans["invoke_agent support"]
    assert (received.context.trace_id, received.parent.span_id) == (sent.trace_id, sent.span_id)


def test_a_traced_child_of_an_untraced_run_keeps_the_trace(run):
    with Observed().guard.run() as child:
        assert child.trace_id == run.trace_id


def test_a_streams_spans_end_when_it_is_closed():
    observed = Observed()
    with observed.guard.run():
        stream = observed.guard.tool(lambda: (yield 1), name="rows")()
    next(stream)
    assert observed.spans == {}
    stream.close()
    assert set(observed.spans) == {"execute_tool rows", "invoke_agent support"}


def test_metrics_cover_violations_durations_tokens_and_breakers():
    observed = Observed()
    guard = observed.guard
    down = guard.tool(
        lambda: Script(OSError())(), name="down", effect="read", breaker=ag.Breaker(1)
    )
    with guard.run():
        guard.decision(lambda: REPLY)()
        for name in ("down", "made_up_1", "made_up_2"):
            guard.toolset([down]).dispatch(name)
    metrics = observed.metrics
    counts = {p.attributes["agentguard.rule"]: p.value for p in metrics["agentguard.violations"]}
    assert counts == {"breaker.opened": 1, "tool.error": 1, "tool.unknown": 2}
    assert sorted(point.sum for point in metrics["gen_ai.client.token.usage"]) == [2, 7]
    assert [point.value for point in metrics["agentguard.breaker.state"]] == [2]
    assert len(metrics["gen_ai.execute_tool.duration"]) == 2
    assert metrics["gen_ai.invoke_agent.duration"][0].count == 1


def test_log_lines_go_through_logging_and_never_to_stdout(guard, caplog, capsys):
    caplog.set_level(logging.INFO, "agentguard")
    with guard.run("s 1") as run:
        guard.decision(lambda: REPLY)()
        with suppress(ag.PolicyError):
            guard.tool(lambda: 1, before=[lambda call: False])()
    violation, summary = caplog.records
    assert (violation.levelname, violation.agentguard["rule"]) == ("ERROR", "check.lambda")
    expected = f'trace_id={run.trace_id} session_id="s 1" input_tokens=7 output_tokens=2'
    assert expected in summary.getMessage()
    assert {"tool_calls", "elapsed"} <= summary.agentguard.keys()
    assert capsys.readouterr().out == ""


def test_log_lines_go_through_structlog_once_it_is_configured(guard, caplog):
    captured = structlog.testing.LogCapture()
    structlog.configure(processors=[captured])
    try:
        with suppress(ag.ContractError):
            guard.output(lambda: "")()
    finally:
        structlog.reset_defaults()
    assert [line["event"] for line in captured.entries] == [
        "agentguard.violation",
        "agentguard.run",
    ]
    assert caplog.records == []


class Card(BaseModel):
    number: str
    limits: dict[str, int] = {}

    @field_validator("number")
    @classmethod
    def known(cls, number):
        raise ValueError(f"{number} is not known")


@pytest.mark.parametrize("capture", [False, True])
def test_content_stays_out_unless_it_is_asked_for(caplog, capture):
    caplog.set_level(logging.DEBUG, "agentguard")
    observed = Observed(capture_content=capture)
    guard, body = observed.guard, Script(KeyError("SECRET"), ag.Refuse("SECRET"), "SECRET")

    @guard.tool(checks=[lambda result: f"{result} is not allowed"])
    def pay(note: str, card: Card | None = None):
        return body()

    with guard.run():
        for card in [None] * 3 + [{"number": "SECRET"}, {"limits": {"SECRET": "x"}, "SECRET": 1}]:
            assert not guard.toolset([pay]).dispatch("pay", {"note": "SECRET", "card": card}).ok
        with suppress(ag.ContractError):
            guard.decision(int)(lambda prompt: "SECRET")("SECRET")
    spans = "".join(span.to_json() for span in observed.exporter.get_finished_spans())
    assert ("SECRET" in spans, "SECRET" in caplog.text) == (capture, capture)
    assert "SECRET" not in str(observed.metrics)


def test_broken_telemetry_fails_no_call(either):
    class Broken(SpanProcessor):
        def on_end(self, span):
            raise OSError

    class BrokenHandler(logging.Handler):
        def emit(self, record):
            raise OSError

    tracing, logger, handler = TracerProvider(), logging.getLogger("agentguard"), BrokenHandler()
    tracing.add_span_processor(Broken())
    alert = Script(OSError())
    guard = ag.Guard(tracer_provider=tracing, on_violation=alert)
    logger.addHandler(handler)
    try:
        with guard.run() as run:
            assert either(guard.tool(returns=int))(lambda: "1")() == 1
    finally:
        logger.removeHandler(handler)
    assert alert.calls == [(run.violations[0],)]


def test_an_async_alert_hook_is_awaited():
    alerts = []

    async def alert(violation):
        alerts.append(violation.rule)

    guard = ag.Guard(on_violation=alert)
    repaired = guard.tool(lambda: "1", returns=int, effect="read")

    async def main():
        repaired()
        await asyncio.sleep(0)

    with guard.run():
        repaired()
        asyncio.run(main())
    assert alerts == ["tool.result"] * 2


def python(program, **environment):
    command = [sys.executable, "-c", "import sys, agentguard as ag\n" + program]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


def test_with_no_sdk_nothing_heavy_is_imported():
    program = """
guard = ag.Guard()
with guard.run():
    guard.tool(lambda: 1, effect="read", retry=2)()
heavy = ("opentelemetry", "structlog", "tenacity", "jsonschema_rs", "asyncio", "openai", "httpx")
print([name for name in heavy if name in sys.modules])
"""
    assert python(program).stdout == "[]\n"


def test_a_global_provider_set_after_the_guard_is_used():
    program = """
from opentelemetry import trace
guard = ag.Guard("late")
with guard.run(): pass
trace.set_tracer_provider(ag.telemetry_providers()["tracer_provider"])
with guard.run(): pass
"""
    done = python(program)
    assert (json.loads(done.stderr)["name"], done.stdout) == ("invoke_agent late", "")


def test_otlp_goes_where_the_standard_variables_say():
    received = {}

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        program = 'with ag.Guard("sent", **ag.telemetry_providers("otlp")).run(): pass'
        python(program, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    spans = ExportTraceServiceRequest.FromString(received["/v1/traces"]).resource_spans
    assert spans[0].scope_spans[0].spans[0].name == "invoke_agent sent"
    assert b"gen_ai.invoke_agent.duration" in received["/v1/metrics"]


def test_captured_content_includes_results_and_replies():
    observed = Observed(capture_content=True)
    with observed.guard.run():
        observed.guard.tool(lambda: "shipped", name="look")()
        observed.guard.decision(lambda: REPLY)()
    spans = observed.spans
    assert "shipped" in spans["execute_tool look"].attributes["gen_ai.tool.call.result"]
    assert "hi" in spans["chat small-1"].attributes["gen_ai.output.messages"]


def test_with_the_sdk_disabled_a_run_still_has_a_trace_of_its_own(monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    observed = Observed()
    with observed.guard.run() as run:
        assert observed.guard.decision(list[int])(lambda prompt: "[1,]")("Count") == [1]
        assert run.trace_id in run.traceparent
    assert (int(run.trace_id, 16) > 0, len(run.violations), observed.spans) == (True, 1, {})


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
