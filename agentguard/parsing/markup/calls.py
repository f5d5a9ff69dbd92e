"""Tool calls that a model wrote into its text, and whether they may be run."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from agentguard.parsing.markup.copies import Spelling, plain
from agentguard.parsing.markup.formats import Markup
from agentguard.parsing.markup.openings import Opening, Openings, may_hold_call
from agentguard.parsing.markup.tags import with_types
from agentguard.parsing.markup.values import INCOMPLETE, Doubt
from agentguard.values.patterns import LazyPattern

MAX_CHARS = 1_000_000
"""Of markup. The prose before it may be of any length."""

_MOST_MENTIONS = 20
_LEAD = 200
_GOES_ON = LazyPattern(r"[\w,，、;；(（\"'“‘「=*-]")
_SENTENCE_END = LazyPattern(r"(?<!e\.g)[.!?](?=\s)|[。！？\n]")
_SHOWS = LazyPattern(
    r"\b(?:(?<![@./])example(?!\.\w)|for instance|e\.g|such as|like (?:this|so)|looks? like|syntax"
    r"|(?:would|could|might) (?:be|call|emit|look|send|use|write)|you (?:can|would|could)"
    r"|(?:do not|don't|never|won't|will not) (?:call|run|execute))\b|例如|示例|比如|举例"
)

Schemas = Mapping[str, Mapping[str, Any]]


class TextCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


class Found(NamedTuple):
    start: int
    """``text[:start]`` is the prose that stays, without the white space before the markup."""
    calls: tuple[TextCall, ...]
    """With a doubt, those that could be read, which may be none."""
    format: str
    doubt: str | None
    """Why the calls must not be run, in a clause that quotes no content."""


def find_calls(text: str, tools: Callable[[], Schemas]) -> Found | None:
    """The calls in a reply, or ``None`` for an ordinary answer.

    ``tools`` gives each offered tool's JSON Schema. It is asked once at most, and only when
    something looks like a call.
    """
    if ("<" in text or "[" in text or "{" in text) and may_hold_call(text):
        return _search(text, cache(tools))
    return None


def _search(text: str, tools: Callable[[], Schemas]) -> Found | None:
    openings, at = Openings(tools), -1
    # Each reading may go on to the end of the text, so a long one gets fewer.
    for _ in range(min(_MOST_MENTIONS, 2 + MAX_CHARS // len(text))):
        at, opening = openings.find(text, at + 1, ended=True)
        if opening is None:
            return None
        if found := _read(text, at, opening, tools()):
            return found
    return Found(len(text[:at].rstrip()), (), "unknown", "it holds too much markup")


def _read(text: str, at: int, opening: Opening, tools: Schemas) -> Found | None:
    """``None`` if the markup here is only a part of the answer."""
    prose, markup = text[:at].rstrip(), Markup(text, at)
    if len(text) - at > MAX_CHARS:
        return Found(len(prose), (), "unknown", f"it is longer than {MAX_CHARS:,} characters")
    calls: list[TextCall] = []
    doubt = None
    try:
        markup.read()
    except Doubt as error:
        doubt = str(error)
    try:
        for name, arguments in markup.calls:
            calls.append(TextCall(name, with_types(arguments, tools.get(name) or {})))
    except Doubt as error:
        doubt = doubt or str(error)

    if doubt is None and not markup.ends_the_text():
        doubt = "text follows it"
    in_sentence = _is_in_sentence(text, at)
    if doubt and in_sentence and not any(name in tools for name in markup.names):
        return None
    if opening == "unmarked" and prose and doubt not in (None, INCOMPLETE):
        return None  # a line of a larger JSON answer, or of an explanation
    if doubt is None and any(call.name not in tools for call in calls):
        doubt = "it names a tool that was not offered"
    if doubt is None and (in_sentence or _introduces_example(prose, opening)):
        doubt = "it is part of an explanation"
    return Found(len(prose), tuple(calls), markup.format, doubt)


def _is_in_sentence(text: str, at: int) -> bool:
    """Or in a line of JSON, where markup is data."""
    line = text[text.rfind("\n", 0, at) + 1 : at].strip()
    return line.startswith(("{", '"', '["', "[{")) or _GOES_ON.match(line[-1:]) is not None


def _introduces_example(prose: str, opening: Opening) -> bool:
    # With no marker to go by, what follows a colon or other JSON may be only a part of that.
    if opening == "unmarked" and prose and prose[-1] not in ".!?…。！？":
        return True
    if prose.endswith(("?", "？")):  # it asks whether to make the call
        return True
    sentence = _SENTENCE_END.split(prose[-_LEAD:].rstrip(".!。！"))[-1]
    return _SHOWS.search(sentence.lower()) is not None


def is_copied(found: Found, text: str, sources: Iterable[str]) -> bool:
    """Whether one of the ``sources`` holds any of the calls as markup, in whichever format."""
    written = plain(text[found.start :]).replace(" ", "")
    spellings = [Spelling(*call) for call in found.calls]
    for source in map(plain, sources):
        if written in source.replace(" ", "") or any(each.is_in(source) for each in spellings):
            return True
    return False


class CallHoldback:
    """Says how much of a stream's text may go out, because it cannot be part of a call."""

    def __init__(self, tool_names: Callable[[], Collection[str]]) -> None:
        self._openings = Openings(tool_names)
        self._unread = ""
        self._read = self._free = 0
        self._is_holding = False

    def push(self, text: str) -> int:
        """Take the next piece. Gives the number of free characters, from the stream's start."""
        if self._is_holding:
            return self._free
        text = self._unread + text
        at, opening = self._openings.find(text, 0, ended=False)
        if solid := len(text[:at].rstrip()):
            self._free = self._read + solid
        self._read += at
        self._unread, self._is_holding = text[at:], opening is not None
        return self._free
