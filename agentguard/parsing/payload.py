"""Finding the JSON in a reply, among prose, fences, tags and reasoning."""

import re
from typing import Any, NamedTuple

from agentguard.parsing.findings import NOTHING, Mismatch, Problem
from agentguard.parsing.markup.reasoning_tags import CLOSES, OPENS, WORDS
from agentguard.parsing.syntax import BARE_KEY, CUT_OFF, GAP, QUOTES, Reader, Unreadable
from agentguard.values.patterns import LazyPattern

_OTHER_LANGUAGES = "bash|sh|shell|zsh|console|powershell|sql|css|html|c|cpp|java|go|rust|latex"
_OTHER_LANGUAGES += f"|{WORDS}"
_LANDMARK = LazyPattern(
    r"(?=[<\[\]{}［］｛｝`◁])"
    rf"(?:(?P<reasoning>{OPENS})|(?P<reasoned>{CLOSES})"
    rf"|(?P<code>```(?:{_OTHER_LANGUAGES})[ \r]*+\n)|(?P<open>[\[{{［｛])|(?P<close>[\]}}］｝]))",
    re.IGNORECASE,
)
_REASONING_TAG = LazyPattern(rf"(?P<open>{OPENS})|{CLOSES}", re.IGNORECASE)
_REASONING_END = LazyPattern(CLOSES, re.IGNORECASE)
_LOOKS_LIKE_JSON = LazyPattern(
    rf"[{{｛]{GAP}(?:[{QUOTES}]|{BARE_KEY}{GAP}[:：]|//|/\*|\\\")"
    rf"|[\[［]{GAP}(?:[{QUOTES}{{｛]|\[{GAP}[{QUOTES}{{\[\d]|(?:\.\.\.|…){GAP},)"
)
_LOOKS_LIKE_LIST = LazyPattern(rf"[\[［]{GAP}(?:-?[\d.]++|true|false|null){GAP}[,，]")
_MEMBER_FOLLOWS = LazyPattern(
    rf"{GAP}(?:[,，]{GAP}(?:\.\.\.|…|\Z)|[,，]?{GAP}[{QUOTES}]\w{{1,100}}[{QUOTES}]{GAP}[:：])"
)
_MORE_WAS_COMING = LazyPattern(r"(?:<tool_call>|```json)\Z", re.IGNORECASE)
_KEY_PRECEDES = LazyPattern(rf"[{QUOTES}]\s*[:：]\s*\Z")
_ENCODED = LazyPattern(rf'{GAP}(?:```\w*+{GAP})?(?="(?:\\[nrt"]|\\\\| )*+[\[{{](?!"))')
_FENCE = LazyPattern(r"```\w*")
_FENCED = LazyPattern(r"(`{3,9}+|~{3,9}+)(?:\w*+[ \r]*+\n)?(.*)\1", re.DOTALL)
_ONLY_FENCE = LazyPattern(r"[\s`]*+(?:json\s*+)?")
_MOST_LANDMARKS = 20_000
_INVISIBLE = " \t\r\n\ufeff\u200b\u200c\u200d\u2060\u00a0\u3000"


class Candidate(NamedTuple):
    value: Any
    repairs: frozenset[str]
    start: int = 0


