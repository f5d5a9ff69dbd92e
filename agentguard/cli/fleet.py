"""What the commands that act on running workers have in common."""

import os
from typing import Annotated

import typer

from agentguard.errors import ConfigError
from agentguard.rules.actions.approvers import current_user
from agentguard.stores.base import Store
from agentguard.stores.events import RecordEvents
from agentguard.stores.urls import open_store

StoreUrl = Annotated[
    str, typer.Option("--store", envvar="AGENTGUARD_STORE", help="The guard's store, as a URL.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
By = Annotated[
    str | None, typer.Option("--by", help="Who does it. By default, the user who is logged in.")
]
Reason = Annotated[str | None, typer.Option("--reason", help="Why, for the audit log.")]
GuardName = Annotated[str | None, typer.Option("--guard", metavar="NAME", help="The guard's name.")]
AuditDb = Annotated[
    str | None,
    typer.Option(
        "--db",
        envvar="AGENTGUARD_AUDIT",
        help="The audit log to record this in at once. Without it, a worker records it.",
    ),
]


def shared_store(url: str) -> Store:
    store = open_store(url)
    if not store.shared:
        raise ConfigError("A memory store cannot be reached from another process")
    # Opening a mistyped path would create an empty store, and show that nothing waits.
    if (path := getattr(store, "path", None)) and not os.path.isfile(path):
        raise ConfigError(f"There is no store at {path}")
    return store


def recorder(db: str | None) -> RecordEvents | None:
    if not db:
        return None
    from agentguard.audit.connections import event_recorder

    return event_recorder(db)


def author(by: str | None) -> str:
    return current_user() if by is None else by
