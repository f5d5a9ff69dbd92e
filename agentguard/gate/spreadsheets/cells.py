"""A cell as the value of a key. The key's type in ``Case`` says how it is read.

Each function raises ``ValueError`` where a cell could be read in two ways.
"""

import json
import re
import unicodedata
from collections.abc import Callable
from datetime import date, datetime, time
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from agentguard.errors import ConfigError
from agentguard.gate.cases import Case
from agentguard.gate.spreadsheets.headings import ANSWER_KEYS
from agentguard.gate.spreadsheets.sheets import Cell
from agentguard.text import clip
from agentguard.values.documents import Document

Remark = Callable[[str], None]
"""Told of a reading that the report should mention."""

_ERROR = re.compile(r"#(N/A|NAME\?|REF!|VALUE!|DIV/0!|NUM!|NULL!|SPILL!|CALC!|NV|WERT!|BEZUG!)")
_SHORTENED = re.compile(r"\d([.,]\d+)?E\+\d\d")
_PLACEHOLDERS = {"-", "--", "–", "—", "/", "n/a", "na", "nan", "null", "none", "无"}
_BOOLEANS = {
    word: meaning
    for meaning, words in (
        (True, "true t yes y on 1 1.0 x ✓ ✔ ☑ √ 是 真 wahr ja vrai oui verdadero sí"),
        (False, "false f no n off 0 0.0 × ✗ ✘ ☐ 否 不 没有 不是 假 falsch nein faux non falso"),
    )
    for word in words.split()
}
_AS_TEXT = "Format the cell as Text, and type it again"
_PLAIN_FORMAT = re.compile(r"(#,##)?(0+)(?:\.(0+))?(%?)(?:_.)?")
_NAME_KEYS = re.compile("tool|tags|violations|never_ran")
_WHOLE_LINE_KEYS = re.compile("pattern|rubric|turns|messages")
_COMMA = re.compile(r"(?<!\d)[,，]|[,，](?!\d{3}(?!\d))|\|")  # but not that of 1,000
_ARROW = re.compile(r"\s*(?:-+>|=>|[→>＞,;|，；、])\s*")
_SEPARATORS = ",;，；、"
_SEMICOLON = re.compile("[;；、]")
_BULLET = re.compile(r"[-*]\s+|[•·●]\s*")
_NOT_IN_A_NAME = re.compile(r"""[\s()（）<>＞→"'“”‘’`。]|\.$|\A\d+\.""")
_QUOTED_LIST = re.compile(r"\[\s*([\"'“‘{].*[\"'”’}]\s*,?\s*)?\]", re.DOTALL)
_QUOTED = re.compile(r"""(?:"[^"]+")|'[^']+'|“[^”]+”|‘[^’]+’|「[^」]+」|`[^`]+`""")
_QUOTED_ITEMS = re.compile(rf"(?:(?:{_QUOTED.pattern})[\s|{_SEPARATORS}]*)+")


def value_of(key: str, cell: Cell, remark: Remark) -> Any:
    """``None`` if the cell says that there is no value."""
    if cell.problem:
        raise ValueError(cell.problem)
    if isinstance(cell.value, str) and _ERROR.fullmatch(cell.value):
        raise ValueError(f"it holds the error {cell.value}")
    kinds = _kinds(Case.model_fields[key].annotation)
    lists = [kind for kind in kinds if get_origin(kind) is list]
    if str(cell.value).casefold() in _PLACEHOLDERS:
        if kinds != [str] and not (lists and _kinds(get_args(lists[0])[0]) == [str]):
            remark(f"{cell.value!r} is read as an empty cell")
            return None
        remark(f"{cell.value!r} is read as text; for no value, leave the cell empty")
    if bool in kinds:
        word = unicodedata.normalize("NFKC", str(cell.value)).casefold().rstrip(".。")
        if word not in _BOOLEANS and str in kinds:
            remark(f"{clip(str(cell.value), 40)!r} is read as yes, and as the reason")
        return _BOOLEANS.get(word, cell.value)
    if datetime in kinds:
        return _moment(cell)
    if int in kinds or float in kinds:
        return _number(cell, is_whole=float not in kinds)
    text = _text(cell)
    if lists:
        is_nested = get_origin(_kinds(get_args(lists[0])[0])[0]) is list
        return _chains(text) if is_nested else _items(key, text, remark)
    return text if kinds == [str] else _mapping(key, text)


