"""What any answer must be before a user sees it: not empty, and not a stack trace."""

import re
from typing import Any

from agentguard.core.call import Call
from agentguard.core.errors import ContractError
from agentguard.core.rendering import texts_in
from agentguard.core.text import is_blank

_PYTHON_TRACEBACK = re.compile(r'Traceback \(most recent call last\):(?:\s|\\n|\|){0,20}File \\?"')
_FRAME = r"\n[ \t]{1,8}at [^\n]{1,300}(?:\.[a-z]{2,5}|node:[\w/]{1,60}):\d{1,7}(?::\d{1,7})?\)?\r?"
_TWO_FRAMES = re.compile(_FRAME * 2)


def check_not_empty(call: Call, answer: Any) -> None:
    if answer is None or (isinstance(answer, str) and is_blank(answer)) or _is_empty_object(answer):
        call.fault(call.make_error(ContractError, "output.empty", "the answer is empty"))


def check_no_traceback(call: Call, answer: Any) -> None:
    if any(map(has_traceback, texts_in(answer))):
        message = "the answer holds a stack trace"
        call.fault(call.make_error(ContractError, "output.traceback", message))


def has_traceback(text: str) -> bool:
    """Python's form, or the run of ``at`` frames that JavaScript and Java print."""
    return bool(_PYTHON_TRACEBACK.search(text) or _TWO_FRAMES.search(text))


def _is_empty_object(answer: Any) -> bool:
    # An empty list is left alone: "nothing was found" is an answer.
    return isinstance(answer, dict | bytes) and not answer
