"""An argument that ended up inside another, because the model did not close a tag rightly."""

from collections.abc import Collection, Mapping
from typing import Any

from agentguard.parsing.markup.tags import KEY, OPENS_ARGUMENT, key_and_closer
from agentguard.values.patterns import LazyPattern

_OPENER = LazyPattern(OPENS_ARGUMENT)
_CLOSER_AT_END = LazyPattern(rf"</({KEY})>\Z")
_ELEMENT = LazyPattern(rf"\s*+<({KEY})>")
_LOOK_BACK = 200
_MOST_TAGS = 20


def find_swallowed(key: str, arguments: Mapping[str, Any], declared: Collection[str]) -> str | None:
    """Which of the ``declared`` parameters stands as markup in the text argument ``key``."""
    text: str = arguments[key]
    examined = 0
    for tag in _OPENER.finditer(text) if "parameter" in text or "<arg_key>" in text else ():
        other, closer = key_and_closer(tag)
        if other == key or other not in declared:
            continue
        if (examined := examined + 1) > _MOST_TAGS:
            break  # a document about such tags
        before = text[max(0, tag.start() - _LOOK_BACK) : tag.start()]
        closed = _CLOSER_AT_END.search(before.rstrip())
        is_stray = closed is not None and text.find(f"<{closed[1]}", 0, tag.start()) < 0
        # A server takes the last closing tag for that of the outer argument.
        is_open = text.find(closer, tag.end()) < 0 and bool(text[tag.end() :].strip())
        if is_stray and is_open:
            return other
        if arguments.get(other) is None:
            closes_value = is_stray and closed and closed[0] in (closer, f"</{key}>")
            is_glued = not tag["named"] and before[-1:] not in " `'\""
            if closes_value or (is_open and (is_glued or before.endswith("\n"))):
                return other
    return _as_element(key, arguments, declared)


def _as_element(key: str, arguments: Mapping[str, Any], declared: Collection[str]) -> str | None:
    """As in ``text</body><private>true``, where nothing opened ``<body>``."""
    before, closer, after = arguments[key].partition(f"</{key}>")
    element = _ELEMENT.match(after) if closer and f"<{key}" not in before else None
    if element and element[1] in declared and arguments.get(element[1]) is None:
        return element[1]
    return None
