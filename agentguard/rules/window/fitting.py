"""Fitting one history to a window, and what is remembered of it for the next call."""

from __future__ import annotations

import hashlib
import json
import logging
import time
from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.middleware import finish_now
from agentguard.engine.offloading import offloaded
from agentguard.engine.run import session_key
from agentguard.errors import ContractError, StoreError
from agentguard.providers import histories
from agentguard.providers.base import Provider
from agentguard.providers.messages import Message
from agentguard.providers.registry import BUILT_IN
from agentguard.rules.window.pins import pins_key, pins_of
from agentguard.rules.window.sizes import parts_of
from agentguard.runtime.failures import describe, is_failure
from agentguard.runtime.finalizers import when_safe
from agentguard.stores.base import Get, Put, digest
from agentguard.violation import Action, Violation

SUMMARY = "[Summary of the earlier conversation]\n"
PINNED = "[Standing instructions]\n"
GROWTH_TURNS = 20

SUMMARIZING: ContextVar[bool] = ContextVar("agentguard.summarizing", default=False)

_NOTED = "Noted."
_UNREAD = Message("assistant")
_PER_MESSAGE = 4
_PER_IMAGE = 1000
_SUMMARY_SHARE = 0.25
_UNSESSIONED_SECONDS = 86_400


@dataclass
class Remembered:
    cut: int = 0
    """How many of the messages, system messages aside, lie before the cut."""
    spared: list[int] = field(default_factory=list)
    """Those before the cut that are kept all the same."""
    fingerprint: str = ""
    summary: str = ""
    scale: float = 1.0
    overhead: int = 0
    """With ``scale``, what turns a count of ours into the provider's, tools and all."""
    prompts: list[int] = field(default_factory=list)
    has_grown: bool = False


