"""A reader for JSON as models write it. It never completes, skips or guesses a value."""

import math
import re
from typing import Any

from agentguard.parsing.numbers import NARROW, WrittenFloat
from agentguard.parsing.scalars import same
from agentguard.parsing.strings import BARE_KEY, QUOTES, SPACE, BadString, read_string

MAX_DEPTH = 200

OPENERS = {"{": "}｝", "｛": "}｝", "[": "]］", "［": "]］", "(": ")"}
TWICE = "given twice, with different values"
CUT_OFF = "the JSON is cut off before its end"

_GAP = re.compile(rf"[{SPACE}]*+")
_COMMENT = re.compile(r"(?://|#)[^\n]*+|/\*.*?\*/", re.DOTALL)
_ELISION = re.compile(r"^\W{0,6}(?:\.\.\.|…)|(?:\.\.\.|…)\W{0,6}$|for brevity|truncated|省略", re.I)
# Among an object's fields these words are ordinary remarks, as in "more results".
_ELISION_OF_ITEMS = re.compile(
    r"^\W{0,6}(?:(?:add |and )?(?:\d{1,6} )?(?:more|others?|remaining|additional|rest|etc|so on)\b"
    r"|其余|其他|更多|等等|以此类推)",
    re.IGNORECASE,
)
_BARE_KEY = re.compile(BARE_KEY)
_NEXT_KEY = re.compile(r'"[^"\n]{1,100}"\s{0,10}:')
_TOKEN = re.compile(rf"[^{SPACE},，:：\]］}}｝)/#]++")
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9][0-9]*+)(\.[0-9]++)?|(\.[0-9]++))([eE][+-]?[0-9]{1,4})?")
_WORDS = {"true": True, "false": False, "null": None}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
_LONGEST_NUMBER = 4000

# The commonest members, whole, in one step.
_PLAIN_MEMBER = re.compile(
    r'[ \n]*+"([^"\\\x00-\x1f]*+)": ?+'
    r'(?:(?:"([^"\\\x00-\x1f]*+)"|(0|-?[1-9][0-9]{0,17}+))'
    r'(?:(,)(?=[ \n]*+"\w++":)|(?=[ \n]*+\}))|(?=[\[{0-9"tfn-]))'
)


class Unreadable(Exception):
    def __init__(self, complaint: str, position: int, path: tuple[str | int, ...] = ()) -> None:
        self.complaint = complaint
        self.position = position
        self.path = path


def read_whole(text: str) -> Any:
    """The one value that ``text`` is, with nothing around it."""
    reader = Reader(text)
    value, end = reader.value(reader.skip(0), 0, "")
    if reader.skip(end) < len(text):
        raise Unreadable("there is more text after the value", end)
    return value


class Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.repairs: set[str] = set()

    def skip(self, at: int, *, among_items: bool = False) -> int:
        """Past white space and comments."""
        text = self.text
        while True:
            end = _GAP.match(text, at).end()  # type: ignore[union-attr]
            if end > at and text[at:end].strip(" \t\r\n"):
                self.repairs.add("invisible_character")
            # In prose, [#12] is a reference.
            if not text.startswith(("//", "/*", "#"), end) or text.startswith("[#", end - 1):
                return end
            if (comment := _COMMENT.match(text, end)) is None:
                raise Unreadable(CUT_OFF, len(text))
            remark = comment[0][:300]
            if _ELISION.search(remark) or (among_items and _ELISION_OF_ITEMS.match(remark)):
                raise Unreadable("a comment stands for values that were not written", end)
            self.repairs.add("comment")
            at = comment.end()

    def value(self, at: int, depth: int, within: str) -> tuple[Any, int]:
        """Read the value that starts at ``at``. ``within`` is the bracket that will close."""
        first = self.text[at : at + 1]
        if not first:
            raise Unreadable(CUT_OFF, at)
        if first in QUOTES:
            return self._string(at, within)
        if first not in OPENERS:
            return self._word(at)
        if depth >= MAX_DEPTH:
            raise Unreadable(f"it is nested more than {MAX_DEPTH} levels deep", len(self.text))
        if first not in "{[":
            self.repairs.add("python_literal" if first == "(" else "punctuation")
        if first in "{｛":
            return self._object(at + 1, depth + 1)
        return self._array(at + 1, depth + 1, OPENERS[first])

    def _object(self, at: int, depth: int) -> tuple[dict[str, Any], int]:
        text = self.text
        members: dict[str, Any] = {}
        while True:
            plain = _PLAIN_MEMBER.match(text, at)
            if plain is not None:
                key, item, integer, comma = plain.groups()
                at = plain.end()
                if integer is not None:
                    item = int(integer)
            else:
                at = self.skip(at)
                if self._closes(at, "}｝", after_comma=bool(members)):
                    return members, at + 1
                key, at = self._key(at)
                item = comma = None
            if item is None:
                try:
                    item, at = self.value(at, depth, "}")
                except Unreadable as error:
                    error.path = (key, *error.path)
                    raise
            if key in members:
                if not same(members[key], item):
                    raise Unreadable(TWICE, at, (key,))
                self.repairs.add("repeated")
            members[key] = item
            if comma is None:
                if text.startswith("}", at):
                    return members, at + 1
                end, at = at, self.skip(at)
                if self._closes(at, "}｝"):
                    return members, at + 1
                if at > end and _NEXT_KEY.match(text, at):
                    self.repairs.add("missing_comma")
                else:
                    at = self._past(at, ",，", "a comma or }", (key,))

    def _array(self, at: int, depth: int, closers: str) -> tuple[list[Any], int]:
        text = self.text
        items: list[Any] = []
        while True:
            at = at + 1 if text.startswith((" {", ' "'), at) else self.skip(at, among_items=True)
            if self._closes(at, closers, after_comma=bool(items)):
                return items, at + 1
            try:
                item, at = self.value(at, depth, closers[0])
            except Unreadable as error:
                error.path = (len(items), *error.path)
                raise
            items.append(item)
            if text.startswith(",", at):
                at += 1
                continue
            at = self.skip(at, among_items=True)
            if self._closes(at, closers):
                if closers == ")" and len(items) == 1:
                    raise Unreadable("a value in parentheses may or may not be a list", at)
                return items, at + 1
            at = self._past(at, ",，", f"a comma or {closers[0]}")

    def _closes(self, at: int, closers: str, *, after_comma: bool = False) -> bool:
        if at >= len(self.text):
            raise Unreadable(CUT_OFF, at)
        if self.text[at] not in closers:
            return False
        if self.text[at] != closers[0]:
            self.repairs.add("punctuation")
        if after_comma:
            self.repairs.add("trailing_comma")
        return True

    def _past(self, at: int, marks: str, expected: str, path: tuple[str, ...] = ()) -> int:
        if at >= len(self.text):
            raise Unreadable(CUT_OFF, at)
        if self.text[at] not in marks:
            raise Unreadable(f"expected {expected}", at, path)
        if self.text[at] != marks[0]:
            self.repairs.add("punctuation")
        return at + 1

    def _key(self, at: int) -> tuple[str, int]:
        if self.text[at] in QUOTES:
            key, at = self._string(at, ":")
        elif bare := _BARE_KEY.match(self.text, at):
            key, at = bare[0], bare.end()
            self.repairs.add("bare_key")
        else:
            raise Unreadable("expected a key in double quotes", at)
        return key, self.skip(self._past(self.skip(at), ":：", "a colon"))

    def _string(self, at: int, within: str) -> tuple[str, int]:
        try:
            return read_string(self.text, at, within, self.repairs)
        except BadString as error:
            raise Unreadable(error.complaint or CUT_OFF, error.position) from None

    def _word(self, at: int) -> tuple[Any, int]:
        token = _TOKEN.match(self.text, at)
        if token is None:
            raise Unreadable("expected a value", at)
        word, end = token[0], token.end()
        if word in _WORDS:
            return _WORDS[word], end
        if word in _PYTHON_WORDS:
            self.repairs.add("python_literal")
            return _PYTHON_WORDS[word], end
        narrow = word if word.isascii() else word.translate(NARROW)
        number = _NUMBER.fullmatch(narrow) if len(word) <= _LONGEST_NUMBER else None
        if number is None:
            raise Unreadable("expected a JSON value, written out in full", at)
        if narrow != word or word[0] == "+" or number[2]:
            self.repairs.add("number")
        if number.lastindex is None:
            return int(narrow), end
        if not math.isfinite(plain := float(narrow)):
            raise Unreadable("expected a finite number", at)
        if repr(plain) == narrow:
            return plain, end
        fraction = WrittenFloat(narrow)
        fraction.text = narrow
        return fraction, end
