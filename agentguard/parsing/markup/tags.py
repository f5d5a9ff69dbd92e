"""Arguments written as tags, in the ways of Qwen, GLM, DeepSeek and Anthropic."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from agentguard.parsing.markup.values import AMBIGUOUS, INCOMPLETE, REPEATED, Doubt, typed
from agentguard.values.patterns import LazyPattern

PREFIX = r"(?:｜DSML｜|\w{1,10}:)?"
KEY = r"[^<>\"'\s]{1,128}+"
OPENS_ARGUMENT = (
    rf"<parameter=(?P<qwen>{KEY})>"
    rf"|<arg_key>\s*+(?P<glm>{KEY})\s*+</arg_key>\s*+<arg_value>"
    rf"|<(?P<prefix>{PREFIX})parameter name=[\"'](?P<named>{KEY})[\"']"
    r"(?: string=[\"'](?P<string>true|false)[\"'])?>"
)
_NEXT = LazyPattern(rf"\s*+(?:{OPENS_ARGUMENT})")
_STRUCTURE = LazyPattern(
    rf"<parameter=|</?arg_(?:key|value)>|<{PREFIX}parameter name=|</{PREFIX}(?:parameter|invoke)>"
    r"|<function=|</function>|</?tool_call>"
)


class Tagged(NamedTuple):
    """A value as it stood in its tag."""

    text: str
    is_text: bool


def key_and_closer(tag: re.Match[str]) -> tuple[str, str]:
    """For a match of ``OPENS_ARGUMENT``."""
    if tag["glm"]:
        return tag["glm"], "</arg_value>"
    return tag["qwen"] or tag["named"], f"</{tag['prefix'] or ''}parameter>"


def read_tags(text: str, at: int) -> tuple[dict[str, Tagged], int]:
    """The arguments that start at ``at``, if any, and the position after them."""
    arguments: dict[str, Tagged] = {}
    while tag := _NEXT.match(text, at):
        key, closer = key_and_closer(tag)
        end = text.find(closer, tag.end())
        if end < 0:
            raise Doubt(INCOMPLETE)
        # Nothing is escaped in these formats, so such a tag may be data or a slip.
        if _STRUCTURE.search(text, tag.end(), end):
            raise Doubt(AMBIGUOUS)
        if key in arguments:
            raise Doubt(REPEATED)
        value = text[tag.end() : end]
        if tag["qwen"]:  # its template puts each value on lines of its own
            value = value.removeprefix("\n").removesuffix("\n")
        arguments[key], at = Tagged(value, tag["string"] == "true"), end + len(closer)
    return arguments, at


def with_types(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: typed(value.text, key, schema, is_text=value.is_text)
        if isinstance(value, Tagged)
        else value
        for key, value in arguments.items()
    }


def read_only_tags(text: str, schema: Callable[[], Mapping[str, Any]]) -> dict[str, Any] | None:
    """The arguments, if ``text`` is their tags and nothing else, with exactly one reading."""
    try:
        arguments, end = read_tags(text, 0)
        return with_types(arguments, schema()) if arguments and not text[end:].strip() else None
    except Doubt:
        return None
