"""Template slots that a model left unfilled, such as ``"order_id": "<order id>"``.

Text is otherwise never judged, so these rules are narrow: ``"<title>"`` may well be HTML.
"""

from typing import Any

from agentguard.parsing.findings import Path, Problem
from agentguard.parsing.spelling import fold
from agentguard.values.patterns import LazyPattern

_COMPLAINT = "expected a real value and not a placeholder"
_SLOT = LazyPattern(r"(?:<|\{\{)\s?(?P<words>[^<>{}]{2,60}?)\s?(?:>|\}\})")
_FILLER = LazyPattern(r"(?i)^(?:your|insert|enter|the)[\s_]+|[\s_]+(?:goes[\s_])?here$")
_WORD_GAP = LazyPattern(r"[\s_]")
_STAND_INS = ("string", "str", "<string>", "...")


def find_placeholders(text: str, data: Any, is_record: bool) -> list[Problem]:
    if is_record and type(data) is dict and len(data) > 1:
        for key, value in data.items():
            if type(value) is not str or (value not in _STAND_INS and value != f"<{key}>"):
                break
        else:
            return [Problem((key,), _COMPLAINT, value) for key, value in data.items()]
    if ("<" in text and ('"<' in text or "'<" in text)) or "{{" in text:
        return _slots(data, ())
    return []


def _slots(value: Any, path: Path) -> list[Problem]:
    """Those that name their own key, in more than one word."""
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for key, item in parts for found in _slots(item, (*path, key))]
    if isinstance(value, str) and path and (slot := _SLOT.fullmatch(value)):
        words = slot["words"]
        named, key = fold(_FILLER.sub("", words)), fold(str(path[-1]))
        if _WORD_GAP.search(words) and (
            named == key or (_FILLER.search(words) and named.endswith(key))
        ):
            return [Problem(path, _COMPLAINT, value)]
    return []
