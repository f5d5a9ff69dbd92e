"""What is left of a value that is too long, for a model, a span and the audit log."""

import json
from dataclasses import dataclass

import pytest
from helpers import agentguard
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

import agentguard as ag
from agentguard.testing import Trial

LONG = "y" * 600_000
RESULT = {"id": 1, "page": {"body": LONG}}
START = '{"id": 1, "page": {"body": "yyy'


@dataclass
class Page:
    body: str


class Found(BaseModel):
    id: int
    page: Page


def shown(value, **options):
    guard = ag.Guard()
    tools = guard.toolset([guard.tool(lambda: value, name="read", effect="read", **options)])
    with guard.run():
        return tools.dispatch("read").content


@pytest.mark.parametrize(
    ("value", "start"),
    [
        (RESULT, START),
        (Found(id=1, page=Page(LONG)), START),
        ({"rows": [{"body": LONG.encode()}]}, '{"rows": [{"body": "yyy'),
        ({7: {(1, 2): LONG}}, '{"7": {"[1, 2]": "yyy'),
        ({"": "kept", "body": LONG}, '{"": "kept", "body": "yyy'),
        ({"page": {LONG: 1}}, '{"page": {"yyy'),
    ],
    ids=["dict", "model", "list", "other keys", "empty key", "long key"],
)
def test_a_model_is_shown_the_keys_of_a_cut_result(value, start):
    content = shown(value, max_result_chars=500)
    assert (content[: len(start)], len(content), "truncated" in content) == (start, 500, True)


def test_at_every_limit_the_text_is_the_start_of_the_whole():
    value = {"order": {"lines": [{"sku": "a" * 30, "s": 2}, {"skus": ["b" * 30]}]}, "or": None}
    whole = json.dumps(value)
    for limit in range(20, len(whole)):
        kept, marker, _ = shown(value, max_result_chars=limit).partition("[…")
        assert marker
        assert whole.startswith(kept.rstrip("\n"))
    assert shown(value, max_result_chars=len(whole)) == whole


def test_a_trajectory_has_whole_keys_and_marks_one_that_is_too_long(guard):
    echo = guard.tool(lambda value: value, name="echo", effect="read")
    with Trial() as trial, guard.run():
        for size in range(3_970, 4_000):
            echo({"text": "y" * size, "text_length": size})
        echo({LONG: 1})
    *results, (long_key,) = (call.result for call in trial.trajectory.tool_calls)
    assert {tuple(result) for result in results} == {("text", "text_length"), ("text",)}
    assert (long_key[-2:], len(long_key) <= 4_000) == ("y…", True)


def test_a_span_has_the_keys_of_a_cut_result():
    exporter, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    guard = ag.Guard(tracer_provider=tracing, capture_content=True)
    with guard.run():
        guard.tool(lambda: RESULT, name="read")()
    assert exporter.get_finished_spans()[0].attributes["gen_ai.tool.call.result"].startswith(START)


def test_the_audit_log_has_the_keys_of_a_cut_result_and_redacts_by_them(tmp_path):
    guard = ag.Guard(audit=tmp_path / "audit.db", capture_content=True)
    with guard.run():
        guard.tool(lambda: RESULT, name="read")()
        guard.tool(lambda: {"password": "z" * 600_000}, name="login")()
    guard.flush()
    exported = agentguard("audit", "export", cwd=tmp_path).stdout
    assert (START in exported, "zzzz" in exported) == (True, False)
