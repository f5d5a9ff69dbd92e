"""What the log needs of a database. Everything else is written once, in SQL that both take."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

Row = tuple[Any, ...]
Record = dict[str, Any]


class DatabaseError(Exception):
    """The database could not be reached, or refused. The message holds no password."""


class Database(ABC):
    """One connection, for one thread at a time. A statement marks its parameters with ``?``."""

    name: str
    """The path, or the URL without its password."""

    @abstractmethod
    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    @abstractmethod
    def records(
        self, statement: str, parameters: Sequence[Any] = (), *, streamed: bool = False
    ) -> Iterator[Record]:
        """With ``streamed``, the answer need not fit in memory."""

    @abstractmethod
    def change(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        """Returns how many rows it changed."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Every change is made inside one."""

    @abstractmethod
    def insert(self, kind: Any, rows: Sequence[Row], *, replace: bool = False) -> int:
        """Rows of one of ``schema.TABLES``. Returns how many were written.

        One whose key is there already is skipped, unless it is to ``replace`` that one.
        """

    @abstractmethod
    def fitted(self, kind: Any, row: Row) -> Sequence[Any]:
        """The row as ``insert`` would keep it."""

    @abstractmethod
    def storable(self, value: Any) -> Any:
        """A name or an id as ``insert`` would keep it, which is what a query has to look for."""

    @abstractmethod
    def matches(self, column: str, glob: str) -> tuple[str, str]:
        """A condition, and its one parameter."""

    @abstractmethod
    def unindexed(self, column: str) -> str:
        """The column, where its own index is the slow way. SQLite has no statistics to tell."""

    @abstractmethod
    def floor(self, number: str) -> str:
        """An expression for the whole part of a number that is not negative."""

    @abstractmethod
    def joined(self, value: str) -> str:
        """An aggregate of the values that are not null, as text with commas between."""

    @abstractmethod
    def has_events(self) -> bool:
        """A file that only release 0.1.0 has written has no such table."""

    @abstractmethod
    def require_whole(self) -> None:
        """Raises ``ConfigError`` if this connection cannot see the latest records."""

    @abstractmethod
    def complete_schema(self, *, with_indexes: bool) -> None:
        """Add what an earlier release did not make. An index of a large log takes seconds."""

    @abstractmethod
    def excess(self, most_bytes: float) -> float:
        """The share of the records that has to go for the rest to fit. Zero or less if none."""

    @abstractmethod
    def count(self, table: str) -> int:
        """About how many rows it has."""

    @abstractmethod
    def delete_before(self, table: str, moment: float, most: int) -> int:
        """The oldest first. Returns how many."""

    @abstractmethod
    def free_space(self) -> None:
        """After records were deleted."""

    @abstractmethod
    def close(self) -> None: ...