class Fitting:
    def __init__(
        self, window: Any, messages: Sequence[Any], call: Call | None, is_async: bool
    ) -> None:
        self._window, self._messages, self._call, self._is_async = window, messages, call, is_async
        self._providers = BUILT_IN if call is None else call.config.providers
        self._readings: dict[int, tuple[Message, Provider, Any]] = {}
        self._system = [message for message in messages if self._is_system(message)]
        self._positions = [i for i, each in enumerate(messages) if not self._is_system(each)]
        self._rest = [messages[position] for position in self._positions]
        self._sizes: dict[int, int] = {}
        self._known = Remembered()
        self._pins: list[str] = []
        self._sent = 0
        self._place: tuple[Any, str] | None = None

    async def fit(self) -> list[Any]:
        await self._load()
        if self._call is not None:
            await offloaded(self._call, self._messages, self._predict, self._assemble())
        window, fitted = self._window, self._assemble()
        before = self._predict(fitted)
        if before >= window.trim * window.tokens:
            return await self._trim(fitted, window.keep * window.tokens)
        if before >= window.warn * window.tokens:
            self._warn_near(before)
        return self._send(fitted)

    async def shrink(self) -> list[Any] | None:
        """After the provider said that it was too long. ``None`` if nothing more can go."""
        before, fitted = self._known.cut, self._assemble()
        fitted = await self._trim(fitted, self._window.keep * self._predict(fitted))
        return fitted if self._known.cut > before else None

    def learn(self, reported: int) -> None:
        """Correct later counts by what the provider said of this prompt."""
        known, sent = self._known, self._sent
        if sent and reported >= sent / 4:  # anything less is no count of this prompt
            known.scale = 1.0 if self._window.tokenizer else min(max(reported / sent, 0.5), 2.0)
            known.overhead = max(round(reported - known.scale * sent), 0)

    def save(self) -> None:
        if self._place is None:
            return
        store, key = self._place
        value = json.dumps(asdict(self._known))
        if self._call is None or store is self._window.memory:
            when_safe(store.transact, [[Put(key, value, time.time() + _UNSESSIONED_SECONDS)]])
        else:
            until = self._call.config.clock.time() + self._call.config.session_ttl
            batch_of(self._call).defer(store, [Put(key, value, until)])

    async def _load(self) -> None:
        call, run = self._call, self._call and self._call.run
        whose = run and session_key(run)
        key = "window:" + digest(whose, self._window.tokens, _fingerprint(self._rest[:1]))
        found: Any = None, None
        if call is None or call.run.session_id is None:
            self._place = self._window.memory, key
            found = *self._window.memory.transact([[Get(key)]])[0].found, None
        else:
            store, asked = call.config.store, [[Get(key), Get(pins_key(call.run))]]
            try:
                found = (await batch_of(call).read(store, asked)).found
                self._place = store, key
            except StoreError as error:
                call.report(
                    "store.unavailable", f"earlier pins and cuts are out of reach ({error})"
                )
        self._pins = pins_of(call.run, found[1]) if call else []
        known = self._known = Remembered(**json.loads(found[0] or "{}"))
        # The history may have been edited, or be another that opens in the same way.
        if known.cut and (
            known.cut >= len(self._rest)
            or _fingerprint(self._rest[: known.cut]) != known.fingerprint
        ):
            known.cut, known.spared, known.summary = 0, [], ""

    async def _trim(self, fitted: list[Any], target: float) -> list[Any]:
        window, known, before = self._window, self._known, self._predict(fitted)
        if self._call is not None and not self._call.config.enforces("window.trim"):
            self._report(
                "window.trim", f"a history of about {before:,} tokens would be cut", "degraded"
            )
            return self._send(fitted)
        room = target * _SUMMARY_SHARE if window.summarize else 0
        cut, spared = self._choose_cut(target - room)
        leaving = [i for i in (*known.spared, *range(known.cut, cut)) if i not in spared]
        if leaving:
            earlier = self._note(SUMMARY + known.summary)[:1] if known.summary else []
            summary = await self._summary(earlier + [self._rest[i] for i in leaving], room)
            known.cut, known.spared, known.summary = cut, spared, summary or known.summary
            known.fingerprint, fitted = _fingerprint(self._rest[:cut]), self._assemble()
        if known.summary and self._predict(fitted) > window.tokens:
            self._report("window.summarize", "there was no room left for the summary", "degraded")
            known.summary = summary = ""
            fitted = self._assemble()
        after = self._predict(fitted)
        # Not on what was learnt: a call that is refused could never put that right.
        if (counted := round(min(known.scale, 1) * sum(map(self._size, fitted)))) > window.tokens:
            self._refuse(counted)
        elif leaving:
            how = "summarised" if summary else "dropped"
            message = (
                f"{len(leaving)} messages were {how}, taking {before:,} tokens down to {after:,}"
            )
            self._report("window.trim", message, "degraded")
        else:
            self._warn_near(after)
        return self._send(fitted)

    def _choose_cut(self, target: float) -> tuple[int, list[int]]:
        """The earliest cut that brings the history down to ``target``, or else the last."""
        rest, known = self._rest, self._known
        read = [self._read(message) for message in rest]
        starts = histories.unit_starts(read)
        if not starts:
            return 0, []
        latest = next((i for i in reversed(starts) if read[i].role == "user"), None)
        must_stay = [] if latest is None else [latest]
        words = next(
            (i for i in reversed(range(len(rest))) if histories.has_users_words(read[i])), None
        )
        if words is not None and words != latest:  # they came along with a tool's result
            first = max(start for start in starts if start <= words)
            must_stay += range(first, next((start for start in starts if start > words), len(rest)))
        # Several APIs want a user's turn first, so before the latest one only such turns will do.
        cuts = [
            i
            for i in starts
            if i >= known.cut and (latest is None or i >= latest or read[i].role == "user")
        ]
        fixed = sum(map(self._size, self._system)) + sum(map(self._window.count, self._pins))
        size, counted_from = fixed + sum(map(self._size, rest[known.cut :])), known.cut
        for cut in cuts:
            size, counted_from = size - sum(map(self._size, rest[counted_from:cut])), cut
            spared = [index for index in must_stay if index < cut]
            total = size + sum(self._size(rest[index]) for index in spared)
            if known.overhead + known.scale * total <= target or cut == cuts[-1]:
                return cut, spared
        return known.cut, known.spared

    async def _summary(self, leaving: list[Any], room: float) -> str:
        if self._window.summarize is None:
            return ""
        token = SUMMARIZING.set(True)
        try:
            summary = self._window.summarize(leaving)
            if isinstance(summary, Awaitable):
                summary = await summary if self._is_async else finish_now(summary)
            if not isinstance(summary, str) or not summary.strip():
                raise TypeError("a summary must be text")
        except Exception as error:
            if not is_failure(error):
                raise
            self._report("window.summarize", f"summarize failed with {describe(error)}")
            return ""
        finally:
            SUMMARIZING.reset(token)
        first, *more = self._window.split(summary, max(int(room / self._known.scale), 1))
        if more:
            self._report("window.summarize", "the summary was too long, and was cut", "degraded")
        return f"{first} […truncated]" if more else str(first)

    def _assemble(self) -> list[Any]:
        known = self._known
        if known.cut:
            summary = self._note(SUMMARY + known.summary) if known.summary else []
            spared = [self._rest[index] for index in known.spared]
            first_kept = self._positions[known.cut]
            early, tail = self._messages[:first_kept], self._messages[first_kept:]
            fitted = [*filter(self._is_system, early), *summary, *spared, *tail]
        else:
            fitted = list(self._messages)
        if absent := [pin for pin in self._pins if not any(self._states(m, pin) for m in fitted)]:
            at = next((i for i, m in enumerate(fitted) if not self._is_system(m)), len(fitted))
            text = PINNED + "\n".join(absent)
            if at:
                system = histories.format_of(self._providers, fitted[:1])
                fitted.insert(at, system.message("system", text))
            else:
                fitted[:0] = self._note(text)
        return fitted

    def _note(self, text: str) -> list[Any]:
        """A user's message to put before the user's own, with an answer if turns must alternate."""
        if histories.is_one_prompt(self._providers, self._messages):
            return [text]
        answer = [self._format.message("assistant", _NOTED)] if self._format.alternates else []
        return [self._format.message("user", text), *answer]

    @cached_property
    def _format(self) -> histories.Format:
        return histories.format_of(self._providers, self._messages)

    def _read(self, message: Any) -> Message:
        if (known := self._readings.get(id(message))) is None:
            provider, read = self._providers.read_message(message)
            # The message is kept alive, so that its id is its own.
            known = self._readings[id(message)] = read or _UNREAD, provider, message
        return known[0]

    def _is_system(self, message: Any) -> bool:
        return self._read(message).role == "system"

    def _states(self, message: Any, pin: str) -> bool:
        """Whether a message gives the instruction. One that only mentions it may be denying it."""
        read = self._read(message)
        if read.role == "system" or read.text.startswith(PINNED):
            return pin in read.text
        return read.role == "user" and read.text.startswith(pin)

    def _send(self, fitted: list[Any]) -> list[Any]:
        self._sent = sum(map(self._size, fitted))
        if self._rest and self._read(self._rest[-1]).role == "user":
            self._watch_growth(self._predict(fitted))
        enforced = self._call is None or self._call.config.enforces("window.trim")
        return fitted if enforced else list(self._messages)

    def _watch_growth(self, prompt: int) -> None:
        known, growth = self._known, self._window.growth
        if known.prompts and prompt < known.prompts[-1]:
            known.prompts = []
        if prompt not in known.prompts[-1:]:
            known.prompts = [*known.prompts[1 - GROWTH_TURNS :], prompt]
        grew = growth and len(known.prompts) == GROWTH_TURNS and prompt > growth * known.prompts[0]
        if grew and not known.has_grown:
            known.has_grown = True
            first = known.prompts[0]
            message = f"the prompt grew from {first:,} to {prompt:,} tokens in {GROWTH_TURNS} turns"
            self._report("window.growth", message)

    def _predict(self, messages: list[Any]) -> int:
        return round(self._known.overhead + self._known.scale * sum(map(self._size, messages)))

    def _size(self, message: Any) -> int:
        if (size := self._sizes.get(id(message))) is None:
            read = self._read(message)
            parts = parts_of(message, self._readings[id(message)][1], read)
            size = self._sizes[id(message)] = _PER_MESSAGE + sum(
                _PER_IMAGE if p is None else self._window.count(p) for p in parts
            )
        return size

    def _warn_near(self, tokens: int) -> None:
        if self._call is not None:
            if "window.near" in self._call.run.memory:
                return
            self._call.run.memory["window.near"] = True
        self._report(
            "window.near", f"the history is about {tokens:,} of {self._window.tokens:,} tokens"
        )

    def _report(self, rule: str, message: str, action: Action = "warned") -> None:
        if self._call is None:
            logging.getLogger("agentguard").warning("%s: %s", rule, message)
        else:
            self._call.report(rule, message, action)

    def _refuse(self, tokens: int) -> None:
        message = (
            f"the messages that must be kept are about {tokens:,} tokens, and the window is "
            f"{self._window.tokens:,}. Send long text in pieces: see Window.split."
        )
        if self._call is None:
            raise ContractError(
                Violation(
                    "state", "window.overflow", "window", "technical", "blocked", True, message
                )
            )
        self._call.fault(self._call.make_error(ContractError, "window.overflow", message))


def _fingerprint(messages: Sequence[Any]) -> str:
    try:
        written = to_json(messages, fallback=repr)
    except ValueError:
        written = ascii(messages).encode()
    return hashlib.sha256(written).hexdigest()
