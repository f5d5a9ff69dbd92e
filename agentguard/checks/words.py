"""Words and patterns that must be there, must not be, or must not come together."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from agentguard.checks.text import Response, TextCheck
from agentguard.engine.call import Call
from agentguard.engine.check import BuiltIn, Check
from agentguard.engine.spans import Span
from agentguard.engine.verdicts import Fail
from agentguard.errors import ConfigError
from agentguard.options import require_choice
from agentguard.values.rendering import texts_in
from agentguard.violation import Kind

Wording = str | re.Pattern[str]
Objection = Literal["block", "warn"]


def forbid(
    *wordings: Wording,
    action: Response = "block",
    param: str | None = None,
    kind: Kind = "business",
) -> Check:
    """None of ``wordings`` may appear. In ``before``, ``param`` narrows that to one argument.

    A string is a phrase, matched whole, in any case and with any spacing. For a regular expression,
    pass ``re.compile(...)``; a stream is then held to its end, as a match could be of any length.
    """
    return _Forbidden(wordings, action, kind, param)


def require(*wordings: Wording, action: Objection = "block", kind: Kind = "business") -> Check:
    """Each of ``wordings`` must appear. With ``kind="technical"``, a model is asked again."""
    patterns = _compile("require", wordings)

    def missing(texts: list[str]) -> str | None:
        absent = (
            each
            for each, p in zip(wordings, patterns, strict=True)
            if not any(map(p.search, texts))
        )
        return next((f"it must contain {_shown(each)}" for each in absent), None)

    return _over_whole_text("require", missing, action, kind)


def conflicts(*pairs: tuple[Wording, Wording], action: Objection = "block") -> Check:
    """Refuse a request that holds both phrases of a pair, such as ``("brief", "in detail")``."""
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ConfigError('conflicts takes pairs, as in conflicts(("be brief", "be detailed"))')
    compiled = [_compile("conflicts", pair) for pair in pairs]

    def clash(texts: list[str]) -> str | None:
        for pair, (one, other) in zip(pairs, compiled, strict=True):
            # "Do not delete" holds "delete", and is not in conflict with itself.
            if _found_apart(one, other, texts) and _found_apart(other, one, texts):
                return (
                    f"it asks for both {_shown(pair[0])} and {_shown(pair[1])}. Ask which is meant."
                )
        return None

    return _over_whole_text("conflicts", clash, action, "business")


class _Forbidden(TextCheck):
    def __init__(
        self, wordings: Sequence[Wording], action: Response, kind: Kind, param: str | None
    ) -> None:
        super().__init__("forbid", action, kind, param)
        self._patterns = list(zip(_compile("forbid", wordings), wordings, strict=True))
        phrases = [each for each in wordings if isinstance(each, str)]
        bounded = len(phrases) == len(wordings)
        self._longest = max(len("".join(each.split())) for each in phrases) if bounded else None

    def find(self, text: str) -> list[Span]:
        spans = []
        for pattern, wording in self._patterns:
            at = 0
            while at <= len(text) and (found := pattern.search(text, at)):
                spans.append(Span(*found.span(), "forbidden text"))
                # A phrase may overlap itself, and where a scan starts must make no difference.
                at = found.start() + 1 if isinstance(wording, str) else max(found.end(), at + 1)
        return spans

    def settled(self, text: str, at: int) -> int:
        if self._longest is None:
            return 0
        tail = re.match(rf"(?:\s*+\S){{0,{self._longest}}}", text[::-1])
        return min(at, len(text) - (tail.end() if tail else 0))


def _over_whole_text(name: str, judge: Any, action: Objection, kind: Kind) -> Check:
    require_choice(f"{name}: action", action, ("block", "warn"))
    require_choice(f"{name}: kind", kind, ("technical", "business", "security"))

    def check(value: Any) -> Fail | None:
        complaint = judge(list(texts_in(value.arguments if isinstance(value, Call) else value)))
        return None if complaint is None else Fail(complaint, kind=kind, action=action)

    return BuiltIn(name, check, only_warns=action == "warn", only_reads=True)


def _found_apart(wanted: re.Pattern[str], other: re.Pattern[str], texts: list[str]) -> bool:
    for text in texts:
        covered = {at for found in other.finditer(text) for at in range(*found.span())}
        if any(not covered.issuperset(range(*found.span())) for found in wanted.finditer(text)):
            return True
    return False


def _shown(wording: Wording) -> str:
    return repr(wording) if isinstance(wording, str) else f"a match of {wording.pattern}"


def _compile(check: str, wordings: Sequence[Wording]) -> list[re.Pattern[str]]:
    if not wordings:
        raise ConfigError(f"{check} needs at least one phrase or pattern")
    return [each if isinstance(each, re.Pattern) else _phrase(check, each) for each in wordings]


def _phrase(check: str, phrase: object) -> re.Pattern[str]:
    if not isinstance(phrase, str) or not phrase.strip():
        raise ConfigError(f"{check} takes phrases and compiled patterns, not {phrase!r}")
    # Only Latin words have edges: Chinese is written without spaces.
    opens, closes = (
        edge.isascii() and edge.isalnum() for edge in (phrase.strip()[0], phrase.strip()[-1])
    )
    body = r"\s++".join(map(re.escape, phrase.split()))
    if opens:  # after the first letter, so that it is not tried at every position
        body = f"{body[0]}(?<![a-z0-9].){body[1:]}"
    return re.compile(body + "(?![a-z0-9])" * closes, re.IGNORECASE)
