"""The options that the audit commands share, and opening the log that they name."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated

import typer

from agentguard.audit.outcomes import RUN_OUTCOMES
from agentguard.audit.reader import AuditLog, Filter, Record, open_log
from agentguard.cli.printing import exit_on_bad_input, print_line
from agentguard.cli.traces import local_time
from agentguard.errors import ConfigError

# A list, so that a second --db is seen. The variable is read below, since typer would split it.
Db = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LOG",
        help="The audit log: a file or a postgresql:// URL. "
        "By default AGENTGUARD_AUDIT, or else audit.db.",
    ),
]
Since = Annotated[str | None, typer.Option(help="From this date, time or age, such as 2h or 7d.")]
Until = Annotated[str | None, typer.Option(help="Up to this date, time or age, such as 30m.")]
Session = Annotated[str | None, typer.Option(help="Only this session.")]
Rule = Annotated[str | None, typer.Option(help="Only runs that broke this rule; may be a glob.")]
Tool = Annotated[str | None, typer.Option(help="Only this tool; may be a glob.")]
Tenant = Annotated[str | None, typer.Option(help="Only this tenant.")]
Principal = Annotated[str | None, typer.Option(help="Only this principal, by its id.")]
GuardName = Annotated[str | None, typer.Option(help="Only the guard of this name.")]
Outcome = Annotated[
    str | None, typer.Option(help=f"Only runs with this outcome: {', '.join(RUN_OUTCOMES)}.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, max=10**9, help="The most rows to show.")]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def location_of(db: list[str] | None) -> str:
    if len({*(db or ())}) > 1:
        raise ConfigError(
            "--db names one log. To see several together, bring them into one first: "
            "agentguard audit import a.db b.db --db all.db"
        )
    return db[0] if db else os.environ.get("AGENTGUARD_AUDIT") or "audit.db"


def filter_of(
    since: str | None, until: str | None, *, real_only: bool = False, **names: str | None
) -> Filter:
    return Filter(_moment(since), _moment(until), real_only=real_only, **names)


@contextmanager
def opened(db: list[str] | None) -> Iterator[AuditLog]:
    """Warns of what the log is known to lack."""
    with exit_on_bad_input(), open_log(location_of(db)) as log:
        for loss in losses_of(log)[-5:]:
            lost = (
                "records may be missing"
                if loss["records"] is None
                else f"{loss['records']:,} records were lost"
            )
            print_line(
                f"warning: at {local_time(loss['started'])}, {lost}: {loss['cause']}", stderr=True
            )
        yield log


def losses_of(log: AuditLog) -> list[Record]:
    import psutil

    return log.losses(psutil.pid_exists)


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
