"""Taking a model's reasoning out of its answer, whole or as it streams."""

import re
from collections.abc import Callable

from agentguard.parsing.markup.prose import Prose
from agentguard.parsing.markup.reasoning_tags import PAIRS
from agentguard.values.patterns import LazyPattern

_HARMONY = ("<|start|>assistant", "<|channel|>")
_NEXT_MESSAGE = "<|end|><|start|>assistant"
_OPENERS, _CLOSERS = tuple(PAIRS), tuple(PAIRS.values())
_AT_START = (*_OPENERS, *_CLOSERS, *_HARMONY)
_IN_PROSE = (*_OPENERS, *_CLOSERS, _NEXT_MESSAGE)
_ENDS_MESSAGE = ("<|end|>", "<|return|>", "<|call|>")
_LONGEST_TAG = len(_NEXT_MESSAGE)
_LONGEST_HEADER = 400
_BEHIND, _AHEAD = 60, 12
_QUOTES = ("`", '"', "'")

_HINT = LazyPattern("|".join(map(re.escape, (*_AT_START, _NEXT_MESSAGE))))
_SPACE = LazyPattern(r"\s*+")
_BRACKET = LazyPattern(r"[<\[◁]")
_HEADER = LazyPattern(
    r"(?:<\|start\|>assistant)?(?: to=[^\s<]{1,140}+ ?)?"
    r"<\|channel\|>(analysis|commentary|final)[^\n]{0,200}?<\|message\|>"
)
_MENTION_BEFORE = LazyPattern(r"(?:[\w,] |[(（“‘「]|[:：]\s*)\Z")
_MENTION_AFTER = LazyPattern(
    r" (?:tags?|blocks?|tokens?|elements?|is|and|or|marks|opens|starts|begins|closes|ends)\b"
    r"|[.,;:)。，、）”’」…]|[\"'](?!\w)| ?(?:标签|标记|和 ?<)"
)


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the answer. If nothing was taken out, the answer is ``text`` itself."""
    if not (("<" in text or "[" in text or "◁" in text) and _HINT.search(text)):
        return "", text
    splitter = ReasoningFilter(may_start_inside=True)
    splitter._reasoning = reasoning = list[str]()
    answer = splitter.push(text) + splitter.finish()
    return "".join(reasoning).strip(), text if len(answer) == len(text) else answer


class ReasoningFilter:
    """Lets a stream's answer through. Each decision looks a fixed way back and ahead, so how the
    text is split makes no difference.

    Some chat templates write ``<think>`` into the prompt, and only ``</think>`` arrives. With
    ``may_start_inside``, prose is held until that tag or the end.
    """

    def __init__(self, *, may_start_inside: bool = False) -> None:
        self.found = False
        """Whether reasoning was seen, or the tags of some that was empty."""
        self.leaked = False
        """Whether text went out that then proved to be reasoning."""
        self._may_start_inside = may_start_inside
        self._text, self._at, self._ended = "", 0, False
        self._step: Callable[[ReasoningFilter], bool] = ReasoningFilter._start
        """Reads on from ``_at``, and says whether it can go further without more text."""
        self._out: list[str] = []
        self._held: list[str] = []
        self._reasoning: list[str] | None = None  # a stream keeps none
        self._prose = Prose()
        self._at_mark = self._has_begun = self._drops_space = False
        self._ends: tuple[str, ...] = ()
        self._channel = ""

    def push(self, text: str) -> str:
        """Take the next piece. Gives what may go out now."""
        kept = max(0, self._at - _BEHIND)
        self._text, self._at = self._text[kept:] + text, self._at - kept
        while self._step(self):
            pass
        out = "".join(self._out)
        self._out.clear()
        return out

    def finish(self) -> str:
        """The stream has ended. Gives the rest of the answer."""
        self._ended = True
        out, held = self.push(""), "".join(self._held)
        self._held.clear()
        return out + held

    def _start(self) -> bool:
        """Before the answer, or between two blocks."""
        text = self._text
        space = self._take(_SPACE.match(text, self._at).end())  # type: ignore[union-attr]
        if space and not self._drops_space:
            self._held.append(space)
        tag = self._tag_at(self._at, _AT_START)
        if tag is None or self._at == len(text):
            return False
        if tag in _HARMONY:
            return self._header()
        end = self._at + len(tag)
        if tag and self._lacks(end + _AHEAD):
            return False
        if not tag or _MENTION_AFTER.match(text, end, end + _AHEAD):
            # Reasoning opens with words. In JSON or markup, a closing tag is data.
            is_prose = not (tag or self._has_begun or text[self._at] in "{[<")
            self._step = ReasoningFilter._undecided if is_prose else ReasoningFilter._answer
            return True
        self._at = end
        self._held.clear()
        self.found = self._has_begun = self._drops_space = True
        if tag in PAIRS:
            self._enter("analysis", (PAIRS[tag],))
        return True

    def _header(self) -> bool:
        header = _HEADER.match(self._text, self._at)
        if header is None:
            if self._lacks(self._at + _LONGEST_HEADER):
                return False
            rest = self._text[self._at :]
            if self.found and len(rest) < 2 * _LONGEST_TAG and "to=" not in rest:
                self._at = len(self._text)  # cut off between two messages
            self._step = ReasoningFilter._answer
            return True
        written = self._take(header.end())
        self._has_begun = True
        if " to=" in written:
            self._out += [*self._held, written]
            self._enter("call", _ENDS_MESSAGE)
        elif header[1] == "final":
            self.found = True
            self._enter("final", _ENDS_MESSAGE)
        else:
            self.found = True
            self._enter("analysis", (*_ENDS_MESSAGE, *_HARMONY))
        self._held.clear()
        return True

    def _enter(self, channel: str, ends: tuple[str, ...]) -> None:
        self._channel, self._ends, self._step = channel, ends, ReasoningFilter._inside

    def _inside(self) -> bool:
        """In a block of reasoning, or in one of harmony's messages."""
        text = self._text
        bracket = _BRACKET.search(text, self._at)
        at = bracket.start() if bracket else len(text)
        self._pass(self._take(at))
        tag = self._tag_at(at, self._ends) if bracket else None
        if tag is None:
            return False
        end, before = at + len(tag), text[at - 1 : at]
        if tag and before in _QUOTES and self._lacks(end + 1):
            return False
        if not tag or (before in _QUOTES and text.startswith(before, end)):
            self._pass(self._take(at + 1))
            return True
        if self._channel == "call":
            self._pass(self._take(end))
        elif tag not in _HARMONY:
            self._at = end
        if self._channel == "analysis":
            self._pass("\n")
        self._drops_space, self._step = self._channel != "call", ReasoningFilter._start
        return True

    def _undecided(self) -> bool:
        """In prose that a lone closing tag would show to be reasoning."""
        text, at = self._text, self._at
        if not self._at_mark:
            at, self._at_mark = self._prose.next_mark(text, at, ended=self._ended)
            self._pass_undecided(at)
        tag = self._tag_at(at, _IN_PROSE) if self._at_mark else None
        if tag is None or (tag and self._lacks(at + len(tag) + _AHEAD)):
            return False
        self._at_mark, end = False, at + len(tag)
        if tag in PAIRS:  # the closing tag, if one comes, is not alone
            self._step = ReasoningFilter._answer
        elif (
            not tag
            or _MENTION_BEFORE.search(text[max(0, at - _BEHIND) : at])
            or _MENTION_AFTER.match(text, end, end + _AHEAD)
        ):
            self._pass_undecided(at + 1)
        else:
            self._channel = "analysis"
            self._pass("".join(self._held))
            self._held.clear()
            self._at = at + len("<|end|>") if tag == _NEXT_MESSAGE else end
            self.found = self._has_begun = self._drops_space = True
            self.leaked, self._step = not self._may_start_inside, ReasoningFilter._start
        return True

    def _answer(self) -> bool:
        self._out += [*self._held, self._take(len(self._text))]
        self._held.clear()
        return False

    def _pass(self, text: str) -> None:
        if self._channel != "analysis":
            self._out.append(text)
        elif self._reasoning is not None:
            self._reasoning.append(text)

    def _pass_undecided(self, end: int) -> None:
        self._held.append(self._take(end))
        if not self._may_start_inside:
            self._out += self._held
            self._held.clear()

    def _take(self, end: int) -> str:
        start, self._at = self._at, end
        return self._text[start:end]

    def _lacks(self, end: int) -> bool:
        return len(self._text) < end and not self._ended

    def _tag_at(self, at: int, tags: tuple[str, ...]) -> str | None:
        """The tag that stands there, "" if none does, or ``None`` if only more text can tell."""
        text = self._text
        if text.startswith(tags, at):
            return next(tag for tag in tags if text.startswith(tag, at))
        if self._lacks(at + _LONGEST_TAG) and any(tag.startswith(text[at:]) for tag in tags):
            return None
        return ""
