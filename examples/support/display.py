"""Printing the demo's results."""

from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from rich.tree import Tree

import agentguard as ag
from support.scenes import Request


def show_comparison(
    requests: Sequence[Request],
    without: Sequence[str],
    guarded: Sequence[str],
    runs: Sequence[ag.Run],
) -> None:
    headings = "Fault", "Without the guard", "With it", "What it did"
    table = Table(*(Column(each, overflow="fold") for each in headings), show_lines=True)
    for request, before, after, run in zip(requests, without, guarded, runs, strict=True):
        did = "\n".join(dict.fromkeys(f"{each.rule} {each.action}" for each in run.violations))
        table.add_row(*map(_plain, (request.fault, before, after, did)))
    Console().print(table)


def show_trace(spans: Sequence[ReadableSpan], trace_id: str) -> None:
    ours = [span for span in spans if span.context.trace_id == int(trace_id, 16)]
    root = Tree(f"trace {trace_id}")
    nodes: dict[int, Tree] = {}
    for span in sorted(ours, key=lambda span: span.start_time or 0):
        milliseconds = ((span.end_time or 0) - (span.start_time or 0)) / 1e6
        parent = nodes[span.parent.span_id] if span.parent else root
        node = nodes[span.context.span_id] = parent.add(
            _plain(f"{span.name}  {milliseconds:.1f} ms")
        )
        for event in span.events:
            said = event.attributes or {}
            rule, action = said["agentguard.rule"], said["agentguard.action"]
            node.add(Text(f"{rule!s} {action!s} {said.get('agentguard.repair', '')!s}", "yellow"))
    Console().print(root)


def _plain(text: str) -> Text:
    return Text("".join(each for each in text if each.isprintable() or each == "\n"))
