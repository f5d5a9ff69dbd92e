"""``Window``: keeping a long conversation inside a model's context."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from operator import is_not
from typing import Any

from agentguard.clock import Clock
from agentguard.engine.batch import batch_of
from agentguard.engine.call import CALL, Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed, drive
from agentguard.engine.progress import Generation
from agentguard.engine.rule import Rule
from agentguard.engine.run import RUN
from agentguard.errors import ConfigError, ContractError
from agentguard.options import require_amount, require_count, require_type
from agentguard.rules.contracts.feedback import prompt_parameter
from agentguard.rules.window.fitting import SUMMARIZING, Fitting
from agentguard.runtime.failures import is_context_overflow
from agentguard.stores.client import StoreClient
from agentguard.stores.memory import in_memory
from agentguard.values.tokens import estimate_text

_BREAKS = ("\n\n", "\n", "。", ". ", "！", "？", "；", "; ", "，", ", ", " ")


@dataclass(frozen=True, eq=False)
class Window:
    """Keeps a conversation within the model's context. Pass it as ``Guard(window=...)``.

    Args:
        tokens: The most tokens of history. Leave room in this figure for the reply.
        warn: The share of ``tokens`` from which a warning is recorded.
        trim: The share of ``tokens`` from which the oldest messages are dropped.
        keep: The share of ``tokens`` that is left after that.
        summarize: Sync or async. Given the dropped messages, it returns text to stand in for them.
        tokenizer: Given text, it returns a count or a list of tokens. Without one, they are
            estimated.
        growth: A session whose prompt has grown this many times over in 20 turns is reported once.
    """

    tokens: int
    _: KW_ONLY
    warn: float = 0.8
    trim: float = 0.9
    keep: float = 0.5
    summarize: Callable[[list[Any]], Any] | None = None
    tokenizer: Callable[[str], Any] | None = None
    growth: float | None = 3.0
    memory: StoreClient = field(default_factory=lambda: in_memory(Clock()), init=False, repr=False)
    """Remembers the cuts of conversations that have no session."""

    def __post_init__(self) -> None:
        require_count("tokens", self.tokens)
        for name in ("warn", "trim", "keep"):
            require_amount(name, getattr(self, name))
        if not (self.keep < self.trim <= 1 and self.warn <= 1):
            raise ConfigError("A Window's shares are of its tokens, with keep below trim, up to 1")
        require_type("summarize", self.summarize, Callable | None, "a callable")
        require_type("tokenizer", self.tokenizer, Callable | None, "a callable")
        if self.growth is not None:
            require_amount("growth", self.growth)

    def fit(self, messages: Sequence[Any]) -> list[Any]:
        """Return ``messages`` cut to fit, as a new list, or raise ``ContractError`` if none can."""
        return drive(self._fit(messages, is_async=False))

    async def afit(self, messages: Sequence[Any]) -> list[Any]:
        """As ``fit``, for async code."""
        return await self._fit(messages, is_async=True)

    def count(self, text: str) -> int:
        """Count the tokens in ``text``, with the tokenizer or by an estimate."""
        if self.tokenizer is None:
            return estimate_text(text)
        tokens = self.tokenizer(text)
        return tokens if isinstance(tokens, int) else len(tokens)

    def split(self, text: str, tokens: int | None = None) -> list[str]:
        """``text`` in pieces of at most ``tokens`` (by default, ``keep`` of the window).

        Pieces end at a paragraph, a sentence or a word where one is near, and join up to ``text``.
        """
        limit = max(int(self.keep * self.tokens), 1) if tokens is None else tokens
        require_count("tokens", limit)
        pieces, start = [], 0
        while start < len(text):
            pieces.append(
                piece := self._first_piece(
                    text[start : start + 16 * limit], limit, start + 16 * limit < len(text)
                )
            )
            start += len(piece)
        return pieces

    def _first_piece(self, text: str, limit: int, goes_on: bool) -> str:
        fits, too_long = 1, len(text) + 1
        while too_long - fits > 1:
            middle = (fits + too_long) // 2
            fits, too_long = (
                (middle, too_long) if self.count(text[:middle]) <= limit else (fits, middle)
            )
        if fits < len(text) or goes_on:
            for mark in _BREAKS:
                if (at := text.rfind(mark, fits // 2, fits)) >= 0:
                    return text[: at + len(mark)]
        return text[:fits]

    async def _fit(self, messages: Sequence[Any], *, is_async: bool) -> list[Any]:
        require_type("messages", messages, list | tuple, "a list")
        run, call = RUN.get(), None
        if run is not None:
            call = Call(run.config, "state", "window", {}, run, is_async)
            call.parent = CALL.get()
        fitting = Fitting(self, messages, call, is_async)
        try:
            return await fitting.fit()
        except ContractError as error:
            if call is not None and call.parent is None:  # no pipeline around it will record this
                call.settle(error, "blocked")
            raise
        finally:
            fitting.save()
            if call is not None:
                await batch_of(call).close(sys.exception())


class FitWindow(Rule):
    ids = tuple(f"window.{each}" for each in ("growth", "near", "overflow", "summarize", "trim"))
    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        self._window: Any = target.config.setting(Window)
        self.applies = self._window is not None
        param = prompt_parameter(target)
        self._param = target.options.get("param") or (param if param == "contents" else "messages")

    async def around(self, call: Call, proceed: Proceed) -> Any:
        messages = call.arguments.get(self._param)
        if not isinstance(messages, list | tuple) or SUMMARIZING.get():
            return await proceed(call)
        fitting = Fitting(self._window, messages, call, call.is_async)
        try:
            fitted = await fitting.fit()
            if len(fitted) != len(messages) or any(map(is_not, fitted, messages)):
                call.arguments = {**call.arguments, self._param: fitted}
            try:
                return await proceed(call)
            except Exception as error:
                if (
                    not is_context_overflow(error, call.config.providers.read_error)
                    or call.progress.emitted
                    or call.progress.has_effects
                ):
                    raise
                if (shorter := await fitting.shrink()) is None or not call.settle(error, "retried"):
                    raise
            call.arguments = {**call.arguments, self._param: shorter}
            call.next_attempt()
            return await proceed(call)
        finally:
            if call.attempt == 1:  # a later one may have carried feedback
                fitting.learn(call.state_of(Generation).reported_prompt)
            fitting.save()
