"""Transactions over a plain table of keys, for the stores that run them in Python."""

from collections.abc import Sequence
from typing import Protocol

from agentguard.stores.base import Add, Delete, Expect, Get, Operation, Outcome, Put


class Table(Protocol):
    def get(self, key: str, now: float) -> str | None: ...
    def put(self, key: str, value: str, until: float) -> None: ...
    def delete(self, key: str) -> None: ...


def apply_transaction(table: Table, operations: Sequence[Operation], now: float) -> Outcome:
    """Run one transaction on anything that can keep text under a key. The caller makes it atomic.

    ``table`` has ``get(key, now)``, which gives ``None`` for a key that is missing or has expired,
    ``put(key, value, until)`` and ``delete(key)``. Counters are kept in it as values.
    """
    found: list[str | None] = [None] * len(operations)
    for index, operation in enumerate(operations):
        holds = True
        if isinstance(operation, Add):
            total = sum(_parts(table, operation.key, now).values())
            found[index] = str(total)
            holds = operation.limit is None or total + operation.amount <= operation.limit
        elif isinstance(operation, Expect | Get):
            value = found[index] = table.get(operation.key, now)
            if isinstance(operation, Expect):
                start = operation.start
                holds = (
                    value is None
                    if start is None
                    else value is not None and value.startswith(start)
                )
        if not holds:
            return Outcome(index, found)
    for operation in operations:
        if isinstance(operation, Put):
            table.put(*operation)
        elif isinstance(operation, Delete):
            table.delete(operation.key)
        elif isinstance(operation, Add) and operation.amount:
            _add(table, operation, now)
    return Outcome(None, found)


def _parts(table: Table, key: str, now: float) -> dict[float, int]:
    import json

    parts = json.loads(table.get(key, now) or "[]")
    return {until: amount for until, amount in parts if until > now}


def _add(table: Table, add: Add, now: float) -> None:
    import json

    parts = _parts(table, add.key, now)
    parts[add.until] = parts.get(add.until, 0) + add.amount
    if live := [part for part in parts.items() if part[0] > now and part[1] > 0]:
        table.put(add.key, json.dumps(live), max(live)[0])
    else:
        table.delete(add.key)
