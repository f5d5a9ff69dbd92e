"""Finding the value that a model meant to copy, when it copied it wrongly."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from os.path import commonprefix

from agentguard.parsing.grounding.finding import ALNUM
from agentguard.parsing.grounding.given import Given
from agentguard.values.patterns import LazyPattern, folded

_MAX_PLACES = 2000
_ENTITY = LazyPattern(r"&(?:amp|lt|gt|quot|apos|nbsp|#\d{2,5}|#x[0-9a-fA-F]{2,4});")
_CODE_POINT = LazyPattern(r"\\u([0-9a-fA-F]{4})")
# Next to these a model adds or drops a space, or swaps one width of a mark for the other.
_UNSTEADY = LazyPattern(r"[^\x00-\x7f][ -~]|[ -~][^\x00-\x7f]|[\u3000（）：，]")
_PLAIN_MARKS = str.maketrans("‘’“”‐‑–—。【】", "''\"\"----.[]")
_REST_OF_ID = LazyPattern(r"(?:[_-]?[a-z0-9]){0,120}")
_REST_OF_ADDRESS = LazyPattern(r"(?:[_.+@-]?[a-z0-9]){0,120}")
_REST_OF_LINK = LazyPattern(r"(?:[_./?=&%#:~+-]{0,3}[a-z0-9]){0,300}")
_REST = {"email": _REST_OF_ADDRESS, "link": _REST_OF_LINK}


def may_be_garbled(text: str) -> bool:
    if ("&" in text and _ENTITY.search(text)) or "\\u" in text:
        return True
    return not text.isascii() and _UNSTEADY.search(text) is not None


def skeleton(text: str) -> str:
    """The same for spellings that differ in case, spaces, and the width or style of marks."""
    return "".join(folded(unicodedata.normalize("NFKC", text)).translate(_PLAIN_MARKS).split())


def unescaped(value: str, sources: Sequence[Given]) -> str | None:
    """What was given, if ``value`` is that with entities or escapes that nobody will decode."""
    plain = value
    for _ in range(2):
        plain = _ENTITY.sub(lambda entity: html.unescape(entity[0]), plain)
        plain = _CODE_POINT.sub(lambda escape: chr(int(escape[1], 16)), plain)
        if plain != value and any(source.shows(plain, "") for source in sources):
            return plain
    return None


def respaced(value: str, sources: Sequence[Given]) -> str | None:
    """The one given text with the same skeleton. Of a path, the last part will do."""
    cut = max(value.rfind("/"), value.rfind("\\")) + 1
    for start in dict.fromkeys((0, cut)):
        name = value[start:]
        if name.isascii() or any(source.shows(name, "") for source in sources):
            return None
        if readings := _with_skeleton(skeleton(name), sources):
            return value[:start] + readings.pop() if len(readings) == 1 else None
    return None


def _with_skeleton(bones: str, sources: Sequence[Given]) -> set[str]:
    letters = [each for each in bones if each.isalnum()]
    readings: set[str] = set()
    for source in sources if len(letters) > 2 else ():
        text, lower = source.excerpt()
        # Most values are simply new, and this spares compiling a pattern for them.
        if all(run in lower for run in re.findall(r"[a-z]+|[0-9]+|[^\W\x00-\x7f]", bones)):
            parts = (
                re.escape(each) if each.isalnum() else r"[^\w\s]" if each != "_" else "_"
                for each in bones
            )
            for found in islice(re.finditer(r"[^\S\n]?".join(parts), lower), 100):
                start, end = found.span()
                if skeleton(found[0]) == bones and _stands_alone(lower, start, end):
                    readings.add(text[start:end])
    return readings


def _stands_alone(text: str, start: int, end: int) -> bool:
    return not (text[start] in ALNUM and text[start - 1 : start] in ALNUM) and not (
        text[end - 1] in ALNUM and text[end : end + 1] in ALNUM
    )


def is_regrouped(compact: str, sources: Sequence[Given]) -> bool:
    """Whether these letters and digits were given with other spaces, dashes or brackets."""
    in_fours = " ".join(compact[at : at + 4] for at in range(0, len(compact), 4))
    if any(source.shows(compact, "") or source.shows(in_fours, "") for source in sources):
        return True
    for source in sources:
        lower = source.excerpt()[1]
        # Look around each place that ends as the value does.
        for at in islice(_occurrences(lower, compact[-2:]), _MAX_PLACES):
            if lower[at + 2 : at + 3] not in ALNUM and _spells(lower, at + 2, compact):
                return True
    return False


def _spells(text: str, end: int, compact: str) -> bool:
    for letter in reversed(compact):
        for _ in range(2):
            end -= end > 0 and text[end - 1] in " -_.()#\u00a0\u2011"
        if end == 0 or text[end - 1] != letter:
            return False
        end -= 1
    return text[end - 1 : end] not in ALNUM


def one_slip_away(value: str, kind: str, sources: Sequence[Given]) -> tuple[str, str] | None:
    """The one given value that is a slip away, and the slip: "length", "order" or "other"."""
    value, rest = folded(value), _REST.get(kind, _REST_OF_ID)
    # One slip leaves one of these untouched, even if it swaps the two letters in the middle.
    half = len(value) // 2
    head, tail = value[:half], value[half + 1 :]
    readings: dict[str, tuple[str, str]] = {}
    for source in sources:
        text, lower = source.excerpt()
        starts = list(islice(_occurrences(lower, head), _MAX_PLACES))
        for at in islice(_occurrences(lower, tail), _MAX_PLACES):
            starts += range(max(0, at - half - 2), max(0, at - half + 1))
        if len(starts) >= _MAX_PLACES:
            return None
        for start in starts:
            if lower[start] not in ALNUM or lower[start - 1 : start] in ALNUM:
                continue
            whole = rest.match(lower, start)
            if whole and (slip := _slip(value, whole[0])) and not _is_joined(lower, start, kind):
                readings[whole[0]] = text[start : whole.end()], slip
    return readings.popitem()[1] if len(readings) == 1 else None


def _is_joined(text: str, start: int, kind: str) -> bool:
    joiners = "_-." if kind == "email" else "_-"
    return start > 1 and text[start - 1] in joiners and text[start - 2] in ALNUM


def _slip(written: str, real: str) -> str | None:
    if abs(len(written) - len(real)) > 1 or written == real:
        return None
    same = len(commonprefix([written, real]))  # noqa: RUF071 - these are no paths
    written, real = written[same:], real[same:]
    if written[1:] == real or written == real[1:]:
        return "length"
    if written[1:] == real[1:]:
        return "other"
    return "order" if written[:2] == real[1::-1] and written[2:] == real[2:] else None


def count_siblings(value: str, sources: Sequence[Given]) -> int:
    """How many given ids have this one's letters and length, and other digits. At most ten."""
    pattern = re.sub(r"\d", r"\\d", re.escape(folded(value))) + r"(?![a-z0-9])"
    siblings = {
        found[0]
        for source in sources
        for found in islice(re.finditer(pattern, source.excerpt()[1]), _MAX_PLACES)
        if found.string[found.start() - 1 : found.start()] not in ALNUM
    }
    return min(len(siblings), 10)


def _occurrences(text: str, part: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + 1)
