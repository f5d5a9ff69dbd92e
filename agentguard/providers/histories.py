"""A history in any provider's format: where it may be cut, and how to add to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from agentguard.providers.base import Provider
from agentguard.providers.fields import get
from agentguard.providers.messages import Message
from agentguard.providers.registry import Providers

COMMON_FORMATS = ("openai", "responses", "anthropic")
"""They share plain ``role`` and ``content`` messages, and take two in a row from one role."""
NO_TEXT = "(no text)"
"""For a turn that has to be there, as blank text is refused."""


class Format(NamedTuple):
    """How to write a message for a history."""

    provider: Provider
    like: Any

    @property
    def alternates(self) -> bool:
        """Whether the API may insist that the user and the model take turns."""
        return self.provider.name not in COMMON_FORMATS

    def message(self, role: str, text: str) -> Any:
        if role == "system" and get(self.like, "role") == "developer":
            role = "developer"  # a model that is given this role may reject the other
        try:
            return self.provider.text_message(role, text, self.like)
        except NotImplementedError:  # its SDK's classes are out of reach
            return Provider().text_message(role, text, self.like)


def format_of(providers: Providers, messages: Sequence[Any]) -> Format:
    """That of the latest message which shows one. A plain message could be any API's."""
    plain = None
    for message in reversed(messages):
        provider, read = providers.read_message(message)
        if read is not None and provider is not providers.each[-1]:
            return Format(provider, message)
        if read is not None and plain is None:
            plain = message
    return Format(providers.each[-1], plain)


def is_one_prompt(providers: Providers, items: Sequence[Any]) -> bool:
    """Whether a list is the pieces of one request, such as text and an image, and no history."""
    return bool(items) and not any(providers.read_message(item)[1] for item in items)


def has_users_words(message: Message) -> bool:
    """Some APIs let the user's words come along with a tool's result."""
    return message.role == "user" or bool(message.results and message.text)


def unit_starts(messages: Sequence[Message]) -> list[int]:
    """Where each indivisible run of messages starts: a request, or a reply with its results."""
    starts, awaited, in_reply = [], 0, False
    for index, message in enumerate(messages):
        if message.results:
            awaited, in_reply = max(awaited - len(message.results), 0), False
            if index:
                continue
        # In the Responses API one reply is several items: reasoning, a message, calls.
        is_request = message.role == "user"
        if (
            not index
            or (is_request and not (awaited and in_reply))
            or not (in_reply or awaited or is_request)
        ):
            starts.append(index)
            awaited = 0
        in_reply = not is_request or (in_reply and awaited > 0)
        awaited += len(message.calls)
    return starts
