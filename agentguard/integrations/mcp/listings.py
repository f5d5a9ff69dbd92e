"""The tools that a server last listed.

A server need not say that its list has changed, and most declare it stale at once. Listing before
each call would double the traffic, so the list is trusted for as long as calls agree with it.
"""

import json
from collections.abc import Collection, Mapping
from contextvars import Context
from typing import Any, NamedTuple

from mcp import types

from agentguard import ConfigError, ContractError, parse
from agentguard.integrations import Adapter, FrameworkTool


class ListedTool(NamedTuple):
    framework_tool: FrameworkTool
    closed_input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None


class ToolList:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._declared: dict[str, types.Tool] = {}
        self._prepared: dict[str, ListedTool] = {}
        self._doubted: set[str] = set()

    @property
    def names(self) -> list[str]:
        return list(self._declared)

    def get(self, name: str) -> ListedTool | None:
        if name not in self._prepared and (tool := self._declared.get(name)):
            self._prepared[name] = ListedTool(
                self._adapter.tool(name, tool.input_schema, result_schema=tool.output_schema),
                _closed(tool.input_schema),
                tool.output_schema,
            )
        return self._prepared.get(name)

    def vouches_for(self, name: str, arguments: Any) -> bool:
        """False if the call would be repaired or refused, or the server refused the last one."""
        if name in self._doubted:
            self._doubted.remove(name)
            return False
        tool = self.get(name)
        return tool is not None and fits(arguments, tool.closed_input_schema)

    def doubt(self, name: str) -> None:
        self._doubted.add(name)

    def remember(self, page: Mapping[str, Any], *, is_first: bool) -> None:
        listing = types.ListToolsResult.model_validate(page)
        if is_first and listing.next_cursor is None:
            self.keep_only(())
        self._declared |= {tool.name: tool for tool in listing.tools}
        self._prepared = {}

    def keep_only(self, names: Collection[str]) -> None:
        self._declared = {name: tool for name, tool in self._declared.items() if name in names}
        self._prepared, self._doubted = {}, self._doubted & self._declared.keys()


def fits(data: Any, schema: dict[str, Any] | None) -> bool:
    """Whether ``data`` meets ``schema`` with no repair."""
    if schema is None:
        return True
    try:
        text = json.dumps(data, sort_keys=True)
        read = Context().run(parse, text, schema)  # outside the run, which would record a repair
        return json.dumps(read, sort_keys=True) == text
    except (ContractError, ConfigError, TypeError, ValueError):
        return False


def _closed(schema: Any) -> Any:
    """JSON Schema allows a key that is not declared, but the guard refuses such an argument."""
    if isinstance(schema, list):
        return list(map(_closed, schema))
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    is_record = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False} | closed if is_record else closed
