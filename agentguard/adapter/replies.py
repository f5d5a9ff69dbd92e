"""A framework's messages and replies, in the forms that the decision layer reads."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar

from agentguard.errors import ConfigError
from agentguard.providers.registry import BUILT_IN
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.usage import Tokens
from agentguard.rules.contracts.call_ids import new_call_id

T = TypeVar("T")

_REPLY_FIELDS = [each.name for each in fields(Reply)]


class FrameworkMessage(dict[str, Any]):
    """One message of a framework's history as an OpenAI chat message, which the window can weigh.

    ``calls`` are the name and arguments of each tool call in it. Give one of these for each tool
    result too, with the role ``tool``. ``has_media`` says that ``content`` leaves out an image or a
    file, in which the model may have read a value.
    """

    def __init__(
        self,
        native: Any,
        role: str,
        content: Any,
        calls: Iterable[tuple[str, Any]] = (),
        *,
        has_media: bool = False,
    ) -> None:
        super().__init__(role=role, content=content)
        self.native, self.has_media = native, has_media
        if made := [{"function": {"name": name, "arguments": given}} for name, given in calls]:
            self["tool_calls"] = made

    @staticmethod
    def to_native(messages: Iterable[Any], make: Callable[[str, str], Any]) -> list[Any]:
        """The framework's own messages again. ``make(role, text)`` builds those the guard added.

        Neighbours that came from one native message, as several tool results may, give it once.
        """
        natives: list[Any] = []
        for message in messages:
            if not isinstance(message, FrameworkMessage):
                natives.append(make(message["role"], message["content"]))
            elif not natives or natives[-1] is not message.native:
                natives.append(message.native)
        return natives


@dataclass(slots=True)
class FrameworkReply(Reply):
    """A model's reply, as an adapter hands it to the guard. It has the fields of ``Reply`` too."""

    native: Any = None
    """The framework's response; ``None`` if a middleware or a fault answered for the model."""
    changed: bool = False
    """Whether ``text`` or a call's ``arguments`` must be written back to ``native``."""

    @classmethod
    def from_provider(cls, response: Any) -> Self:
        """Read text, or a provider's response as ``guard.decision`` does. It sets no ``native``."""
        if (reply := BUILT_IN.read_reply(response)) is None:
            raise ConfigError(
                "A model's reply, or what a middleware gives in its place, must be text or a "
                f"response, not {type(response).__name__}"
            )
        return cls(**{name: getattr(reply, name) for name in _REPLY_FIELDS})

    def written_into(self, response: T) -> T:
        """A copy of a provider's ``response`` that has this reply's text and calls."""
        reply = Reply.copy(self)
        for call in reply.tool_calls:
            call.id = new_call_id() if call.id is None else call.id
        written: T = BUILT_IN.rewritten(response, reply)
        return written

    def set_usage(
        self, input_tokens: int, output_tokens: int, cache_read: int = 0, cache_write: int = 0
    ) -> None:
        """Set the reply's tokens. ``input_tokens`` includes the cached ones."""
        self.tokens = Tokens(input_tokens, output_tokens, cache_read, cache_write)

    def add_call(self, name: str, arguments: Any) -> None:
        """Add a tool call. ``arguments`` is the raw text wherever the framework still has it."""
        self.tool_calls.append(RequestedCall(name, arguments))

    def copy(self) -> Self:
        """Only a repair copies a reply."""
        return replace(Reply.copy(self), changed=True)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy()  # the framework's objects may hold locks
