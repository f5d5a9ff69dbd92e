"""Keys, tokens and passwords."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from agentguard.checks.text import WORD_START, Response, TextCheck
from agentguard.engine.check import Check
from agentguard.engine.spans import Span
from agentguard.errors import ConfigError
from agentguard.values.patterns import LazyPattern

SHORTEST_VALUE = 4


class Format(NamedTuple):
    label: str
    hints: tuple[str, ...]
    """Text of which a match has at least one. Looking for it is far quicker than the pattern."""
    pattern: LazyPattern


def _key(label: str, prefixes: str, rest: str, *, after: str = "") -> Format:
    """One of ``prefixes`` at the start of a word, and then ``rest``."""
    hints = tuple(prefixes.split())
    # re skips quickly to a prefix that opens a pattern, but tries a look-behind at every position.
    start = "|".join(rf"{hint}(?<={WORD_START}{after}{hint})" for hint in map(re.escape, hints))
    return Format(label, hints, LazyPattern(rf"(?P<secret>(?:{start}){rest})"))


_REST = "[A-Za-z0-9_-]"
_MIXED = r"(?=[a-z_-]{0,200}+[0-9A-Z])"  # unlike sk-learn-pipeline-example
_PEM = "-----BEGIN"
FORMATS = (
    _key("api key", "sk-", rf"{_MIXED}{_REST}{{20,}}+"),
    _key("api key", "sk_live_ sk_test_ rk_live_ rk_test_", r"[A-Za-z0-9]{16,}+"),
    _key("api key", "AKIA ASIA", r"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    _key("api key", "AIza", rf"{_REST}{{30,}}+"),
    _key("api key", "LTAI", r"[A-Za-z0-9]{12,}+"),
    _key("api key", "AKID", r"[A-Za-z0-9]{28,}+"),
    _key("api key", "SG.", rf"{_REST}{{16,}}+\.{_REST}{{16,}}+"),
    _key("api key", "gsk_ xai- pplx-", r"[A-Za-z0-9]{40,}+"),
    _key("token", "ghp_ gho_ ghu_ ghs_ ghr_", r"[A-Za-z0-9]{30,}+"),
    _key("token", "github_pat_ glpat- pypi-Ag ya29.", rf"{_REST}{{20,}}+"),
    _key("token", "xox xapp", r"(?:(?<=xox)[abeoprs]|(?<=xapp))-[A-Za-z0-9-]{10,}+"),
    _key("token", "hf_ npm_ whsec_", r"[A-Za-z0-9]{30,}+"),
    _key("token", "hooks.slack.com", r"/services/[A-Za-z0-9/]{20,}+"),
    _key("jwt", "eyJ", rf"{_REST}{{7,}}+\.{_REST}{{3,}}+\.{_REST}*+", after="(?<![_-])"),
    Format(
        "private key",
        (_PEM,),
        LazyPattern(
            rf"(?P<secret>{_PEM}[ A-Z0-9]{{1,20}}PRIVATE KEY(?: BLOCK)?-----"
            r".*?(?:-----END[ A-Z0-9]{1,40}-----|\Z))",
            re.DOTALL,
        ),
    ),
    Format(
        "password",
        ("://",),
        LazyPattern(
            r"://[^\s/:\"]{0,100}+:(?![0-9]{1,5}[/?#]|\$[{(]|\$[A-Z_]++@|[<{]|\*++@)"
            r"(?P<secret>[^\s/\"]{1,200})@(?=[A-Za-z0-9\[])"
        ),
    ),
    Format(
        "token",
        ("earer ",),
        LazyPattern(
            r"[Bb]earer (?P<secret>(?=[A-Za-z._~+/-]{0,200}[0-9])[A-Za-z0-9._~+/-]{20,}+=*)"
        ),
    ),
    Format(
        "api key",
        ("secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey"),
        LazyPattern(r"(?i:secret_?access_?key)[\"' :=]{1,6}(?P<secret>[A-Za-z0-9/+]{40,}+)"),
    ),
)
_HINTS = [(hint, each) for each in FORMATS for hint in each.hints]
_TRAILING_WORD = LazyPattern(r"[!-~]*+")
_URL_SO_FAR = LazyPattern(r"://[^\s/\"]{0,310}+\Z")
_PEM_SO_FAR = LazyPattern(rf"{_PEM}[ A-Z0-9]{{0,40}}-{{0,4}}\Z")


def secrets(action: Response = "block", *, values: Iterable[Any] = ()) -> Check:
    """Find API keys, private keys, JWTs, passwords in URLs, and each of your own ``values``.

    ``action`` is ``"block"``, ``"warn"`` or ``"redact"``.
    """
    return _Secrets(action, [values] if isinstance(values, str) else values)


class _Secrets(TextCheck):
    def __init__(self, action: Response, values: Iterable[Any]) -> None:
        super().__init__("secrets", action, "business")
        self._values = [
            v.get_secret_value() if hasattr(v, "get_secret_value") else v for v in values
        ]
        if not all(
            isinstance(value, str) and len(value) >= SHORTEST_VALUE for value in self._values
        ):
            raise ConfigError(
                f"secrets: each of values must be text of at least {SHORTEST_VALUE} characters. "
                "Is an environment variable unset?"
            )

    def covers(self, other: object) -> bool:
        """Whether this finds all that ``other`` does."""
        return isinstance(other, _Secrets) and {*other._values} <= {*self._values}

    def find(self, text: str) -> list[Span]:
        return self._find(text, _HINTS)

    def find_each(self, texts: Sequence[str]) -> list[list[Span]]:
        whole = "\n".join(texts)
        hints = [(hint, form) for hint, form in _HINTS if hint in whole]
        is_clean = not hints and not any(value in whole for value in self._values)
        return [[] if is_clean else self._find(text, hints) for text in texts]

    def _find(self, text: str, hints: list[tuple[str, Format]]) -> list[Span]:
        spans = []
        tried = None
        for hint, form in hints:
            if hint in text and form is not tried:
                tried, matches = form, form.pattern.finditer(text)
                spans += [Span(*found.span("secret"), form.label) for found in matches]
        for value in self._values:
            at = -1
            while (at := text.find(value, at + 1)) >= 0:
                spans.append(Span(at, at + len(value), "secret"))
        return spans

    def settled(self, text: str, at: int) -> int:
        if header := _PEM_SO_FAR.search(text, max(len(text) - 60, 0)):
            at = min(at, header.start())
        if url := _URL_SO_FAR.search(text, max(at - 320, 0), at):
            at = url.start()
        for value in self._values:
            start = max(len(text) - len(value), -1)
            while (start := text.find(value[0], start + 1)) >= 0:
                if value.startswith(text[start:]):
                    at = min(at, start)
                    break
        return at - _TRAILING_WORD.match(text[:at][::-1]).end()  # type: ignore[union-attr]
