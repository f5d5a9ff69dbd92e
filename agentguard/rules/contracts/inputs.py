"""What any request must be before an agent sees it: not blank, not huge, and plain text."""

import re
from collections.abc import Sized
from typing import Any
from uuid import UUID

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.errors import ContractError
from agentguard.options import require_count
from agentguard.text import is_blank
from agentguard.values.rendering import texts_in

MAX_SESSION_CHARS = 128

# All but the white space (tab, line feed, vertical tab, form feed, return, next line).
_CONTROL = r"[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff]"


def session_id_of(value: Any) -> str | None:
    """``value`` as a session id, or ``None`` if it cannot be one."""
    if isinstance(value, UUID) or (type(value) is int and abs(value) < 10**100):
        return str(value)
    if not isinstance(value, str) or len(value) > MAX_SESSION_CHARS or is_blank(value):
        return None
    return None if re.search(_CONTROL, value) or "\n" in value or "\r" in value else value


def check_session(call: Call, value: Any) -> None:
    if value is not None and session_id_of(value) is None:
        message = f"session_id must be 1 to {MAX_SESSION_CHARS} characters of text on one line"
        call.refuse(call.make_error(ContractError, "input.session", message, field="session_id"))


class SessionId(Rule):
    ids = ("input.session",)

    def prepare(self, call: Call) -> None:
        check_session(call, call.arguments.get("session_id"))


class PlainText(Rule):
    """Guards the request, with all the text inside it, and every other argument that is text."""

    ids = ("input.blank", "input.control", "input.too_long")

    def __init__(self, target: GuardedFunction) -> None:
        self._subject, self._max_chars = target.subject, target.options["max_chars"]
        require_count(f"{target.name}: max_chars", self._max_chars)

    def prepare(self, call: Call) -> None:
        for name, value in call.arguments.items():
            is_request = name == self._subject
            guarded = is_request or (isinstance(value, str) and name != "session_id")
            if guarded and (fault := _fault(value, self._max_chars, may_be_blank=not is_request)):
                rule, complaint = fault
                call.refuse(call.make_error(ContractError, rule, f"{name} {complaint}", field=name))


def _fault(value: Any, max_chars: int, *, may_be_blank: bool) -> tuple[str, str] | None:
    size = 0
    for text in texts_in(value):
        size += len(text)
        if size > max_chars:
            return "input.too_long", f"is longer than the limit of {max_chars:,} characters"
        if found := re.search(_CONTROL, text):
            return "input.control", f"holds the control character U+{ord(found[0]):04X}"
    if isinstance(value, bytes | bytearray) and len(value) > max_chars:
        return "input.too_long", f"is longer than the limit of {max_chars:,} bytes"
    blank = (
        is_blank(value) if isinstance(value, str) else isinstance(value, Sized) and not len(value)
    )
    return ("input.blank", "is blank") if blank and not may_be_blank else None
