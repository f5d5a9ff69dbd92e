"""Ids that an answer cites must be real."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from agentguard.checks.cited import ids_in, ids_seen, not_given
from agentguard.checks.credentials import secrets
from agentguard.checks.personal import pii
from agentguard.checks.words import Objection
from agentguard.engine.call import Call
from agentguard.engine.check import BuiltIn, Check
from agentguard.engine.verdicts import Fail
from agentguard.errors import ConfigError
from agentguard.options import require_choice, require_type
from agentguard.violation import Kind


def references(
    pattern: str | re.Pattern[str],
    *,
    exists: Callable[[str], Any] | None = None,
    action: Objection = "block",
    kind: Kind = "business",
) -> Check:
    """Every match of ``pattern`` must have been given to the model, or pass ``exists(id)``.

    It may come from a tool, the user or the prompt, but not from a "not found" that repeats it.
    With a group in the pattern, the id is that group, and only the id need have been given.
    """
    try:
        compiled = re.compile(pattern)
    except (re.error, TypeError) as error:
        raise ConfigError(f"references: {pattern!r} is not a regular expression: {error}") from None
    require_type("references: exists", exists, Callable | None, "a callable")
    require_choice("references: action", action, ("block", "warn"))

    def judge(ids: list[str], answers: list[Any]) -> Any:
        missing = [each for each, real in zip(ids, answers, strict=True) if not real]
        if not missing:
            return True
        shown = _without_private_data(", ".join(missing[:10]))
        return Fail(f"it cites what no tool returned: {shown:.500}", kind=kind, action=action)

    async def judge_later(ids: list[str], answers: list[Any]) -> Any:
        return judge(ids, [await each if isinstance(each, Awaitable) else each for each in answers])

    def check(value: Any) -> Any:
        cited = ids_in(value.arguments if isinstance(value, Call) else value, compiled)
        ids = not_given(sorted(cited - ids_seen(compiled)), value)
        answers = [exists is not None and exists(each) for each in ids]
        is_async = any(isinstance(answer, Awaitable) for answer in answers)
        return judge_later(ids, answers) if is_async else judge(ids, answers)

    return BuiltIn(
        "references", check, cites=compiled, only_warns=action == "warn", only_reads=exists is None
    )


def _without_private_data(text: str) -> str:
    for check in (secrets("redact"), pii("redact")):
        text = getattr(check(text), "value", text)
    return text
