"""A user's store, wrapped so that whatever goes wrong in it is a ``StoreError``."""

import inspect
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from agentguard.errors import ConfigError, StoreError
from agentguard.stores.base import (
    Add,
    Expect,
    FindOut,
    Get,
    Outcome,
    Store,
    StoreFailure,
    Transactions,
    not_applied,
)

_METHODS = {"transact": ("transactions", "now"), "scan": ("prefix", "now")}
_PASSWORD = r"(?i)(?<=://)\S*(?=@)|(?<=password=)('[^']*'|\S+)"


class _UnknownOutcome(StoreError):
    """A failure after which nothing can say whether the request was applied."""

    def __init__(self, message: str, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class CustomStore(Store):
    def __init__(self, store: Any) -> None:
        require_methods(store)
        self._store, self._name = store, type(store).__name__
        self._has_failed = False
        self.shared = getattr(store, "shared", True) is not False

    def transact(self, transactions: Transactions, now: float) -> list[Outcome]:
        # In an outage only the first request is left in doubt, as the others are never sent.
        if self._has_failed and _may_change(transactions):
            self._require_answer(now)
        try:
            outcomes = _checked(self._store.transact(transactions, now), transactions)
        except Exception as error:
            self._has_failed = True
            if not _may_change(transactions):
                raise self._failure(error, not_applied) from error
            if isinstance(error, StoreFailure):
                find_out = partial(self._find_out, error.find_out, transactions, now)
                raise self._failure(error, find_out) from error
            raise _UnknownOutcome(self._describe(error), _is_timeout(error)) from error
        self._has_failed = False
        return outcomes

    def scan(self, prefix: str, now: float) -> Iterator[tuple[str, str]]:
        return self.find(prefix, ("",), now)

    def find(self, prefix: str, starts: tuple[str, ...], now: float) -> Iterator[tuple[str, str]]:
        # On an object that is no Store, a method of this name may mean anything.
        find = type(self._store).find if isinstance(self._store, Store) else Store.find
        try:
            yield from find(self._store, prefix, starts, now)
        except Exception as error:
            raise self._failure(error, not_applied) from error

    def note_lasting_use(self) -> None:
        if isinstance(self._store, Store):
            self._store.note_lasting_use()

    def _require_answer(self, now: float) -> None:
        self.transact([[Get("health")]], now)

    def _find_out(
        self, find_out: FindOut, transactions: Transactions, now: float
    ) -> list[Outcome] | None:
        self._require_answer(now)
        try:
            outcomes = find_out()
            return None if outcomes is None else _checked(outcomes, transactions)
        except Exception as error:
            if isinstance(error, StoreFailure) or _is_timeout(error):
                raise self._failure(error, not_applied) from error  # it is asked again later
            self._require_answer(now)
            # The store is up, so asking again could hold up every later request for good.
            raise StoreError(self._describe(error)) from error

    def _failure(self, error: Exception, find_out: FindOut) -> StoreFailure:
        return StoreFailure(self._describe(error), find_out=find_out, timed_out=_is_timeout(error))

    def _describe(self, error: Exception) -> str:
        """A driver's message is left out, as it may hold a password or a stored value."""
        if isinstance(error, StoreError):
            return f"{self._name}: {re.sub(_PASSWORD, '***', str(error))}"
        return f"{self._name}: {type(error).__name__}"


def require_methods(store: Any) -> None:
    """No message shows the object, as it may hold a password."""
    if isinstance(store, type):
        raise ConfigError(f"store must be an object, not a class. Write {store.__name__}(...).")
    for name, parameters in _METHODS.items():
        method, wanted = getattr(store, name, None), f"{name}({', '.join(parameters)})"
        start = f"store must be an object with a method {wanted}, and {type(store).__name__}"
        if not callable(method) or getattr(method, "__func__", None) is getattr(Store, name):
            raise ConfigError(f"{start} has none")
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            raise ConfigError(f"{start}'s is async. Write `def`; async callers use a thread.")
        try:
            inspect.signature(method).bind(*parameters)
        except TypeError:
            raise ConfigError(f"{start}'s takes other arguments") from None
        except ValueError:  # one that is written in C may have no signature
            pass


def _checked(outcomes: Any, transactions: Transactions) -> list[Outcome]:
    """A malformed answer must not be read as a claim that held."""
    if not (
        isinstance(outcomes, list | tuple)
        and len(outcomes) == len(transactions)
        and all(map(_is_outcome, outcomes, map(len, transactions)))
    ):
        raise StoreError(
            "the answer must be a list with an Outcome for each transaction, whose `failed` is an "
            "index or None, and whose `found` is a list with a str or None for each operation"
        )
    return list(outcomes)


def _is_outcome(outcome: Any, length: int) -> bool:
    if not isinstance(outcome, Outcome):
        return False
    failed, found = outcome
    return (
        (failed is None or (type(failed) is int and 0 <= failed < length))
        and isinstance(found, list | tuple)
        and len(found) == length
        and all(isinstance(each, str | None) for each in found)
    )


def _may_change(transactions: Transactions) -> bool:
    return not all(
        isinstance(operation, Get | Expect) or (isinstance(operation, Add) and not operation.amount)
        for operations in transactions
        for operation in operations
    )


def _is_timeout(error: Exception) -> bool:
    """By name, since few drivers derive their time-outs from Python's."""
    if isinstance(error, StoreFailure):
        return error.timed_out
    return any("timeout" in kind.__name__.lower() for kind in type(error).__mro__)
