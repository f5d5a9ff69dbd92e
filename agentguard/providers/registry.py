"""A guard's providers, each asked in turn."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from agentguard.errors import ConfigError
from agentguard.options import as_tuple, require_type
from agentguard.providers.anthropic import Anthropic
from agentguard.providers.base import ErrorKind, Provider
from agentguard.providers.bedrock import Bedrock
from agentguard.providers.chat import ChatCompletions
from agentguard.providers.cohere import Cohere
from agentguard.providers.events import Event
from agentguard.providers.fields import declared_fields
from agentguard.providers.gemini import Gemini
from agentguard.providers.langchain import LangChain
from agentguard.providers.messages import Message
from agentguard.providers.mistral import Mistral
from agentguard.providers.ollama import Ollama
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.responses import Responses

# The order matters. Anthropic takes any assistant's list of blocks, Responses any item of a history
# that has a type, and Chat Completions anything that has a role.
_BUILT_IN = (
    *(LangChain(), Gemini(), Bedrock(), Ollama(), Mistral(), Cohere()),
    *(Anthropic(), Responses(), ChatCompletions()),
)
_MOST_KEYS = 24
"""A larger dict is not worth remembering by its keys."""


class Providers:
    """The user's own come before the built-in ones."""

    def __init__(self, own: Any = ()) -> None:
        for each in (own := as_tuple(own)):
            require_type("providers", each, Provider, "a list of Provider instances")
        self.each: tuple[Provider, ...] = (*own, *_BUILT_IN)
        self._readers = lru_cache(maxsize=512)(partial(_readers, self.each))

    def read_reply(self, response: Any) -> Reply | None:
        """``None`` for anything that is neither text nor a provider's reply."""
        if isinstance(response, str):
            return Reply(response)
        return response if isinstance(response, Reply) else self._read("read_reply", response)[1]

    def rewritten(self, response: Any, reply: Reply) -> Any:
        """A copy of ``response`` that holds ``reply``, or else ``NotImplementedError``."""
        if isinstance(response, Reply):
            return reply
        if isinstance(response, str):
            if reply.tool_calls:
                raise NotImplementedError
            return reply.text
        with _if_writable():
            self._read("read_reply", response)[0].write_reply(
                copied := copy.deepcopy(response), reply
            )
        return copied

    def read_event(self, item: Any) -> Event | None:
        """``None`` for text, and for anything that is not a provider's event."""
        return None if isinstance(item, str) else self._read("read_event", item)[1]

    def with_text(self, item: Any, text: str) -> Any:
        provider = self._read("read_event", item)[0]
        try:
            provider.write_text(copied := copy.deepcopy(item), text)
        except NotImplementedError:
            name = type(provider).__name__
            raise ConfigError(f"{name} needs write_text, for a stream to be rewritten") from None
        return copied

    def with_calls(self, items: list[Any], calls: Sequence[RequestedCall]) -> list[Any]:
        """Raises ``NotImplementedError`` if this stream cannot bring calls."""
        with _if_writable():
            return self._read("read_event", items[0])[0].write_calls(copy.deepcopy(items), calls)

    def read_message(self, message: Any) -> tuple[Provider, Message | None]:
        """With the provider that read it."""
        return self._read("read_message", message)

    def read_tools(self, definition: Any) -> dict[str, Any] | None:
        return self._read("read_tools", definition)[1]  # type: ignore[no-any-return]

    def read_error(self, error: BaseException) -> ErrorKind | None:
        return self._read("read_error", error)[1]  # type: ignore[no-any-return]

    def _read(self, method: str, value: Any) -> tuple[Provider, Any]:
        fields = value if isinstance(value, dict) else getattr(value, "__pydantic_extra__", None)
        keys = () if not fields else tuple(fields) if len(fields) <= _MOST_KEYS else None
        kind: type = type(value)
        for provider, reader in self._readers(method, kind, keys):
            if (read := reader(value)) is not None:
                return provider, read
        return self.each[-1], None


@contextmanager
def _if_writable() -> Iterator[None]:
    """A value may be frozen, lack the field, or hold a lock that cannot be copied."""
    try:
        yield
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise NotImplementedError from error


def _readers(
    providers: Sequence[Provider], method: str, kind: type, keys: tuple[Any, ...] | None
) -> list[tuple[Provider, Callable[[Any], Any]]]:
    """Those that could read a value of this class, whose keys or extra fields are ``keys``."""
    declared, package = declared_fields(kind), kind.__module__.partition(".")[0]
    fields = None if declared is None or keys is None else declared.union(keys)
    readers = []
    for provider in providers:
        reader = getattr(provider, method)
        needed, of_package = getattr(reader, "needs", (None, ""))
        if fields is None or needed is None or needed & fields or of_package == package:
            readers.append((provider, reader))
    return readers


BUILT_IN = Providers()
"""For what reads recorded or scripted data with no guard at hand."""
