"""Card, identity and phone numbers, among any amount of other numbers."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from agentguard.checks import identifiers
from agentguard.checks.text import WORD_START
from agentguard.engine.spans import Span
from agentguard.values.patterns import LazyPattern, folded, search

# Digits that are part of a word, a hash, a UUID, a path or a decimal are something else.
OPENS = WORD_START + r"(?<![_+])(?:(?<![A-Za-z0-9][-.])(?<![A-Za-z]/)|(?<=(?i:tel|ssn)[-.]))"
CLOSES = r"(?![A-Za-z0-9_])(?![-.:][0-9])(?!-[A-Za-z])"
_EXTENSION = r"(?:x[0-9]{1,5})?"

_PHONE_WORD = (
    "phone|telephone|tel|mobile|cell|fax|desk|whatsapp|sms|dial|landline|hotline|call|"
    + "|".join(f"{verb} (?:me|us|him|her|them)" for verb in ("reach", "text", "contact"))
)
_PHONE_WORD_ZH = "电话|手机|座机|致电|传真|热线"
_SSN_WORD = "ssn|social security"
_PHONE_WORDS = LazyPattern(
    rf"(?:(?<![a-z])(?:{_PHONE_WORD})(?:\b|_)|{_PHONE_WORD_ZH})"
    r"(?:[\W_]{0,4}(?:numbers?|no|is|at|on|me|us|back|号码?|是|为)){0,3}[\W_]{0,5}\Z",
    re.IGNORECASE,
)
_OTHER_NUMBER_WORDS = LazyPattern(
    r"(?:(?<![a-z])(?:order|invoice|tracking|ticket|serial|sku|isbn|imei|timestamp|"
    r"(?:transaction|reference|product|item|user|message)(?=[ _]?(?:number|no|id)))"
    r"[ _]?(?:number|no|id)?|订单|单号|编号|流水|运单)"
    r"(?:[\W_]{0,4}(?:is|号|是|为)){0,2}[\W_]{0,5}\Z",
    re.IGNORECASE,
)
_SSN_WORDS = LazyPattern(r"(?:\bssn|social security)[^0-9]{0,20}\Z", re.IGNORECASE)
_WORDS_REACH = 50
_TO_LAST_DIGIT = LazyPattern(r".*[0-9]", re.DOTALL)
_DECIMAL = LazyPattern(r"\+?[0-9]+\.[0-9]+")
_DATE = LazyPattern(
    r"(?:19|20)\d\d([-.]?)[01]\d\1[0-3]\d(?: |\Z)|[0-3]\d([-.])[0-3]\d\2(?:19|20)\d\d"
)

Holds = Callable[[str, str, int], bool]
"""Takes a number as it is written, the text that it is in, and where it starts."""


class Form(NamedTuple):
    label: str
    pattern: str
    """Without groups, since the forms are joined into one pattern."""
    holds: Holds


def _digits(number: str) -> str:
    return number.partition("x")[0].encode().translate(None, b" ().+-").decode()


def _follows(words: LazyPattern, text: str, start: int) -> bool:
    earliest = max(start - _WORDS_REACH, 0)
    # No digit stands between the words and their number.
    if other_number := _TO_LAST_DIGIT.match(text, earliest, start):
        earliest = other_number.end()
    return words.search(text, earliest, start) is not None


def _is_card(number: str, text: str, start: int) -> bool:
    digits = number.replace(" ", "").replace("-", "")
    return identifiers.is_card(digits) and not _follows(_OTHER_NUMBER_WORDS, text, start)


def _is_ssn(number: str, *_: object) -> bool:
    return identifiers.is_ssn(_digits(number))


def _is_phone(number: str, text: str, start: int, shortest: int = 10) -> bool:
    return (
        shortest <= len(_digits(number)) <= 15
        and not (_DATE.match(number) or _DECIMAL.fullmatch(number))
        and not _follows(_OTHER_NUMBER_WORDS, text, start)
    )


def _is_announced_phone(number: str, text: str, start: int) -> bool:
    return _follows(_PHONE_WORDS, text, start) and _is_phone(number, text, start, shortest=7)


def _card(lengths: range, *groups: str) -> Form:
    """``groups`` are the counts of digits between one kind of gap, spaces or dashes."""
    gaps = " -" if len(groups) > 1 else " "
    written = "|".join(gap.join(f"[0-9]{{{count}}}" for count in groups) for gap in gaps)
    return Form("card", f"(?={identifiers.card_prefixes(lengths)})(?:{written})", _is_card)


# Each key is how its forms open. It saves trying them one by one on numbers of another shape.
_FORMS = {
    r"[0-9]{12}": (
        Form(
            "resident id",
            r"[0-9]{6}(?:19|20)[0-9]{9}[0-9Xx]",
            lambda number, *_: identifiers.is_resident_id(number),
        ),
        _card(range(12, 20), "12,19"),
    ),
    # Each length apart, since an expiry date or a code may follow the last group.
    r"[0-9]{4}[ -][0-9]{4}[ -][0-9]{4}": (
        _card(range(12, 13), "4", "4", "4"),
        _card(range(13, 17), "4", "4", "4", "1,4"),
        _card(range(17, 20), "4", "4", "4", "4", "1,3"),
    ),
    r"[0-9]{4}[ -][0-9]{6}": (_card(range(14, 16), "4", "6", "4,5"),),
    r"[0+(]|86|1[-. ]|1[3-9]|[0-9]{3}[-.]": (
        Form("ssn", r"[0-9]{3}-[0-9]{2}-[0-9]{4}", _is_ssn),
        Form(
            "phone",
            rf"\+[1-9](?:[ .-]?(?:[0-9]|\([0-9]{{1,4}}\))){{7,14}}{_EXTENSION}",
            _is_phone,
        ),
        Form(
            "phone",
            r"(?:(?:00)?1[-. ])?(?:\([2-9][0-9]{2}\) ?[0-9]{3}[-. ]"
            rf"|[2-9][0-9]{{2}}(?:-[0-9]{{3}}-|\.[0-9]{{3}}\.))[0-9]{{4}}{_EXTENSION}",
            _is_phone,
        ),
        Form(
            "phone",
            r"(?:(?:00)?86[ -]?)?1[3-9][0-9](?:[0-9]{4}| [0-9]{4} |-[0-9]{4}-)[0-9]{4}",
            _is_phone,
        ),
        Form(
            "phone",
            r"(?<![0-9] )(?:\(0[1-9][0-9]{0,3}\) ?|0[1-9][0-9]{0,3}[ .-])[0-9]{2,8}"
            r"(?:[ .-][0-9]{2,4}){0,3}(?! [0-9])",
            _is_phone,
        ),
    ),
}
# Nearly any number has these forms, so they are tried only after a word that may announce one.
_ANNOUNCED_FORMS = {
    r"[0-9(]": (
        Form(
            "ssn",
            r"[0-9]{3} ?[0-9]{2} ?[0-9]{4}",
            lambda number, text, at: _follows(_SSN_WORDS, text, at) and _is_ssn(number),
        ),
        Form(
            "phone",
            rf"(?:\([0-9]{{1,4}}\) ?)?[0-9](?:[ .-]?[0-9]){{4,14}}{_EXTENSION}",
            _is_announced_phone,
        ),
    )
}


def _joined(table: Mapping[str, tuple[Form, ...]]) -> LazyPattern:
    """Matches a number's first character, with a group for each form that it has, in order."""
    some, each = [], ""
    for opening, forms in table.items():
        some.append(f"(?={opening})(?:{'|'.join(form.pattern for form in forms)})")
        groups = "".join(f"(?=({form.pattern}){CLOSES}|)" for form in forms)
        each += f"(?:(?={opening}){groups}|)"
    # OPENS says so too, but this is the quickest way out of the middle of a number.
    not_after_digit = r"(?<![0-9](?<!%..).)"
    return LazyPattern(
        rf"[0-9+(]{not_after_digit}(?<=(?=(?:{'|'.join(some)}){CLOSES}){OPENS}{each}.)"
    )


