"""Telling JSON that is the answer from JSON that is one part of it, such as a single argument."""

from collections.abc import Callable, Iterable
from typing import Any

from agentguard.parsing.findings import Mismatch
from agentguard.parsing.shape import Field, Shape
from agentguard.parsing.spelling import fold
from agentguard.parsing.surroundings import Label, certain_structure, key_after, labels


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

Fits = Callable[[Any, Shape], bool]


def require_whole(value: Any, before: str, after: str, shape: Shape, fits: Fits) -> None:
    """Raises ``Mismatch`` if the text around ``value`` makes it a part of something else."""
    structure = certain_structure(before, after)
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
        following = key_after(after)
        if following and (self._takes_any_key or self._lacks_a_field([following])):
            return True
        return any(map(self._holds_a_part, labels(before, after)))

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
