"""``grounding.claim``: an answer that says an action was done, where none was."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.functions import Functions
from agentguard.engine.offloading import in_thread_for
from agentguard.errors import StoreError
from agentguard.history.prompts import Prompt, ShownResult
from agentguard.history.records import CallRecord
from agentguard.history.stored import records_in
from agentguard.parsing.claims.fitting import Tool, is_about_a_request, is_backed
from agentguard.parsing.claims.sentences import Claim, claims_in
from agentguard.parsing.claims.tools import is_named_as_read
from agentguard.parsing.grounding.echoes import is_failure_text
from agentguard.providers.names import valid_name
from agentguard.rules.contracts.offered import offered_descriptions
from agentguard.rules.grounding.reporting import evidence_for
from agentguard.stores.base import Get
from agentguard.stores.updates import content_of

RULE = "grounding.claim"

_OUTCOMES = {
    "waiting": "is waiting for approval",
    "refused": "was refused",
    "unknown": "may or may not have happened",
    "undone": "was undone",
}


class Wordings(set[str]):
    """The phrases that a guard's tools name with ``claims=``."""


async def false_claims(call: Call, answer: str, prompt: Prompt | None) -> list[Claim]:
    """The cheapest evidence is asked first: this run's writes, then results, then the store."""
    if not (claims := claims_in(answer, tuple(call.config.shared(Wordings)))):
        return []
    transcript, tools = call.run.transcript, _Tools(call)
    succeeded = [tools.named(name) for name in transcript.calls.effective()]
    known = tools.all()
    if succeeded and not (claims := _unbacked(claims, succeeded, known, tuple)):
        return []
    stored = await _stored_records(call)
    if stored is None:
        return []
    work = call, claims, tools, prompt, stored
    if call.is_async:
        return await in_thread_for(call, _still_unbacked, *work)
    return _still_unbacked(*work)


def described(call: Call, claims: Sequence[Claim]) -> str:
    said = " ".join(f'"{each}"' for each in [*dict.fromkeys(c.sentence for c in claims)][:3])
    latest = next((r for r in reversed(call.run.transcript.calls.of(None)) if r.is_write), None)
    message = f"The answer says that an action was done, but no tool call has done it: {said}"
    if latest is None or latest.took_effect:
        return message
    return f"{message} The last call of {latest.name} {_OUTCOMES.get(latest.outcome, 'failed')}."


class _Tools:
    """The guard's own tools, and others as far as their names and descriptions tell."""

    def __init__(self, call: Call) -> None:
        self._known: dict[str, Tool] = {}
        for tool in call.config.shared(Functions).of("tool"):
            if tool.pipeline is not None:
                self._known[tool.name] = self._known[valid_name(tool.name)] = tool.for_claims

    def add(self, name: str, description: str = "") -> None:
        if name not in self._known:
            self._known[name] = Tool(name, description, is_read=is_named_as_read(name))

    def named(self, name: str) -> Tool:
        self.add(name)
        return self._known[name]

    def all(self) -> list[Tool]:
        return [*self._known.values()]


def _unbacked(
    claims: list[Claim], succeeded: list[Tool], known: list[Tool], shown: Any
) -> list[Claim]:
    return [c for c in claims if not is_backed(c, succeeded=succeeded, known=known, shown=shown)]


async def _stored_records(call: Call) -> list[CallRecord] | None:
    """``None`` with the store down, when an earlier turn may have done anything."""
    if (key := call.run.history_key) is None:
        return []
    with suppress(StoreError):
        (value,) = (await batch_of(call).read(call.run.config.store, [[Get(key)]])).found
        return records_in(content_of(value))
    return None


def _still_unbacked(
    call: Call, claims: list[Claim], tools: _Tools, prompt: Prompt | None, stored: list[CallRecord]
) -> list[Claim]:
    log, results = call.run.transcript.calls, evidence_for(call).results_in(prompt)
    if any(record.outcome == "waiting" for record in log.of(None)):
        claims = [claim for claim in claims if not is_about_a_request(claim)]
    for name, description in offered_descriptions(call).items():
        tools.add(name, description)
    counts = log.counts()
    for name in (*counts, *(each.name for each in results)):
        tools.add(name)
    if not tools.all():
        return []
    names = {*log.effective(), *(each.name for each in stored if each.took_effect)}
    names |= _succeeded_unseen(results, {valid_name(n): c for n, c in counts.items()})

    def shown() -> Iterator[str]:
        for record in (*reversed(log.of(None)), *stored):
            if record.ok and not is_failure_text(text := record.shown()):
                yield text
        yield from (each.text for each in reversed(results) if each.ok)

    return _unbacked(claims, [*map(tools.named, names)], tools.all(), shown)


def _succeeded_unseen(results: Sequence[ShownResult], seen: dict[str, int]) -> set[str]:
    """A tool's latest results in a prompt are of calls that the guard saw, and knows better."""
    left, names = Counter(seen), set()
    for result in reversed(results):
        if left[name := valid_name(result.name)] > 0:
            left[name] -= 1
        elif result.ok:
            names.add(result.name)
    return names