_NUMBER, _ANNOUNCED_NUMBER = _joined(_FORMS), _joined(_ANNOUNCED_FORMS)
FORMS = [*chain(*_FORMS.values())]
ANNOUNCED_FORMS = [*chain(*_ANNOUNCED_FORMS.values())]
_ANNOUNCEMENT = LazyPattern(
    rf"(?:{_PHONE_WORD}|{_PHONE_WORD_ZH}|{_SSN_WORD})[^0-9]{{0,{_WORDS_REACH}}}+(?=[0-9])"
)
_SEVEN_DIGITS = LazyPattern(r"[0-9](?:[ ().-]{0,3}+[0-9]){6}")
_STRETCH = 1_000
_LONGEST_NUMBER = 120


def numbers(text: str) -> list[Span]:
    spans: list[Span] = []
    end = 0
    # The forms see only a stretch from where there are digits enough, and a "+" or "(" before it.
    while digits := search(_SEVEN_DIGITS, text, end):
        start, end = max(digits.start() - 1, end), digits.start() + _STRETCH
        spans += _holding(FORMS, _NUMBER.finditer(text, start, end + _LONGEST_NUMBER), end)
        spans += _holding(ANNOUNCED_FORMS, _announced(text, start, end), end)
    return spans


def _announced(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    offset = max(start - _WORDS_REACH, 0)
    for words in _ANNOUNCEMENT.finditer(folded(text[offset : end + 1])):
        digit = offset + words.end()
        for at in (digit - 1, digit):  # it may open with a bracket
            if at >= start and (found := _ANNOUNCED_NUMBER.match(text, at)):
                yield found


def _holding(forms: list[Form], matches: Iterator[re.Match[str]], end: int) -> Iterator[Span]:
    for found in matches:
        if (at := found.start()) >= end:  # the next stretch sees this one whole
            return
        for index, number in enumerate(found.groups()):
            if number and forms[index].holds(number, found.string, at):
                yield Span(at, at + len(number), forms[index].label)
