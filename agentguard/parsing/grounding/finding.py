"""Finding a value in text as a whole, and not as part of a longer one."""

import json
import re
import unicodedata
from collections.abc import Iterator
from string import ascii_letters, digits

from agentguard.values.patterns import LazyPattern

# ASCII only, since Chinese puts no space between a word and an id.
ALNUM = frozenset(ascii_letters + digits)

_CODE_POINTS = LazyPattern(r"\\u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*+")
_ESCAPES = (("\\n", "\n"), ("\\t", "\t"), ("\\r", "\r"), ('\\"', '"'), ("\\/", "/"))
_WIDE = LazyPattern(r"[０-９Ａ-Ｚａ-ｚ＠][０-９Ａ-Ｚａ-ｚ＠．＿－]*")
_JSON_STARTS = ('{"', '[{"', '["', "{\n", "[\n")


def readable(text: str) -> str:
    """``text`` as a model reads it. Where there are several readings, one follows the other."""
    forms = [text]
    # Twice, for JSON inside a JSON string.
    for _ in range(2):
        if "\\" in forms[-1] and (plain := _unescaped(forms[-1])) != forms[-1]:
            forms.append(plain)
    if not forms[-1].isascii() and (narrow := _WIDE.sub(_narrowed, forms[-1])) != forms[-1]:
        forms.append(narrow)
    # Outside JSON a backslash may mean itself, as in C:\new.
    if len(forms) > 1 and "\\" in text and text.startswith(_JSON_STARTS):
        del forms[0]
    return "\n".join(forms)


def _unescaped(text: str) -> str:
    text = text.replace("\\\\", "\0")
    for escape, meaning in _ESCAPES:
        text = text.replace(escape, meaning)
    return _CODE_POINTS.sub(lambda run: json.loads(f'"{run[0]}"'), text).replace("\0", "\\")


def _narrowed(run: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", run[0])


def places(text: str, value: str, joiners: str = "") -> Iterator[int]:
    """Where ``value`` stands with no letter or digit next to it, nor beyond one of ``joiners``."""
    opens, closes = value[0] in ALNUM, value[-1] in ALNUM
    at = text.find(value)
    while at >= 0:
        end = at + len(value)
        if not (opens and _goes_on(text, at - 1, -1, joiners)) and not (
            closes and _goes_on(text, end, 1, joiners)
        ):
            yield at
        at = text.find(value, end)


def _goes_on(text: str, at: int, step: int, joiners: str) -> bool:
    if not 0 <= at < len(text):
        return False
    if text[at] in joiners:
        at += step
        return 0 <= at < len(text) and text[at] in ALNUM
    return text[at] in ALNUM
