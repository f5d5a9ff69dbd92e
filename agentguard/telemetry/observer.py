"""Passes what a guard notices to spans, metrics, logs and the alert hook."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from agentguard.engine.call import CALL, Call
from agentguard.engine.middleware import start_in_background
from agentguard.engine.run import Run, Step
from agentguard.engine.watchers import Observer
from agentguard.telemetry.logs import ERROR, log, log_misuse, log_run, log_violation
from agentguard.telemetry.metrics import Metrics
from agentguard.telemetry.models import Models
from agentguard.telemetry.spans import Spans
from agentguard.violation import Violation


class Telemetry(Observer):
    def __init__(
        self,
        guard_name: str,
        tracer_provider: Any,
        meter_provider: Any,
        on_violation: Callable[[Violation], object] | None,
        capture_content: bool,
    ) -> None:
        self._guard_name = guard_name
        self._tracer_provider = tracer_provider
        self._meter_provider = meter_provider
        self._on_violation = on_violation
        self._capture_content = capture_content
        self._spans: Spans | None = None
        self._metrics: Metrics | None = None
        self._models = Models()
        self._broken: set[str] = set()
        self._alerts_under_way: set[Any] = set()

    def run_entered(self, run: Run) -> None:
        self._connect()
        if self._spans is not None:
            self._safely("tracing", self._spans.enter_run, run)
        run.observed = run.telemetry is not None or self._metrics is not None

    def run_left(self, run: Run) -> None:
        if self._spans is not None:
            self._safely("tracing", self._spans.leave_run, run)

    def run_visited(self, run: Run) -> object:
        if self._spans is None or run.telemetry is None:
            return None
        return self._safely("tracing", self._spans.visit_run, run)

    def visit_ended(self, handle: object) -> None:
        if self._spans is not None and handle is not None:
            self._safely("tracing", self._spans.end_visit, handle)

    def run_finished(self, run: Run, error: BaseException | None) -> None:
        if self._spans is not None:
            self._safely("tracing", self._spans.finish_run, run, error)
        if self._metrics is not None:
            self._safely("metrics", self._metrics.record_run, run, error)
        self._safely("logging", log_run, run, error)

    def call_started(self, call: Call) -> object:
        if self._spans is None or call.layer not in ("tool", "decision"):
            return None
        return self._safely("tracing", self._spans.start_call, call)

    def call_finished(
        self, call: Call, handle: object, step: Step, result: object, error: BaseException | None
    ) -> None:
        models: dict[str, str] = {}
        if call.layer == "decision":
            models = self._safely("tracing", self._models.describe, call, error) or {}
        if self._spans is not None and handle is not None:
            finish = self._spans.finish_call
            self._safely("tracing", finish, call, handle, step, result, error, models)
        if self._metrics is not None and call.layer in ("tool", "decision"):
            self._safely("metrics", self._metrics.record_call, call, step, error, models)

    def violation(self, call: Call, violation: Violation, private: bool) -> None:
        self._connect()
        run, with_message = call.run, self._capture_content or not private
        if self._spans is not None:
            self._safely("tracing", self._spans.add_violation, violation, run, with_message)
        if self._metrics is not None:
            self._safely("metrics", self._metrics.count_violation, violation, CALL.get())
        self._safely("logging", log_violation, violation, run, with_message)
        if self._on_violation is not None:
            pending = self._safely("on_violation", self._on_violation, violation)
            if isinstance(pending, Awaitable):
                self._safely(
                    "on_violation",
                    start_in_background,
                    self._alert(pending),
                    self._alerts_under_way,
                )

    def misused(self, call: Call, error: Exception) -> None:
        if vars(error).setdefault("_logged_for", id(call)) == id(
            call
        ):  # and not by each outer call
            self._safely("logging", log_misuse, call, error)

    def breaker_changed(self, target: str, state: str) -> None:
        if self._metrics is not None:
            self._safely("metrics", self._metrics.set_breaker, target, state)

    def current_span(self, run: Run) -> tuple[str, str] | None:
        return None if self._spans is None else self._spans.current(run)

    async def _alert(self, pending: Awaitable[Any]) -> None:
        try:
            await pending
        except Exception as error:
            self._complain("on_violation", error)

    def _connect(self) -> None:
        """Look for providers until they turn up: an application may set them up after the guard."""
        if self._spans is None and (
            self._tracer_provider or "opentelemetry.sdk.trace" in sys.modules
        ):
            self._spans = self._safely("tracing", self._make_spans)
        if self._metrics is None and (
            self._meter_provider or "opentelemetry.sdk.metrics" in sys.modules
        ):
            self._metrics = self._safely("metrics", self._make_metrics)

    def _make_spans(self) -> Spans | None:
        from opentelemetry import trace

        provider = self._tracer_provider or trace.get_tracer_provider()
        return None if _is_placeholder(provider) else Spans(provider, self._capture_content)

    def _make_metrics(self) -> Metrics | None:
        from opentelemetry import metrics

        provider = self._meter_provider or metrics.get_meter_provider()
        return None if _is_placeholder(provider) else Metrics(provider, self._guard_name)

    def _safely(self, part: str, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except Exception as error:
            self._complain(part, error)
            return None

    def _complain(self, part: str, error: Exception) -> None:
        if part not in self._broken:
            self._broken.add(part)
            with suppress(Exception):
                log(ERROR, "agentguard.telemetry_failed", part=part, error=type(error).__name__)


def _is_placeholder(provider: object) -> bool:
    return type(provider).__name__.lstrip("_").startswith(("Proxy", "NoOp"))
