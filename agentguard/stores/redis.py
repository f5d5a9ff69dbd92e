"""A store for a fleet: Redis or Valkey."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from itertools import islice
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError
from redis.retry import Retry

from agentguard.core.errors import ConfigError, StoreError
from agentguard.core.store import FORMAT, Get, Operation, Outcome, Store

PREFIX = "agentguard:"
TIMEOUT_SECONDS = 2.0
_SCAN_BATCH = 500


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        try:
            self._client = redis.Redis.from_url(
                url,
                decode_responses=True,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),  # a script whose reply was lost may have run
                max_connections=2**16,
            )
        except ValueError as error:
            raise ConfigError("store: a Redis URL looks like redis://host:port/db") from error
        self._source = files("agentguard.stores").joinpath("transact.lua").read_text()
        self._sha = self._client.register_script(self._source).sha
        self._loaded = False

    def transact(self, transactions: Sequence[Sequence[Operation]], now: float) -> list[Outcome]:
        keys = [PREFIX + operation.key for each in transactions for operation in each]
        described = [list(map(_describe, operations)) for operations in transactions]
        arguments = (len(keys) + 1, PREFIX + "format", *keys, FORMAT, now, json.dumps(described))
        with _as_store_error():
            replies = self._run_script(arguments)
        return [
            Outcome(
                None if failed < 0 else failed,
                [each if isinstance(each, str) else None for each in found],
            )
            for failed, found in replies
        ]

    def scan(self, prefix: str, now: float) -> Iterator[tuple[str, str]]:
        with _as_store_error():
            found = {
                key.removeprefix(PREFIX)
                for key in self._client.scan_iter(f"{PREFIX}{prefix}*", 1000)
            }
        keys = iter(sorted(found))
        while batch := list(islice(keys, _SCAN_BATCH)):
            values = self.transact([[Get(key) for key in batch]], now)[0].found
            yield from ((key, value) for key, value in zip(batch, values, strict=True) if value)

    def _run_script(self, arguments: Any) -> Any:
        if self._loaded:
            try:
                return self._client.evalsha(self._sha, *arguments)
            except NoScriptError:  # the server has restarted
                pass
        replies = self._client.eval(self._source, *arguments)
        self._loaded = True
        return replies


def _describe(operation: Operation) -> dict[str, str]:
    fields = {name: value for name, value in operation._asdict().items() if value is not None}
    del fields["key"]
    if "until" in fields:
        fields["until"] = float(fields["until"])  # one spelling, as it names a counter's part
    return {"kind": type(operation).__name__} | {name: str(value) for name, value in fields.items()}


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise StoreError(f"Redis: {error}") from error
