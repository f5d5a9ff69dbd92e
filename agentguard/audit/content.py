"""A step's content: copied while the call runs, and redacted later, off the request path."""

import json
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from agentguard.audit.redaction import redacted
from agentguard.engine.call import Call
from agentguard.engine.offloading import offloaded
from agentguard.engine.spans import SpanCheck
from agentguard.engine.streaming import is_stream
from agentguard.engine.watchers import AttemptRecorder
from agentguard.providers.replies import Reply, as_completion, reasoning_of
from agentguard.runtime.failures import is_failure, status_of
from agentguard.values.rendering import measured

LONGEST_VALUE = 500_000


class Content(AttemptRecorder):
    def __init__(self, call: Call) -> None:
        self.size = 0
        self._asked, self.providers = call.arguments, call.config.providers
        self.data: dict[str, Any] = {}

    async def began(self, call: Call) -> None:
        raw = call.origin.raw
        given = raw.source if raw is not None and raw.mismatch is not None else call.arguments
        await offloaded(call, given, self._keep, self.data, "arguments", given)
        if call.layer == "input":
            self.data["subject"] = call.origin.target.subject or next(iter(call.arguments), None)

    async def returned(self, call: Call, result: object) -> None:
        if not (call.progress.streams or call.layer == "decision"):
            await offloaded(call, result, self._keep, self.data, "result", result)

    async def around(self, call: Call, function: Callable[[Call], Any]) -> Any:
        attempt: dict[str, Any] = {"unfinished": True}
        self.data.setdefault("attempts", []).append(attempt)
        if call.arguments is not self._asked:
            self._keep(attempt, "arguments", call.arguments)
        try:
            result = await function(call)
        except Exception as error:
            if is_failure(error):
                del attempt["unfinished"]
                attempt["error"] = _described(error)
            raise
        del attempt["unfinished"]
        if is_stream(result):
            attempt["streamed"] = True
        else:
            await offloaded(call, result, self._keep_result, attempt, result)
        return result

    def streamed(self, reply: Any) -> None:
        if attempts := self.data.get("attempts"):
            self._keep(attempts[-1], "result", as_completion(reply))
            attempts[-1]["complete"] = reply.finish is not None
        else:
            self._keep(self.data, "result", reply.text)

    def finished(self, call: Call, error: BaseException | None) -> None:
        # Copied, since an attempt that timed out may still write to its own.
        if "attempts" in self.data:
            self.data["attempts"] = [dict(attempt) for attempt in self.data["attempts"]]
        self.data = dict(self.data)
        for attempt in self.data.get("attempts", ()):
            if attempt.pop("complete", False) and not call.progress.streams:
                attempt.pop("streamed", None)  # a typed decision's caller sees no stream
        if error is not None:
            self.data["error"] = _described(error)

    def _keep_result(self, attempt: dict[str, Any], result: Any) -> None:
        if type(result).__module__ != "builtins":
            attempt["type"] = _name_of(type(result))
        if isinstance(result, Reply):
            self._keep(attempt, "raw", getattr(result, "native", None))
            result = as_completion(result)
        self._keep(attempt, "result", result)

    def _keep(self, holder: dict[str, Any], key: str, value: Any) -> None:
        try:
            holder[key], size = measured(value, LONGEST_VALUE)
        except Exception:  # another thread is changing it
            holder[key], size = None, sys.maxsize
        self.size += min(size, LONGEST_VALUE)
        if size >= LONGEST_VALUE:
            holder["cut"] = True


def _described(error: BaseException) -> dict[str, Any]:
    described: dict[str, Any] = {"type": _name_of(type(error)), "status": status_of(error)}
    with suppress(Exception):
        described["message"] = str(error)[:2_000]
    return described


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def stored(content: Content, layer: str, checks: Iterable[SpanCheck]) -> str:
    data = content.data
    reply = content.providers.read_reply(raw := data.get("attempts", [{}])[-1].get("result"))
    if layer == "decision" and reply is not None:
        planned = [{"tool": call.name, "arguments": call.arguments} for call in reply.tool_calls]
        reasoning = reasoning_of(data["attempts"][-1].get("raw") or raw) or reply.reasoning
        data = data | {"reasoning": reasoning, "text": reply.text, "planned": planned}
    return json.dumps(redacted(data, checks), ensure_ascii=False, default=str)
