"""JUnit XML: a test suite for each stage, and a test case for each case, scenario or finding."""

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from agentguard.gate.results import Finding, Report, Stage
from agentguard.text import printable

_NOT_JUDGED = ("known_failure", "needs_review")


def junit_xml(report: Report) -> str:
    root = Element("testsuites", name=printable(report.suite))
    for stage in report.stages:
        suite = SubElement(root, "testsuite", name=stage.name, time=str(stage.seconds))
        for name, seconds, findings, skipped, output in _tests(stage):
            test = SubElement(suite, "testcase", name=printable(name), time=f"{seconds:.3f}")
            test.set("classname", f"agentguard.{stage.name}")
            if findings:
                failure = SubElement(test, "failure", message=printable(findings[0].cause))
                failure.text = "\n".join(printable(_described(each)) for each in findings)
            elif skipped is not None:
                SubElement(test, "skipped", message=printable(skipped))
            if output:
                SubElement(test, "system-out").text = "\n".join(map(printable, output))
        if stage.name == "cases" and stage.ran:
            SubElement(suite, "system-out").text = printable(stage.summary)
    for group in (root, *root):
        for key, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            group.set(key, str(len(group.findall(f".//{tag}"))))
        group.set("errors", "0")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _tests(stage: Stage) -> Iterator[tuple[str, float, list[Finding], str | None, list[str]]]:
    rows = stage.details.get("scenarios" if stage.name == "chaos" else "cases", [])
    left = list(stage.failures)
    for row in rows:
        key, value = (
            ("session_id", row["session_id"]) if "session_id" in row else ("case", row["name"])
        )
        own = [finding for finding in left if getattr(finding, key) == value]
        left = [finding for finding in left if finding not in own]
        name = f"{row['name']}: {row['case']}" if "case" in row else row["name"]
        skipped = row["status"].replace("_", " ") if row.get("status") in _NOT_JUDGED else None
        yield name, row.get("latency_ms", 0) / 1000, own, skipped, _output(row)
    if left or not rows:
        yield stage.name, stage.seconds, left, None if stage.ran else stage.summary, stage.notes


def _output(row: dict[str, Any]) -> list[str]:
    verdicts = [
        f'rubric "{each["rubric"]}": {each["outcome"]}: {each["reason"]}'
        for each in row.get("verdicts", ())
    ]
    return [*(f"note: {note}" for note in row.get("notes", ())), *verdicts]


def _described(finding: Finding) -> str:
    if finding.session_id is None:
        return finding.cause
    return f"{finding.cause} (session {finding.session_id}, trace {finding.trace_id})"
