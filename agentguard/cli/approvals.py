"""``agentguard approvals`` and ``agentguard writes``."""

import json
import os
from dataclasses import asdict
from typing import Annotated

import typer

from agentguard.cli.printing import exit_on_bad_input, print_json, print_line
from agentguard.clock import Clock
from agentguard.errors import ConfigError
from agentguard.rules.actions.answering import Approvals
from agentguard.rules.actions.approvers import current_user, describe_request
from agentguard.stores.urls import open_store

approvals = typer.Typer(no_args_is_help=True, help="Answer the calls that wait for approval.")
writes = typer.Typer(no_args_is_help=True, help="Settle the writes whose outcome is unknown.")

StoreUrl = Annotated[
    str, typer.Option(envvar="AGENTGUARD_STORE", help="The guard's store, as a URL.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Ids = Annotated[list[str], typer.Argument(help="One or more requests; all are answered or none.")]
By = Annotated[str | None, typer.Option(help="Who answers. By default, the user who is logged in.")]


@approvals.command("list")
def list_approvals(store: StoreUrl, as_json: AsJson = False) -> None:
    """Show each waiting request, with all its arguments."""
    with exit_on_bad_input():
        requests = _approvals(store).pending_approvals()
    if as_json:
        print_json([asdict(request) for request in requests])
        return
    for request in requests:
        for line in (request.id, *describe_request(request)):
            print_line(line)
        print_line(f"Expires: {request.expires_at:%Y-%m-%d %H:%M:%S} UTC")
        print_line("")
    print_line(f"Waiting: {len(requests)}")


@approvals.command()
def approve(ids: Ids, store: StoreUrl, by: By = None) -> None:
    """Let each request's call pass once."""
    with exit_on_bad_input():
        _approvals(store).approve(*ids, by=current_user() if by is None else by)
    print_line(f"Approved: {len(ids)}")


@approvals.command()
def deny(ids: Ids, store: StoreUrl, by: By = None) -> None:
    """Refuse each request's call."""
    with exit_on_bad_input():
        _approvals(store).deny(*ids, by=current_user() if by is None else by)
    print_line(f"Denied: {len(ids)}")


@writes.command("list")
def list_writes(store: StoreUrl, as_json: AsJson = False) -> None:
    """Show each write that may or may not have happened."""
    with exit_on_bad_input():
        unknown = _approvals(store).unknown_writes()
    if as_json:
        print_json([asdict(write) for write in unknown])
        return
    for write in unknown:
        print_line(f"{write.id}  {write.started_at:%Y-%m-%d %H:%M:%S} UTC  {write.session_id}")
        print_line(f"  {write.tool} {json.dumps(write.arguments, ensure_ascii=False)}")
    print_line(f"Unknown: {len(unknown)}")


@writes.command()
def resolve(
    write_id: Annotated[str, typer.Argument(metavar="ID")],
    store: StoreUrl,
    happened: Annotated[bool, typer.Option("--happened/--did-not-happen")],
) -> None:
    """Say what became of a write. One that did not happen may be tried again."""
    with exit_on_bad_input():
        _approvals(store).resolve(write_id, happened=happened)
    print_line("Resolved")


def _approvals(url: str) -> Approvals:
    store = open_store(url)
    if not store.shared:
        raise ConfigError("A memory store cannot be reached from another process")
    # Opening a mistyped path would create an empty store, and show that nothing waits.
    if (path := getattr(store, "path", None)) and not os.path.isfile(path):
        raise ConfigError(f"There is no store at {path}")
    return Approvals(store, Clock())
