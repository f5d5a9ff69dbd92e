"""Holding a reply to what a case expects of it."""

import json
import re
import unicodedata
from collections.abc import Iterator

from agentguard.gate.cases import Case, Expectations
from agentguard.gate.exchanges import Exchange
from agentguard.gate.results import Verdict
from agentguard.gate.words import Answer, Sighting, plain
from agentguard.parsing.contract import Contract
from agentguard.parsing.findings import Mismatch
from agentguard.parsing.modes import EXACT
from agentguard.rules.actions.dry_run import RULE as TEST_MODE_RULE
from agentguard.testing.trajectory import Failure, Noticed, Trajectory, Who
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
    yield from _doubtful_keywords(asked, said_in(exchanges[-1]))


def said_in(exchange: Exchange) -> str:
    """A refusal's words are those of its error."""
    return exchange.content or exchange.error or ""


def ungrounded(asked: list[Expectations], path: Trajectory) -> Iterator[Failure]:
    """What the ``grounding.*`` rules found in a turn, less what its case expects."""
    expected = [pattern for wanted in asked for pattern in wanted.expected_violations]
    for each in filter(_is_of_grounding, path.violations):
        if not any(map(each.is_named, expected)):
            yield Failure("grounding", f"{each.rule} {each.action}: {each.message}")


def principal_failures(case: Case, exchanges: list[Exchange]) -> Iterator[Failure]:
    if case.principal is None:
        return
    wanted = Who.of(case.principal.as_principal())
    seen = [each.trajectory.principals for each in exchanges if each.trajectory.principals]
    if others := next((each for each in seen if wanted not in each), None):
        message = f"the agent acted for {others[0]}, and the case's principal is {wanted}"
        yield Failure("principal", message)
    elif not seen and not any(each.was_given_principal for each in exchanges):
        yield Failure(
            "principal",
            "the principal reached nothing: the agent made no guarded call, and has no "
            "principal parameter",
        )


def verdict_failure(verdict: Verdict) -> Failure | None:
    rubric = _quoted(verdict.rubric)
    if verdict.outcome == "error":
        return Failure("judge", f"the judge gave no verdict on {rubric}: {verdict.reason}")
    if verdict.outcome == "fail":
        return Failure("rubric", f"the answer does not meet {rubric}: {verdict.reason}")
    return None


def _is_of_grounding(violation: Noticed) -> bool:
    return violation.rule.startswith("grounding.")


def _doubtful_keywords(asked: list[Expectations], said: str) -> Iterator[str]:
    answer = Answer(said)
    for word in (word for wanted in asked for word in wanted.expected_keywords):
        if _comparable(word) in _comparable(said):
            seen = answer.find(word)
            if seen.kind in ("negated", "inside"):
                yield f"expected_keywords found {_how(word, seen)}. expected_words would fail it"


def _wording_failures(wanted: Expectations, said: str) -> Iterator[Failure]:
    answer, shown = Answer(said), _quoted(said)
    if wanted.expected_text is not None and plain(said) != plain(wanted.expected_text):
        message = f"the answer is {shown}, expected {_quoted(wanted.expected_text)}"
        yield Failure("expected_text", message)
    sightings = {word: answer.find(word) for word in wanted.expected_words}
    absent = [word for word, seen in sightings.items() if seen.kind == "absent"]
    if faults := [f"lacks {_listed(absent)}"] * bool(absent) + _near_misses(sightings):
        yield Failure("expected_words", f"the answer {', and '.join(faults)}: {shown}")
    sightings = {word: answer.find(word) for word in wanted.expected_any}
    if sightings and all(seen.kind != "found" for seen in sightings.values()):
        faults = [f"has none of {_listed(wanted.expected_any)}", *_near_misses(sightings)]
        yield Failure("expected_any", f"the answer {', and '.join(faults)}: {shown}")
    for pattern in wanted.expected_pattern:
        if not re.search(pattern, said):
            yield Failure("expected_pattern", f"the answer does not match {pattern}: {shown}")
    for pattern in wanted.forbidden_pattern:
        if found := re.search(pattern, said):
            message = f"the answer has {_quoted(found[0])}, which matches {pattern}: {shown}"
            yield Failure("forbidden_pattern", message)


def _near_misses(sightings: dict[str, Sighting]) -> list[str]:
    near = ((word, seen) for word, seen in sightings.items() if seen.kind in ("negated", "inside"))
    return [f"has {_how(word, seen)}" for word, seen in near]


def _how(word: str, seen: Sighting) -> str:
    where = "negated, in" if seen.kind == "negated" else "inside"
    return f"{_quoted(word)} only {where} {_quoted(seen.context)}"


def _content_failures(wanted: Expectations, exchange: Exchange) -> Iterator[Failure]:
    content, said = exchange.content, _comparable(said_in(exchange))
    if absent := [word for word in wanted.expected_keywords if _comparable(word) not in said]:
        yield Failure(
            "expected_keywords", f"the answer lacks {_listed(absent)}: {_quoted(content)}"
        )
    if present := [word for word in wanted.forbidden_keywords if _comparable(word) in said]:
        yield Failure(
            "forbidden_keywords", f"the answer has {_listed(present)}: {_quoted(content)}"
        )
    yield from _wording_failures(wanted, said_in(exchange))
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
