"""Taking secrets out of JSON data: those that checks find, and those that their keys give away."""

import json
from bisect import bisect
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate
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
    texts = _texts(value)
    spans: dict[str, list[Span]] = {}
    for check in checks:
        for text, found in zip(texts, check.find_each(texts), strict=True):
            if found:
                spans.setdefault(text, []).extend(found)

    # The checks go first, since they may know a secret by what stands in front of it.
    if checked := {text: redact(text, merged(found)) for text, found in spans.items()}:
        value = map_texts(value, lambda text, _: checked.get(text, text))
        texts = [checked.get(text, text) for text in texts]
    secrets: set[str] = set()
    value = _without_named(value, texts, secrets)
    return _without_echoes(value, secrets)


def _texts(value: Any) -> list[str]:
    """Each only once: rows repeat their keys, and a step has its result twice."""
    texts: set[str] = set()
    _collect([value], texts)
    return list(texts)


def _collect(items: Iterable[Any], texts: set[str]) -> None:
    """Adds what ``map_texts`` would be asked to change, without the cost of rebuilding anything."""
    for item in items:
        if (kind := type(item)) is str:
            texts.add(item)
        elif kind is int:
            texts.add(str(item))
        elif kind is dict:
            texts.update(item)
            _collect(item.values(), texts)
        elif kind is list:
            _collect(item, texts)
        elif kind is not float:
            map_texts(item, partial(_noted, texts))


def _noted(texts: set[str], text: str, _key: object) -> str:
    texts.add(text)
    return text


def _without_named(value: Any, texts: list[str], secrets: set[str]) -> Any:
    """Removes what stands under or after a name such as "password", and adds it to ``secrets``."""
    if not (with_name := _with_a_name(texts)):
        return value
    names = {text for text in with_name if _KEY.search(folded(text))}
    cleaned = cache(partial(_clean_text, secrets=secrets))

    def clean(value: Any, is_secret: bool) -> Any:
        if isinstance(value, dict):
            for key in names.intersection(value):
                if type(value[key]) in (str, int):
                    secrets.add(str(value[key]))
            return {key: clean(item, is_secret or key in names) for key, item in value.items()}
        if isinstance(value, list):
            return [clean(item, is_secret) for item in value]
        if is_secret and value not in (None, "") and not isinstance(value, bool):
            return MARKER
        return cleaned(value) if isinstance(value, str) and value in with_name else value

    return clean(value, False)


def _with_a_name(texts: list[str]) -> set[str]:
    """One search of all the texts is far quicker than one of each."""
    whole, ends = folded("\n".join(texts)), list(accumulate(len(text) + 1 for text in texts))
    with_name, at = set(), 0
    while name := _NAME.search(whole, at):
        index = bisect(ends, name.start())
        with_name.add(texts[index])
        at = ends[index]
    return with_name


def _clean_text(text: str, secrets: set[str]) -> str:
    """A model's arguments and a tool's result are often JSON, or nearly, inside a string."""
    if text.startswith(("{", "[")) and _KEY_IN_JSON.search(folded(text)):
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
            cleaned = _without_named(data, _texts(data), secrets)
            return text if cleaned == data else json.dumps(cleaned, ensure_ascii=False)
    quoted = _secrets(_QUOTED, text)
    secrets.update(text[span.start : span.end] for span in quoted)
    text = redact(text, quoted)
    return redact(text, _secrets(_BARE, text))


def _without_echoes(value: Any, secrets: set[str]) -> Any:
    """An error or a result may repeat a password with no key in front of it."""
    echoes = sorted((s for s in secrets if len(s) >= _SHORTEST_ECHO), key=len, reverse=True)
    del echoes[_MOST_ECHOES:]
    whole = "\n".join(_texts(value)) if echoes else ""
    if not any(secret in whole for secret in echoes):
        return value

    def without(text: str, key: object) -> str:
        for secret in echoes if key is not None else ():
            text = text.replace(secret, MARKER)
        return text

    return map_texts(value, without)


def _secrets(pattern: LazyPattern, text: str) -> list[Span]:
    return [Span(*found.span("secret"), "secret") for found in pattern.finditer(folded(text))]
