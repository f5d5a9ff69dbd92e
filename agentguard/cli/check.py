"""``agentguard check`` and ``agentguard init``."""

import asyncio
import json
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentguard.cli.printing import exit_on_bad_input, print_line
from agentguard.errors import ConfigError
from agentguard.options import needing_extra

if TYPE_CHECKING:
    from agentguard.gate.results import Report

_STYLES = {"passed": "green", "failed": "bold red", "skipped": "dim"}
_MOST_SHOWN = 20
_INTERRUPTED = 130
_GRACE_SECONDS = 3


class Profile(StrEnum):
    smoke = "smoke"
    regression = "regression"
    full = "full"


def check(
    suite: Annotated[Path, typer.Argument(help="A YAML or JSON file.")] = Path("suite.yaml"),
    profile: Annotated[Profile, typer.Option(help="Which stages run.")] = Profile.regression,
    json_file: Annotated[Path | None, typer.Option("--json", help="Write a JSON report.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write one HTML page.")] = None,
    update_baseline: Annotated[
        bool, typer.Option("--update-baseline", help="Accept the trajectories as they are now.")
    ] = False,
) -> None:
    """Test an agent before release. Exits 1 if a check fails, 2 if the suite or set-up is wrong."""
    with _exiting_even_if_the_agent_hangs(), exit_on_bad_input():
        with needing_extra("cli", "agentguard check"):
            from agentguard.cli.progress import TerminalProgress
            from agentguard.gate.check import check as run_check
            from agentguard.gate.reports.junit import junit_xml
            from agentguard.gate.reports.page import html_page
        # Made absolute and tried now: the agent may change folder, and the run may take an hour.
        writers = {
            _writable(path, suite): writer
            for path, writer in ((json_file, _json), (junit, junit_xml), (html, html_page))
            if path is not None
        }
        logging.getLogger("agentguard").disabled = True  # the violations are in the report
        with TerminalProgress() as progress:
            checking = run_check(
                suite,
                profile,
                update_baseline=update_baseline,
                progress=progress,
                stay_in_test_mode=True,
            )
            report = asyncio.run(checking)
        _print_summary(report)
        for path, writer in writers.items():
            try:
                path.write_text(writer(report), "utf-8", "backslashreplace")
            except OSError as error:
                raise ConfigError(f"{path}: {error.strerror}") from None
        raise typer.Exit(report.exit_code)


def init(folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path()) -> None:
    """Write a suite that works, with a small agent to replace by your own."""
    from agentguard.gate.starter import write_starter

    with exit_on_bad_input():
        written = write_starter(folder)
    for path in written:
        print_line(f"Wrote {path}")
    print_line(f"Next: agentguard check {written[0]}")


def _json(report: "Report") -> str:
    return json.dumps(report.as_data(), indent=2, ensure_ascii=False) + "\n"


def _writable(path: Path, suite: Path) -> Path:
    if path.resolve() == suite.resolve() or path.is_dir():
        raise ConfigError(f"{path}: a report needs a file of its own")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    return path.absolute()


def _print_summary(report: "Report") -> None:
    for stage in report.stages:
        print_line(f"{stage.status:8}{stage.name:14}{stage.summary}", style=_STYLES[stage.status])
        for found in stage.failures[:_MOST_SHOWN]:
            print_line(f"  - {f'{found.case}: ' if found.case else ''}{found.cause}")
            if found.session_id is not None:
                print_line(f"    session {found.session_id}, trace {found.trace_id}", style="dim")
        if len(stage.failures) > _MOST_SHOWN:
            print_line(f"  and {len(stage.failures) - _MOST_SHOWN} more failures")
        for note in stage.notes[:_MOST_SHOWN]:
            print_line(f"  note: {note}", style="yellow")
    print_line(f"{report.suite}: {report.status} ({report.profile})", style=_STYLES[report.status])


@contextmanager
def _exiting_even_if_the_agent_hangs() -> Iterator[None]:
    """Python waits at exit for any thread that the agent left running."""
    code = 2
    try:
        yield
    except typer.Exit as ending:
        code = ending.exit_code
        raise
    except KeyboardInterrupt:
        print_line("interrupted: no report was written", stderr=True)
        raise typer.Exit(code := _INTERRUPTED) from None
    finally:
        sys.stdout.flush()
        last_resort = threading.Timer(_GRACE_SECONDS, os._exit, [code])
        last_resort.daemon = True
        last_resort.start()
