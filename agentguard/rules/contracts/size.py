"""Keeping a tool's result small enough for a model's context."""

from collections.abc import Callable
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.middleware import resolve
from agentguard.runtime.failures import describe, is_failure
from agentguard.values.rendering import render

RULE = "tool.oversized"

Summarize = Callable[[Any], Any]


def fits(call: Call, result: Any, limit: int) -> bool:
    """Text is measured always, and any other value when a model is to be shown it."""
    if type(result) is str:
        call.size = len(result)
    elif call.dispatched:
        call.rendered = _, text = result, render(result, limit)
        call.size = len(text)
    else:
        return True
    return call.size <= limit


async def shorten(call: Call, result: Any, limit: int, summarize: Summarize | None) -> Any:
    """After ``fits`` said no. Text is cut; any other value stays whole, but less is shown."""
    is_text = type(result) is str
    text = result if is_text or call.rendered is None else call.rendered[1]
    call.rendered = None
    if not call.config.enforces(RULE):
        call.report(RULE, f"the result of {call.name} is over {limit:,} characters", "degraded")
        return result
    summary = await _summary(call, summarize, result) if summarize else None
    call.shortened = True
    how = "cut" if summary is None else "summarised"
    call.report(RULE, f"the result of {call.name} was {how} to {limit:,} characters", "degraded")
    if summary is None:
        content = _cut(text, limit, whole=is_text)
    else:
        summary = f"[Summary of a result that was too long to show in full]\n{summary}"
        content = summary if len(summary) <= limit else _cut(summary, limit, whole=True)
    if is_text:
        return content
    call.rendered = result, content
    return result


async def _summary(call: Call, summarize: Summarize, result: Any) -> str | None:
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
