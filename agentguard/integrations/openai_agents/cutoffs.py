"""Whether a Chat Completions reply was cut off, which the SDK drops if the reply has any text."""

from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any

from agents import OpenAIChatCompletionsModel


class CutOff:
    """For one attempt, which must be made with ``model``."""

    def __init__(self, model: Any) -> None:
        self.model, self.happened = model, False
        if isinstance(model, OpenAIChatCompletionsModel):
            kind: type = type(model)
            self.model = object.__new__(_listening(kind))
            self.model.__dict__, self.model._cut_off = vars(model), self

    def hear(self, completion: Any) -> None:
        choices = completion.choices or ()
        self.happened |= any(not c.index and c.finish_reason == "length" for c in choices)


@lru_cache(maxsize=64)
def _listening(kind: Any) -> type:
    class Listening(kind):  # type: ignore[misc]
        __slots__ = ("_cut_off",)  # the ``__dict__`` is the original's, which other runs share

        async def _fetch_response(self, *args: Any, **kwargs: Any) -> Any:
            fetched = await super()._fetch_response(*args, **kwargs)
            if isinstance(fetched, tuple):
                return fetched[0], _HeardStream(fetched[1], self._cut_off)
            self._cut_off.hear(fetched)
            return fetched

    return Listening


class _HeardStream:
    def __init__(self, stream: Any, cut_off: CutOff) -> None:
        self._stream, self._cut_off = stream, cut_off

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            self._cut_off.hear(chunk)
            yield chunk
