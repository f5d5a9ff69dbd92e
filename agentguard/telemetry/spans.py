"""Spans, after OpenTelemetry's GenAI conventions."""

import os
from typing import Any, NamedTuple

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
    span: Any
    token: Any


class Spans:
    def __init__(self, provider: Any, capture_content: bool) -> None:
        # Only where an SDK is in use, since this takes as long as importing all of agentguard.
        from opentelemetry import context, trace

        self._context, self._trace = context, trace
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
        span = self._tracer.start_span(name, self._inherited(run), attributes=present(attributes))
        if span.get_span_context().is_valid:
            run.trace_id = format(span.get_span_context().trace_id, "032x")
            run.telemetry = Open(span, self._context.attach(self._trace.set_span_in_context(span)))

    def leave_run(self, run: Run) -> None:
        # Left in another context, there is nothing to detach, and trying logs an error.
        if run.telemetry is not None and self._trace.get_current_span() is run.telemetry.span:
            self._context.detach(run.telemetry.token)

    def visit_run(self, run: Run) -> object:
        return self._context.attach(self._trace.set_span_in_context(run.telemetry.span))

    def end_visit(self, token: Any) -> None:
        self._context.detach(token)

    def finish_run(self, run: Run, error: BaseException | None) -> None:
        if run.telemetry is not None:
            span = run.telemetry.span
            span.set_attribute("gen_ai.usage.input_tokens", run.usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", run.usage.output_tokens)
            self._end(span, error)

    def start_call(self, call: Call) -> Open | None:
        if call.run.telemetry is None:
            return None
        if call.layer == "tool":
            name, kind = f"execute_tool {call.name}", self._trace.SpanKind.INTERNAL
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name}
            content = "gen_ai.tool.call.arguments"
        else:
            model = call.arguments.get("model")
            name, kind = (
                f"chat {model if isinstance(model, str) else call.name}",
                self._trace.SpanKind.CLIENT,
            )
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
        parent = self._innermost(call.run)
        within = (
            None
            if parent is self._trace.get_current_span()
            else self._trace.set_span_in_context(parent)
        )
        span = self._tracer.start_span(name, within, kind, attributes)
        return Open(span, self._context.attach(self._trace.set_span_in_context(span)))

    def finish_call(
        self, call: Call, opened: Open, step: Step, result: object, error: BaseException | None
    ) -> None:
        span = opened.span
        try:
            if CALL.get() is call:  # a call that was dropped ends in another context
                self._context.detach(opened.token)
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
            self._end(span, error)

    def add_violation(self, violation: Violation, run: Run, with_message: bool) -> None:
        attributes = violation_attributes(violation)
        if with_message:
            attributes["agentguard.message"] = violation.message
        self._innermost(run).add_event("agentguard.violation", attributes)

    def current(self, run: Run) -> tuple[str, str] | None:
        if run.telemetry is None:
            return None
        current = self._innermost(run).get_span_context()
        return format(current.span_id, "016x"), format(current.trace_flags, "02x")

    def _innermost(self, run: Run) -> Any:
        """The current span, unless this context knows nothing of the run's trace."""
        span = self._trace.get_current_span()
        if run.telemetry is None:
            return span
        own = run.telemetry.span
        return span if span.get_span_context().trace_id == own.get_span_context().trace_id else own

    def _inherited(self, run: Run) -> Any:
        """The context for a run whose trace is already decided, by a header or by a parent run."""
        trace_id = int(run.trace_id, 16)
        decided = run.remote_parent is not None or len(run.lineage) > 1
        if not decided or self._trace.get_current_span().get_span_context().trace_id == trace_id:
            return None
        span_id, flags = run.remote_parent or (os.urandom(8).hex(), "01")
        parent = self._trace.SpanContext(
            trace_id, int(span_id, 16), True, self._trace.TraceFlags(int(flags, 16))
        )
        return self._trace.set_span_in_context(self._trace.NonRecordingSpan(parent))

    def _end(self, span: Any, error: BaseException | None) -> None:
        # Not record_exception: the text and traceback of an error may hold content.
        if error is not None and not is_control_flow(error):
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(self._trace.StatusCode.ERROR)
        span.end()


def _describe_reply(span: Any, call: Call) -> None:
    generation = call.state_of(Generation)
    if generation.model and not isinstance(call.arguments.get("model"), str):
        span.update_name(f"chat {generation.model}")
    attributes = {
        "gen_ai.provider.name": generation.provider,
        "gen_ai.response.model": generation.model,
        "gen_ai.usage.input_tokens": generation.tokens[0] or None,
        "gen_ai.usage.output_tokens": generation.tokens[1] or None,
    }
    span.set_attributes(present(attributes))


def _content(value: Any) -> str:
    return clip(render(value, _LONGEST_CONTENT), _LONGEST_CONTENT)
