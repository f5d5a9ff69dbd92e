"""Personal data, found by its form, its checksum and the words before it."""

import ipaddress
import re
from collections.abc import Callable, Iterator

from agentguard.checks import identifiers
from agentguard.checks.text import WORD_START, Response, TextCheck
from agentguard.core.check import Check
from agentguard.core.options import require_type
from agentguard.core.spans import Span

# Digits that are part of a word, a hash, a UUID, a path or a decimal are something else.
_OPENS = WORD_START + r"(?<![_+])(?:(?<![A-Za-z0-9][-.])(?<![A-Za-z]/)|(?<=(?i:tel|ssn)[-.]))"
_CLOSES = r"(?![A-Za-z0-9_])(?![-.:][0-9])(?!-[A-Za-z])"
_EXTENSION = r"(?:x[0-9]{1,5})?"

_PHONE_WORDS = re.compile(
    r"(?:(?<![a-z])(?:(?:tele)?phone|tel|mobile|cell|fax|desk|whatsapp|sms|dial|landline|hotline|"
    r"call|(?:reach|text|contact) (?:me|us|him|her|them))(?:\b"
    r"|_)|电话|手机|座机|致电|传真|热线)"
    r"(?:[\W_]{0,4}(?:numbers?|no|is|at|on|me|us|back|号码?|是|为)){0,3}[\W_]{0,5}\Z",
    re.IGNORECASE,
)
_OTHER_NUMBER_WORDS = re.compile(
    r"(?:(?<![a-z])(?:order|invoice|tracking|ticket|serial|sku|isbn|imei|timestamp|"
    r"(?:transaction|reference|product|item|user|message)(?=[ _]?(?:number|no|id)))"
    r"[ _]?(?:number|no|id)?|订单|单号|编号|流水|运单)"
    r"(?:[\W_]{0,4}(?:is|号|是|为)){0,2}[\W_]{0,5}\Z",
    re.IGNORECASE,
)
_SSN_WORDS = re.compile(r"(?:\bssn|social security)[^0-9]{0,20}\Z", re.IGNORECASE)
_DECIMAL = re.compile(r"\+?[0-9]+\.[0-9]+")
_DATE = re.compile(
    r"(?:19|20)\d\d([-.]?)[01]\d\1[0-3]\d(?: |\Z)|[0-3]\d([-.])[0-3]\d\2(?:19|20)\d\d"
)


def _digits(found: re.Match[str]) -> str:
    return re.sub(r"\D", "", found[0].partition("x")[0])


def _follows(words: re.Pattern[str], found: re.Match[str]) -> bool:
    return words.search(found.string, max(found.start() - 50, 0), found.start()) is not None


def _is_card(found: re.Match[str]) -> bool:
    return identifiers.is_card(_digits(found)) and not _follows(_OTHER_NUMBER_WORDS, found)


def _is_phone(shortest: int) -> Callable[[re.Match[str]], bool]:
    return lambda found: (
        shortest <= len(_digits(found)) <= 15
        and not (_DATE.match(found[0]) or _DECIMAL.fullmatch(found[0]))
        and not _follows(_OTHER_NUMBER_WORDS, found)
    )


_NUMBER_FORMS: list[tuple[str, str, Callable[[re.Match[str]], bool]]] = [
    (
        "resident id",
        r"[0-9]{6}(?:19|20)[0-9]{9}[0-9Xx]",
        lambda m: identifiers.is_resident_id(m[0]),
    ),
    ("card", r"[0-9]{12,19}", _is_card),
    # Each length apart, since an expiry date or a code may follow the last group.
    *[
        ("card", rf"[0-9]{{4}}([ -])(?:[0-9]{{4}}\1){{{groups}}}[0-9]{{1,4}}", _is_card)
        for groups in (1, 2, 3)
    ],
    ("card", r"[0-9]{4}([ -])[0-9]{6}\1[0-9]{4,5}", _is_card),
    ("ssn", r"[0-9]{3}-[0-9]{2}-[0-9]{4}", lambda m: identifiers.is_ssn(_digits(m))),
    (
        "ssn",
        r"[0-9]{3} ?[0-9]{2} ?[0-9]{4}",
        lambda m: _follows(_SSN_WORDS, m) and identifiers.is_ssn(_digits(m)),
    ),
    ("phone", rf"\+[1-9](?:[ .-]?(?:[0-9]|\([0-9]{{1,4}}\))){{7,14}}{_EXTENSION}", _is_phone(10)),
    (
        "phone",
        rf"(?:(?:00)?1[-. ])?(?:\([2-9][0-9]{{2}}\) ?[0-9]{{3}}[-. ]"
        rf"|[2-9][0-9]{{2}}([-.])[0-9]{{3}}\1)[0-9]{{4}}{_EXTENSION}",
        _is_phone(10),
    ),
    ("phone", r"(?:(?:00)?86[ -]?)?1[3-9][0-9]([ -]?)[0-9]{4}\1[0-9]{4}", _is_phone(11)),
    (
        "phone",
        r"(?<![0-9] )(?:\(0[1-9][0-9]{0,3}\) ?|0[1-9][0-9]{0,3}[ .-])[0-9]{2,8}"
        r"(?:[ .-][0-9]{2,4}){0,3}(?! [0-9])",
        _is_phone(10),
    ),
    (
        "phone",
        rf"(?:\([0-9]{{1,4}}\) ?)?[0-9](?:[ .-]?[0-9]){{4,14}}{_EXTENSION}",
        lambda m: _follows(_PHONE_WORDS, m) and _is_phone(7)(m),
    ),
]
NUMBERS = [
    (label, re.compile(_OPENS + form + _CLOSES), holds) for label, form, holds in _NUMBER_FORMS
]
_MANY_DIGITS = re.compile(r"[0-9](?:[ ().-]{0,3}+[0-9]){6,}+")

