"""A copy of a history in which each call has an id of its own, and then its one result."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from agentguard.providers.histories import NO_TEXT, format_of
from agentguard.providers.messages import CallResult
from agentguard.providers.pairing import Asked, Exchange
from agentguard.providers.registry import Providers

UNKNOWN_OUTCOME = (
    "No result was recorded for this call, so its outcome is unknown: it may or may not have run."
)
_LEFT_OUT = "(A tool's result that belonged to no call here was left out.)"


def mended(
    providers: Providers, messages: Sequence[Any], exchanges: Sequence[Exchange]
) -> list[Any]:
    """Raises ``NotImplementedError`` if a provider cannot write what it would take.

    A result with no call is dropped: as a user's text, it would speak with the user's authority.
    """
    source, history, done = list(messages), [], 0
    for exchange in exchanges:
        if exchange.needs_rewriting:
            ids = [_id_for(asked, number) for number, asked in enumerate(exchange.asked)]
            _write_ids(source, exchange, ids)
            history += source[done : exchange.results_from]
            history += _results(source, exchange, ids)
            done = exchange.end
            history += _turn_between(providers, history, source[done : done + 1])
    return history + source[done:]


def _id_for(asked: Asked, number: int) -> str:
    """The same on every call, to keep the prompt's cache. Mistral takes nine letters or digits."""
    if not asked.needs_id:
        return str(asked.call.id)
    return hashlib.sha256(f"{asked.at}:{number}".encode()).hexdigest()[:9]


def _write_ids(source: list[Any], exchange: Exchange, ids: list[str]) -> None:
    for at, group in groupby(zip(exchange.asked, ids, strict=True), lambda pair: pair[0].at):
        calls, own = zip(*group, strict=True)
        if any(asked.needs_id for asked in calls):
            source[at] = copy.deepcopy(source[at])
            calls[0].provider.write_call_ids(source[at], own)


def _results(source: list[Any], exchange: Exchange, ids: list[str]) -> list[Any]:
    results = [
        replace(asked.result or CallResult(id_, UNKNOWN_OUTCOME, name=asked.call.name), id=id_)
        for asked, id_ in zip(exchange.asked, ids, strict=True)
        if asked.result is not None or asked.answered_in is None
    ]
    held = source[exchange.results_from : exchange.end]
    # One object may stand for two results, which are about to get different ids.
    if len({id(result.native) for result in results}) < len(results):
        return exchange.provider.write_results(copy.deepcopy(held), [*map(copy.deepcopy, results)])
    return exchange.provider.write_results(*copy.deepcopy((held, results)))


def _turn_between(providers: Providers, history: list[Any], following: list[Any]) -> list[Any]:
    """A message to keep the turns alternating where a result came or went, if one is needed."""
    before, after = (_side(providers, each) for each in (history[-1:], following))
    if {before, after} == {"assistant", None}:  # a history opens and ends with the user's side
        return [format_of(providers, history).message("user", _LEFT_OUT)]
    if before is None or before != after:
        return []
    if not (format_ := format_of(providers, [*history[-1:], *following])).alternates:
        return []
    if before == "assistant":
        return [format_.message("user", _LEFT_OUT)]
    return [format_.message("assistant", NO_TEXT)]


def _side(providers: Providers, messages: list[Any]) -> str | None:
    if not messages:
        return None
    read = providers.read_message(messages[0])[1]
    return "assistant" if read is not None and read.role == "assistant" else "user"
