"""A connection that never waits for long, and errors that never show the password."""

import math
import re
import selectors
import time
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from agentguard.audit.database import DatabaseError
from agentguard.audit.locations import shown
from agentguard.errors import ConfigError
from agentguard.runtime.workers import MAX_ABANDONED, Workers

_URL = re.compile(
    r"postgres(?:ql)?://(?![^/]*\?[^/]*=[^/]*@)"  # an @ in an option would end a user's name
    r"(?:[^@/]*@)?[^@/?]*(?:/[^@?]*)?(?:\?(?:\w+=[^&]*+&?)*)?"
)
_SILENT = "the server did not answer in time"
_WORKERS = Workers("agentguard-audit-connect")


class Connection(psycopg.Connection[Any]):
    """The server's own time-outs are no help once it is frozen, or the network drops packets."""

    patience = 300.0
    """How many seconds the server may stay silent."""
    deadline = math.inf

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        """psycopg's own has no time-out. ``gen`` yields what it needs of the socket."""
        with selectors.DefaultSelector() as selector:
            try:
                selector.register(socket := self.pgconn.socket, next(gen))
                while ready := selector.select(
                    min(self.patience, self.deadline - time.monotonic())
                ):
                    selector.modify(socket, gen.send(ready[0][1]))
            except StopIteration as end:
                return end.value
        raise psycopg.OperationalError(_SILENT)


def options_of(url: str) -> dict[str, Any]:
    """libpq's complaints quote the URL, and it takes a stray @ in a password for the host's."""
    with suppress(psycopg.Error, UnicodeError):
        if _URL.fullmatch(url) and "\0" not in url:
            options = conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
                return options
    raise ConfigError(
        f"{shown(url)} cannot be read as a URL. Write postgresql://user:password@host:5432/database"
        ", with %40 for @, %2F for / and %25 for % in the password."
    )


def connect(url: str, seconds: float) -> Connection:
    """In another thread, since looking up a name has no time-out, and each address has its own."""
    defaults = {"connect_timeout": max(math.ceil(seconds), 2), "application_name": "agentguard"}
    options: dict[str, Any] = defaults | options_of(url) | {"client_encoding": "UTF8"}
    deadline = time.monotonic() + seconds

    def attempt() -> Connection | str:
        try:
            # A pooler may send each transaction to another session, which has prepared nothing.
            connection = Connection.connect(autocommit=True, prepare_threshold=None, **options)
        except (psycopg.Error, UnicodeError) as error:
            return cause(error, url)
        if time.monotonic() <= deadline:
            return connection
        connection.close()
        return _SILENT

    outcome = None
    if _WORKERS.abandoned < MAX_ABANDONED:
        try:
            job = _WORKERS.run(attempt, seconds + 0.05)
        except RuntimeError:  # at exit there are no new threads
            outcome = attempt()
        else:
            outcome = job.result()
    if not isinstance(outcome, Connection):
        raise DatabaseError(outcome or _SILENT)
    return outcome


def cause(error: Exception, url: str) -> str:
    """The first line only: the others may quote a row."""
    text = " ".join((str(error).strip() or type(error).__name__).splitlines()[0].split())
    password = str(options_of(url).get("password") or "")
    # As a whole word, since some passwords are one letter long.
    for secret in filter(None, {password, unquote(password)}):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text