EMAIL = re.compile(
    r"(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]{1,64}+(?:'[A-Za-z.]{1,30}+)?@"
    r"(?:[A-Za-z0-9-]{1,63}+\.){1,8}[A-Za-z]{2,24}+(?![0-9])"
)
_AT_DOMAIN = re.compile(r"@[A-Za-z0-9][A-Za-z0-9.-]*+")
_NOT_A_DOMAIN = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")
IBAN = re.compile(
    WORD_START + r"(?:[A-Za-z]{2}[0-9]{2}[A-Za-z0-9]{11,30}+|[A-Z]{2}[0-9]{2}"
    r"(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)(?![A-Za-z0-9])"
)
_IBAN_CHECK_DIGITS = re.compile(
    r"[0-9](?<=[A-Za-z]{2}[0-9])(?:(?<![A-Za-z0-9]{4})|(?<=\\....))[0-9][ A-Za-z0-9]{11}"
)
_IP = re.compile(
    _OPENS + r"(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?![A-Za-z0-9]|\.[0-9])|(?<!:)[0-9A-Fa-f]{1,4}"
    r"(?::[0-9A-Fa-f]{0,4}){2,7}(?![A-Za-z0-9:]))"
)

_WIDE = re.compile("[０-９＠＋\u00a0\u202f]")
_NARROW = str.maketrans("０１２３４５６７８９＠＋\u00a0\u202f", "0123456789@+  ")
# Read backwards: the characters, and the spaces, that a match could still be in the middle of.
_UNSETTLED = re.compile(r"(?:[A-Za-z0-9_.%+@()/:'-]| (?=[().-]{0,2}[0-9]|[A-Z0-9]{4}))*+")


def pii(action: Response = "block", *, ip: bool = False) -> Check:
    """E-mail addresses, phone numbers, payment cards, IBANs, US SSNs and Chinese resident ids.

    ``ip=True`` adds IP addresses. Names and postal addresses have no form to go by, and pass.
    """
    require_type("pii: ip", ip, bool, "True or False")
    return _Personal(action, ip)


class _Personal(TextCheck):
    def __init__(self, action: Response, ip: bool) -> None:
        super().__init__("pii", action, "business")
        self._ip = ip

    def find(self, text: str) -> list[Span]:
        if not text.isascii() and _WIDE.search(text):
            text = text.translate(_NARROW)
        spans = [*_numbers(text), *_ibans(text), *(_emails(text) if "@" in text else ())]
        return spans + list(_addresses(text)) if self._ip else spans

    def find_under(self, key: object, text: str) -> list[Span]:
        # {"phone": ...} and {"order_id": ...} say as much as the same words in a sentence.
        label = f"{key}: " if isinstance(key, str) and max(len(key), len(text)) <= 40 else ""
        spans = (span for span in self.find(label + text) if span.start >= len(label))
        return [Span(span.start - len(label), span.end - len(label), span.label) for span in spans]

    def settled(self, text: str, at: int) -> int:
        return at - _UNSETTLED.match(text[:at][::-1].translate(_NARROW)).end()  # type: ignore[union-attr]


def _numbers(text: str) -> Iterator[Span]:
    for run in _MANY_DIGITS.finditer(text):
        # The slow patterns see only this stretch, with room for "+(" and an extension.
        for label, pattern, holds in NUMBERS:
            at = max(run.start() - 2, 0)
            while (found := pattern.search(text, at, run.end() + 9)) and found.start() < run.end():
                if holds(found):
                    yield Span(*found.span(), label)
                at = found.start() + 1


def _emails(text: str) -> Iterator[Span]:
    for domain in _AT_DOMAIN.finditer(text):
        if "." in domain[0]:
            start = max(
                domain.start() - 96,
                text.rfind("@", max(domain.start() - 96, 0), domain.start()) + 1,
                0,
            )
            found = EMAIL.search(text, start, domain.end() + 1)
            if found and not found[0].lower().endswith(_NOT_A_DOMAIN):
                yield Span(*found.span(), "email")


def _ibans(text: str) -> Iterator[Span]:
    at = 0
    while digits := _IBAN_CHECK_DIGITS.search(text, at):
        start, at = digits.start() - 2, digits.start() + 2
        length = identifiers.IBAN_LENGTH.get(text[start : start + 2].upper())
        if length and (found := IBAN.match(text, start)):
            spaced = " " in found[0]
            written = found[0][: length + (length - 1) // 4] if spaced else found[0]
            compact = written.replace(" ", "")
            if len(compact) == length and identifiers.is_iban(compact):
                yield Span(start, start + len(written), "iban")


def _addresses(text: str) -> Iterator[Span]:
    for found in _IP.finditer(text):
        try:
            ipaddress.ip_address(found[0])
        except ValueError:
            continue
        yield Span(*found.span(), "ip")
