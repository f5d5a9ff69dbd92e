"""Mistral's SDK. As dicts, its values are those of Chat Completions, and are read as such."""

from collections.abc import Sequence
from typing import Any

from agentguard.providers.base import needs
from agentguard.providers.chat import ChatCompletions
from agentguard.providers.events import Event
from agentguard.providers.fields import get, is_from, items
from agentguard.providers.messages import Message
from agentguard.providers.replies import Reply, RequestedCall


class Mistral(ChatCompletions):
    name = "mistral"
    system = "mistral_ai"

    @needs(package="mistralai")
    def read_reply(self, response: Any) -> Reply | None:
        return super().read_reply(response) if is_from(response, "mistralai") else None

    @needs("data", package="mistralai")
    def read_event(self, item: Any) -> Event | None:
        chunk = _chunk_in(item)
        if chunk is item and not is_from(item, "mistralai"):
            return None
        if (event := super().read_event(chunk)) is not None and event.calls:
            natives = items(get(get(chunk, "choices")[0], "delta"), "tool_calls")
            # Where the server sent no index, the SDK gives 0 to every call. Each then comes whole.
            if not any("index" in (get(n, "model_fields_set") or ("index",)) for n in natives):
                event.calls = [piece._replace(which=object()) for piece in event.calls]
        return event

    def write_text(self, item: Any, text: str) -> None:
        super().write_text(_chunk_in(item), text)

    def write_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        super().write_calls([_chunk_in(item) for item in items], calls)
        return items

    @needs(package="mistralai")
    def read_message(self, message: Any) -> Message | None:
        return super().read_message(message) if is_from(message, "mistralai") else None


def _chunk_in(item: Any) -> Any:
    """``chat.stream`` wraps each chunk in an event."""
    data = get(item, "data")
    return item if get(data, "choices") is None or get(data, "model") is None else data