class Search:
    """One pass over a reply. Every character is looked at a bounded number of times."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._trimmed = len(text) - len(text.lstrip()), len(text.rstrip())
        self._effort = 0
        self._start_answer(0)

    def _start_answer(self, at: int) -> None:
        self.answer_start = self._reply_start = self._last_end = at
        self.candidates: list[Candidate] = []
        self.asides: list[Any] = []
        """Empty values and ``[1]`` in a sentence: more likely a figure of speech or a citation."""
        self._spans: list[tuple[int, int, str]] = []
        """Where JSON, reasoning and other code stand, and what ``around`` puts in their place."""
        self._damage: Mismatch | None = None
        self._prose_brackets = 0
        self._after_key = False

    def run(self) -> list[Candidate]:
        """The objects and lists of the answer. Raises if any part of it is broken or cut off."""
        text, at = self.text, 0
        while landmark := _LANDMARK.search(text, at := self._read_if_encoded(at)):
            at, self._effort = landmark.end(), self._effort + 1
            if self._effort > _MOST_LANDMARKS:
                raise Mismatch.of("it holds too many brackets that are not JSON")
            if landmark.lastgroup == "open":
                at = self._read(landmark.start())
            elif landmark.lastgroup == "close":
                self._stray_bracket(landmark.start())
            elif landmark.lastgroup == "code":
                end = text.find("```", at)
                at = len(text) if end < 0 else end + 3
                self._spans.append((landmark.start(), at, "\n"))
            elif landmark.lastgroup == "reasoned":
                self._start_answer(at)  # a chat template ate the opening tag
            else:
                at = self._skip_reasoning(at)
                self._spans.append((landmark.start(), at, "\n"))
        if _MORE_WAS_COMING.search(text.rstrip()[-20:]):
            self._damaged(CUT_OFF)
        if self._damage is not None:
            raise self._damage
        return self.candidates

    def stands_alone(self, candidate: Candidate) -> bool:
        """Whether the answer is this candidate, with at most a fence around it."""
        return bool(
            _ONLY_FENCE.fullmatch(self.text, self._reply_start, candidate.start)
            and _ONLY_FENCE.fullmatch(self.text, self._spans[0][1])
        )

    def around(self, candidate: Candidate) -> tuple[str, str]:
        """The reply before and after a candidate, without other JSON, reasoning or code."""
        before: list[str] = []
        after: list[str] = []
        side, at = before, self._reply_start
        for start, end, stand_in in self._spans:
            side.append(self.text[at:start])
            if start == candidate.start:
                side = after
            else:
                side.append(stand_in)
            at = end
        return "".join(before), "".join(after) + self.text[at:]

    def bare_answer(self) -> Candidate:
        """The answer as one scalar, for when it holds no object or list."""
        answer = self.text[self.answer_start :].strip(_INVISIBLE)
        if fenced := _FENCED.fullmatch(answer):
            answer = fenced[2].strip(_INVISIBLE)
        repairs = frozenset(["extracted"] if answer != self.text.strip() else [])
        try:
            value, end = Reader(answer).value(0, 0, "")
            if end == len(answer):
                return Candidate(value, repairs)
        except Unreadable as error:
            if answer.startswith('"') and error.complaint == CUT_OFF:
                raise Mismatch.of(CUT_OFF) from None
        return Candidate(answer, repairs | {"bare_text"})

    def _read_if_encoded(self, at: int) -> int:
        """An answer that opens with JSON inside a JSON string is read from its opening quote."""
        opening = _ENCODED.match(self.text, at) if at == self.answer_start else None
        return at if opening is None else self._read(opening.end())

    def _skip_reasoning(self, at: int) -> int:
        depth = 1
        for tag in _REASONING_TAG.finditer(self.text, at):
            depth += 1 if tag["open"] else -1
            if depth == 0:
                if not self.candidates:
                    self.answer_start = tag.end()
                return tag.end()
        raise Mismatch.of("the reply ends inside its reasoning, with no answer")

    def has_reasoning(self) -> bool:
        return _REASONING_TAG.search(self.text) is not None

    def _read(self, start: int) -> int:
        text, reader = self.text, Reader(self.text)
        before = text[max(self._last_end, start - 40) : start]
        if before.endswith('"') and text.startswith(('{\\"', '[\\"', '[{\\"'), start):
            start, before = start - 1, before[:-1]  # JSON in a string, among prose
        try:
            value, end = reader.value(start, 0, ":")
        except Unreadable as error:
            return self._unreadable(start, error)
        self._spans.append((start, end, "0"))
        lead = before.rstrip(" \t")[-1:]
        if self._prose_brackets and before.rstrip()[-1:] in tuple(",，:：[［"):
            self._damaged("it is part of a larger value that is not valid JSON")
        elif _MEMBER_FOLLOWS.match(text, end):
            self._damaged("the JSON closes before its last members")
        trivial = not value or (type(value) is list and len(value) == 1 and type(value[0]) is int)
        in_sentence = lead not in _INVISIBLE + "`>:：" or text[end : end + 2].strip().isalpha()
        if trivial and in_sentence and not before.endswith(("```json", "```json ")):
            self.asides.append(value)
        else:
            if (start, end) != self._trimmed:
                reader.repairs.add("extracted")
            self.candidates.append(Candidate(value, frozenset(reader.repairs), start))
            self._after_key = bool(_KEY_PRECEDES.search(before))
            self._last_end = end
        return end

    def _unreadable(self, start: int, error: Unreadable) -> int:
        text = self.text
        opens_answer = start < self.answer_start + 100 and not _FENCE.sub(
            "", text[self.answer_start : start]
        ).strip(_INVISIBLE)
        if not (
            error.position >= len(text)
            or _LOOKS_LIKE_JSON.match(text, start)
            or ((opens_answer or self._has_list()) and _LOOKS_LIKE_LIST.match(text, start))
            or len(error.path) > 1
            or any(bracket in text[start + 1 : error.position] for bracket in "}]")
        ):
            # Finding where a quotation ends looks far ahead, so it weighs more than a bracket.
            if any(quote in text[start : error.position] for quote in QUOTES):
                self._effort += _MOST_LANDMARKS // 100
            if not text.startswith("{{", start):  # as a template writes one brace
                self._prose_brackets += 1
            return max(start + 1, error.position)
        near = (
            text[error.position : error.position + 30]
            if error.complaint.startswith("expected")
            else ""
        )
        self._damage = self._damage or Mismatch(
            [Problem(error.path[:20], error.complaint, near or NOTHING)]
        )
        # Only a draft may be broken, and then the end of the reasoning is still to come.
        reasoning_end = None if opens_answer else _REASONING_END.search(text, error.position)
        return reasoning_end.start() if reasoning_end else len(text)

    def _has_list(self) -> bool:
        return bool(self.candidates) and isinstance(self.candidates[-1].value, list)

    def _stray_bracket(self, at: int) -> None:
        if self._prose_brackets:
            self._prose_brackets -= 1
        elif self.candidates and self._damage is None:
            between = self.text[self._last_end : at].strip()
            if self._after_key or (between and self.text[at] in "}｝") or between[:1] in (",", '"'):
                self._damaged("its brackets do not match")
            self._last_end = at + 1

    def _damaged(self, complaint: str) -> None:
        self._damage = self._damage or Mismatch.of(complaint)
