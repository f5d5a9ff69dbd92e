"""Spans, after OpenTelemetry's GenAI conventions. Imported only when an SDK is in use."""

import os
from typing import Any, NamedTuple

from opentelemetry import context, trace
from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
)

from agentguard.engine.call import CALL, Call
from agentguard.engine.progress import Generation
from agentguard.engine.run import Run, Step
from agentguard.runtime.signals import is_control_flow
from agentguard.telemetry.attributes import present, violation_attributes
from agentguard.text import clip
from agentguard.values.rendering import render
from agentguard.violation import Violation

_LONGEST_CONTENT = 16_000


class Open(NamedTuple):
    span: Span
    token: Any


class Spans:
    def __init__(self, provider: Any, capture_content: bool) -> None:
        self._tracer = provider.get_tracer("agentguard")
        self._capture_content = capture_content

    def enter_run(self, run: Run) -> None:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": run.config.name,
            "gen_ai.conversation.id": run.session_id,
            "agentguard.version": run.config.version,
            "agentguard.source": run.source,
        }
        name = f"invoke_agent {run.config.name}"
        span = self._tracer.start_span(name, _inherited(run), attributes=present(attributes))
        if span.get_span_context().is_valid:
            run.trace_id = format(span.get_span_context().trace_id, "032x")
            run.telemetry = Open(span, context.attach(trace.set_span_in_context(span)))

    def leave_run(self, run: Run) -> None:
        # Left in another context, there is nothing to detach, and trying logs an error.
        if run.telemetry is not None and trace.get_current_span() is run.telemetry.span:
            context.detach(run.telemetry.token)

    def visit_run(self, run: Run) -> object:
        return context.attach(trace.set_span_in_context(run.telemetry.span))

    def end_visit(self, token: Any) -> None:
        context.detach(token)

    def finish_run(self, run: Run, error: BaseException | None) -> None:
        if run.telemetry is not None:
            span = run.telemetry.span
            span.set_attribute("gen_ai.usage.input_tokens", run.usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", run.usage.output_tokens)
            _end(span, error)

    def start_call(self, call: Call) -> Open | None:
        if call.run.telemetry is None:
            return None
        if call.layer == "tool":
            name, kind = f"execute_tool {call.name}", SpanKind.INTERNAL
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name}
            content = "gen_ai.tool.call.arguments"
        else:
            model = call.arguments.get("model")
            name, kind = f"chat {model if isinstance(model, str) else call.name}", SpanKind.CLIENT
            attributes = {"gen_ai.operation.name": "chat"}
            if isinstance(model, str):
                attributes["gen_ai.request.model"] = model
            content = "gen_ai.input.messages"
        if self._capture_content:
            attributes[content] = _content(
                call.arguments.get("messages", call.arguments)
                if call.layer == "decision"
                else call.arguments
            )
        parent = _innermost(call.run)
        within = None if parent is trace.get_current_span() else trace.set_span_in_context(parent)
        span = self._tracer.start_span(name, within, kind, attributes)
        return Open(span, context.attach(trace.set_span_in_context(span)))

    def finish_call(
        self, call: Call, opened: Open, step: Step, result: object, error: BaseException | None
    ) -> None:
        span = opened.span
        try:
            if CALL.get() is call:  # a call that was dropped ends in another context
                context.detach(opened.token)
            if step.attempts > 1:
                span.set_attribute("agentguard.attempts", step.attempts)
            if step.outcome != "ok":
                span.set_attribute("agentguard.outcome", step.outcome)
            if call.layer == "decision":
                _describe_reply(span, call)
            if self._capture_content and error is None:
                key = (
                    "gen_ai.tool.call.result" if call.layer == "tool" else "gen_ai.output.messages"
                )
                span.set_attribute(key, _content(call.reply or result))
        finally:
            _end(span, error)

    def add_violation(self, violation: Violation, run: Run, with_message: bool) -> None:
        attributes = violation_attributes(violation)
        if with_message:
            attributes["agentguard.message"] = violation.message
        _innermost(run).add_event("agentguard.violation", attributes)

    def current(self, run: Run) -> tuple[str, str] | None:
        if run.telemetry is None:
            return None
        current = _innermost(run).get_span_context()
        return format(current.span_id, "016x"), format(current.trace_flags, "02x")


def _innermost(run: Run) -> Span:
    """The current span, unless this context knows nothing of the run's trace."""
    span = trace.get_current_span()
    if run.telemetry is None:
        return span
    own: Span = run.telemetry.span
    return span if span.get_span_context().trace_id == own.get_span_context().trace_id else own


def _inherited(run: Run) -> Any:
    """The context for a run whose trace is already decided, by a header or by a parent run."""
    trace_id = int(run.trace_id, 16)
    decided = run.remote_parent is not None or len(run.lineage) > 1
    if not decided or trace.get_current_span().get_span_context().trace_id == trace_id:
        return None
    span_id, flags = run.remote_parent or (os.urandom(8).hex(), "01")
    parent = SpanContext(trace_id, int(span_id, 16), True, TraceFlags(int(flags, 16)))
    return trace.set_span_in_context(NonRecordingSpan(parent))


def _describe_reply(span: Span, call: Call) -> None:
    if call.state_of(Generation).model and not isinstance(call.arguments.get("model"), str):
        span.update_name(f"chat {call.state_of(Generation).model}")
    attributes = {
        "gen_ai.provider.name": call.state_of(Generation).provider,
        "gen_ai.response.model": call.state_of(Generation).model,
        "gen_ai.usage.input_tokens": call.state_of(Generation).tokens[0] or None,
        "gen_ai.usage.output_tokens": call.state_of(Generation).tokens[1] or None,
    }
    span.set_attributes(present(attributes))


def _end(span: Span, error: BaseException | None) -> None:
    # Not record_exception: the text and traceback of an error may hold content.
    if error is not None and not is_control_flow(error):
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(StatusCode.ERROR)
    span.end()


def _content(value: Any) -> str:
    return clip(render(value, _LONGEST_CONTENT), _LONGEST_CONTENT)
