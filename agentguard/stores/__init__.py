"""Where state is kept between calls: memory, SQLite, Redis or a store of your own."""

from agentguard.stores.base import (
    Add,
    Delete,
    Expect,
    Get,
    Operation,
    Outcome,
    Put,
    Store,
    StoreFailure,
)
from agentguard.stores.table import apply_transaction

__all__ = [
    "Add",
    "Delete",
    "Expect",
    "Get",
    "Operation",
    "Outcome",
    "Put",
    "Store",
    "StoreFailure",
    "apply_transaction",
]
