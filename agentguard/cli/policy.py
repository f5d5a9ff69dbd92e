"""``agentguard policy`` and ``agentguard tools``."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Annotated

import typer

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
from agentguard.cli.printing import (
    exit_on_bad_input,
    print_document,
    print_json,
    print_line,
    print_table,
)
from agentguard.clock import Clock
from agentguard.errors import AlreadyDone, ConfigError
from agentguard.layers.tool_options import matches
from agentguard.policy.document import json_schema, parse_policy, read_policy_file
from agentguard.policy.revisions import Revision, Revisions
from agentguard.policy.workers import KnownTool, Worker, known_guards, known_tools, now_of, workers
from agentguard.stores.client import StoreClient
from agentguard.text import suggest

policy = typer.Typer(no_args_is_help=True, help="Change the policy of running workers.")
tools = typer.Typer(no_args_is_help=True, help="Switch a tool off and on in running workers.")

PolicyFile = Annotated[Path, typer.Argument(help="A policy, in YAML or JSON.")]
ToolName = Annotated[str, typer.Argument(help="A tool's name, or a glob.")]
Force = Annotated[bool, typer.Option("--force", help="Accept a name that no worker has reported.")]

_WAIT_SECONDS = 3.0
_NOTE = "#| "
"""Starts the comments that ``show`` adds, which would be untrue if they were published."""


@policy.command()
def apply(
    file: PolicyFile,
    store: StoreUrl,
    guard: GuardName = None,
    by: By = None,
    reason: Reason = None,
    db: AuditDb = None,
    force: Force = False,
) -> None:
    """Publish a policy. Exits with 1 if a worker refuses it."""
    with exit_on_bad_input():
        text = read_policy_file(file)
        patterns = parse_policy(text, str(file)).settings.get("tools", {})
        text = re.sub(rf"(?m)^{re.escape(_NOTE)}.*\n", "", text)
        fleet = _Fleet(store, guard, db, force=force)
        for pattern in patterns:
            if problem := fleet.unknown_tool(pattern):
                print_line(f"warning: {problem}", stderr=True)
        fleet.change(lambda each: each.apply(text, by=author(by), reason=reason, name=file.name))


@policy.command()
def rollback(
    store: StoreUrl,
    to: Annotated[
        int | None, typer.Option(min=0, help="A revision; 0 for none. By default the previous one.")
    ] = None,
    guard: GuardName = None,
    by: By = None,
    reason: Reason = None,
    db: AuditDb = None,
) -> None:
    """Publish an earlier revision again, with the tools that were disabled in it."""
    with exit_on_bad_input():
        _Fleet(store, guard, db).change(
            lambda each: each.rollback(to, by=author(by), reason=reason)
        )


@policy.command()
def show(
    store: StoreUrl,
    revision: Annotated[
        int | None, typer.Option(help="Which revision. By default, the latest.")
    ] = None,
    guard: GuardName = None,
    as_json: AsJson = False,
) -> None:
    """Print the published policy, with its author and its workers as comments."""
    with exit_on_bad_input():
        fleet = _Fleet(store, guard)
        shown = fleet.revisions.current() if revision is None else fleet.revisions.get(revision)
        if shown is None and revision is not None:
            raise ConfigError(f"{fleet.guard} has no revision {revision}")
        running = workers(fleet.client, fleet.guard) if revision is None else []
    if as_json:
        print_json({"revision": shown and asdict(shown), "workers": [*map(asdict, running)]})
        return
    if shown is None:
        print_line(f"{_NOTE}No policy has been published for {fleet.guard}.")
        return
    print_line(f"{_NOTE}{fleet.guard}: {shown}. {shown.summary}.")
    if shown.disabled:
        print_line(f"{_NOTE}Disabled: {', '.join(shown.disabled)}")
    for line in _following(shown, running) if revision is None else ():
        print_line(_NOTE + line)
    print_document(shown.text or "{}")


@policy.command()
def history(store: StoreUrl, guard: GuardName = None, as_json: AsJson = False) -> None:
    """List the revisions, the latest first."""
    with exit_on_bad_input():
        revisions = _Fleet(store, guard).revisions.history()
    if as_json:
        print_json([*map(asdict, revisions)])
    elif revisions:
        rows = [
            (each.number, f"{each.at:%Y-%m-%d %H:%M:%S}", each.by, each.summary, each.reason or "")
            for each in revisions
        ]
        print_table(("Revision", "When (UTC)", "By", "Change", "Reason"), rows)
    else:
        print_line("No policy has been published.")


@policy.command()
def check(file: PolicyFile) -> None:
    """Read a policy and print it as it is understood. Nothing is published."""
    with exit_on_bad_input():
        settings = parse_policy(read_policy_file(file), str(file)).stated()
    for name, value in sorted(settings.items()):
        print_line(f"{name}: {json.dumps(value, ensure_ascii=False, sort_keys=True)}")


@policy.command()
def schema() -> None:
    """Print the JSON Schema of a policy, for an editor."""
    print_json(json_schema())


@tools.command("list")
def list_tools(store: StoreUrl, guard: GuardName = None, as_json: AsJson = False) -> None:
    """List the tools that workers have reported, and those that are disabled."""
    with exit_on_bad_input():
        fleet = _Fleet(store, guard)
        known = known_tools(fleet.client, fleet.guard)
        current = fleet.revisions.current() or Revision()
    rows = [
        asdict(each) | {"disabled": each.disabled or current.disables(each.name)} for each in known
    ]
    names = [each.name for each in known]
    rows += [
        {"name": pattern, "effect": None, "risk": None, "disabled": True}
        for pattern in current.disabled
        if not matches(pattern, names)
    ]
    if as_json:
        print_json(rows)
        return
    cells = [
        (row["name"], row["effect"] or "", row["risk"] or "", "disabled" * row["disabled"] or "on")
        for row in rows
    ]
    print_table(("Tool", "Effect", "Risk", "State"), cells)


@tools.command()
def disable(
    name: ToolName,
    store: StoreUrl,
    guard: GuardName = None,
    by: By = None,
    reason: Reason = None,
    db: AuditDb = None,
    force: Force = False,
) -> None:
    """Have every worker refuse a tool, in shadow mode too. The model is told, and runs go on."""
    with exit_on_bad_input():
        fleet = _Fleet(store, guard, db, force=force)
        if not force and (problem := fleet.unknown_tool(name)):
            raise ConfigError(f"{problem} If the name is right, add --force.")
        if unseen := fleet.only_offered(name):
            print_line(
                f"warning: no call of {', '.join(unseen)} has gone through the guard yet. "
                "A hand-off that is not a tool call cannot be disabled.",
                stderr=True,
            )
        fleet.change(lambda each: each.disable(name, by=author(by), reason=reason), is_switch=True)


@tools.command()
def enable(
    name: ToolName,
    store: StoreUrl,
    guard: GuardName = None,
    by: By = None,
    reason: Reason = None,
    db: AuditDb = None,
) -> None:
    """Let a disabled tool run again."""
    with exit_on_bad_input():
        fleet = _Fleet(store, guard, db)
        disabled = (fleet.revisions.current() or Revision()).disabled
        if name not in disabled and (problem := fleet.unknown_tool(name)):
            raise ConfigError(problem)
        fleet.change(lambda each: each.enable(name, by=author(by), reason=reason), is_switch=True)


class _Fleet:
    """The workers of one guard."""

    def __init__(
        self, url: str, guard: str | None, db: str | None = None, *, force: bool = False
    ) -> None:
        self.client = StoreClient(shared_store(url), clock := Clock())
        known = known_guards(self.client)
        if guard is None and len(known) != 1:
            which = f"several guards: {', '.join(known)}" if known else "had no worker yet"
            raise ConfigError(f"This store has {which}. Name the guard with --guard.")
        self.guard = known[0] if guard is None else guard
        self.revisions = Revisions(self.client, clock, self.guard, recorder(db))
        # A policy that is published under a mistyped name would reach no one.
        if known and self.guard not in known and not force and not self.revisions.current():
            raise ConfigError(
                f"No worker has reported a guard named {self.guard!r}. "
                f"{suggest(self.guard, known)} To publish for a new guard, add --force."
            )

    @cached_property
    def _tools(self) -> list[KnownTool]:
        return known_tools(self.client, self.guard)

    def only_offered(self, pattern: str) -> list[str]:
        return [e.name for e in self._tools if e.effect is None and matches(pattern, [e.name])]

    def unknown_tool(self, pattern: str) -> str | None:
        names = [each.name for each in self._tools]
        if not names or matches(pattern, names):
            return None
        return (
            f"{self.guard} has reported no tool that matches {pattern!r}. {suggest(pattern, names)}"
        )

    def change(self, publish: Callable[[Revisions], Revision], *, is_switch: bool = False) -> None:
        """Publish, and say how the workers took it. One that refuses a policy obeys a switch."""
        try:
            revision = publish(self.revisions)
        except AlreadyDone as done:
            print_line(f"Nothing was changed. {done}.")
            revision = self.revisions.current() or Revision()  # which workers may have refused
        else:
            print_line(f"{revision.summary}. This is revision {revision.number} of {self.guard}.")
        running, deadline = workers(self.client, self.guard), time.monotonic() + _WAIT_SECONDS
        while any(e.revision < revision.number for e in running) and time.monotonic() < deadline:
            time.sleep(0.1)
            running = now_of(self.client, running)
        for line in _following(revision, running, is_switch=is_switch):
            print_line(line)
        if not is_switch and any(e.problem and e.revision == revision.number for e in running):
            raise typer.Exit(1)


def _following(revision: Revision, running: list[Worker], *, is_switch: bool = False) -> list[str]:
    if not running:
        return ["No worker is running. Each reads the policy at its first call."]
    reached = [each for each in running if each.revision >= revision.number]
    count = sum(is_switch or not each.problem for each in reached)
    lines = [f"Workers that follow it: {count} of {len(running)}."]
    for each in running:
        who = f"Process {each.process} on {each.host}"
        if each.revision < revision.number:
            lines.append(f"{who} has not answered. It may have stopped.")
        elif each.problem:
            lines.append(f"{who} cannot follow the whole policy: {each.problem}")
    if revision.text and (kept := sorted({name for each in reached for name in each.from_file})):
        lines.append(f"Still set by the workers' own policy file: {', '.join(kept)}.")
    return lines
