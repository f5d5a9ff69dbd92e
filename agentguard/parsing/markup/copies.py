"""Whether a text spells out a call, in any markup and however it was escaped on the way.

Words are compared and not parsed calls, since a model also copies markup that is broken.
"""

import re
from collections.abc import Iterator
from typing import Any

from agentguard.values.patterns import LazyPattern

_ESCAPE = LazyPattern(r"\\++(?:u([0-9a-fA-F]{4})|([nrt]))?")
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&#34;": '"', "&#39;": "'", "&amp;": "&"}
_BETWEEN_KEY_AND_VALUE = LazyPattern(r"</?arg_(?:key|value)>|string\s?=\s?[\"'](?:true|false)")
_WORD = LazyPattern(r"\d++\.\d++|\w++")
_BEFORE_NAME = LazyPattern(
    r"(?:<function=|<tool_call>|\[TOOL_CALLS\]|[|｜]>|(?:to=|\|>)functions\.|invokename=[\"'])\Z"
    r"|(?P<json>(?P<last>\}[\"']?,)?[\"'](?:name|tool)[\"']:[\"'])\Z|(?P<python>\[|\),)\Z"
)
_ARGUMENTS_KEY = LazyPattern(r"[\"'](?:arguments|parameters|args|input)[\"']")
_MOST_COMPARED = 50
_LOOK_BACK = 100


def plain(text: str) -> str:
    """Without escapes, at any depth, and with single spaces."""
    for entity, char in _ENTITIES.items():
        text = text.replace(entity, char)
    text = _ESCAPE.sub(lambda e: chr(int(e[1], 16)) if e[1] else " " if e[2] else "", text)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return " ".join(text.split())


class Spelling:
    """One call, to be looked for."""

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self._name = re.compile(rf"{re.escape(name)}(?![\w-])")
        members = [(_words(key), _words(plain(text))) for key, text in _members("", arguments)]
        self._members = members[:_MOST_COMPARED]
        self._reach = 200 + sum(100 + 3 * len(key + value) for key, value in members)

    def is_in(self, source: str) -> bool:
        """``source`` is ``plain``. An argument that the source does not give is passed over."""
        for start, end in self._places(source):
            words = _words(_BETWEEN_KEY_AND_VALUE.sub(" ", source[start:end]))
            given = [key + value[1:] in words for key, value in self._members if key in words]
            if all(given) and (given or not self._members):
                return True
        return False

    def _places(self, source: str) -> list[tuple[int, int]]:
        """Around each place where markup names the tool. They are merged, to be read once."""
        places: list[tuple[int, int]] = []
        for name in self._name.finditer(source):
            at = name.start()
            lead = _BEFORE_NAME.search(source[max(0, at - _LOOK_BACK) : at].replace(" ", "")[-20:])
            if lead is None or (lead["python"] and "(" not in source[name.end() : name.end() + 2]):
                continue
            is_last = lead["last"] is not None
            if lead["json"] and not (is_last or _ARGUMENTS_KEY.search(source, at, name.end() + 20)):
                continue
            start = max(0, at - self._reach) if is_last else at
            if places and start <= places[-1][1]:
                start = min(start, places.pop()[0])
            places.append((start, name.end() + self._reach))
        return places


def _members(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each scalar with the key before it. A list of scalars counts as one."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _members(inner, item)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for item in value:
            yield from _members(key, item) if isinstance(item, dict) else ()
    else:
        yield key, str(value)


def _words(text: str) -> str:
    """With a space around each, and one spelling for 12.50 and 12.5, or None and null."""
    words = _WORD.findall(text.casefold())
    same = (w.rstrip("0").rstrip(".") if "." in w else "null" if w == "none" else w for w in words)
    return " ".join(["", *same, ""])
