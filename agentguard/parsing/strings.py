"""Reading one quoted string: where it ends, and what its backslashes mean."""

import re

QUOTES = "\"'“”＂‘’"
SPACE = r"\s\ufeff\u200b-\u200f\u2060"
BARE_KEY = r"(?:[^\W\d]|\$)[\w$-]{0,100}+"

_DOUBLE = '"“”＂'
_SINGLE = "'‘’"
_ENDS = {'"': '"', "'": "'"} | dict.fromkeys("“”＂", _DOUBLE) | dict.fromkeys("‘’", _SINGLE)
_TO_QUOTE = {
    opener: re.compile(rf"(?:[^\\{ends}]++|\\.)*+", re.DOTALL) for opener, ends in _ENDS.items()
}

_GAP = rf"[{SPACE}]*+"
_KEY = rf"(?:[{QUOTES}][^{QUOTES}\n]{{0,200}}+[{QUOTES}]|{BARE_KEY}){_GAP}[:：]"
_REMARK = r"//|/\*|#"
# Straight after a quote, a "comment" that ends as a string does is the rest of that string.
_TRAILING_REMARK = rf'(?:{_REMARK})(?![^\n]{{0,300}}"[,}} \r]{{0,9}}(?:\n|\Z))'
# A quote ends the string only if the document can go on after it.
_GOES_ON = {
    "": re.compile(rf"{_GAP}\Z"),
    ":": re.compile(""),
    "}": re.compile(
        rf"{_GAP}(?:[}}｝]|[,，]{_GAP}(?:{_KEY}|[}}｝]|{_REMARK}|\Z)|\Z|(?<=\s)(?:{_KEY}|{_TRAILING_REMARK}))"
    ),
    "]": re.compile(rf"{_GAP}(?:[\]］,，]|\Z|(?<=\s){_TRAILING_REMARK})"),
    ")": re.compile(rf"{_GAP}(?:[),，]|\Z)"),
}
_OPENS_REMARK = re.compile(rf"\s++(?:{_REMARK})")
_COLON = re.compile(rf"{_GAP}[:：]")
_JOINING_WORDS = ("或", "或者", "和", "与", "还是")
_MOST_INNER_QUOTES = 1000

_CONTROL = re.compile(r"[\x00-\x1f]")
_ESCAPE = re.compile(
    r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)", re.DOTALL
)
_ESCAPED = dict(zip("\"'\\/bfnrt", "\"'\\/\b\f\n\r\t", strict=True))


class BadString(Exception):
    def __init__(self, position: int, complaint: str | None = None) -> None:
        self.position = position
        self.complaint = complaint
        """``None`` when the text simply ends."""


def read_string(text: str, start: int, within: str, repairs: set[str]) -> tuple[str, int]:
    """The string that opens at ``start``, and the position after it."""
    opener = text[start]
    end = _next_quote(text, start + 1, opener)
    if end is None:
        raise BadString(len(text))
    # With no later end either, the reader's complaint about what follows says more than ours.
    closes = _GOES_ON[within].match(text, end + 1)
    if not closes and (later := _end_past_inner_quotes(text, start, end, within)) is not None:
        end = later
        repairs.add("inner_quote")
    elif not closes and _OPENS_REMARK.match(text, end + 1):
        raise BadString(end, "a quote inside the string is not escaped")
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
        raise BadString(
            position, "a backslash may or may not start an escape; double each literal one"
        )
    if False in meant:
        repairs.add("invalid_escape")
    try:
        return content.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise BadString(position, "a \\u escape is half of a character") from None