def _kinds(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _kinds(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [kind for each in get_args(annotation) for kind in _kinds(each)]
    return [str] if origin is Literal else [] if annotation is NoneType else [annotation]


def _text(cell: Cell) -> str:
    """What the sheet shows, where that is sure to be what was typed."""
    value = cell.value
    if isinstance(value, str):
        if _SHORTENED.fullmatch(value):
            raise ValueError(f"{value} is a number that the spreadsheet shortened. {_AS_TEXT}")
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number_as_shown(value, cell.number_format)
    is_iso = re.fullmatch(r"yyyy\\?-mm\\?-dd(;@)?", cell.number_format.lower())
    if is_iso and isinstance(value, date):
        return f"{value:%Y-%m-%d}"
    raise ValueError(f"the spreadsheet has made a date or a time of it ({value}). {_AS_TEXT}")


def _number_as_shown(value: float, number_format: str) -> str:
    if abs(value) >= 1e15:
        raise ValueError(f"a spreadsheet keeps only 15 digits of the number {value}. {_AS_TEXT}")
    if number_format.lower() in ("general", "@"):
        return f"{value:.15g}"
    if plain := _PLAIN_FORMAT.fullmatch(number_format):
        grouped, digits, decimals, percent = plain.groups("")
        scaled = float(f"{value * 100 if percent else value:.15g}")
        if round(scaled, len(decimals)) == scaled:
            width = (scaled < 0) + len(digits) + (len(decimals) + 1 if decimals else 0)
            return f"{scaled:0{width}{',' * bool(grouped)}.{len(decimals)}f}{percent}"
    raise ValueError(
        f"the number {value} has the format {number_format}, so it is not what the cell shows. "
        f"{_AS_TEXT}"
    )


def _number(cell: Cell, *, is_whole: bool) -> Any:
    if not isinstance(cell.value, str):
        if isinstance(cell.value, bool) or not isinstance(cell.value, int | float):
            raise ValueError(f"it should be a number, not {cell.value}")
        if "%" in cell.number_format:
            raise ValueError(f"it should be a number, not the percentage {cell.value:.0%}")
        return cell.value
    text = unicodedata.normalize("NFKC", cell.value)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) and not (is_whole and "," in text):
        thousands, fraction = re.sub("[.,]", "", text), text.replace(",", ".")
        raise ValueError(f"{text} can be read in two ways. Write {thousands} or {fraction}0")
    if grouped := re.fullmatch(
        r"([1-9]\d{0,2}([., '’])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", text
    ):
        return grouped[1].replace(grouped[2], "") + (f".{grouped[3]}" if grouped[3] else "")
    return text.replace(",", ".") if re.fullmatch(r"\d+,\d+", text) else text


def _moment(cell: Cell) -> Any:
    if isinstance(cell.value, datetime):
        return cell.value
    if isinstance(cell.value, date):
        return datetime.combine(cell.value, time())
    # With the year first, the month is always next. A bare number would be taken for Unix time.
    written = re.fullmatch(
        r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?(?:[ T](\d\d?)(:.*))?", str(cell.value)
    )
    if written is None:
        raise ValueError(f"write the date with its year first, as 2025-03-04, not {cell.value}")
    year, month, day, hour, rest = written.groups()
    return f"{year}-{month:0>2}-{day:0>2}T{hour or 0:0>2}{rest or ':00'}"


def _mapping(key: str, text: str) -> Any:
    is_mapping = text.startswith("{") or re.match(r"[\w*.-]+:\s", text)
    value = _structure(text) if is_mapping else text
    if key == "expected" and not (isinstance(value, dict) and "tool" in value):
        raise ValueError(
            "the key expected is a tool call, as {tool: refund, params: {amount: 5}}. For an "
            f"answer, rename the column to {ANSWER_KEYS}"
        )
    return value


def _structure(text: str) -> Any:
    if re.search(r"[\[{,:]\s*[“‘]", re.sub(r'"(?:[^"\\]|\\.)*"', '""', text)):
        raise ValueError('it has curly quotes, where JSON and YAML need straight ones (")')
    try:
        return Document(Path("cell"), text).data
    except ConfigError as error:
        raise ValueError(str(error).removeprefix("cell").lstrip(",: ")) from None


def _chains(text: str) -> Any:
    """Lines of ``a > b`` are a list each. Lines of one name each are one list."""
    if text.startswith(("[", "- ")):
        return _structure(text)
    lines = _lines(text)
    chains = [[*filter(None, _ARROW.split(line))] for line in _unmarked(lines) or lines]
    if any(_NOT_IN_A_NAME.search(name) for chain in chains for name in chain):
        raise ValueError("write the order as first > second")
    return chains if any(len(each) > 1 for each in chains) else [[n for c in chains for n in c]]


def _items(key: str, text: str, remark: Remark) -> Any:
    if _QUOTED_LIST.fullmatch(text):
        return _patterns(text) if "pattern" in key else _structure(text)
    if "pattern" in key:
        return _lines(text)
    if re.match(r"- \w+:\s", text):
        return _structure(text)
    is_names = bool(_NAME_KEYS.search(key))
    if text.startswith('["') or (text.startswith("[") and text.endswith("]")):
        if is_names:
            return _structure(text)
        raise ValueError(
            f'{clip(text, 60)} may be a list or text. Put each item in quotes, as ["a", "b"], or '
            'for text in brackets ["[a]"]'
        )
    lines, is_whole_line = _lines(text), bool(_WHOLE_LINE_KEYS.search(key))
    if marked := _unmarked(lines):
        lines = marked
    text = "\n".join(lines)
    quoted = _QUOTED.findall(text) if _QUOTED_ITEMS.fullmatch(text) else []
    if len(quoted) > is_whole_line:  # a lone turn or rubric keeps its quotation marks
        remark("the quotation marks round an item are not part of it")
        return [each[1:-1] for each in quoted]
    if is_names:
        names = _pieces(r"[\n,;|，；、]", text)
        if key != "tags" and any(map(_NOT_IN_A_NAME.search, names)):
            raise ValueError(
                "a name has no spaces, brackets or other punctuation in it. Write the names as "
                "first; second"
            )
        return names
    if is_whole_line:
        if key == "rubric" and len(lines) > 1 and not marked:
            remark("each line is one item, whatever is in it")
        return lines
    return _listed_phrases(lines, remark) if marked or len(lines) > 1 else _phrases(text, remark)


def _unmarked(lines: list[str]) -> list[str]:
    """The lines of a list with bullets or numbers, without those. Empty if it is no such list."""
    marks = [_BULLET.match(line) for line in lines]
    if not all(marks):
        marks = [_list_number(n).match(line) for n, line in enumerate(lines, 1)]
        if all(mark and re.match(r"\d[.、]\d", mark.string) for mark in marks):  # 1.5 and 2.5
            return []
    items = [mark.string[mark.end() :] for mark in marks if mark]
    return items if len(items) == len(lines) and all(items) else []


def _list_number(number: int) -> re.Pattern[str]:
    circled = f"|{chr(ord('①') + number - 1)}" if number <= 20 else ""
    return re.compile(rf"(?:[(（]?{number}[)）]|{number}[.．、]{circled})\s*")


def _listed_phrases(lines: list[str], remark: Remark) -> list[str]:
    """One in each line. A forbidden word that kept the list's punctuation would never be found."""
    if len(lines) == 1 and re.search(r"[\s,;，；][(（]?2[.．、)）](?!\d)|②", lines[0]):
        raise ValueError("it looks like a numbered list. Put each item on a line of its own")
    if any(line.endswith((*_SEPARATORS,)) for line in lines[:-1]):
        lines = [*lines[:-1], lines[-1].rstrip(".。")]
    items = [item for line in lines if (item := line.rstrip(f"{_SEPARATORS} "))]
    if any(_COMMA.search(item) or _SEMICOLON.search(item) for item in items):
        remark("each line is one item, whatever is in it")
    return items or lines


def _patterns(text: str) -> Any:
    """Only JSON, since ``['"]`` is a regular expression."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError(
            "it looks like a list, but is not valid JSON. Put each pattern on a line of its own, "
            "or if it is one pattern, write it as (?:...)"
        ) from None


def _phrases(line: str, remark: Remark) -> list[str]:
    by_commas = not _SEMICOLON.search(line)
    items = _pieces(_COMMA if by_commas else _SEMICOLON, line)
    if len(items) < 2:
        return items or [line]
    is_sentence = line.endswith((*".!?。！？",))
    if by_commas:
        is_sentence |= any(len(each.split()) > 3 or re.search("[一-鿿]{7}", each) for each in items)
    if is_sentence or (by_commas and re.search(r"\d,\d", _without_thousands(line))):
        raise ValueError(
            f"{clip(line, 60)!r} may be one item or several. Put each item on a line of its own, "
            f"or write one item as {json.dumps([clip(line, 60)], ensure_ascii=False)}"
        )
    if by_commas:
        remark("commas or | were taken to separate the items of a list")
    elif any(map(_COMMA.search, items)):
        remark("a comma or | is part of its item, since the cell has other separators")
    return items


def _without_thousands(line: str) -> str:
    return re.sub(r"(?<=\d),\d{3}(?!\d)", "", line)


def _lines(text: str) -> list[str]:
    return _pieces("\n", text)


def _pieces(separator: str | re.Pattern[str], text: str) -> list[str]:
    return [piece for each in re.split(separator, text) if (piece := each.strip())]
