"""Keeping a tool's result small enough for a model's context."""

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


def size_limit(target: GuardedFunction) -> int:
    limit: int = target.options.get("max_result_chars", DEFAULT_MAX_RESULT_CHARS)
    return limit


class ResultSize(Rule):
    """Text is cut. Any other value stays whole, but a model is shown less of it."""

    ids = (RULE,)

    def __init__(self, target: GuardedFunction) -> None:
        self._limit = size_limit(target)

    def finish(self, call: Call, result: Any) -> Any:
        progress, limit = call.progress, self._limit
        if len(text := _text_of(call, result, limit)) <= limit:
            return result
        progress.rendered = None
        if not call.config.enforces(RULE):
            call.report(RULE, f"the result of {call.name} is over {limit:,} characters", "degraded")
            return result
        summary, progress.shortened = call.state.get(Summarize), True
        how = "cut" if summary is None else "summarised"
        call.report(
            RULE, f"the result of {call.name} was {how} to {limit:,} characters", "degraded"
        )
        if summary is None:
            content = _cut(text, limit, whole=type(result) is str)
        else:
            summary = f"[Summary of a result that was too long to show in full]\n{summary}"
            content = summary if len(summary) <= limit else _cut(summary, limit, whole=True)
        if type(result) is str:
            return content
        progress.rendered = result, content
        return result


class Summarize(Rule):
    ids = ("tool.summarize",)

    def __init__(self, target: GuardedFunction) -> None:
        self._limit = size_limit(target)
        self._summarize: Any = target.options.get("summarize")
        self.applies = self._summarize is not None and target.config.enforces(RULE)

    async def finish(self, call: Call, result: Any) -> Any:
        if len(await offloaded(call, result, _text_of, call, result, self._limit)) <= self._limit:
            return result
        try:
            summary = await resolve(call, self._summarize(result))
            if not isinstance(summary, str):
                raise TypeError("a summary must be text")
            call.state[Summarize] = summary
        except Exception as error:
            if not is_failure(error):
                raise
            call.report("tool.summarize", f"summarize failed with {describe(error)}")
        return result


def _text_of(call: Call, result: Any, limit: int) -> str:
    """Text is measured always, and any other value when a model is to be shown it."""
    progress = call.progress
    if type(result) is str:
        text = result
    elif not call.origin.from_model:
        return ""
    elif progress.rendered is not None and progress.rendered[0] is result:
        text = progress.rendered[1]
    else:
        progress.rendered = _, text = result, render(result, limit)
    progress.size = len(text)
    return text


def _cut(text: str, limit: int, *, whole: bool) -> str:
    """Keeps the end of a ``whole`` text too: that is where a log says what went wrong."""
    size = f"{len(text):,} characters" if whole else f"over {limit:,} characters"
    marker = f"\n[… truncated: the full result is {size} …]\n"
    if limit < 2 * len(marker):
        marker = "[…truncated]"
    room = max(limit - len(marker), 0)
    tail = room // 4 if whole else 0
    return text[: room - tail] + marker + text[len(text) - tail :]
