"""Telling JSON that is the answer from JSON that is one part of it, such as a single argument.

``before`` and ``after`` are the text around the value, with other JSON and reasoning left out.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from agentguard.parsing.findings import Mismatch
from agentguard.parsing.shape import Field, Shape
from agentguard.parsing.spelling import fold
from agentguard.values.patterns import LazyPattern


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ANSWERS = _words(
    "answer finalanswer final json toolcall toolcalls tooluse functioncall functioncalls function "
    "invoke call actioninput toolinput pre code assistant 答案 回答"
)
"""Labels that announce a whole value."""
_HOLDERS = _words(
    "arguments args parameters params input output result response reply tool action 参数 结果 输出"
)
"""These usually do too, but a tool may well have an argument of such a name."""
_ENVELOPE = _words("name toolname functionname id callid type index role")
_REMARKS = _words(
    "thought thoughts thinking reasoning reason rationale explanation analysis plan note notes "
    "summary observation question confidence step steps assumption assumptions warning "
    "b i p br em strong 思考 分析 说明 理由 原因 注意 注 备注 解释 好的"
)

_MOST_TAGS = 20_000
_MOST_LEVELS = 20
_NEAR = 300

_ARGUMENT_TAG = LazyPattern(
    r"</?arg_(?:key|name|value)>|<(?:[^\s<>]{0,20}[:|｜])?"
    r"(?:parameter|param|argument|arg|field|property|entry)(?:\s{0,9}=|\s{1,9}(?:name|key)\s?=)",
    re.IGNORECASE,
)
_TAG = LazyPattern(r"<(/?)(?:[|｜]?\w{1,20}[:|｜])?([^\W\d][\w.-]{0,60}+)([\s=/][^<>]{0,300})?>")
_ATTRIBUTE = LazyPattern(r"(?<![\w-])([\w-]++)\s?=\s?[\"']?([^\s\"']*+)")
_PLAIN_ATTRIBUTES = {"name", "id", "type", "class", "lang", "language", "format", "xmlns", "index"}
_CALL_TAG = LazyPattern(r"function|invoke|tool|call|action", re.IGNORECASE)

_FILLER = r"(?:[\s\"'`*]|(?<=```)\w++|<!\[CDATA\[)*+"
_ONLY_FILLER = LazyPattern(_FILLER)
_BULLET = r"[ \t]*+(?:[-*+•]|\d{1,3}[.)])[ \t]++"
_WORD = r"[^\W\d][\w.-]{0,60}+"
_NAME = rf"(?P<quote>[*_`\"']{{0,3}})(?P<key>{_WORD}(?: \w{{1,30}}+){{0,2}}?)[*`\"']{{0,3}}"
_COLON = r"[ \t]{0,9}[:：](?!//)"
_KEY_LINE = LazyPattern(
    rf"^(?:{_BULLET}|[ \t]*+)(?:(?P<heading>#{{1,6}} )|){_NAME}"
    rf"(?:{_COLON}| (?:->|[-–—→]) |(?(heading)[ \r]*+$|(?!)))(?:[ \t]*+[|>][+-]?(?=\r?\n))?",
    re.MULTILINE,
)
_INLINE_KEY = LazyPattern(rf"(?<![\w.-])({_WORD})[\"']?{_COLON}")
_LAST_INLINE_KEY = LazyPattern(rf"{_INLINE_KEY.pattern}{_FILLER}\Z")
_ASSIGNMENT = LazyPattern(rf"(?<![\w.-])(?:({_WORD})[\"']?[ \t]{{0,9}}=(?!=)>?|--({_WORD})=?)")
_DECLARES = LazyPattern(r"\b(?:const|let|var) \Z")
_LITERAL = r"(?:\"[^\"\n]*+\"|'[^'\n]*+'|-?\d[\d.]*+|true|false|null|True|False|None)"
_ITEMS_BEFORE = LazyPattern(rf"\s*+(?:```\w*+\s*+)?\(?(?:\s*+{_LITERAL}\s*+,)++\s*+")
_ITEMS_AFTER = LazyPattern(rf"\s*+,\s*+{_LITERAL}\s*+(?:[,)\]]|\Z)")
_MEMBER_BEFORE = LazyPattern(
    r"(?:[\"'\d\]}]|true|false|null)\s*+,\s*+[\"'][^\"'\n]++[\"']\s?:\s*+\Z"
)
_KEY_AFTER = LazyPattern(rf"\s*+[,;]\s*+({_WORD})\s?[:=]")
_BRACKET = LazyPattern(r"(?P<call>[A-Za-z_]\()|(?P<brace>\{++)|[()}]|\"[^\"\n]{0,300}+\"")
_ONLY_CALLS = LazyPattern(r"(?:[\s\"'*]|[\w.]++\()*+")
_TABLE_HEAD = LazyPattern(r"^\w++ ?([,;|\t]) ?\w++(?: ?\1 ?\w++)*+\r?\n", re.MULTILINE)
_ITEM = LazyPattern(rf"^{_BULLET}", re.MULTILINE)
_BLANK_LINE = LazyPattern(r"\n[ \t\r]*+\n")

Fits = Callable[[Any, Shape], bool]


class Label(NamedTuple):
    """A tag or a key that holds the value."""

    name: str
    neighbours: frozenset[str]
    """The other tags or keys of the same block."""
    others: frozenset[str] = frozenset()
    """Keys anywhere in the reply."""
    is_code: bool = False
    """It is written as a program would write it, and not as the opening word of a sentence."""
    is_direct: bool = True
    """No other text stands between it and the value."""


def require_whole(value: Any, before: str, after: str, shape: Shape, fits: Fits) -> None:
    """Raises ``Mismatch`` if the text around ``value`` makes it a part of something else."""
    structure = _certain_structure(before, after)
    if structure is None and _Reading(value, shape, fits).is_part(before, after):
        structure = "values written as tags or after keys"
    if structure is not None:
        form = "list" if shape.takes("array") and not shape.takes("record", "map") else "object"
        raise Mismatch.of(
            f"its JSON is only a part of {structure}; "
            f"send all the values together as one JSON {form}, with nothing around it"
        )


class _Reading:
    """What a label means depends on the contract: ``Result:`` may be prose, or name a field."""

    def __init__(self, value: Any, shape: Shape, fits: Fits) -> None:
        self._value, self._fits = value, fits
        items = (each.inner for each in shape.alternatives if each.kind == "array" and each.inner)
        shapes = [*shape.alternatives, *(each for item in items for each in item.alternatives)]
        self._fields: dict[str, Field] = {
            fold(key): field
            for each in shapes
            for field in each.fields
            for key in (field.name, *field.keys)
        }
        self._takes_any_key = shape.takes("any", "map") or any(
            each.kind == "record" and each.extra == "allow" and (each.open_ended or not each.fields)
            for each in shape.alternatives
        )
        first = value[0] if isinstance(value, list) and value else value
        self._keys = {fold(key) for key in first} if isinstance(first, dict) else set()

    def is_part(self, before: str, after: str) -> bool:
        following = _key_after(after)
        if following and (self._takes_any_key or self._lacks_a_field([following])):
            return True
        return any(map(self._holds_a_part, _labels(before, after)))

    def _holds_a_part(self, label: Label) -> bool:
        field = self._fields.get(fold(label.name))
        is_wrapper = _is_among(label.name, _ANSWERS | _HOLDERS)
        if field is not None and any(fold(each) in self._fields for each in label.others):
            return True
        if field is not None and label.is_direct:
            comes_again = fold(label.name) in self._keys
            return self._fits(self._value, field.shape) or not (is_wrapper or comes_again)
        values = [each for each in label.neighbours if not _is_among(each, _REMARKS)]
        if is_wrapper or not label.name:
            values = [
                each for each in values if not _is_among(each, _ENVELOPE | _ANSWERS | _HOLDERS)
            ]
            may_be_key = self._takes_any_key and not _is_among(label.name, _ANSWERS)
            return self._lacks_a_field(values) or (may_be_key and bool(values))
        if not label.is_direct:
            return label.is_code and bool(values)
        if self._takes_any_key:
            return label.is_code or not all(_is_among(each, _REMARKS) for each in label.others)
        return bool(values)

    def _lacks_a_field(self, names: Iterable[str]) -> bool:
        return any(name in self._fields and name not in self._keys for name in map(fold, names))


def _is_among(name: str, words: frozenset[str]) -> bool:
    """``Corrected JSON`` and ``Step 2`` go by their last word."""
    name = name.rstrip("0123456789 ")
    return fold(name) in words or fold(name.rpartition(" ")[2]) in words


def _certain_structure(before: str, after: str) -> str | None:
    """The name of a structure that has the value as a part, whatever the contract is."""
    if _ARGUMENT_TAG.search(before) or _ARGUMENT_TAG.search(after):
        return "arguments written as tags"
    if before.count("<") + after.count("<") > _MOST_TAGS:
        return "a document of many tags"
    above, below = _paragraph(before, after)
    line, rest = above.rpartition("\n")[2], below.partition("\n")[0]
    head, mark = _TABLE_HEAD.search(above), line.rstrip(" `\"'")[-1:]
    if line.lstrip().startswith("|") or (head and head[1] in (mark, rest.lstrip(" `\"'")[:1])):
        return "a table"
    if (item := _ITEM.match(line)) and _ONLY_FILLER.fullmatch(line, item.end()):
        bullets = len(_ITEM.findall(f"{before}.{after}"))
        if bullets > 1:
            return "a list"
    is_last_item = before.rstrip().endswith(",") and after.lstrip().startswith("]")
    if is_last_item or _ITEMS_BEFORE.fullmatch(before) or _ITEMS_AFTER.match(after):
        return "a list"
    if _MEMBER_BEFORE.search(before[-_NEAR:]):
        return "a larger object"
    return _open_bracket(above, below)


def _labels(before: str, after: str) -> Iterator[Label]:
    yield from _tags(before, after)
    yield from _assignments(before, after)
    yield from _inline_keys(before, after)
    yield from _key_lines(before, after)


def _key_after(after: str) -> str | None:
    """The ``limit`` of ``{...}, limit=5``."""
    return found[1] if (found := _KEY_AFTER.match(after)) else None


def _paragraph(before: str, after: str) -> tuple[str, str]:
    return _BLANK_LINE.split(before)[-1], _BLANK_LINE.split(after, maxsplit=1)[0]


def _open_bracket(above: str, below: str) -> str | None:
    """A call may hold the value as its only argument. Doubled braces are a template's."""
    opened: list[re.Match[str]] = []
    for mark in _BRACKET.finditer(above):
        if mark[0] in (")", "}"):
            del opened[-1:]
        elif not mark[0].startswith('"'):
            opened.append(mark)
    if any(mark["brace"] and above[mark.end() :].strip() for mark in opened[:_MOST_LEVELS]):
        return "a larger object"
    if not (calls := [mark for mark in opened if mark["call"]]):
        return None
    inner = min(len(calls), _MOST_LEVELS) - 1
    has_more = re.match(rf"[\s\"']*+(?:\)\s*+){{0,{inner}}},\s*+[^\s)]", below)
    is_alone = _ONLY_CALLS.fullmatch(above, calls[0].end()) and not has_more
    return None if is_alone else "a call with other or named arguments"


