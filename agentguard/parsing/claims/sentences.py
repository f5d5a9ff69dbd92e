"""Find where an answer says that an action was done."""

import re
from collections.abc import Iterator
from functools import lru_cache

from agentguard.parsing.claims import chinese, english, prose
from agentguard.parsing.claims.claim import Claim, Found
from agentguard.text import clip

__all__ = ["Claim", "claims_in"]

MAX_CLAIMS = 100
_MAX_SENTENCE = 400
_CONTEXT = 120  # characters on each side of a tool's wording
_ONLY_LETTERS = bytes(byte if 97 <= byte <= 122 else 32 for byte in range(256))
_TRIGGERS = frozenset(word.encode() for word in english.TRIGGERS)


def claims_in(answer: str, wordings: tuple[str, ...] = ()) -> list[Claim]:
    """The claims in ``answer``, in order, up to ``MAX_CLAIMS``.

    ``wordings`` are further phrases that count as claims, whatever their case and spacing.
    """
    answer = prose.unwrapped(answer)
    lower = prose.lowered(answer)
    has_english = _has_trigger(lower)
    has_chinese = not lower.isascii() and chinese.MARK.search(lower) is not None
    present = [w for w in wordings if w.strip() and _pattern(w).search(lower)]
    if not (has_english or has_chinese or present):
        return []
    claims: dict[tuple[str, str], Claim] = {}
    seen = set()
    for start, sentence in prose.sentences(lower):
        if sentence in seen:
            continue
        seen.add(sentence)
        found = list(_worded(sentence, present)) if present else []
        worded = len(found)
        rest = sentence
        for each in found:  # the owner's reading of a phrase replaces ours
            rest = _pattern(each.action).sub(" ", rest)
        if has_english and _has_trigger(rest):
            found += english.claims(rest)
        if has_chinese:
            found += chinese.claims(rest)
        if not found:
            continue
        said = clip(answer[start : start + len(sentence)].strip(), _MAX_SENTENCE)
        for at, each in enumerate(found):
            claims.setdefault((said, each.action), Claim(said, *each, is_wording=at < worded))
        if len(claims) >= MAX_CLAIMS:
            break
    return list(claims.values())[:MAX_CLAIMS]


def _has_trigger(lower: str) -> bool:
    """Most text has no verb of action, and splitting bytes is the quickest way to see that."""
    letters = lower.encode("ascii", "replace").translate(_ONLY_LETTERS)
    return not _TRIGGERS.isdisjoint(letters.split())


@lru_cache(maxsize=1024)
def _pattern(wording: str) -> re.Pattern[str]:
    letters = "".join(prose.lowered(wording).split())
    return re.compile(r"\s*+".join(map(re.escape, letters)))


def _worded(sentence: str, wordings: list[str]) -> Iterator[Found]:
    for wording in wordings:
        for match in _pattern(wording).finditer(sentence):
            before = sentence[max(0, match.start() - _CONTEXT) : match.start()]
            after = sentence[match.end() : match.end() + _CONTEXT]
            if _is_one_word(before[-1:] + match[0][0]) or _is_one_word(match[0][-1] + after[:1]):
                continue  # "paid" in "unpaid"
            if english.is_asserted(before, after) and chinese.is_asserted(before, after):
                yield Found(wording, "result", before + match[0] + after)
                break


def _is_one_word(pair: str) -> bool:
    return len(pair) == 2 and pair.isascii() and pair.isalpha()
