"""Template slots that a model left unfilled, such as ``"order_id": "<order id>"``."""

import re
from typing import Any

from agentguard.parsing.findings import Path, Problem
from agentguard.parsing.spelling import fold

_SLOT = re.compile(r"(?:<|\{\{)\s?(?P<words>[^<>{}]{2,60}?)\s?(?:>|\}\})")
_FILLER = re.compile(r"^(?:your|insert|enter|the)[\s_]+|[\s_]+(?:goes[\s_])?here$", re.IGNORECASE)


def may_hold_placeholder(text: str) -> bool:
    return ("<" in text and ('"<' in text or "'<" in text)) or "{{" in text


def find_placeholders(value: Any, path: Path = ()) -> list[Problem]:
    """Only a slot that names its own key counts, and not in one word: ``<title>`` may be HTML."""
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for key, item in parts for found in find_placeholders(item, (*path, key))]
    if isinstance(value, str) and path and (slot := _SLOT.fullmatch(value)):
        words = slot["words"]
        if re.search(r"[\s_]", words) and fold(_FILLER.sub("", words)) == fold(str(path[-1])):
            return [Problem(path, "expected a real value and not a placeholder", value)]
    return []
