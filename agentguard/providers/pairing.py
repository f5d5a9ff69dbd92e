"""Pairing a history's calls with their results, and finding what an API would reject."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from agentguard.providers.base import Provider
from agentguard.providers.fields import get
from agentguard.providers.messages import CallResult, Message
from agentguard.providers.registry import Providers
from agentguard.providers.replies import RequestedCall

Kind = Literal["no_result", "no_call", "empty_id", "duplicate_id", "misplaced"]

# The others take an id again in a later reply, and some servers number each reply's calls from 0.
_NEVER_REUSE_IDS = ("anthropic", "bedrock")
_HOLD_HISTORIES = ("responses",)


class Fault(NamedTuple):
    kind: Kind
    at: int
    id: Any


@dataclass(slots=True)
class Asked:
    call: RequestedCall
    at: int
    provider: Provider
    exchange: "Exchange"
    needs_id: bool = False
    result: CallResult | None = None
    answered_in: "Exchange | None" = None


@dataclass(slots=True, eq=False)
class Exchange:
    """A reply's calls, and the run of messages with results that directly follows them."""

    results_from: int
    end: int
    provider: Provider
    """That of its results, or with none that of its calls."""
    asked: list[Asked] = field(default_factory=list)
    strays: list[tuple[int, CallResult]] = field(default_factory=list)
    """The results among them that answer no call, each with its place."""
    in_any_order: bool = False
    """Whether its calls are items of their own, whose results may come any time later."""
    is_opaque: bool = False
    """Whether it lacks ids, or a part of it is out of sight. Nothing can then be said of it."""
    needs_rewriting: bool = False


class Pairing:
    """Reads ``messages`` from ``start``. ``used`` has the ids before that which may not recur."""

    def __init__(
        self,
        providers: Providers,
        messages: Sequence[Any],
        start: int = 0,
        used: frozenset[Any] = frozenset(),
    ) -> None:
        self.exchanges: list[Exchange] = []
        self.faults: list[Fault] = []
        self.used = used
        self._new_ids: set[Any] = set()
        self._waiting: dict[Any, list[Asked]] = {}
        self._read(providers, messages, start)
        if self._new_ids:
            self.used = used | self._new_ids
        for exchange in self.exchanges:
            if not exchange.is_opaque:
                self._judge(exchange)

    def _read(self, providers: Providers, messages: Sequence[Any], start: int) -> None:
        current: Exchange | None = None
        has_reply, has_request = start > 0, False
        opening: list[Exchange] = []
        for at in range(start, len(messages)):
            provider, message = providers.read_message(messages[at])
            if message is None or (message.continues and _is_reference(messages[at])):
                current = current or self._open(at, provider)
                current.is_opaque = True  # so it is never rewritten, and needs no bounds
            elif message.results:
                if current is None:
                    current = self._open(at, provider)
                    opening += [] if has_reply else [current]
                current.provider, current.end = provider, at + 1
                for result in message.results:
                    self._answer(result, at, current)
            else:
                if current is not None and not _goes_on(current, message):
                    current = None
                if message.calls:
                    current = current or self._open(at, provider)
                    self._ask(message, at, provider, current)
                if current is not None:
                    current.results_from = current.end = at + 1
                has_reply = has_reply or message.role == "assistant"
                has_request = has_request or (message.role == "user" and not opening)
        # Results that open a history may answer a reply that is kept elsewhere. Where the API keeps
        # none, the turns around them show that this is the whole history, and the call was cut off.
        for exchange in opening:
            if exchange.provider.name in _HOLD_HISTORIES or not (has_reply or has_request):
                exchange.is_opaque = True

    def _open(self, at: int, provider: Provider) -> Exchange:
        self.exchanges.append(exchange := Exchange(at, at, provider))
        return exchange

    def _ask(self, message: Message, at: int, provider: Provider, exchange: Exchange) -> None:
        exchange.in_any_order = message.continues
        for call in message.calls:
            exchange.asked.append(asked := Asked(call, at, provider, exchange))
            if not isinstance(id_ := call.id, str):
                exchange.is_opaque = True
                continue
            waiting = self._waiting.setdefault(id_, [])
            asked.needs_id = not id_ or bool(waiting and waiting[-1].exchange is exchange)
            waiting.append(asked)
            if provider.name in _NEVER_REUSE_IDS:
                asked.needs_id = asked.needs_id or id_ in self.used or id_ in self._new_ids
                self._new_ids.add(id_)

    def _answer(self, result: CallResult, at: int, exchange: Exchange) -> None:
        if result.id is None:
            exchange.is_opaque = True
        elif waiting := self._waiting.get(result.id):
            asked = waiting.pop(_answered_by(result, waiting) if len(waiting) > 1 else 0)
            asked.result, asked.answered_in = result, exchange
            if asked.exchange.is_opaque:
                exchange.is_opaque = True  # or a rewrite would lose this result
        else:
            exchange.strays.append((at, result))

    def _judge(self, exchange: Exchange) -> None:
        faults, before = self.faults, len(self.faults)
        for asked in exchange.asked:
            id_, answered_in = asked.call.id, asked.answered_in
            if answered_in is None:
                faults.append(Fault("no_result", asked.at, id_))
            elif answered_in.is_opaque:
                asked.needs_id, asked.result = False, None  # its result stays as and where it is
            elif answered_in is not exchange:
                exchange.needs_rewriting = answered_in.needs_rewriting = True
                if not exchange.in_any_order:
                    faults.append(Fault("misplaced", asked.at, id_))
            if asked.needs_id:
                faults.append(Fault("duplicate_id" if id_ else "empty_id", asked.at, id_))
        for at, result in exchange.strays:
            faults.append(Fault("no_call", at, result.id))
        if len(faults) > before:
            exchange.needs_rewriting = True


def _is_reference(item: Any) -> bool:
    """It stands for an item that the provider holds, which may be a call."""
    return bool(get(item, "type") == "item_reference")


def _goes_on(exchange: Exchange, message: Message) -> bool:
    """Whether a message is one more item of the reply, which has had no result yet."""
    is_item = message.continues or exchange.in_any_order
    return is_item and message.role == "assistant" and exchange.end == exchange.results_from


def _answered_by(result: CallResult, waiting: list[Asked]) -> int:
    """Of the calls that share an id, the latest reply's: by name, or else in their order."""
    first = len(waiting) - 1
    while first and waiting[first - 1].exchange is waiting[-1].exchange:
        first -= 1
    return next(
        (n for n in range(first, len(waiting)) if waiting[n].call.name == result.name), first
    )
