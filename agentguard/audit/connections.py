"""Opening a log in either database."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agentguard.audit import sqlite
from agentguard.audit.database import Database, DatabaseError
from agentguard.audit.events import write_events
from agentguard.audit.locations import Location, is_postgres, require_location, shown
from agentguard.errors import ConfigError, StoreError
from agentguard.options import missing_extra
from agentguard.stores.events import Event, RecordEvents

if TYPE_CHECKING:
    from agentguard.audit.postgres.server import Postgres

TROUBLE = (DatabaseError, sqlite3.Error, OSError, ConfigError)
"""What writing to a log may raise."""
EVENT_SECONDS = 2.0
_CONNECT_SECONDS, _QUERY_SECONDS = 5.0, 300.0


class Destination:
    """A log to write to. It is made if it is not there."""

    def __init__(self, location: Location) -> None:
        require_location(location)
        self.is_file = not is_postgres(location)
        if self.is_file:
            self._place = os.path.abspath(os.path.expanduser(location))
        else:
            self._place = _checked_url(location)
        self.name = shown(self._place)
        self._kept: tuple[int, Postgres] | None = None

    def prepare(self) -> str | None:
        """Raises ``ConfigError`` for what will never work. Returns why a server cannot be used."""
        try:
            if self.is_file:
                os.makedirs(os.path.dirname(self._place), 0o700, exist_ok=True)
            with self.opened(0.2 if self.is_file else EVENT_SECONDS):
                pass
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise ConfigError(f"audit: {self.name}: {error.strerror}") from None
        except (sqlite3.Error, OSError):  # full or locked, which may pass
            if os.path.isdir(self._place):
                raise ConfigError(f"audit: {self.name} is a folder. Name a file.") from None
        except DatabaseError as error:  # the agent has to start, though the server is down
            return f"{self.name}: {error}"
        return None

    @contextmanager
    def opened(self, seconds: float, patience: float | None = None) -> Iterator[Database]:
        """A connection of its own, whose transactions are durable.

        It waits ``seconds`` for a file's lock. With a server that is the time for everything,
        unless each answer has ``patience`` seconds.
        """
        if self.is_file:
            with sqlite.writing(self._place, seconds, durable=True) as file:
                yield file
        else:
            with closing(_connect(self._place, seconds, patience, create=True)) as server:
                yield server

    @contextmanager
    def for_batch(self, seconds: float, patience: float) -> Iterator[Database]:
        """For one thread only. A server's connection stays open until ``release``."""
        if self.is_file:
            with sqlite.writing(self._place, seconds, durable=False) as file:
                yield file
            return
        server = self._take() or _connect(self._place, seconds, patience, create=True)
        try:
            yield server
            server.rest()
        except BaseException:
            server.close()
            raise
        self._kept = os.getpid(), server

    def release(self) -> None:
        if server := self._take():
            server.close()

    def record_events(self, events: Sequence[Event]) -> None:
        """Through to the disk within about 2 s, or else it raises ``StoreError``."""
        try:
            with self.opened(EVENT_SECONDS) as database:
                write_events(database, events)
        except TROUBLE as error:
            raise StoreError(f"The audit log {self.name} cannot be written: {error}") from None

    def _take(self) -> "Postgres | None":
        kept, self._kept = self._kept, None
        if kept and kept[0] != os.getpid():
            _INHERITED.append(kept[1])
            return None
        return kept[1] if kept else None


_INHERITED: list["Postgres"] = []
"""Connections from before a fork. To use or close one would break it for the parent."""


def event_recorder(location: Location) -> RecordEvents:
    return Destination(location).record_events


@contextmanager
def reading(location: Location) -> Iterator[Database]:
    """A log that exists. Whatever goes wrong with it is a ``ConfigError`` that names the cause."""
    require_location(location)
    database: Database
    try:
        if is_postgres(location):
            url = _checked_url(location)
            database = _connect(url, _CONNECT_SECONDS, _QUERY_SECONDS, create=False)
        else:
            database = sqlite.existing(Path(location).expanduser())
        with closing(database):
            yield database
    except (DatabaseError, sqlite3.Error, UnicodeError) as error:
        raise ConfigError(f"{shown(location)}: {error}") from None


def _checked_url(location: Location) -> str:
    try:
        from agentguard.audit.postgres.connection import options_of
    except ImportError:
        raise missing_extra("postgres", "An audit log in PostgreSQL") from None
    options_of(url := os.fspath(location))
    return url


def _connect(url: str, seconds: float, patience: float | None, *, create: bool) -> "Postgres":
    from agentguard.audit.postgres.server import Postgres

    server = Postgres(url, seconds, patience=patience)
    try:
        server.require_log(create=create)
    except BaseException:
        server.close()
        raise
    return server
