"""A guard whose spans and metrics are kept in memory."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import agentguard as ag


class Observed:
    def __init__(self, **options):
        self.exporter, self.reader, tracing = (
            InMemorySpanExporter(),
            InMemoryMetricReader(),
            TracerProvider(),
        )
        tracing.add_span_processor(SimpleSpanProcessor(self.exporter))
        metering = MeterProvider([self.reader])
        self.guard = ag.Guard(
            "support", tracer_provider=tracing, meter_provider=metering, **options
        )

    @property
    def spans(self):
        return {span.name: span for span in self.exporter.get_finished_spans()}

    @property
    def metrics(self):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: list(metric.data.data_points) for metric in scope.metrics}

    def attributes(self, operation="chat"):
        """Those of each span of this operation, in the order in which they ended."""
        spans = self.exporter.get_finished_spans()
        return [dict(span.attributes) for span in spans if span.name.startswith(operation)]
