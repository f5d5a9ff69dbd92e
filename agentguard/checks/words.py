"""Words and patterns that must not be there."""

import re
from collections.abc import Iterator, Sequence

from agentguard.checks.text import Response, Span, TextCheck
from agentguard.core.errors import ConfigError
from agentguard.core.verdicts import Check
from agentguard.core.violation import Kind

Wording = str | re.Pattern[str]


def forbid(
    *wordings: Wording,
    action: Response = "block",
    param: str | None = None,
    kind: Kind = "business",
) -> Check:
    """None of ``wordings`` may appear. In ``before``, ``param`` narrows that to one argument.

    A string is a phrase, matched whole, in any case and with any spacing. For a regular expression,
    pass ``re.compile(...)``.
    """
    patterns = compile_wordings("forbid", wordings)

    def find(text: str) -> Iterator[Span]:
        for pattern in patterns:
            for found in pattern.finditer(text):
                yield Span(*found.span(), "forbidden text")

    return TextCheck("forbid", find, action, kind, param)


def compile_wordings(check: str, wordings: Sequence[Wording]) -> list[re.Pattern[str]]:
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
    body = r"\s+".join(map(re.escape, phrase.split()))
    return re.compile("(?<![a-z0-9])" * opens + body + "(?![a-z0-9])" * closes, re.IGNORECASE)
