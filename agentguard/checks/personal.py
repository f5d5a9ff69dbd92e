"""Personal data, found by its form, its checksum and the words before it."""

import ipaddress
from collections.abc import Iterator

from agentguard.checks import identifiers
from agentguard.checks.personal_numbers import OPENS, numbers
from agentguard.checks.text import WORD_START, Response, TextCheck
from agentguard.engine.check import Check
from agentguard.engine.spans import Span
from agentguard.options import require_type
from agentguard.values.patterns import LazyPattern, search

EMAIL = LazyPattern(
    r"(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]{1,64}+(?:'[A-Za-z.]{1,30}+)?@"
    r"(?:[A-Za-z0-9-]{1,63}+\.){1,8}[A-Za-z]{2,24}+(?![0-9])"
)
_AT_DOMAIN = LazyPattern(r"@[A-Za-z0-9][A-Za-z0-9.-]*+")
_NOT_A_DOMAIN = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")
IBAN = LazyPattern(
    WORD_START + r"(?:[A-Za-z]{2}[0-9]{2}[A-Za-z0-9]{11,30}+|[A-Z]{2}[0-9]{2}"
    r"(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)(?![A-Za-z0-9])"
)
_IBAN_CHECK_DIGITS = LazyPattern(
    r"[0-9](?<=[A-Za-z]{2}[0-9])(?:(?<![A-Za-z0-9]{4})|(?<=\\....))[0-9][ A-Za-z0-9]{11}"
)
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_ADDRESS = (
    r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?![A-Za-z0-9]|\.[0-9])"
    r"|(?<!:)[0-9A-Fa-f]{1,4}(?::[0-9A-Fa-f]{0,4}){2,7}(?![A-Za-z0-9:])"
)
# re skips quickly to a set that opens a pattern, but would try OPENS at every position.
_IP = LazyPattern(rf"[0-9A-Fa-f](?=[0-9A-Fa-f]{{0,3}}+[.:])(?<={OPENS}(?=({_ADDRESS})).)")
_IPV4 = LazyPattern(rf"{_OCTET}(?:\.{_OCTET}){{3}}")

_NARROW = dict(zip("０１２３４５６７８９＠＋\u00a0\u202f", "0123456789@+  ", strict=True))
# Read backwards: the characters, and the spaces, that a match could still be in the middle of.
_UNSETTLED = LazyPattern(r"(?:[A-Za-z0-9_.%+@()/:'-]| (?=[().-]{0,2}[0-9]|[A-Z0-9]{4}))*+")


def pii(action: Response = "block", *, ip: bool = False) -> Check:
    """Find e-mail addresses, phone numbers, payment cards, IBANs, US SSNs and Chinese resident ids.

    ``action`` is ``"block"``, ``"warn"`` or ``"redact"``. ``ip=True`` adds IP addresses. Names and
    postal addresses are not found.
    """
    require_type("pii: ip", ip, bool, "True or False")
    return _Personal(action, ip)


class _Personal(TextCheck):
    def __init__(self, action: Response, ip: bool) -> None:
        super().__init__("pii", action, "business")
        self._ip = ip

    def find(self, text: str) -> list[Span]:
        text = _narrowed(text)
        spans = numbers(text)
        spans += _ibans(text)
        if "@" in text:
            spans += _emails(text)
        if self._ip:
            spans += _addresses(text)
        return spans

    def find_under(self, key: object, text: str) -> list[Span]:
        # {"phone": ...} and {"order_id": ...} say as much as the same words in a sentence.
        label = f"{key}: " if isinstance(key, str) and len(key) <= 40 and len(text) <= 40 else ""
        spans = self.find(label + text)
        return spans and [
            Span(span.start - len(label), span.end - len(label), span.label)
            for span in spans
            if span.start >= len(label)
        ]

    def settled(self, text: str, at: int) -> int:
        return at - _UNSETTLED.match(_narrowed(text[:at])[::-1]).end()  # type: ignore[union-attr]


def _narrowed(text: str) -> str:
    if not text.isascii():
        for wide, narrow in _NARROW.items():  # far quicker than str.translate
            text = text.replace(wide, narrow)
    return text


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
    while digits := search(_IBAN_CHECK_DIGITS, text, at):
        start, at = digits.start() - 2, digits.start() + 2
        length = identifiers.IBAN_LENGTH.get(text[start : start + 2].upper())
        if length and (found := IBAN.match(text, start)):
            spaced = " " in found[0]
            written = found[0][: length + (length - 1) // 4] if spaced else found[0]
            compact = written.replace(" ", "")
            if len(compact) == length and identifiers.is_iban(compact):
                yield Span(start, start + len(written), "iban")


def _addresses(text: str) -> Iterator[Span]:
    at = 0
    while found := search(_IP, text, at):
        at = found.end(1)
        if _IPV4.fullmatch(found[1]) or _is_ipv6(found[1]):
            yield Span(*found.span(1), "ip")


def _is_ipv6(text: str) -> bool:
    if "::" not in text and text.count(":") < 7:  # most are times of day, and parsing is slow
        return False
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
