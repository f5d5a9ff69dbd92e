"""``run.history``: what a session has done, for a check to ask about."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, Protocol

from agentguard.history.checking import CHECKING, Incomplete, StoreNeeded
from agentguard.history.records import CallRecord
from agentguard.history.stored import ANY_TOOL, records_in
from agentguard.history.transcript import Transcript
from agentguard.stores.base import Get
from agentguard.stores.client import StoreClient
from agentguard.stores.updates import content_of
from agentguard.values.canonical import comparable
from agentguard.values.rendering import jsonable

_LONGEST_COMPARED = 100_000


class Tool(Protocol):
    is_stored: bool
    """Whether its calls are kept beyond their run."""

    def require_arguments(self, option: str, wanted: Iterable[str]) -> None: ...

    def give_types(self, record: CallRecord) -> None: ...


class History:
    """The tool calls that the guard saw in this run, and those kept from the session's other runs.

    Get it from ``run.history``. If a check asks a question whose answer may lie in a record that
    was not kept, the check fails. Other code is answered from the records that there are.
    """

    def __init__(
        self,
        transcript: Transcript,
        store: StoreClient,
        key: str | None,
        tool_named: Callable[[str], Tool | None],
    ) -> None:
        self._transcript, self._store, self._key = transcript, store, key
        self._tool_named = tool_named

    def __repr__(self) -> str:
        return f"<History of {sum(self._transcript.calls.counts().values())} calls in this run>"

    def calls(self, tool: str | None = None, /, **arguments: Any) -> list[CallRecord]:
        """List the calls of ``tool``, or of any, that had these ``arguments``, oldest first."""
        return [*self._newest_first(tool, arguments)][::-1]

    def last(self, tool: str | None = None, /, **arguments: Any) -> CallRecord | None:
        """Return the latest of ``calls``, successful or not, or ``None`` if there is none."""
        return next(self._newest_first(tool, arguments), None)

    @property
    def user_messages(self) -> list[str]:
        """What the user has said in this run, as the input layer let it through. Oldest first."""
        if self._transcript.has_dropped_words and CHECKING.get() is not None:
            raise Incomplete("the user's earliest messages are no longer kept")
        return [text for text in self._transcript.user_messages if text]

    def _newest_first(self, name: str | None, wanted: dict[str, Any]) -> Iterator[CallRecord]:
        name = wanted.pop("name", None) if name is None else name
        tool = None if name is None else self._tool_named(name)
        if tool is not None:
            tool.require_arguments("history", wanted)  # a slip would match nothing, and pass
        records = self._transcript.calls.of(name)
        if self._key is not None and (tool is None or tool.is_stored):
            own = {record.id for record in records} - {None}
            earlier = (
                record
                for record in self._stored(self._key)
                if record.id not in own and (name is None or record.name in (name, ANY_TOOL))
            )
            records = [*heapq.merge(earlier, records, key=attrgetter("at"))]
        for record in reversed(records):
            if record.arguments is not None and not _has(record.arguments, wanted):
                continue
            if record.is_gap or (wanted and record.arguments is None):
                _fail_any_check(record)
                continue
            if record.is_data and (its_tool := tool or self._tool_named(record.name)):
                its_tool.give_types(record)
            yield record

    def _stored(self, key: str) -> list[CallRecord]:
        if (checking := CHECKING.get()) is None:
            return stored_records(self._store, key)
        if (place := (self._store, key)) not in checking.stored:
            if self._store.shared and checking.would_block():
                raise StoreNeeded(*place)
            checking.stored[place] = stored_records(*place)
        return checking.stored[place]


def stored_records(store: StoreClient, key: str) -> list[CallRecord]:
    """Oldest first. Raises ``StoreError``."""
    (value,) = store.transact([[Get(key)]])[0].found
    return sorted(records_in(content_of(value)), key=attrgetter("at"))


def _fail_any_check(record: CallRecord) -> None:
    if CHECKING.get() is None:
        return
    if record.is_gap:
        raise Incomplete(f"an earlier call of {record.name} is no longer in the history")
    raise Incomplete(
        f"the arguments of {record.name} in an earlier turn were not kept",
        f"Give {record.name} remember=True.",
    )


def _has(arguments: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(name in arguments and _same(arguments[name], wanted[name]) for name in wanted)


def _same(one: Any, other: Any) -> bool:
    """One tool may take an id as 7 and another as "7", and a stored date is text."""
    if type(one) is type(other) and type(one) in (str, int):
        return bool(one == other)
    one, other = (comparable(jsonable(each, _LONGEST_COMPARED)) for each in (one, other))
    return bool(one == other) or str(one) == str(other)
