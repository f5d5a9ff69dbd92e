"""Finding whole words, phrases and numbers in an answer."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple

from agentguard.gate.negation import is_negative, is_stated, negation_of
from agentguard.text import clip

# Thai, kana, Han and Hangul: words in these have no spaces to end them.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963])"
_UNITS = "days?|hours?|hrs?|h|mins?|ms|s|[ap]m|[km]?g|lbs?|[kcm]m|ml|[kmgt]b|usd|eur|gbp|rmb|cny"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_TOKEN = re.compile(
    rf"""
    \d{{4}}-\d\d-\d\d(?!\d)
    | (?:usd|eur|gbp|rmb|cny)(?=\d)
    | (?:(?<![\w.%)-])-?\.?)?\d++(?:[.:/]\d++|,\d{{3}}(?!\d)|(?<!,\d)(?<!,\d\d),\d\d?(?![\d]|,\d))*+
      (?:(?=(?:{_UNITS})(?!{_LETTER}))|{_LETTER}*+)
    | (?:(?:pre|un|dis|mis|semi|{_TENS})-)?{_LETTER}++(?:(?<=\d)\.\d++)*
    | (?<!\w)-(?=\S)
    | [^\s_-]
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"-?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)(?:\.\d+)?|\.\d+)")
_NUMERALS = "零〇一二两三四五六七八九十百千万亿"
_NUMBER_GOES_ON = re.compile(rf"(?!千[克米瓦卡])[{_NUMERALS}]|点[零一二三四五六七八九](?![起直定])")
_NUMBER_BEGAN = re.compile(rf"(?:[{_NUMERALS}]点?|负)\Z")
_MULTIPLIED = re.compile(
    r" ?(?:(?:hundred|thousand|million|billion)\b|[十万亿]|百(?!分)|千(?![克米瓦卡]))"
)
_UNSEEN = re.compile(r"[*`\u00ad\u200b-\u200f\u2060\ufeff]|(?<=\d)[\u00a0\u2009\u202f](?=\d{3}\b)")
_MARKS = str.maketrans("‘’“”−‐‑", "''\"\"---")
_IRREGULAR = {"can't": "can not", "cannot": "can not", "won't": "will not"}


class Sighting(NamedTuple):
    kind: Literal["found", "negated", "inside", "absent"]
    context: str = ""
    """The words that negate it, or the longer word that it is in."""


class _Token(NamedTuple):
    value: str | Decimal
    start: int
    end: int


class Answer:
    def __init__(self, text: str) -> None:
        self._given = text

    def find(self, phrase: str) -> Sighting:
        text, wanted = self._text, _folded(phrase).strip()
        if not (values := [token.value for token in _tokens(wanted)]):  # such as "*"
            return Sighting("found" if phrase in self._given else "absent")
        spans = list(self._spans(values))
        if not spans:
            at = text.find(wanted)
            return Sighting("absent") if at < 0 else Sighting("inside", self._around(at, wanted))
        if is_negative(wanted):
            return Sighting("found")
        negations = [negation_of(text, *span) for span in spans]
        if not (negation := next(filter(None, negations), None)):
            return Sighting("found")
        # "It has not shipped. I will write once it has shipped" does not say that it has.
        others = (span for span, by in zip(spans, negations, strict=True) if not by)
        if any(is_stated(text, *span) for span in others):
            return Sighting("found")
        return Sighting("negated", negation)

    @cached_property
    def _text(self) -> str:
        return _folded(self._given)

    @cached_property
    def _tokens(self) -> list[_Token]:
        return _tokens(self._text)

    def _spans(self, values: list[str | Decimal]) -> Iterator[tuple[int, int]]:
        tokens = self._tokens
        for at, first in enumerate(tokens):
            if first.value == values[0]:
                run = tokens[at : at + len(values)]
                span = first.start, run[-1].end
                if [token.value for token in run] == values and not _in_number(self._text, *span):
                    yield span

    def _around(self, at: int, wanted: str) -> str:
        text, end = self._text, at + len(wanted)
        touched = [token for token in self._tokens if token.end > at and token.start < end]
        start, stop = (touched[0].start, touched[-1].end) if touched else (at, end)
        start -= len(re.findall(rf"[{_NUMERALS}点负]*\Z", text[max(start - 20, 0) : start])[0])
        while more := _NUMBER_GOES_ON.match(text, stop) or _MULTIPLIED.match(text, stop):
            stop = more.end()
        return clip(text[start:stop], 60)


def plain(text: str) -> str:
    """A whole answer, less its case, its spacing, the style of its quotes and a last full stop."""
    text = unicodedata.normalize("NFKC", text).casefold().translate(_MARKS)
    text = re.sub(rf" (?=[{_UNSPACED}])|(?<=[{_UNSPACED}]) ", "", " ".join(text.split()))
    return re.sub(r"(?<=[^.。])[.。]\Z", "", text)


def _folded(text: str) -> str:
    # NFKC would make one number of "30，100", and 52 of "5²".
    text = re.sub(r"(?<![０-９])，|，(?![０-９])", ", ", _UNSEEN.sub("", text))
    text = re.sub(r"(?<=\d)(?=[²³¹])|(?=™)", " ", text)
    text = unicodedata.normalize("NFKC", text).casefold().translate(_MARKS)
    text = re.sub(r"\b(has|have|is|are|was|were|did|does|do|could|would)nt\b", r"\1n't", text)
    return re.sub(
        r"\b(?:can't|cannot|won't)\b|n't\b", lambda found: _IRREGULAR.get(found[0], " not"), text
    )


def _tokens(text: str) -> list[_Token]:
    return [_Token(_value(found[0]), *found.span()) for found in _TOKEN.finditer(text)]


def _value(token: str) -> str | Decimal:
    """An id such as 007, a time and a date stay text."""
    return Decimal(token.replace(",", "")) if _NUMBER.fullmatch(token) else token


def _in_number(text: str, start: int, end: int) -> bool:
    """As 三十 is in 三十五, and 5 in 5万 and in "5 million"."""
    first, last, before = text[start], text[end - 1], text[max(start - 2, 0) : start]
    return bool(
        (first in _NUMERALS and (_NUMBER_BEGAN.search(before) or before[-1:].isdecimal()))
        or (first.isdecimal() and before.endswith(("百", "千", "万", "亿", "负")))
        or (last in _NUMERALS and _NUMBER_GOES_ON.match(text, end))
        or (last.isdecimal() and _MULTIPLIED.match(text, end))
    )
