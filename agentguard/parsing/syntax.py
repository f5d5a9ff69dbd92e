"""A reader for JSON as models write it. It never completes, skips or guesses a value."""

import math
import re
from typing import Any

from agentguard.parsing.numbers import NARROW, WrittenFloat
from agentguard.parsing.scalars import same
from agentguard.values.patterns import LazyPattern

MAX_DEPTH = 200

OPENERS = {"{": "}｝", "｛": "}｝", "[": "]］", "［": "]］", "(": ")"}
TWICE = "given twice, with different values"
CUT_OFF = "the JSON is cut off before its end"

QUOTES = "\"'“”＂‘’"
BARE_KEY = r"(?:[^\W\d]|\$)[\w$-]{0,100}+"
_SPACE = r"\s\ufeff\u200b-\u200f\u2060"
GAP = rf"[{_SPACE}]*+"

_GAP = LazyPattern(GAP)
_COMMENT = LazyPattern(r"(?://|#)[^\n]*+|/\*.*?\*/", re.DOTALL)
_ELISION = LazyPattern(
    r"^\W{0,6}(?:\.\.\.|…)|(?:\.\.\.|…)\W{0,6}$|for brevity|truncated|省略", re.I
)
# Among an object's fields these words are ordinary remarks, as in "more results".
_ELISION_OF_ITEMS = LazyPattern(
    r"^\W{0,6}(?:(?:add |and )?(?:\d{1,6} )?(?:more|others?|remaining|additional|rest|etc|so on)\b"
    r"|其余|其他|更多|等等|以此类推)",
    re.IGNORECASE,
)
_BARE_KEY = LazyPattern(BARE_KEY)
_NEXT_KEY = LazyPattern(r'"[^"\n]{1,100}"\s{0,10}:')
_TOKEN = LazyPattern(rf"[^{_SPACE},，:：\]］}}｝)/#]++")
_NUMBER = LazyPattern(r"[+-]?(?:(?:0|[1-9][0-9]*+)(\.[0-9]++)?|(\.[0-9]++))([eE][+-]?[0-9]{1,4})?")
_WORDS = {"true": True, "false": False, "null": None}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
_LONGEST_NUMBER = 4000

# The commonest members, whole, in one step.
_PLAIN_MEMBER = LazyPattern(
    r'[ \n]*+"([^"\\\x00-\x1f]*+)": ?+'
    r'(?:(?:"([^"\\\x00-\x1f]*+)"|(0|-?[1-9][0-9]{0,17}+))'
    r'(?:(,)(?=[ \n]*+"\w++":)|(?=[ \n]*+\}))|(?=[\[{0-9"tfn-]))'
)

_DOUBLE = '"“”＂'
_SINGLE = "'‘’"
_ENDS = {'"': '"', "'": "'"} | dict.fromkeys("“”＂", _DOUBLE) | dict.fromkeys("‘’", _SINGLE)
_TO_QUOTE = {
    opener: LazyPattern(rf"(?:[^\\{ends}]++|\\.)*+", re.DOTALL) for opener, ends in _ENDS.items()
}

_KEY = rf"(?:[{QUOTES}][^{QUOTES}\n]{{0,200}}+[{QUOTES}]|{BARE_KEY}){GAP}[:：]"
_REMARK = r"//|/\*|#"
# Straight after a quote, a "comment" that ends as a string does is the rest of that string.
_TRAILING_REMARK = rf'(?:{_REMARK})(?![^\n]{{0,300}}"[,}} \r]{{0,9}}(?:\n|\Z))'
# A quote ends the string only if the document can go on after it.
_GOES_ON = {
    "": LazyPattern(rf"{GAP}\Z"),
    ":": LazyPattern(""),
    "}": LazyPattern(
        rf"{GAP}(?:[}}｝]|[,，]{GAP}(?:{_KEY}|[}}｝]|{_REMARK}|\Z)|\Z|(?<=\s)(?:{_KEY}|{_TRAILING_REMARK}))"
    ),
    "]": LazyPattern(rf"{GAP}(?:[\]］,，]|\Z|(?<=\s){_TRAILING_REMARK})"),
    ")": LazyPattern(rf"{GAP}(?:[),，]|\Z)"),
}
_OPENS_REMARK = LazyPattern(rf"\s++(?:{_REMARK})")
_COLON = LazyPattern(rf"{GAP}[:：]")
_JOINING_WORDS = ("或", "或者", "和", "与", "还是")
_MOST_INNER_QUOTES = 1000

