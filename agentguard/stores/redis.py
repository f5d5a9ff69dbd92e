"""A store for a fleet: Redis or Valkey."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.resources import files
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, OutOfMemoryError, ReadOnlyError
from redis.retry import Retry

from agentguard.errors import ConfigError, StoreError
from agentguard.stores.base import (
    FORMAT,
    RECEIPT_SECONDS,
    FindOut,
    Get,
    Operation,
    Outcome,
    Store,
    StoreFailure,
    Transactions,
    not_applied,
)

PREFIX = "agentguard:"
TIMEOUT_SECONDS = 2.0
_SCAN_BATCH = 1000
"""Keys for each step of a search, during which Redis serves no one else."""
_READ_BATCH = 100
_REFUSED = r"\b(BUSY|MISCONF|NOREPLICAS|OOM|READONLY)\b"
"""Redis gives these errors before a script's first write, or not at all."""
_WITH_START = """
local page, keys = redis.call("SCAN", ARGV[1], "MATCH", ARGV[2], "COUNT", ARGV[3]), {}
for _, key in ipairs(page[2]) do
  local value = redis.call("HGET", key, "value")
  for i = 4, #ARGV do
    if value and string.sub(value, 1, #ARGV[i]) == ARGV[i] then
      keys[#keys + 1] = key
    end
  end
end
return { page[1], keys }
"""
"""One step of a search. Only the few keys that are wanted leave the server."""


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        self._client = _client_for(url)
        self._source = files("agentguard.stores").joinpath("transact.lua").read_text()
        self._sha = self._client.register_script(self._source).sha
        self._loaded = self._is_up = False
        self._numbers = itertools.count()
        self._free_receipts: dict[int, list[str]] = {}
        """By process, the keys of receipts that are no longer needed and can be written over."""

    def transact(self, transactions: Transactions, now: float) -> list[Outcome]:
        if not self._is_up:  # or each request during an outage would have to be asked about later
            with self._as_store_error(), suppress(redis.ResponseError):
                self._client.ping()
        free = self._free_receipts.setdefault(os.getpid(), [])
        try:
            receipt = free.pop()
        except IndexError:
            receipt = f"{PREFIX}receipt:{os.urandom(12).hex()}"
        number = next(self._numbers)  # only now, as it must be above the one in the receipt
        keys = [PREFIX + operation.key for each in transactions for operation in each]
        described = json.dumps([list(map(_describe, operations)) for operations in transactions])
        with self._as_store_error(partial(self._find_out, receipt, number, time.time())):
            replies = self._run_script(receipt, number, keys, now, described)
        free.append(receipt)
        return _outcomes(replies)

    def scan(self, prefix: str, now: float) -> Iterator[tuple[str, str]]:
        return self.find(prefix, ("",), now)

    def find(self, prefix: str, starts: tuple[str, ...], now: float) -> Iterator[tuple[str, str]]:
        terms, cursor = (_pattern(prefix), str(_SCAN_BATCH), *starts), None
        wanted: set[str] = set()
        with self._as_store_error():
            while cursor != "0":
                page: Any = self._client.eval(_WITH_START, 0, cursor or "0", *terms)
                cursor, matching = page
                wanted.update(key.removeprefix(PREFIX) for key in matching)
        keys = iter(sorted(wanted))
        while batch := list(itertools.islice(keys, _READ_BATCH)):
            values = self.transact([[Get(key) for key in batch]], now)[0].found
            for key, value in zip(batch, values, strict=True):
                if value is not None and value.startswith(starts):
                    yield key, value

    def counters(self, prefix: str, now: float) -> Iterator[str]:
        with self._as_store_error():
            keys = self._client.scan_iter(_pattern(prefix), _SCAN_BATCH)
            return iter([key.removeprefix(PREFIX) for key in keys])

    def _find_out(self, receipt: str, number: int, sent: float) -> list[Outcome] | None:
        with self._as_store_error():
            try:
                replies = self._run_script(receipt, number, [], 0)
            except redis.ResponseError as error:  # the question can safely be asked again
                raise StoreFailure(f"Redis: {error}", find_out=not_applied) from error
        if not replies and time.time() - sent >= RECEIPT_SECONDS:  # as when a process was frozen
            raise StoreError("Redis: its receipt would have expired by now")
        return _outcomes(replies) if replies else None

    def _run_script(
        self, receipt: str, number: int, keys: list[str], now: float, *rest: str
    ) -> Any:
        keys = [PREFIX + "format", receipt, *keys]
        arguments: Any = (len(keys), *keys, FORMAT, now, number, RECEIPT_SECONDS, *rest)
        if self._loaded:
            try:
                return self._client.evalsha(self._sha, *arguments)
            except NoScriptError:  # the server has restarted
                pass
        replies = self._client.eval(self._source, *arguments)
        self._loaded = True
        return replies

    @contextmanager
    def _as_store_error(self, find_out: FindOut = not_applied) -> Iterator[None]:
        try:
            yield
        except (redis.ConnectionError, redis.TimeoutError, OSError) as error:
            self._is_up = False
            timed_out = isinstance(error, redis.TimeoutError | TimeoutError)
            raise StoreFailure(f"Redis: {error}", timed_out=timed_out, find_out=find_out) from error
        except redis.RedisError as error:
            if isinstance(error, OutOfMemoryError | ReadOnlyError) or re.search(
                _REFUSED, str(error)
            ):
                raise StoreFailure(f"Redis: {error}", find_out=not_applied) from error
            raise StoreError(f"Redis: {error}") from error
        self._is_up = True


def _pattern(prefix: str) -> str:
    return PREFIX + re.sub(r"[][*?\\]", r"\\\g<0>", prefix) + "*"


def _client_for(url: str) -> redis.Redis:
    """No message repeats the URL, as it may hold a password."""
    try:
        client = redis.Redis.from_url(
            url,
            decode_responses=True,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),  # the guard decides how long a caller waits
            max_connections=2**16,
        )
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # reads the options, and does not connect
    except (ValueError, TypeError, AttributeError, redis.RedisError) as error:
        if option := re.search(r"(keyword argument|value for) ['`](\w+)", str(error)):
            is_unknown = option[1] == "keyword argument"
            fault = "has an unknown option," if is_unknown else "has a bad value for"
            raise ConfigError(f"store: the Redis URL {fault} {option[2]!r}") from None
        raise ConfigError("store: a Redis URL looks like redis://host:port/db") from error
    return client


def _outcomes(replies: Any) -> list[Outcome]:
    return [
        Outcome(
            None if failed < 0 else failed,
            [each if isinstance(each, str) else None for each in found],
        )
        for failed, found in replies
    ]


def _describe(operation: Operation) -> dict[str, str]:
    fields = {name: value for name, value in operation._asdict().items() if value is not None}
    del fields["key"]
    if "until" in fields:
        fields["until"] = float(fields["until"])  # one spelling, as it names a counter's part
    return {"kind": type(operation).__name__} | {name: str(value) for name, value in fields.items()}
