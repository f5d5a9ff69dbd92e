"""From a guard's ``store=`` to a store. Nothing is connected to until it is used."""

import os
from typing import Any

from agentguard.errors import ConfigError
from agentguard.options import missing_extra, warn_user
from agentguard.stores.base import Store
from agentguard.stores.custom import CustomStore
from agentguard.stores.memory import MemoryStore
from agentguard.stores.sqlite import SqliteStore


def open_store(url: Any) -> Store:
    if isinstance(url, type) or hasattr(url, "transact") or hasattr(url, "scan"):
        return CustomStore(url)
    if url is None or url == "memory":
        return MemoryStore(chosen=url is not None)
    scheme, _, rest = url.partition("://") if isinstance(url, str) else ("", "", "")
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        _refuse_options(rest[1:])
        return SqliteStore(rest[1:])
    if scheme in ("redis", "rediss", "valkey", "valkeys", "unix"):
        try:
            from agentguard.stores.redis import RedisStore
        except ImportError as error:
            raise missing_extra("redis", "A Redis store") from error
        return RedisStore(f"{scheme.replace('valkey', 'redis')}://{rest}")
    # The URL itself is not repeated, as it may hold a password.
    raise ConfigError(
        'store must be "memory", "sqlite:///relative/path", "sqlite:////absolute/path", '
        '"redis://host:port/db" or an object with the methods transact and scan'
    )


def _refuse_options(path: str) -> None:
    name, _, options = path.partition("?")
    if name == path:
        return
    if not os.path.exists(path):
        raise ConfigError(f"store: a SQLite URL takes no options. Leave out {'?' + options!r}.")
    # Another file would not know of the writes that this one has recorded, and they could repeat.
    warn_user(
        f"store: a SQLite URL takes no options, so the store is the file named {path!r}. To mend "
        "that, stop every worker, rename the file and any -wal file beside it, and change the URL."
    )
