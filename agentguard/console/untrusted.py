"""Showing text that users and models wrote: all of it visible, and none of it obeyed."""

import json
import re
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup, escape

# Controls, direction marks, fillers, tags and halves of characters. Chinese spaces, and the joiners
# and selectors of emoji and of Persian, are ordinary in prose.
_HIDDEN = (
    r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    r"\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\u2800\u3164\ud800-\udfff\ufeff\uffa0"
    r"\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_IN_PROSE = re.compile(f"[{_HIDDEN}]")
# In what someone approves, nothing is ordinary: one account's name may pass for another's.
_IN_ARGUMENTS = re.compile(
    rf"[{_HIDDEN}\r\xa0\u1680\u2000-\u200d\u202f\u205f\u3000\ue000-\uf8ff\ufe00-\ufe0f\ufffc]"
)
_MARK = '<mark class="hidden" title="An invisible character">U+{:04X}</mark>'
_LONGEST_LABEL = 2_000


@dataclass(frozen=True)
class Shown:
    html: Markup
    size: int
    """How much of a page's room it takes, in characters."""
    left_out: int
    has_hidden: bool


@dataclass(frozen=True)
class Argument:
    name: Shown
    value: Shown
    is_text: bool


@dataclass(frozen=True)
class Arguments:
    each: list[Argument]
    is_whole: bool
    has_hidden: bool


def as_label(value: Any) -> Any:
    """Every value in a template passes through here, just before it is escaped."""
    if value is None:
        return ""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    text = value if len(value) <= _LONGEST_LABEL else value[:_LONGEST_LABEL] + "…"
    return _IN_PROSE.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", text)


def compact(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shown(value: Any, room: int, *, strict: bool = False) -> Shown:
    """Text as it is, and anything else as JSON. A mark takes the room that its markup does."""
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    pattern = _IN_ARGUMENTS if strict else _IN_PROSE
    parts, position, left = [], 0, max(room, 0)
    while found := pattern.search(text, position, position + left):
        mark = _MARK.format(ord(found[0]))
        parts += [str(escape(text[position : found.start()])), mark]
        left = max(left - (found.start() - position) - len(mark), 0)
        position = found.end()
    rest = text[position : position + left]
    html = Markup("".join(parts)) + rest
    left_out = len(text) - position - len(rest)
    return Shown(html, max(room, 0) - left + len(rest), left_out, bool(parts))


def arguments_of(arguments: dict[str, Any], room: int) -> Arguments:
    each = []
    for name, value in arguments.items():
        if room <= 0:
            break
        label = shown(name, room, strict=True)
        text = shown(value, room - label.size, strict=True)
        each.append(Argument(label, text, isinstance(value, str)))
        room -= label.size + text.size + 40  # the row itself
    parts = [part for argument in each for part in (argument.name, argument.value)]
    is_whole = len(each) == len(arguments) and not any(part.left_out for part in parts)
    return Arguments(each, is_whole, any(part.has_hidden for part in parts))


def has_hidden(text: str) -> bool:
    return _IN_PROSE.search(text) is not None
