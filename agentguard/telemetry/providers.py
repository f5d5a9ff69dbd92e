"""OpenTelemetry providers for an application that has none of its own."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from agentguard.options import missing_extra, require_choice

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.trace import TracerProvider


class Providers(TypedDict):
    tracer_provider: TracerProvider
    meter_provider: MeterProvider


def telemetry_providers(
    exporter: Literal["console", "otlp"] = "console", *, service_name: str | None = None
) -> Providers:
    """Build providers to pass on: ``Guard("support", **telemetry_providers("otlp"))``.

    ``"console"`` writes to stderr. ``"otlp"`` sends over HTTP to where the standard
    ``OTEL_EXPORTER_OTLP_*`` variables say. Both flush at exit, and neither is made global.
    """
    require_choice("exporter", exporter, ("console", "otlp"))
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import (
        ConsoleMetricExporter,
        PeriodicExportingMetricReader,
    )
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    spans: Any
    metrics: Any
    if exporter == "console":
        spans, metrics = ConsoleSpanExporter(out=sys.stderr), ConsoleMetricExporter(out=sys.stderr)
    else:
        try:
            from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        except ImportError as error:
            raise missing_extra("otlp", "Sending telemetry over OTLP") from error
        spans, metrics = OTLPSpanExporter(), OTLPMetricExporter()

    resource = Resource.create({"service.name": service_name} if service_name else None)
    tracer_provider = TracerProvider(resource=resource)
    tracer_provider.add_span_processor(BatchSpanProcessor(spans))
    meter_provider = MeterProvider([PeriodicExportingMetricReader(metrics)], resource)
    return {"tracer_provider": tracer_provider, "meter_provider": meter_provider}
