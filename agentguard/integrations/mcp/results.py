"""MCP's results, to and from the values that checks see."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from mcp import MCPError, types

from agentguard import ToolResult, Violation
from agentguard.integrations import Adapter, ErrorText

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
        texts, data = [_text(block) for block in result.content], result.structured_content
        text = "\n".join(texts)
        if result.is_error:
            return ErrorText(text)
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
        return with_text(verdict.content, result).model_copy(update={"structured_content": data})


def with_text(text: str, result: types.CallToolResult) -> types.CallToolResult:
    """A copy in which ``text`` stands for all of the text. Images and their like stay."""
    media = [block for block in result.content if _is_media(block)]
    return result.model_copy(update={"content": [types.TextContent(text=text), *media]})


def failure(
    text: str, violation: Violation | None = None, approval: str | None = None
) -> types.CallToolResult:
    facts = {"agentguard/rule": violation and violation.rule, "agentguard/approval": approval}
    meta = {key: value for key, value in facts.items() if value}
    return types.CallToolResult(
        content=[types.TextContent(text=text)], is_error=True, _meta=meta or None
    )


def refusal(verdict: ToolResult) -> types.CallToolResult:
    approval = verdict.approval.id if verdict.approval else None
    return failure(verdict.content, verdict.violation, approval)


def _is_media(block: Any) -> bool:
    return block.type in ("image", "audio") or hasattr(getattr(block, "resource", None), "blob")


def _text(block: Any) -> str:
    if _is_media(block):  # so that the loop guard can tell one screenshot from the next
        return f"[{block.type} {zlib.crc32(block.model_dump_json().encode()):08x}]"
    if block.type == "resource_link":
        return str(block.model_dump_json(by_alias=True, exclude_none=True))
    return str(getattr(block, "resource", block).text)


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
