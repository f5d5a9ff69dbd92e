"""The ids that tools have returned in a run, for a ``references`` check to compare against."""

import re
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.run import RUN
from agentguard.values.rewriting import map_texts

MAX_IDS = 200_000

_TOKEN = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.:/-]{0,200}[A-Za-z0-9])?")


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
        for run in call.run.lineage:
            if len(known := run.memory.setdefault(pattern, set())) < MAX_IDS:
                known |= ids


def ids_seen(pattern: re.Pattern[str]) -> set[str]:
    run = RUN.get()
    return set().union(*(each.memory.get(pattern, ()) for each in (run.lineage if run else ())))
