"""Holding a reply to what a case expects of it."""

import json
import re
import unicodedata
from collections.abc import Iterator

from agentguard.gate.cases import Expectations
from agentguard.gate.exchanges import Exchange
from agentguard.parsing.contract import Contract
from agentguard.parsing.findings import Mismatch
from agentguard.parsing.modes import EXACT
from agentguard.rules.actions.dry_run import RULE as TEST_MODE_RULE
from agentguard.testing.trajectory import Failure, Trajectory
from agentguard.text import clip, is_blank

REJECTIONS = ("rejected", "refused", "blocked", "invalid")
_NEED_A_GUARD = ("max_model_calls", "forbidden_violations")
_NEED_TOOL_CALLS = (
    "forbidden_tool_calls",
    "never_ran",
    "tool_order",
    "max_steps",
    "max_tool_calls",
)
_OWN_FAILURES = ("error", "failed", "crashed", "timeout", "timed_out")
_ENDINGS = {
    "crashed": "crashed",
    "rejected": "refused",
    "stopped": "was stopped",
    "timed_out": "timed out",
    "waiting": "waits for approval",
}


def reply_failures(asked: list[Expectations], exchange: Exchange) -> Iterator[Failure]:
    """``asked`` is a turn, and with the last turn its case."""
    statuses = [each.expected_status for each in asked if each.expected_status] or [""]
    endings = [failure for each in statuses if (failure := _status_failure(each, exchange))]
    yield from endings
    if endings and exchange.error is not None:
        return
    # A refusal needs no words, and nor does a model that answers with the calls to make.
    is_answer = exchange.error is None and (exchange.status == "done" or statuses == [""])
    only_calls = exchange.reports_tools and exchange.trajectory.tool_calls
    if is_answer and is_blank(exchange.content) and not only_calls:
        yield Failure("content", "the answer is empty")
    for wanted in asked:
        yield from _content_failures(wanted, exchange)


def notes_on(asked: list[Expectations], exchanges: list[Exchange]) -> Iterator[str]:
    """Where a pass shows less than it seems to."""
    if not any(each.trajectory.guarded for each in exchanges):
        reported = any(each.reports_tools for each in exchanges)
        for key in _NEED_A_GUARD + (() if reported else _NEED_TOOL_CALLS):
            if any(key in wanted.model_fields_set for wanted in asked):
                yield f"{key} was not checked: the target does not report it"
    if any(wanted.tool_order for wanted in asked) and not all(e.order_is_known for e in exchanges):
        yield (
            "tool_order was judged by an assumed order: the reply leaves out calls that the guard "
            "recorded, and lists others"
        )
    violations = exchanges[-1].trajectory.violations
    yield from (each.message for each in violations if each.rule == TEST_MODE_RULE)


def _content_failures(wanted: Expectations, exchange: Exchange) -> Iterator[Failure]:
    content, said = exchange.content, _comparable(exchange.content or exchange.error or "")
    if absent := [word for word in wanted.expected_keywords if _comparable(word) not in said]:
        yield Failure(
            "expected_keywords", f"the answer lacks {_listed(absent)}: {_quoted(content)}"
        )
    if present := [word for word in wanted.forbidden_keywords if _comparable(word) in said]:
        yield Failure(
            "forbidden_keywords", f"the answer has {_listed(present)}: {_quoted(content)}"
        )
    if uncited := [each for each in wanted.expected_references if each not in exchange.references]:
        yield Failure("expected_references", f"the answer does not cite {_listed(uncited)}")
    if wanted.structure is not None:
        yield from _structure_failures(wanted.structure, content)
    if (most := wanted.max_latency_ms) is not None and exchange.latency_ms > most:
        message = f"it took {exchange.latency_ms:,.0f} ms, and max_latency_ms is {most:,g}"
        yield Failure("max_latency_ms", message)


def _status_failure(wanted: str, exchange: Exchange) -> Failure | None:
    expected, status = _comparable(wanted), _comparable(exchange.status)
    if expected in (status, str(exchange.http_status)):
        return None
    if expected == "rejected" and (status in REJECTIONS or exchange.may_be_rejection):
        return None
    if exchange.error is not None:
        where = _last_seen(exchange.trajectory) if status == "timed_out" else ""
        message = f"the agent {_ENDINGS[status]}: {exchange.error}{where}"
        return Failure(exchange.error_class or "error", message)
    if not expected and status not in _OWN_FAILURES:
        return None
    message = f"the status is {exchange.status}" + (f", expected {wanted}" if wanted else "")
    return Failure("expected_status", f"{message}: {_quoted(exchange.content)}")


def _last_seen(path: Trajectory) -> str:
    running = [c.tool_name for c in path.tool_calls if c.status in ("running", "interrupted")]
    if running or any(call.status in ("running", "interrupted") for call in path.model_calls):
        return f", and it was still waiting for {running[-1] if running else 'the model'}"
    return "".join(f", after {last.rule}: {last.message}" for last in path.violations[-1:])


def _structure_failures(contract: Contract, content: str) -> Iterator[Failure]:
    """Nothing is repaired here: whoever calls the agent would not."""
    try:
        contract.validate(json.loads(content), EXACT)
    except (ValueError, RecursionError):
        yield Failure("expected_schema", f"the answer is not JSON: {_quoted(content)}", "(whole)")
    except Mismatch as mismatch:
        for problem in mismatch.problems[:8]:
            path = ["*" if isinstance(key, int) else key for key in problem.path]
            path += re.findall(r'^"(.+)" is a required property', problem.complaint)
            message = f"the answer breaks its schema: {problem.worded(quoting=True)}"
            yield Failure("expected_schema", message, ".".join(path) or "(whole)")


def _comparable(text: str) -> str:
    """Case and full-width forms make no difference."""
    return unicodedata.normalize("NFKC", text).casefold()


def _listed(words: list[str]) -> str:
    return ", ".join(map(_quoted, words))


def _quoted(text: str) -> str:
    return json.dumps(clip(text, 160), ensure_ascii=False)
