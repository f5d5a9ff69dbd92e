"""Taking secrets out of JSON data: those that checks find, and those that their keys give away."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agentguard.core.rewriting import map_texts
from agentguard.core.spans import SpanCheck, merged, redact

MARKER = "[SECRET]"

_NAMES = (
    r"(?:pass(?:word|wd|phrase)|secret|(?:api|secret|private|access)[_-]?key|authorization|cookie"
    r"|(?:access|api|auth|bearer|refresh|session)[_-]?token|(?<![a-z_-])token|密码|密钥|口令)"
)
_KEY = re.compile(rf"{_NAMES}\Z", re.IGNORECASE)
_KEY_IN_JSON = re.compile(rf'{_NAMES}\\*"', re.IGNORECASE)
_QUOTED = re.compile(
    rf"""({_NAMES}["']?\s{{0,9}}[:=]\s{{0,9}}(["']))((?:(?!\2)[^\\\n]|\\.)++)""", re.IGNORECASE
)
_BARE = re.compile(rf"""({_NAMES}(?:=|["']\s{{0,9}}:\s{{0,9}}(?=\d)))[^\s"'&,;)}}]+""", re.I)
_SHORTEST_ECHO = 6
_MOST_ECHOES = 100


def redacted(value: Any, checks: Iterable[SpanCheck]) -> Any:
    def checked(text: str, _: object) -> str:
        spans = [span for check in checks for span in check.find(text)]
        return redact(text, merged(spans)) if spans else text

    # The checks go first, since they may know a secret by what stands in front of it.
    keyed: set[str] = set()
    value = _by_key(map_texts(value, checked), keyed)
    echoes = sorted((s for s in keyed if len(s) >= _SHORTEST_ECHO), key=len, reverse=True)

    def without_echoes(text: str, key: object) -> str:
        """An error or a result may repeat a password with no key in front of it."""
        for secret in echoes[:_MOST_ECHOES] if key is not None else ():
            text = text.replace(secret, MARKER)
        return text

    return map_texts(value, without_echoes) if echoes else value


def _by_key(value: Any, found: set[str], *, is_secret: bool = False) -> Any:
    if isinstance(value, dict):
        under = {key for key in value if _KEY.search(key)}
        found.update(str(value[key]) for key in under if type(value[key]) in (str, int))
        return {k: _by_key(v, found, is_secret=is_secret or k in under) for k, v in value.items()}
    if isinstance(value, list):
        return [_by_key(item, found, is_secret=is_secret) for item in value]
    if is_secret and value not in (None, "") and not isinstance(value, bool):
        return MARKER
    return _in_text(value, found) if isinstance(value, str) else value


def _in_text(text: str, found: set[str]) -> str:
    """A model's arguments and a tool's result are often JSON, or nearly that, inside a string."""
    if text.startswith(("{", "[")) and _KEY_IN_JSON.search(text):
        with suppress(ValueError, RecursionError):
            cleaned = _by_key(data := json.loads(text), found)
            return text if cleaned == data else json.dumps(cleaned, ensure_ascii=False)

    def hidden(match: re.Match[str]) -> str:
        found.add(match[3])
        return match[1] + MARKER

    return _BARE.sub(rf"\1{MARKER}", _QUOTED.sub(hidden, text))
