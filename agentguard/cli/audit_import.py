"""``agentguard audit import``."""

import time
from collections.abc import Iterator, Mapping
from typing import Annotated

import typer

from agentguard.audit.importing import Imported, import_log
from agentguard.audit.settings import Audit
from agentguard.cli.audit_options import AsJson, Db, location_of
from agentguard.cli.printing import exit_on_bad_input, print_json, print_line
from agentguard.errors import ConfigError


def import_logs(
    files: Annotated[list[str], typer.Argument(help="The logs to copy, which stay as they are.")],
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Copy hosts' logs into the one that --db names. Doing it again adds only what is new."""
    with exit_on_bad_input():
        target = location_of(db)
    reports, has_failed = [], False
    for file in files:
        try:
            reports.append(report := import_log(file, target))
        except ConfigError as error:
            print_line(f"error: {error}", stderr=True)
            has_failed = True
            continue
        if not as_json:
            changes = (
                f"{report.updated.total():,} updated, {report.present.total():,} already there"
            )
            print_line(f"{report.source}: added {_counted(report.added)}; {changes}")
        for warning in _import_warnings(report):
            print_line(f"warning: {report.source}: {warning}", stderr=True)
    if as_json:
        print_json([vars(each) for each in reports])
    raise typer.Exit(2 if has_failed else int(any(each.conflicting for each in reports)))


def _import_warnings(report: Imported) -> Iterator[str]:
    if report.conflicting:
        yield f"not copied, since the log has others of the same id: {_counted(report.conflicting)}"
    if report.altered:
        yield f"{report.altered:,} records had a NUL character replaced or a long name shortened"
    if report.is_live:
        yield "a process was still writing to it. Import it again once that has stopped."
    days = Audit("audit.db").max_days
    if report.oldest is not None and time.time() - report.oldest > days * 86_400:
        yield f"workers will delete its records of over {days} days, unless max_days is raised"


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{table} {count:,}" for table, count in counts.items()) or "nothing"
