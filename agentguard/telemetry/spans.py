"""Spans, after OpenTelemetry's GenAI conventions."""

import inspect
import os
from typing import Any, NamedTuple

from agentguard.engine.call import CALL, Call
from agentguard.engine.progress import Generation
from agentguard.engine.requested_model import requested_model
from agentguard.engine.run import Run, Step
from agentguard.providers.endings import word_of
from agentguard.providers.replies import Reply
from agentguard.runtime.signals import is_control_flow
from agentguard.telemetry.attributes import present, violation_attributes
from agentguard.telemetry.call_ids import id_of, remember_calls
from agentguard.telemetry.content import as_text, reply_content, request_content
from agentguard.telemetry.models import UNKNOWN_PROVIDER
from agentguard.text import clip
from agentguard.violation import Violation

_LONGEST_DESCRIPTION = 1_000
_LARGEST = 2**63  # of an attribute's integers
_SETTINGS: dict[str, tuple[str, type]] = {
    "max_tokens": ("max_tokens", int),
    "max_completion_tokens": ("max_tokens", int),
    "max_output_tokens": ("max_tokens", int),
    "seed": ("seed", int),
    "temperature": ("temperature", float),
    "top_p": ("top_p", float),
    "frequency_penalty": ("frequency_penalty", float),
    "presence_penalty": ("presence_penalty", float),
}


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
            "gen_ai.agent.version": run.config.version,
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
            attributes = _tool_attributes(call)
            if self._capture_content:
                attributes["gen_ai.tool.call.arguments"] = as_text(call.arguments)
        else:
            name, kind = f"chat {requested_model(call) or call.name}", self._trace.SpanKind.CLIENT
            attributes = _request_attributes(call)
            if self._capture_content:
                attributes |= request_content(call)
        parent = self._innermost(call.run)
        within = (
            None
            if parent is self._trace.get_current_span()
            else self._trace.set_span_in_context(parent)
        )
        span = self._tracer.start_span(name, within, kind, attributes)
        return Open(span, self._context.attach(self._trace.set_span_in_context(span)))

    def finish_call(
        self,
        call: Call,
        opened: Open,
        step: Step,
        result: object,
        error: BaseException | None,
        models: dict[str, str],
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
                _describe_reply(span, call, models)
                remember_calls(call, result)
                if self._capture_content:
                    span.set_attributes(reply_content(call, result))
            elif self._capture_content and error is None:
                span.set_attribute("gen_ai.tool.call.result", as_text(result))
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
        decided = run.remote_parent is not None or bool(run.outer)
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


def _tool_attributes(call: Call) -> dict[str, Any]:
    # An adapter's tool has a stand-in for a function, and the user's own beside it.
    target = getattr(call.origin.target, "decorated", None) or call.origin.target
    description = inspect.getdoc(getattr(target.function, "func", target.function))
    return present(
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": id_of(call),
            "gen_ai.tool.description": clip(description or "", _LONGEST_DESCRIPTION) or None,
        }
    )


def _request_attributes(call: Call) -> dict[str, Any]:
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": call.run.session_id,
        "gen_ai.request.model": requested_model(call),
    }
    for name, (key, kind) in _SETTINGS.items():
        value: Any = call.arguments.get(name)
        if type(value) in (int, kind) and abs(value) < _LARGEST:
            attributes[f"gen_ai.request.{key}"] = kind(value)
    return present(attributes)


def _describe_reply(span: Any, call: Call, models: dict[str, str]) -> None:
    generation = call.state_of(Generation)
    reply = generation.reply or Reply()
    if "gen_ai.request.model" not in models and "gen_ai.response.model" in models:
        span.update_name(f"chat {models['gen_ai.response.model']}")
    attributes = {
        "gen_ai.provider.name": UNKNOWN_PROVIDER,
        **models,
        "gen_ai.request.stream": call.progress.streams or None,
        "gen_ai.response.id": reply.id if isinstance(reply.id, str) else None,
        "gen_ai.response.finish_reasons": [word_of(reply.finish)] if reply.ending else None,
        "gen_ai.usage.input_tokens": generation.tokens[0] or None,
        "gen_ai.usage.output_tokens": generation.tokens[1] or None,
        "gen_ai.usage.cache_read.input_tokens": generation.cache_read or None,
        # The conventions have renamed the first to the second, and backends read either.
        "gen_ai.usage.cache_creation.input_tokens": generation.cache_write or None,
        "gen_ai.usage.cache_write.input_tokens": generation.cache_write or None,
    }
    span.set_attributes(present(attributes))