class _Element:
    def __init__(self, tag: str, name: str = "", attributes: frozenset[str] = frozenset()) -> None:
        self.tag, self.name, self.attributes = tag, name, attributes
        self.children: list[str] = []
        self.is_markup = False
        """It is closed, or it touches another tag or the value, unlike a bare ``<id>`` in prose."""


def _tags(before: str, after: str) -> Iterator[Label]:
    if "<" not in before:
        return
    stack = [_Element("")]
    end = _read_tags(before, stack)
    stack[-1].is_markup |= bool(_ONLY_FILLER.fullmatch(before, end))
    around = list(stack)
    _read_tags(after, stack)
    around[1:] = [element for element in around[1:] if element.is_markup]
    for depth in range(len(around) - 1, 0, -1)[:_MOST_LEVELS]:
        element, beside = around[depth], list(around[depth - 1].children)
        if element.name in beside:
            beside.remove(element.name)
        neighbours = element.attributes.union(beside)
        yield Label(element.name, neighbours, neighbours, is_code=depth > 1 or bool(neighbours))
    if len(around) > 1 and (inside := frozenset(around[-1].children)):
        yield Label("", inside, inside, is_code=True, is_direct=False)


def _read_tags(text: str, stack: list[_Element]) -> int:
    """Follow the tags of ``text``. Returns where the last one ends."""
    end = 0
    for found in _TAG.finditer(text):
        closes, tag, rest = found[1], found[2].lower(), found[3] or ""
        if closes:
            recent = range(len(stack) - 1, 0, -1)[:_MOST_LEVELS]
            if depth := next((each for each in recent if stack[each].tag == tag), 0):
                stack[depth].is_markup = True
                stack[depth - 1].children.append(stack[depth].name)
                del stack[depth:]
        else:
            attributes = dict(_ATTRIBUTE.findall(rest))
            name: str = (not _CALL_TAG.search(tag) and attributes.get("name")) or found[2]
            element = _Element(tag, name, frozenset(attributes.keys() - _PLAIN_ATTRIBUTES))
            element.is_markup = end > 0 and not text[end : found.start()].strip()
            if rest.endswith("/"):
                stack[-1].children.append(name)
            else:
                stack.append(element)
        end = found.end()
    return end


