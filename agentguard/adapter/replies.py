"""A framework's messages and replies, in the forms that the decision layer reads."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

from agentguard.providers.replies import Reply, RequestedCall


class Message(dict[str, Any]):
    """One message of a framework's history as an OpenAI chat message, which the window can weigh.

    ``calls`` are the name and arguments of each tool call in it. Give one of these for each tool
    result too, with the role ``tool``.
    """

    def __init__(
        self, native: Any, role: str, content: Any, calls: Iterable[tuple[str, Any]] = ()
    ) -> None:
        super().__init__(role=role, content=content)
        self.native = native
        if made := [{"function": {"name": name, "arguments": given}} for name, given in calls]:
            self["tool_calls"] = made


def to_native(messages: Iterable[Any], make: Callable[[str, str], Any]) -> list[Any]:
    """The framework's own messages again. ``make(role, text)`` builds those the guard added.

    Neighbours that came from one native message, as several tool results may, give it once.
    """
    natives: list[Any] = []
    for message in messages:
        if not isinstance(message, Message):
            natives.append(make(message["role"], message["content"]))
        elif not natives or natives[-1] is not message.native:
            natives.append(message.native)
    return natives


@dataclass(slots=True)
class FrameworkReply(Reply):
    """``finish`` takes the providers' own words, such as ``length``."""

    native: Any = None
    """The framework's response; ``None`` if a middleware or a fault answered for the model."""
    changed: bool = False
    """Whether ``text`` or a call's ``arguments`` must be written back to ``native``."""

    def add_call(self, name: str, arguments: Any) -> None:
        """``arguments`` is the raw text wherever the framework still has it."""
        self.tool_calls.append(RequestedCall(name, {"arguments": arguments}, "arguments"))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Only a repair copies a reply. The framework's objects may hold locks."""
        twin = copy.copy(self)
        twin.tool_calls, twin.changed = copy.deepcopy(self.tool_calls, memo), True
        return twin
