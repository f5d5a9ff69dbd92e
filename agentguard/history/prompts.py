"""What a model was sent. It is noted for every call, and read only when a rule needs it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import from_json

from agentguard.parsing.grounding.echoes import is_failure_text, without_echoes
from agentguard.providers.fields import get, items, string, text_of
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.registry import Providers
from agentguard.providers.replies import RequestedCall
from agentguard.values.rendering import render, texts_in

_LONGEST_RESULT = 1_000_000
_MOST_TEXTS = 20_000
_MEDIA_TYPES = ("image/", "audio/", "video/", "application/pdf")
_PROVIDERS_TOOLS = ("_tool_result", "_search_call", "mcp_call", "interpreter_call", "compaction")
_MEDIA_BLOCKS = frozenset(
    {"image", "image_url", "input_image", "audio", "input_audio", "video", "video_url", "file"}
    | {"input_file", "file_data", "fileData", "inline_data", "inlineData", "document"}
    | {"document_url", "search_result", "item_reference", "compaction"}
)


class ShownResult(NamedTuple):
    """A tool's result in a prompt. ``name`` is empty if its call is not there."""

    name: str
    text: str
    ok: bool


class Prompt:
    """``messages`` are in any provider's format, and ``others`` are the request's other values."""

    def __init__(self, messages: Sequence[Any], others: Sequence[Any], *, is_whole: bool) -> None:
        self.messages, self.others = list(messages), others
        self.is_whole = is_whole
        """Whether the model had nothing else, as far as is known before it is read."""
        self.reading: Reading | None = None

    def goes_on_from(self, earlier: Sequence[Any]) -> bool:
        try:
            return self.messages[: len(earlier)] == earlier
        except Exception:  # a message holds an array, which has no single truth
            return False


class Reading:
    """One conversation, read as far as its latest prompt went."""

    def __init__(self, providers: Providers) -> None:
        self.results: list[ShownResult] = []
        self.has_media = False
        self._providers = providers
        self._messages: list[Any] = []
        self._others: Sequence[Any] = ()
        self._calls: list[RequestedCall] = []
        self._answers: list[str] = []

    def can_take(self, prompt: Prompt) -> bool:
        return prompt.goes_on_from(self._messages)

    def texts_of(self, prompt: Prompt) -> Iterator[str]:
        """What is new in ``prompt``, and vouches for the values in it."""
        for value in prompt.others:
            if not any(value is earlier for earlier in self._others):
                self.has_media = self.has_media or isinstance(value, bytes)
                yield from islice(texts_in(value), _MOST_TEXTS)
        for item in prompt.messages[len(self._messages) :]:
            message = self._providers.read_message(item)[1]
            if message is None or message.role != "assistant":
                self.has_media = self.has_media or _has_media(item)
            else:
                self.has_media = self.has_media or _has_providers_results(item)
            if message is None:
                yield from islice(texts_in(item), _MOST_TEXTS)
            else:
                yield from self._texts_in(message)
        self._messages, self._others, prompt.reading = prompt.messages, prompt.others, self

    def _texts_in(self, message: Message) -> Iterator[str]:
        for result in message.results:
            yield self._read(result)
        if message.role == "assistant":
            self._calls += message.calls
            self._answers.append(message.text)
            return
        yield message.text
        if message.role == "user":
            # Many applications keep earlier turns without their tool results. The answers are then
            # all that is left of what those showed.
            yield from () if self.results else self._answers
            self._answers = []

    def _read(self, result: CallResult) -> str:
        content = result.content
        text = text_of(content) or (render(content, _LONGEST_RESULT) if content else "")
        has_failed, call = result.is_error or is_failure_text(text), self._call_of(result)
        self.results.append(ShownResult(call.name, text, not has_failed))
        arguments = call.arguments
        if isinstance(arguments, str):
            with suppress(ValueError):
                arguments = from_json(arguments)
        given = arguments if isinstance(arguments, Mapping) else {"": arguments}
        return without_echoes(text, given, has_failed)

    def _call_of(self, result: CallResult) -> RequestedCall:
        for at, call in enumerate(self._calls):
            has_name = result.name in (None, "", call.name)
            if call.id == result.id if call.id and result.id else has_name:
                return self._calls.pop(at)
        return RequestedCall(result.name or "", {})


def _has_providers_results(item: Any) -> bool:
    """What its own tools, such as a web search, have shown the model comes in its own messages."""
    kinds = (string(block, "type") for block in (item, *items(item, "content")))
    return any(kind.endswith(_PROVIDERS_TOOLS) for kind in kinds)


def _has_media(item: Any) -> bool:
    """Whether a model may have read something here that the guard cannot, such as a photo."""
    if getattr(item, "has_media", False) or get(item, "images"):
        return True
    if isinstance(item, str) or isinstance(get(item, "content"), str):
        return False
    texts = islice(texts_in(item), _MOST_TEXTS)
    return any(text[:20] in _MEDIA_BLOCKS or text.startswith(_MEDIA_TYPES) for text in texts)
