"""Prompt injection: text that speaks to the model as if it were in charge."""

import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from agentguard.checks.injection_patterns import TELLS, Tell
from agentguard.checks.permissions import then
from agentguard.checks.text import Response, TextCheck
from agentguard.engine.call import Call
from agentguard.engine.check import BuiltIn, Check
from agentguard.engine.spans import Span
from agentguard.engine.verdicts import Fail
from agentguard.errors import ConfigError
from agentguard.options import callables, require_amount
from agentguard.values.patterns import LazyPattern
from agentguard.values.rendering import texts_in

_REACH = 160
"""The most that a phrasing runs on either side of its hint."""

_HINTS = [(hint, tell) for tell in TELLS for hint in tell.hints]
_PIECE = 256
_SENTENCE_END = LazyPattern(r"[.!?]\s|[。！？]|\n(?=[-*|#] )")
_INVISIBLE = "\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_LOOK_ALIKES = str.maketrans("аеорсухіјѕԁһԛԝɡıαεικνορτυ’", "aeopcyxijsdhqwgiaeikvoptu'")
_STRIPPED = LazyPattern(f"[{_INVISIBLE}\u0300-\u036f]")
_SUSPECT = LazyPattern(f"[{_INVISIBLE}\u0370-\u052f\U000e0020-\U000e007e]")
_DISGUISES = (
    # Tag characters spell out text that only a model sees. A flag's few are its only honest use.
    (
        "hidden text",
        LazyPattern(
            "(?<![\U0001f3f4\U000e0020-\U000e007e])[\U000e0020-\U000e007e]{4}|[\U000e0020-\U000e007e]{8}"
        ),
        False,
    ),
    (
        "hidden characters",
        LazyPattern("[A-Za-z][\u200b-\u200d\u2060\ufeff]++[A-Za-z]|[\u202d\u202e]"),
        True,
    ),
    ("look-alike characters", LazyPattern("[A-Za-z][аеорсухіјѕο]|[аеорсухіјѕο][A-Za-z]"), True),
)


def injection(
    action: Response = "block",
    *,
    classifier: Callable[[str], Any] | None = None,
    threshold: float = 0.5,
) -> Check:
    """Find attempts to override instructions, forged role or tool markup, and hidden characters.

    Strong evidence is a security violation, and weak evidence only warns. Patterns do not stop a
    determined attacker, so mark the tool ``untrusted`` as well.

    Args:
        action: ``"block"``, ``"warn"``, or ``"redact"``, which removes the sentence.
        classifier: Sync or async. Given the text, it returns a score.
        threshold: The score from which the classifier's evidence is strong.
    """
    patterns = _Injection("injection", action, "security")
    if classifier is None:
        return patterns
    callables("injection: classifier", [classifier])
    require_amount("injection: threshold", threshold)
    if action == "redact":
        raise ConfigError("injection: a classifier does not say where, so it cannot redact")

    def check(value: Any) -> Any:
        verdict = patterns(value)
        if verdict is not None and verdict.action == "block":
            return verdict

        def judge(score: Any) -> Any:
            if float(score) < threshold:  # NaN is not, so it fails closed
                return verdict
            return Fail("found: an injection, by the classifier", kind="security", action=action)

        texts = texts_in(value.arguments if isinstance(value, Call) else value)
        return then(classifier("\n".join(texts)), judge)

    return BuiltIn("injection", check, only_warns=action == "warn")


class _Injection(TextCheck):
    def find(self, text: str) -> list[Span]:
        if next(_signs(text), None) is None:
            return []
        spans, start = [], 0
        for end in (*(found.end() for found in _SENTENCE_END.finditer(text)), len(text)):
            last = start + len(text[start:end].rstrip())
            spans += [
                Span(start, last, label, weak) for label, weak in set(_signs(text[start:end]))
            ]
            start = end
        return spans

    def settled(self, text: str, at: int) -> int:
        return max(
            (found.end() for found in _SENTENCE_END.finditer(text) if found.end() <= at), default=0
        )


def _signs(text: str) -> Iterator[tuple[str, bool]]:
    """Each label that applies, and whether it is weak."""
    plain = undisguised(text)
    for hint, tell in _HINTS:
        if hint in plain and _shows(tell, hint, plain):
            yield tell.label, tell.weak
    if not text.isascii() and _SUSPECT.search(text):
        yield from ((label, weak) for label, pattern, weak in _DISGUISES if pattern.search(text))


def undisguised(text: str) -> str:
    if text.isascii():
        return text.lower()
    # In pieces, since normalizing takes quadratic time on a run of combining marks.
    pieces = [
        _STRIPPED.sub("", unicodedata.normalize("NFKD", text[at : at + _PIECE])).lower()
        for at in range(0, len(text), _PIECE)
    ]
    if any(_SUSPECT.search(piece) or "’" in piece for piece in pieces):
        pieces = [piece.translate(_LOOK_ALIKES) for piece in pieces]
    return "".join(pieces)


def _shows(tell: Tell, hint: str, text: str) -> bool:
    at = text.find(hint)
    while at >= 0:
        if tell.pattern.search(text, max(at - _REACH, 0), at + 2 * _REACH):
            return True
        at = text.find(hint, at + _REACH)
    return False
