"""Keeping a tool's result small enough for a model's context."""

from collections.abc import Callable
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import resolve
from agentguard.engine.offloading import offloaded
from agentguard.engine.rule import Rule
from agentguard.runtime.failures import describe, is_failure
from agentguard.values.rendering import render

RULE = "tool.oversized"
DEFAULT_MAX_RESULT_CHARS = 100_000

Summarize = Callable[[Any], Any]


def size_limit(target: GuardedFunction) -> int:
    limit: int = target.options.get("max_result_chars", DEFAULT_MAX_RESULT_CHARS)
    return limit


class ResultSize(Rule):
    """Text is measured always, and any other value when a model is to be shown it."""

    ids = (RULE, "tool.summarize")

    def __init__(self, target: GuardedFunction) -> None:
        self._limit, self._summarize = size_limit(target), target.options.get("summarize")

    async def finish(self, call: Call, result: Any) -> Any:
        if type(result) is str:
            text = result
        elif call.origin.from_model:
            text = await offloaded(call, result, render, result, self._limit)
            call.progress.rendered = result, text
        else:
            return result
        call.progress.size = len(text)
        if len(text) <= self._limit:
            return result
        return await _shortened(call, result, self._limit, self._summarize)


async def _shortened(call: Call, result: Any, limit: int, summarize: Summarize | None) -> Any:
    """Text is cut; any other value stays whole, but less is shown."""
    is_text = type(result) is str
    text = result if is_text or call.progress.rendered is None else call.progress.rendered[1]
    call.progress.rendered = None
    if not call.config.enforces(RULE):
        call.report(RULE, f"the result of {call.name} is over {limit:,} characters", "degraded")
        return result
    summary = await _summary(call, summarize, result) if summarize else None
    call.progress.shortened = True
    how = "cut" if summary is None else "summarised"
    call.report(RULE, f"the result of {call.name} was {how} to {limit:,} characters", "degraded")
    if summary is None:
        content = _cut(text, limit, whole=is_text)
    else:
        summary = f"[Summary of a result that was too long to show in full]\n{summary}"
        content = summary if len(summary) <= limit else _cut(summary, limit, whole=True)
    if is_text:
        return content
    call.progress.rendered = result, content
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
