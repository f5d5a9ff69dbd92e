"""From a guard's ``store=`` to a store. Nothing is connected to until it is used."""

from typing import Any

from agentguard.core.errors import ConfigError
from agentguard.core.options import missing_extra
from agentguard.core.store import Store
from agentguard.stores.memory import MemoryStore


def open_store(url: Any) -> Store:
    if url is None or url == "memory":
        return MemoryStore(chosen=url is not None)
    scheme, _, rest = url.partition("://") if isinstance(url, str) else ("", "", "")
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        from agentguard.stores.sqlite import SqliteStore

        return SqliteStore(rest[1:])
    if scheme in ("redis", "rediss", "valkey", "valkeys", "unix"):
        try:
            from agentguard.stores.redis import RedisStore
        except ImportError as error:
            raise missing_extra("redis", "A Redis store") from error
        return RedisStore(f"{scheme.replace('valkey', 'redis')}://{rest}")
    # The URL itself is not repeated, as it may hold a password.
    raise ConfigError(
        'store must be "memory", "sqlite:///relative/path", "sqlite:////absolute/path" or '
        '"redis://host:port/db"'
    )