def _assignments(before: str, after: str) -> Iterator[Label]:
    if not (earlier := list(_ASSIGNMENT.finditer(before))):
        return
    own = earlier.pop()
    is_direct = bool(_ONLY_FILLER.fullmatch(before, own.end()))
    if not is_direct and "\n" in before[own.end() :]:
        return
    keys = frozenset(each[1] or each[2] for each in (*earlier, *_ASSIGNMENT.finditer(after)))
    is_code = is_direct and not _DECLARES.search(before[: own.start()][-10:])
    if is_direct or ">" not in before[own.end() :]:  # or it was an attribute of a tag
        yield Label(own[1] or own[2], keys, keys, is_code, is_direct)


def _inline_keys(before: str, after: str) -> Iterator[Label]:
    """Several keys on one line. One alone in mid-line is the end of a sentence."""
    line, rest = before.rpartition("\n")[2], after.partition("\n")[0]
    if not (own := _LAST_INLINE_KEY.search(line, max(len(line) - _NEAR, 0))):
        return
    first, following = _KEY_LINE.match(line[: own.start()]), _key_after(rest)
    keys = frozenset(filter(None, (first and first["key"], following)))
    if keys:
        is_listed = line[: own.start()].rstrip(" \"'")[-1:] in ("", ",", ";", "，", "；")
        yield Label(own[1], keys, keys, all(map(_is_identifier, keys)), is_listed)


