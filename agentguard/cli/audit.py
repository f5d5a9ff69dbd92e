"""``agentguard audit`` and ``agentguard tune``."""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from agentguard.audit.filters import Filter
from agentguard.audit.incidents import case_of
from agentguard.audit.stats import stats as add_up
from agentguard.audit.tuning import FEWEST_SAMPLES, propose
from agentguard.cli.audit_import import import_logs
from agentguard.cli.audit_options import (
    AsJson,
    Db,
    GuardName,
    Limit,
    Outcome,
    Principal,
    Rule,
    Session,
    Since,
    Tenant,
    Tool,
    Until,
    filter_of,
    losses_of,
    opened,
)
from agentguard.cli.printing import print_json, print_line, print_table
from agentguard.cli.traces import describe_event, local_time, print_record, print_trace
from agentguard.errors import ConfigError
from agentguard.rules.actions.approvers import current_user

audit = typer.Typer(no_args_is_help=True, help="Read an audit log.")

Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write to this new file instead of stdout.")
]
_PLACES = (("guard", "guard"), ("trace", "trace_id"))


@audit.command("list")
def list_runs(
    db: Db = None,
    since: Since = None,
    until: Until = None,
    session: Session = None,
    rule: Rule = None,
    tool: Tool = None,
    tenant: Tenant = None,
    principal: Principal = None,
    guard: GuardName = None,
    outcome: Outcome = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """Find runs, the latest first."""
    with opened(db) as log:
        wanted = filter_of(
            since,
            until,
            session=session,
            rule=rule,
            tool=tool,
            tenant=tenant,
            principal=principal,
            guard=guard,
            outcome=outcome,
        )
        runs = log.runs(wanted, limit + 1)
    if len(runs) > limit:
        print_line(f"These are the latest {limit}. For more, raise --limit.", stderr=True)
    if as_json:
        return print_json(runs[:limit])
    for run in runs[:limit]:
        session_id, rules = run["session_id"] or "-", ", ".join(run["rules"])
        print_line(
            f"{local_time(run['started'])}  {run['trace_id']}  {run['outcome']:10}  {session_id}  "
            f"{', '.join(run['tools'])}{f'  [{rules}]' if rules else ''}"
        )
    return None if runs else print_line("No run matches.")


@audit.command()
def events(
    db: Db = None,
    since: Since = None,
    until: Until = None,
    session: Session = None,
    tool: Tool = None,
    tenant: Tenant = None,
    principal: Principal = None,
    guard: GuardName = None,
    outcome: Outcome = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """What people did: approvals, resets, policy changes and false alarms, the latest first."""
    with opened(db) as log:
        wanted = filter_of(
            since,
            until,
            session=session,
            tool=tool,
            tenant=tenant,
            principal=principal,
            guard=guard,
            outcome=outcome,
        )
        found = log.events(wanted, limit + 1)
    if len(found) > limit:
        print_line(f"These are the latest {limit}. For more, raise --limit.", stderr=True)
    if as_json:
        return print_json(found[:limit])
    for event in found[:limit]:
        places = (f"  {key} {event[column]}" for key, column in _PLACES if event[column])
        print_line(describe_event(event) + "".join(places))
    return None if found else print_line("No event matches.")


@audit.command()
def show(
    identifier: Annotated[
        str | None,
        typer.Argument(metavar="ID", help="A trace's id or its first characters, or a step's id."),
    ] = None,
    db: Db = None,
    session: Session = None,
    rule: Rule = None,
    tool: Tool = None,
    outcome: Outcome = None,
    as_json: AsJson = False,
) -> None:
    """Show a trace as a tree, or one step in full. With no id, the latest trace that matches."""
    with opened(db) as log:
        wanted = Filter(session=session, rule=rule, tool=tool, outcome=outcome)
        if identifier is None:
            if not (latest := log.runs(wanted, 1)):
                raise ConfigError(f"{log.name} has no run{' that matches' * (wanted != Filter())}")
            identifier = latest[0]["trace_id"]
        elif wanted != Filter():
            raise ConfigError("Give an id or options that choose a run, but not both.")
        kind, found = log.find(identifier)
    (print_json if as_json else print_trace if kind == "trace" else print_record)(found)


@audit.command()
def stats(
    db: Db = None,
    since: Since = None,
    until: Until = None,
    tenant: Tenant = None,
    principal: Principal = None,
    guard: GuardName = None,
    outcome: Outcome = None,
    as_json: AsJson = False,
) -> None:
    """Failures by tool, violations by rule, drift, latency and tokens. Test traffic is left out."""
    with opened(db) as log:
        found = add_up(
            log,
            filter_of(
                since,
                until,
                real_only=True,
                tenant=tenant,
                principal=principal,
                guard=guard,
                outcome=outcome,
            ),
        )
        found["losses"] = losses_of(log)
    if as_json:
        return print_json(found)
    outcomes, tokens = ", ".join(f"{n} {k}" for k, n in found["outcomes"].items()), found["tokens"]
    print_line(f"Runs: {found['runs']} ({outcomes or 'none'})")
    for row in found["failing_tools"]:
        row["causes"] = ", ".join(f"{n} {cause}" for cause, n in row["causes"].items())
    for row in found["violations"]:
        row["false_alarm_rate"] = f"{row['false_alarm_rate']:.1%}"
    tables = ("failing_tools", "violations", "drift", "latency_ms")
    for rows in filter(None, (found[name] for name in tables)):
        unit = " ms" * (rows is found["latency_ms"])
        headings = [key.replace("_", " ") + unit * (key[0] in "pm") for key in rows[0]]
        print_table(headings, ([("" if v is None else v) for v in row.values()] for row in rows))
    return print_line(
        f"Tokens: {tokens['input']:,} in, {tokens['output']:,} out; per run, median "
        f"{tokens['per_run']['p50']:,} and P99 {tokens['per_run']['p99']:,}"
    )


@audit.command()
def export(
    db: Db = None,
    since: Since = None,
    until: Until = None,
    session: Session = None,
    tenant: Tenant = None,
    principal: Principal = None,
    guard: GuardName = None,
    outcome: Outcome = None,
    output: Output = None,
) -> None:
    """Write each run, step, violation and event as JSON Lines."""
    with opened(db) as log:
        wanted = filter_of(
            since,
            until,
            session=session,
            tenant=tenant,
            principal=principal,
            guard=guard,
            outcome=outcome,
        )
        with _writing(output) as file:
            for record in log.everything(wanted):
                file.write(json.dumps(record) + "\n")
            for loss in losses_of(log):
                file.write(json.dumps({"type": "loss"} | loss) + "\n")


audit.command("import")(import_logs)


@audit.command()
def case(
    trace: Annotated[str, typer.Argument(help="A trace's id, or its first characters.")],
    db: Db = None,
    output: Output = None,
    live_model: Annotated[
        bool, typer.Option("--live-model", help="Leave out the model's replies, to test a prompt.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a suite's case that reproduces a run, with its recorded replies and results."""
    from ruamel.yaml import YAML

    with opened(db) as log:
        made, notes = case_of(log.trace(log.find(trace)[1]["trace_id"]), with_model=not live_model)
        with _writing(output) as file:
            if as_json or (output is not None and output.suffix == ".json"):
                file.write(json.dumps([made], indent=2) + "\n")
            else:
                yaml = YAML()
                yaml.width = 2**20  # a folded line may not read back the same
                yaml.dump([made], file)
    for note in notes:
        print_line(f"note: {note}", stderr=True)


@audit.command("false-alarm")
def false_alarm(
    identifier: Annotated[
        str, typer.Argument(metavar="ID", help="The id of a violation, a step or a trace.")
    ],
    db: Db = None,
    rule: Annotated[str | None, typer.Option(help="Only the violations of this rule.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take the mark off.")] = False,
    by: Annotated[
        str | None, typer.Option(help="Who does it. By default, the user who is logged in.")
    ] = None,
) -> None:
    """Mark violations as false alarms."""
    with opened(db) as log:
        if not (found := len(log.violations(identifier, rule))):
            raise ConfigError(f"{identifier} has no such violation")
        changed = log.mark(identifier, not undo, rule, by or current_user())
    already = f" ({found - changed} already so)" * (changed < found)
    print_line(f"{'Unmarked' if undo else 'Marked'}: {changed}{already}")


def tune(
    db: Db = None,
    since: Since = None,
    until: Until = None,
    tenant: Tenant = None,
    principal: Principal = None,
    guard: GuardName = None,
    outcome: Outcome = None,
    quantile: Annotated[
        float,
        typer.Option(min=0.5, max=1, help="The share of past traffic that a limit is based on."),
    ] = 0.99,
    margin: Annotated[
        float, typer.Option(min=1, max=1000, help="A proposal is the quantile's value times this.")
    ] = 1.5,
    as_json: AsJson = False,
) -> None:
    """Propose time-outs, budgets and size limits from the traffic in an audit log."""
    with opened(db) as log:
        wanted = filter_of(
            since,
            until,
            real_only=True,
            tenant=tenant,
            principal=principal,
            guard=guard,
            outcome=outcome,
        )
        proposals = propose(log, wanted, quantile, margin)
    if as_json:
        return print_json([asdict(each) for each in proposals])
    by_guard = defaultdict(list)
    for each in proposals:
        is_known = each.proposed is not None
        setting = f"{each.option}={each.proposed if is_known else '?'}"
        stopped = f"{each.stopped_share:.1%}" if is_known else f"needs {FEWEST_SAMPLES} samples"
        by_guard[each.guard].append(
            (each.target, setting, stopped, each.samples, each.p50, each.p99, each.max)
        )
    for guard, rows in by_guard.items():
        print_table((guard, "Proposed", "Runs it would stop", "Samples", "P50", "P99", "Max"), rows)
    return None if proposals else print_line("The log has no real traffic to learn from.")


@contextmanager
def _writing(path: Path | None) -> Iterator[IO[Any]]:
    """A file is as private as the log, and none is ever replaced."""
    if path is None:
        yield sys.stdout
        return
    try:
        with open(
            path, "x", encoding="utf-8", opener=lambda p, flags: os.open(p, flags, 0o600)
        ) as file:
            yield file
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
