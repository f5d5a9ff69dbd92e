"""``agentguard audit`` and ``agentguard tune``."""

import json
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from agentguard.audit.incidents import case_of
from agentguard.audit.reader import AuditLog, Filter, Record, open_log
from agentguard.audit.stats import stats as add_up
from agentguard.audit.tuning import FEWEST_SAMPLES, propose
from agentguard.cli.approvals import AsJson
from agentguard.cli.printing import exit_on_bad_input, print_json, print_line, print_table
from agentguard.cli.traces import local_time, print_record, print_trace
from agentguard.errors import ConfigError

audit = typer.Typer(no_args_is_help=True, help="Read an audit log.")

Db = Annotated[Path, typer.Option(envvar="AGENTGUARD_AUDIT", help="The audit log.")]
Since = Annotated[str | None, typer.Option(help="A date or time, or an age such as 30m, 2h or 7d.")]
Session = Annotated[str | None, typer.Option(help="Only this session.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="A new file, and not stdout.")]
DEFAULT_DB = Path("audit.db")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@audit.command("list")
def list_runs(
    db: Db = DEFAULT_DB,
    since: Since = None,
    until: Since = None,
    session: Session = None,
    rule: Annotated[
        str | None, typer.Option(help="Only runs that broke it; may be a glob.")
    ] = None,
    tool: Annotated[str | None, typer.Option(help="Only runs that called it.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9)] = 50,
    as_json: AsJson = False,
) -> None:
    """Find runs, the latest first."""
    with _opened(db) as log:
        runs = log.runs(Filter(_moment(since), _moment(until), session, rule, tool), limit + 1)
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
def show(
    identifier: Annotated[str, typer.Argument(metavar="ID", help="A trace, or its start; a step.")],
    db: Db = DEFAULT_DB,
    as_json: AsJson = False,
) -> None:
    """Show a trace as a tree, or one step in full."""
    with _opened(db) as log:
        kind, found = log.find(identifier)
    (print_json if as_json else print_trace if kind == "trace" else print_record)(found)


@audit.command()
def stats(
    db: Db = DEFAULT_DB, since: Since = None, until: Since = None, as_json: AsJson = False
) -> None:
    """Violations by rule, drift by field, latency and tokens. Test traffic is left out."""
    with _opened(db) as log:
        found = add_up(log, Filter(_moment(since), _moment(until), real_only=True))
        found["losses"] = _losses(log)
    if as_json:
        return print_json(found)
    outcomes, tokens = ", ".join(f"{n} {k}" for k, n in found["outcomes"].items()), found["tokens"]
    print_line(f"Runs: {found['runs']} ({outcomes or 'none'})")
    for row in found["violations"]:
        row["false_alarm_rate"] = f"{row['false_alarm_rate']:.1%}"
    for rows in filter(None, (found["violations"], found["drift"], found["latency_ms"])):
        unit = " ms" * (rows is found["latency_ms"])
        headings = [key.replace("_", " ") + unit * (key[0] in "pm") for key in rows[0]]
        print_table(headings, ([("" if v is None else v) for v in row.values()] for row in rows))
    return print_line(
        f"Tokens: {tokens['input']:,} in, {tokens['output']:,} out; per run, median "
        f"{tokens['per_run']['p50']:,} and P99 {tokens['per_run']['p99']:,}"
    )


@audit.command()
def export(
    db: Db = DEFAULT_DB,
    since: Since = None,
    until: Since = None,
    session: Session = None,
    output: Output = None,
) -> None:
    """Write each run, step and violation as JSON Lines."""
    with _opened(db) as log, _writing(output) as file:
        for record in log.everything(Filter(_moment(since), _moment(until), session)):
            file.write(json.dumps(record) + "\n")
        for loss in _losses(log):
            file.write(json.dumps({"type": "loss"} | loss) + "\n")


@audit.command()
def case(
    trace: Annotated[str, typer.Argument(help="A trace, or its start.")],
    db: Db = DEFAULT_DB,
    output: Output = None,
    live_model: Annotated[
        bool, typer.Option("--live-model", help="Leave out the model's replies, to test a prompt.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a suite's case that reproduces a run, with its recorded replies and results."""
    from ruamel.yaml import YAML

    with _opened(db) as log:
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
        str, typer.Argument(metavar="ID", help="A violation, a step or a trace.")
    ],
    db: Db = DEFAULT_DB,
    rule: Annotated[str | None, typer.Option(help="Only the violations of this rule.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take the mark off.")] = False,
) -> None:
    """Mark violations as false alarms."""
    with _opened(db) as log:
        if not (count := log.mark(identifier, not undo, rule)):
            raise ConfigError(f"{identifier} has no such violation")
    print_line(f"{'Unmarked' if undo else 'Marked'}: {count}")


def tune(
    db: Db = DEFAULT_DB,
    since: Since = None,
    quantile: Annotated[float, typer.Option(min=0.5, max=1)] = 0.99,
    margin: Annotated[float, typer.Option(min=1, max=1000, help="Times the quantile.")] = 1.5,
    as_json: AsJson = False,
) -> None:
    """Propose time-outs, budgets and size limits from the traffic in an audit log."""
    with _opened(db) as log:
        proposals = propose(log, Filter(_moment(since), real_only=True), quantile, margin)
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
def _opened(db: Path) -> Iterator[AuditLog]:
    with exit_on_bad_input(), open_log(db) as log:
        for loss in _losses(log)[-5:]:
            lost = (
                "records may be missing"
                if loss["records"] is None
                else f"{loss['records']:,} records were lost"
            )
            print_line(
                f"warning: at {local_time(loss['started'])}, {lost}: {loss['cause']}", stderr=True
            )
        yield log


def _losses(log: AuditLog) -> list[Record]:
    import psutil

    return log.losses(psutil.pid_exists)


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


def _moment(text: str | None) -> float | None:
    if text is None:
        return None
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip()):
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{text!r} is no time. Write 2027-03-09, 2027-03-09T10:00, or 2h."
        ) from None
