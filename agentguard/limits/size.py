"""Keeping a tool's result small enough for a model's context."""

from collections.abc import Callable
from typing import Any

from agentguard.core.call import Call
from agentguard.core.chain import Middleware, Proceed, resolve
from agentguard.core.failures import describe, is_failure
from agentguard.core.rendering import render

RULE = "tool.oversized"


def size_stage(limit: int, summarize: Callable[[Any], Any] | None) -> Middleware:
    """Text is shortened itself. Any other value stays whole, but the model is shown less."""

    async def stage(call: Call, proceed: Proceed) -> Any:
        result = await proceed(call)
        is_text = type(result) is str
        if is_text:
            call.size = len(result)
            if call.size <= limit:
                return result
        if not (is_text or call.dispatched):
            return result
        text = result if is_text else render(result, limit)
        call.size = len(text)
        if call.size <= limit:
            call.rendered = result, text
            return result
        if not call.policy.enforces(RULE):
            call.report(RULE, f"the result of {call.name} is over {limit:,} characters", "degraded")
            return result
        summary = await _summary(call, summarize, result) if summarize else None
        call.shortened = True
        how = "cut" if summary is None else "summarised"
        call.report(
            RULE, f"the result of {call.name} was {how} to {limit:,} characters", "degraded"
        )
        if summary is None:
            content = _cut(text, limit, whole=is_text)
        else:
            summary = f"[Summary of a result that was too long to show in full]\n{summary}"
            content = summary if len(summary) <= limit else _cut(summary, limit, whole=True)
        if is_text:
            return content
        call.rendered = result, content
        return result

    return stage


async def _summary(call: Call, summarize: Callable[[Any], Any], result: Any) -> str | None:
    try:
        summary = await resolve(call, summarize(result))
        if not isinstance(summary, str):
            raise TypeError("a summary must be text")
    except Exception as error:
        if not is_failure(error):
            raise
        call.report("tool.summarize", f"summarize failed with {describe(error)}")
        return None
    return summary


def _cut(text: str, limit: int, *, whole: bool) -> str:
    """Keeps the end of a ``whole`` text too: that is where a log says what went wrong."""
    size = f"{len(text):,} characters" if whole else f"over {limit:,} characters"
    marker = f"\n[… truncated: the full result is {size} …]\n"
    if limit < 2 * len(marker):
        marker = "[…truncated]"
    room = max(limit - len(marker), 0)
    tail = room // 4 if whole else 0
    return text[: room - tail] + marker + text[len(text) - tail :]
