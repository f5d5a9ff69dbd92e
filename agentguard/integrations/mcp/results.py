"""MCP's results, to and from the values that checks see."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mcp import MCPError, types

from agentguard import ToolResult, Violation
from agentguard.integrations import Adapter, ErrorText
from agentguard.integrations.mcp.blocks import rebuilt, shared_out, text_of, with_note

_BOTH = {"text", "structured_content"}


class InputNeeded(MCPError):
    """Takes a question for the user through the guard as control flow, and not as a result."""

    def __init__(self, result: Any) -> None:
        super().__init__(types.INTERNAL_ERROR, "The tool needs input")
        self.result = result


class ResultFormat:
    """What a tool declares of its results."""

    def __init__(self, schema: Mapping[str, Any] | None) -> None:
        self._is_declared = schema is not None
        self._is_wrapped = list((schema or {}).get("properties", ())) == ["result"]

    def value_of(self, result: types.CallToolResult) -> Any:
        """The data or the text. Where they say different things, both, or one would go unseen."""
        if result.is_error:
            return ErrorText(_joined(_with_data(result)))
        texts, data = [text_of(block) for block in result.content], result.structured_content
        text = "\n".join(texts)
        if data is None:
            return text
        inner = data["result"] if self._is_wrapped and _has_keys(data, {"result"}) else data
        if not texts or _repeats(texts, inner) or _repeats(texts, data):
            return inner
        return {"text": text, "structured_content": data}

    def rewritten(
        self, verdict: ToolResult, original: types.CallToolResult | None
    ) -> types.CallToolResult:
        """A result that the guard changed, added to or supplied."""
        result = original or types.CallToolResult(content=[])
        data = None
        if _has_keys(verdict.value, _BOTH):
            data = Adapter.as_data(verdict.value["structured_content"])
        elif self._is_declared or result.structured_content is not None:
            data = Adapter.as_data({"result": verdict.value} if self._is_wrapped else verdict.value)
        return reworded(verdict, result).model_copy(update={"structured_content": data})


def reworded(verdict: ToolResult, result: types.CallToolResult) -> types.CallToolResult:
    """A copy whose blocks say what ``verdict`` does, each of its own kind and to its audience."""
    value, blocks = verdict.value, result.content
    text, note = Adapter.as_text(value), ""
    if not verdict.content.startswith(text):  # it was cut short
        text = verdict.content
    else:
        note = verdict.content.removeprefix(text).lstrip("\n")
        if _has_keys(value, _BOTH) and blocks:
            text = Adapter.as_text(value["text"])
        elif isinstance(value, list) and len(value) == len(blocks) > 1:  # a block for each item
            items = [((index,), Adapter.as_text(item)) for index, item in enumerate(value)]
            return result.model_copy(update={"content": with_note(rebuilt(items, blocks), note)})
    content = with_note(rebuilt(shared_out(text, blocks), blocks), note)
    return result.model_copy(update={"content": content})


def failure(
    text: str, violation: Violation | None = None, approval: str | None = None
) -> types.CallToolResult:
    facts = {"agentguard/rule": violation and violation.rule, "agentguard/approval": approval}
    meta = {key: value for key, value in facts.items() if value}
    return types.CallToolResult(
        content=[types.TextContent(text=text)], is_error=True, _meta=meta or None
    )


def refusal(
    verdict: ToolResult, latest: types.CallToolResult | None = None
) -> types.CallToolResult:
    """``latest`` is what the last attempt gave. If that is the error, it keeps its parts."""
    approval = verdict.approval.id if verdict.approval else None
    told = failure(verdict.content, verdict.violation, approval)
    is_reported = verdict.violation is not None and verdict.violation.rule == "tool.error"
    if latest is None or not latest.is_error or not is_reported:
        return told
    blocks = _with_data(latest)
    # What the guard adds, such as that the outcome is unknown, follows in paragraphs of its own.
    paragraphs, own = verdict.content.split("\n\n"), _joined(blocks).count("\n\n") + 1
    shares, data = shared_out("\n\n".join(paragraphs[:own]), blocks), None
    if latest.structured_content is not None and shares[-1][0] == (len(blocks) - 1,):
        with suppress(ValueError):  # or else a check has left only text of it
            data = json.loads(shares[-1][1])
            shares.pop()
    # A server must not speak for this guard, as by naming an approval.
    meta = {k: v for k, v in (latest.meta or {}).items() if not k.startswith("agentguard/")}
    return latest.model_copy(
        update={
            "content": with_note(rebuilt(shares, blocks), "\n\n".join(paragraphs[own:])),
            "structured_content": data,
            "meta": meta | (told.meta or {}),
        }
    )


def _with_data(error: types.CallToolResult) -> list[Any]:
    """An error's blocks, and its structured content as a last one, so that checks see that too."""
    blocks = error.content or [types.TextContent(text="")]
    if error.structured_content is None:
        return blocks
    data = json.dumps(Adapter.as_data(error.structured_content), ensure_ascii=False)
    return [*blocks, types.TextContent(text=data)]


def _joined(blocks: list[Any]) -> str:
    return "\n".join(map(text_of, blocks))


def _has_keys(value: Any, keys: set[str]) -> bool:
    return isinstance(value, dict) and value.keys() == keys


def _repeats(texts: list[str], data: Any) -> bool:
    if len(texts) == 1 and _encodes(texts[0], data):
        return True
    return isinstance(data, list) and len(data) == len(texts) and all(map(_encodes, texts, data))


def _encodes(text: str, data: Any) -> bool:
    try:
        return bool(text == data or json.loads(text) == data)
    except (ValueError, RecursionError):
        return False