def _key_lines(before: str, after: str) -> Iterator[Label]:
    earlier = list(_KEY_LINE.finditer(before))
    if not (owners := list(islice(_owners(before, earlier), _MOST_LEVELS))):
        return
    later = [each for each in _KEY_LINE.finditer(after) if each.start()]
    top = max((gap.end() for gap in _BLANK_LINE.finditer(before, 0, owners[-1].start())), default=0)
    bottom = len(_paragraph("", after)[1])
    rest = [each for each in earlier if each not in owners]
    near = [each for each in rest if each.start() >= top]
    near += [each for each in later if each.start() < bottom]
    neighbours = frozenset(each["key"] for each in near if _is_key(each["key"]))
    others = frozenset(each["key"] for each in (*rest, *later) if _is_key(each["key"]))
    for owner in owners:
        name = owner["key"]
        is_code = _is_identifier(name) or '"' in owner["quote"]
        is_direct = bool(_ONLY_FILLER.fullmatch(before, owner.end()))
        beside = others if is_code and is_direct else neighbours
        if _is_key(name):
            yield Label(name, beside, others, is_code, is_direct)
        elif is_direct:
            yield Label(name, frozenset())


def _owners(before: str, keys: list[re.Match[str]]) -> Iterator[re.Match[str]]:
    """The key on the value's line or just above it, and those that it is indented under."""
    line_start = before.rfind("\n") + 1
    indent = _indent(before, line_start)
    for key in reversed(keys):
        is_own = key is keys[-1] and (
            key.start() == line_start or _ONLY_FILLER.fullmatch(before, key.end())
        )
        if is_own or _indent(before, key.start()) < indent:
            indent = _indent(before, key.start())
            yield key


def _indent(text: str, at: int) -> int:
    """The items of a YAML list may stand in line with its key, so a dash counts as indentation."""
    line = text[at : at + _NEAR]
    return len(line) - len(line.lstrip(" \t-"))


def _is_key(name: str) -> bool:
    """Not a sentence that ends in a colon. Chinese has no spaces to tell it by."""
    return name.count(" ") < 2 if name.isascii() else len(name) <= 4 or name.islower()


def _is_identifier(name: str) -> bool:
    return name.isascii() and name[0].islower() and " " not in name
