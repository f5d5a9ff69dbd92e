"""The ids that tools have returned in a run, for a ``references`` check to compare against."""

import re
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.run import RUN
from agentguard.history.evidence import evidence_of
from agentguard.parsing.grounding.echoes import is_failure_text, says_not_found
from agentguard.values.rendering import render
from agentguard.values.rewriting import map_texts

MAX_IDS = 200_000

_TOKEN = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.:/-]{0,200}[A-Za-z0-9])?")
_SENTENCE_END = re.compile(r"[.!?;]\s|[\n。！？；]")


def ids_in(value: Any, pattern: re.Pattern[str], *, bare: bool = False) -> set[str]:
    """With ``bare``, also whatever could be the pattern's group without the marks around it."""
    ids: set[str] = set()

    def collect(text: str, _key: object) -> str:
        ids.update(found[min(pattern.groups, 1)] or "" for found in pattern.finditer(text))
        if bare and pattern.groups:
            ids.update(_TOKEN.findall(text), [text[:200]])
        return text

    map_texts(value, collect)
    return ids - {""}


def note_ids(call: Call, result: Any) -> None:
    configs = {call.config, *(run.config for run in call.run.lineage)}
    for pattern in {pattern for config in configs for pattern in tuple(config.cited)}:
        ids = ids_in(result, pattern, bare=True)
        if ids and (call.progress.is_error or _says_no(result)):
            ids -= ids_in(call.arguments, pattern, bare=True)  # "Nothing found for DOC-99"
        for run in call.run.lineage:
            if len(known := run.memory.setdefault(pattern, set())) < MAX_IDS:
                known |= ids


def _says_no(result: Any) -> bool:
    return says_not_found(opening := render(result, 1000)) or is_failure_text(opening)


def not_given(ids: list[str], value: Any) -> list[str]:
    """Those that are not in the user's words or the prompt either, nor said to be missing."""
    if not ids or (run := RUN.get()) is None:
        return ids
    evidence = evidence_of(run.transcript, run.config.providers)
    evidence.read_calls(run.transcript)
    evidence.read_prompts(run.transcript)
    sentences = _SENTENCE_END.split(value) if isinstance(value, str) else []
    return [i for i in ids if not (evidence.given.shows(i) or _is_only_denied(i, sentences))]


def _is_only_denied(id_: str, sentences: list[str]) -> bool:
    naming = [sentence for sentence in sentences if id_ in sentence]
    return bool(naming) and all(map(says_not_found, naming))


def ids_seen(pattern: re.Pattern[str]) -> set[str]:
    run = RUN.get()
    return set().union(*(each.memory.get(pattern, ()) for each in (run.lineage if run else ())))
