"""Taking secrets out of JSON data: those that checks find, and those that their keys give away."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from agentguard.engine.spans import Span, SpanCheck, merged, redact
from agentguard.values.patterns import LazyPattern, folded
from agentguard.values.rewriting import map_texts

MARKER = "[SECRET]"

# These run on folded text. Each name opens with a letter, so that re can skip to it.
_KEYS = "|".join(f"{kind}[_-]?key" for kind in ("api", "secret", "private", "access"))
_TOKENS = "|".join(
    f"{kind}[_-]?token" for kind in ("access", "api", "auth", "bearer", "refresh", "session")
)
_NAMES = (
    rf"(?:pass(?:word|wd|phrase)|secret|{_KEYS}|authorization|cookie"
    rf"|{_TOKENS}|token(?<![a-z_-]token)|密码|密钥|口令)"
)
_NAME = LazyPattern(_NAMES)
_KEY = LazyPattern(rf"{_NAMES}\Z")
_KEY_IN_JSON = LazyPattern(rf'{_NAMES}\\*"')
_QUOTED = LazyPattern(
    rf"""{_NAMES}["']?\s{{0,9}}[:=]\s{{0,9}}(["'])(?P<secret>(?:(?!\1)[^\\\n]|\\.)++)"""
)
_BARE = LazyPattern(rf"""{_NAMES}(?:=|["']\s{{0,9}}:\s{{0,9}}(?=\d))(?P<secret>[^\s"'&,;)}}]+)""")
_SHORTEST_ECHO = 6
_MOST_ECHOES = 100


def redacted(value: Any, checks: Iterable[SpanCheck]) -> Any:
    # Each text is judged once: rows repeat their keys, and a step has its result twice.
    distinct: set[str] = set()
    _collect([value], distinct)
    texts = list(distinct)
    spans: dict[str, list[Span]] = {}
    for check in checks:
        for text, found in zip(texts, check.find_each(texts), strict=True):
            if found:
                spans.setdefault(text, []).extend(found)

    # The checks go first, since they may know a secret by what stands in front of it.
    checked = {text: redact(text, merged(found)) for text, found in spans.items()}
    if checked:
        value = map_texts(value, lambda text, _: checked.get(text, text))
    if not _NAME.search(folded("\n".join(checked.get(text, text) for text in texts))):
        return value

    named = _NamedSecrets()
    value = named.removed(value)
    echoes = sorted((s for s in named.found if len(s) >= _SHORTEST_ECHO), key=len, reverse=True)

    def without_echoes(text: str, key: object) -> str:
        """An error or a result may repeat a password with no key in front of it."""
        for secret in echoes[:_MOST_ECHOES] if key is not None else ():
            text = text.replace(secret, MARKER)
        return text

    return map_texts(value, without_echoes) if echoes else value


def _collect(items: Iterable[Any], texts: set[str]) -> None:
    """Adds what ``map_texts`` would be asked to change, without the cost of rebuilding anything."""
    for item in items:
        if (kind := type(item)) is str:
            texts.add(item)
        elif kind is int:
            texts.add(str(item))
        elif kind is dict:
            _collect((*item, *item.values()), texts)
        elif kind is list:
            _collect(item, texts)
        elif kind is not float:
            map_texts(item, partial(_noted, texts))


def _noted(texts: set[str], text: str, _key: object) -> str:
    texts.add(text)
    return text


class _NamedSecrets:
    """Removes what stands under or after a name such as "password", and keeps it in ``found``."""

    def __init__(self) -> None:
        self.found: set[str] = set()
        self._is_name = cache(lambda key: _KEY.search(folded(key)) is not None)
        self._cleaned: dict[str, str] = {}

    def removed(self, value: Any, is_secret: bool = False) -> Any:
        if isinstance(value, dict):
            under = set(filter(self._is_name, value))
            self.found.update(str(value[key]) for key in under if type(value[key]) in (str, int))
            return {k: self.removed(v, is_secret or k in under) for k, v in value.items()}
        if isinstance(value, list):
            return [self.removed(item, is_secret) for item in value]
        if is_secret and value not in (None, "") and not isinstance(value, bool):
            return MARKER
        if not isinstance(value, str):
            return value
        if value not in self._cleaned:
            self._cleaned[value] = self._in_text(value)
        return self._cleaned[value]

    def _in_text(self, text: str) -> str:
        """A model's arguments and a tool's result are often JSON, or nearly, inside a string."""
        if not _NAME.search(plain := folded(text)):
            return text
        if text.startswith(("{", "[")) and _KEY_IN_JSON.search(plain):
            with suppress(ValueError, RecursionError):
                cleaned = self.removed(data := json.loads(text))
                return text if cleaned == data else json.dumps(cleaned, ensure_ascii=False)
        quoted = _secrets(_QUOTED, text)
        self.found.update(text[span.start : span.end] for span in quoted)
        text = redact(text, quoted)
        return redact(text, _secrets(_BARE, text))


def _secrets(pattern: LazyPattern, text: str) -> list[Span]:
    return [Span(*found.span("secret"), "secret") for found in pattern.finditer(folded(text))]