_CONTROL = LazyPattern(r"[\x00-\x1f]")
_ESCAPE = LazyPattern(
    r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)", re.DOTALL
)
_ESCAPED = dict(zip("\"'\\/bfnrt", "\"'\\/\b\f\n\r\t", strict=True))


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
            return _read_string(self.text, at, within, self.repairs)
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
            key, at = _read_string(self.text, at, ":", self.repairs)
        elif bare := _BARE_KEY.match(self.text, at):
            key, at = bare[0], bare.end()
            self.repairs.add("bare_key")
        else:
            raise Unreadable("expected a key in double quotes", at)
        return key, self.skip(self._past(self.skip(at), ":：", "a colon"))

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


def _read_string(text: str, start: int, within: str, repairs: set[str]) -> tuple[str, int]:
    """The string that opens at ``start``, and the position after it."""
    opener = text[start]
    end = _next_quote(text, start + 1, opener)
    if end is None:
        raise Unreadable(CUT_OFF, len(text))
    # With no later end either, the reader's complaint about what follows says more than ours.
    closes = _GOES_ON[within].match(text, end + 1)
    if not closes and (later := _end_past_inner_quotes(text, start, end, within)) is not None:
        end = later
        repairs.add("inner_quote")
    elif not closes and _OPENS_REMARK.match(text, end + 1):
        raise Unreadable("a quote inside the string is not escaped", end)
    if opener != '"':
        repairs.add("python_literal" if opener == "'" else "punctuation")
    content = text[start + 1 : end]
    if _CONTROL.search(content):
        repairs.add("raw_control_character")
    if "\\" in content:
        content = _unescape(content, end, repairs)
    return content, end + 1


def _next_quote(text: str, at: int, opener: str) -> int | None:
    end = _TO_QUOTE[opener].match(text, at).end()  # type: ignore[union-attr]
    return end if end < len(text) and text[end] != "\\" else None


def _end_past_inner_quotes(text: str, start: int, first: int, within: str) -> int | None:
    """Where the string ends if its inner quotes read as quotation, and not as broken structure."""
    opened: int | None = None
    at: int | None = first
    for _ in range(_MOST_INNER_QUOTES):
        if at is None or _COLON.match(text, at + 1):
            return None
        before, after = text[at - 1], text[at + 1 : at + 2]
        if at != first and _GOES_ON[within].match(text, at + 1):
            return at if opened is None else None
        if text[at] in _SINGLE and before.isalpha() and after.isalpha():
            pass  # an apostrophe
        elif opened is not None:
            quoted = text[opened + 1 : at]
            if before.isspace() or quoted in _JOINING_WORDS or not any(map(str.isalnum, quoted)):
                return None
            opened = None
        elif before.isdigit() and after in " -x×)":
            pass  # inches or feet
        elif after.isspace() or after in ",;，；、":
            return None
        else:
            opened = at
        at = _next_quote(text, at + 1, text[start])
    return None


def _unescape(content: str, position: int, repairs: set[str]) -> str:
    meant: set[bool] = set()
    has_bare_apostrophe = content.count("'") > content.count("\\'")

    def replace(found: re.Match[str]) -> str:
        code = found[1]
        if code in "\"'":
            if code == "'" and "python_literal" not in repairs:
                repairs.add("invalid_escape")
                if has_bare_apostrophe:
                    meant.update((True, False))  # as in the code s = 'it\'s'
            return code
        known = len(code) > 1 or code in _ESCAPED
        meant.add(known)
        if known and code[0] in "xU" and "python_literal" not in repairs:
            meant.add(False)  # an escape to Python, and plain characters to JSON
        if code in "01234567" and "python_literal" in repairs:
            meant.add(True)  # octal to Python, and a back reference to a pattern
        if not known:
            return found[0]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED[code]

    content = _ESCAPE.sub(replace, content)
    if len(meant) == 2:
        # In C:\Users\new, the \U shows that backslashes were not escaped; \n is then a guess.
        raise Unreadable(
            "a backslash may or may not start an escape; double each literal one", position
        )
    if False in meant:
        repairs.add("invalid_escape")
    try:
        return content.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise Unreadable("a \\u escape is half of a character", position) from None
