"""``agentguard approvals`` and ``agentguard writes``."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from agentguard.approval_request import FiledRequest
from agentguard.cli.fleet import (
    AsJson,
    AuditDb,
    By,
    GuardName,
    Reason,
    StoreUrl,
    author,
    recorder,
    shared_store,
)
from agentguard.cli.printing import exit_on_bad_input, print_json, print_line
from agentguard.clock import Clock
from agentguard.controls.controls import Controls
from agentguard.rules.actions.approvers import describe_request

approvals = typer.Typer(no_args_is_help=True, help="Answer the calls that wait for approval.")
writes = typer.Typer(no_args_is_help=True, help="Settle the writes whose outcome is unknown.")

Ids = Annotated[list[str], typer.Argument(help="One or more requests; all are answered or none.")]
Approved = Annotated[
    bool, typer.Option("--approved", help="Show only the approved calls that have not run.")
]


@approvals.command("list")
def list_approvals(
    store: StoreUrl, as_json: AsJson = False, guard: GuardName = None, approved: Approved = False
) -> None:
    """Show each waiting request with all its arguments, and each approved call that has not run.

    The JSON has the waiting requests alone, unless --approved is given.
    """
    with exit_on_bad_input():
        controls = Controls(shared_store(store), Clock(), guard)
        waiting = [] if approved else controls.waiting()
        not_run = controls.approved() if approved or not as_json else []
    if as_json:
        print_json([asdict(request) for request in (*waiting, *not_run)])
        return
    for call in not_run:
        _print_request(call, f"{call.tool} was approved by {call.approved_by}, and has not run.")
    if not_run or approved:
        print_line(f"Approved and not yet run: {len(not_run)}")
    if not approved:
        if not_run and waiting:
            print_line("")
        for request in waiting:
            _print_request(request)
        print_line(f"Waiting: {len(waiting)}")


@approvals.command()
def approve(
    ids: Ids,
    store: StoreUrl,
    by: By = None,
    reason: Reason = None,
    guard: GuardName = None,
    db: AuditDb = None,
) -> None:
    """Let each request's call pass once."""
    with exit_on_bad_input():
        controls = Controls(shared_store(store), Clock(), guard, recorder(db))
        repeats = controls.answer_all(ids, "approved", by=author(by), reason=reason)
    _print_answered(f"Approved: {len(ids)}", repeats)


@approvals.command()
def deny(
    ids: Ids,
    store: StoreUrl,
    by: By = None,
    reason: Reason = None,
    guard: GuardName = None,
    db: AuditDb = None,
) -> None:
    """Refuse each request's call."""
    with exit_on_bad_input():
        controls = Controls(shared_store(store), Clock(), guard, recorder(db))
        repeats = controls.answer_all(ids, "denied", by=author(by), reason=reason)
    _print_answered(f"Denied: {len(ids)}", repeats)


@writes.command("list")
def list_writes(store: StoreUrl, as_json: AsJson = False, guard: GuardName = None) -> None:
    """Show each write that may or may not have happened."""
    with exit_on_bad_input():
        unknown = Controls(shared_store(store), Clock(), guard).unknown_writes()
    if as_json:  # scripts look the id up at the other service
        print_json([asdict(write) | {"id": write.idempotency_key} for write in unknown])
        return
    for write in unknown:
        started = f"{write.started_at:%Y-%m-%d %H:%M:%S} UTC"
        print_line(f"{write.idempotency_key}  {started}  {write.session_id}")
        print_line(f"  {write.tool} {json.dumps(write.arguments, ensure_ascii=False)}")
    print_line(f"Unknown: {len(unknown)}")


@writes.command()
def resolve(
    write_id: Annotated[
        str, typer.Argument(metavar="ID", help="The write, as writes list shows it.")
    ],
    store: StoreUrl,
    happened: Annotated[
        bool, typer.Option("--happened/--did-not-happen", help="Whether the write took effect.")
    ],
    by: By = None,
    reason: Reason = None,
    guard: GuardName = None,
    db: AuditDb = None,
) -> None:
    """Say what became of a write. One that did not happen may be tried again."""
    with exit_on_bad_input():
        controls = Controls(shared_store(store), Clock(), guard, recorder(db))
        controls.resolve(write_id, happened=happened, by=author(by), reason=reason)
    print_line("Resolved")


def _print_request(request: FiledRequest, lead: str | None = None) -> None:
    for line in (request.id, *describe_request(request, lead)):
        print_line(line)
    if request.guard is not None:
        print_line(f"Guard: {request.guard}")
    print_line(f"Expires: {request.expires_at:%Y-%m-%d %H:%M:%S} UTC")
    print_line("")


def _print_answered(summary: str, repeats: list[str]) -> None:
    for repeat in repeats:
        print_line(f"{repeat}, so nothing was changed.", stderr=True)
    print_line(summary)
