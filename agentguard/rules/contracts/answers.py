"""What any answer must be before a user sees it: not empty, and not a stack trace."""

import re
from collections.abc import Sequence
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.engine.spans import Span, SpanCheck
from agentguard.engine.verdicts import Fail, act_on
from agentguard.errors import ContractError
from agentguard.text import is_blank
from agentguard.values.rendering import texts_in

_HEADER = "Traceback (most recent call last):"
_PYTHON = re.compile(re.escape(_HEADER) + r'(?:\s|\\n|\|){0,20}File \\?"')
_FRAME = r"at [^\n]{1,300}(?:\.[a-z]{2,5}|node:[\w/]{1,60}):\d{1,7}(?::\d{1,7})?\)?\r?"
_TWO_FRAMES = re.compile(rf"\n[ \t]{{1,8}}({_FRAME}\n[ \t]{{1,8}}{_FRAME})")
_FRAMES_SO_FAR = re.compile(
    r"\n[ \t]{1,8}(at?|at [^\n]{0,400}(?:\n[ \t]{0,8}(?:at?|at [^\n]{0,400})?)?)\Z"
)


def check_not_empty(call: Call, answer: Any) -> None:
    # An empty list is left alone: "nothing was found" is an answer.
    blank = (
        is_blank(answer)
        if isinstance(answer, str)
        else isinstance(answer, dict | bytes) and not answer
    )
    if answer is None or blank:
        call.fault(call.make_error(ContractError, "output.empty", "the answer is empty"))


class NoTraceback(SpanCheck):
    """Python's form, or the run of ``at`` frames that JavaScript and Java print."""

    rule = "output.traceback"

    def __init__(self) -> None:
        super().__init__(
            "traceback",
            lambda answer: (
                self.verdict((), None) if any(map(self.find, texts_in(answer))) else None
            ),
            only_reads=True,
        )

    def find(self, text: str) -> list[Span]:
        spans = [Span(*found.span(), "traceback") for found in _PYTHON.finditer(text)]
        return spans + [Span(*found.span(1), "traceback") for found in _TWO_FRAMES.finditer(text)]

    def settled(self, text: str, at: int) -> int:
        start = max(len(text) - len(_HEADER) - 50, 0) - 1
        while (start := text.find("T", start + 1)) >= 0:
            if _HEADER.startswith(text[start : start + len(_HEADER)]):
                at = min(at, start)
        frames = _FRAMES_SO_FAR.search(text, max(len(text) - 850, 0))
        return min(at, frames.start(1)) if frames else at

    def verdict(self, spans: Sequence[Span], redacted: Any) -> Fail:
        return Fail("the answer holds a stack trace", kind="technical")


NO_TRACEBACK = NoTraceback()


class AnswerContract(Rule):
    ids = ("output.contract", "output.empty", "output.traceback")

    def __init__(self, target: GuardedFunction) -> None:
        self._results = target.returns

    def accept(self, call: Call, result: Any) -> Any:
        check_not_empty(call, result)
        answer = self._results.check(call, result)
        if (verdict := NO_TRACEBACK(answer)) is not None:
            act_on(call, NO_TRACEBACK, verdict, answer)
        return answer
