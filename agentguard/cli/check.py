"""``agentguard check`` and ``agentguard init``."""

import asyncio
import json
import logging
import math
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
    from agentguard.gate.planning import StagePlan
    from agentguard.gate.results import Report
    from agentguard.gate.selection import Choice

_STYLES = {"passed": "green", "failed": "bold red", "skipped": "dim"}
_MOST_SHOWN = 20
_INTERRUPTED = 130
_GRACE_SECONDS = 3


class Profile(StrEnum):
    smoke = "smoke"
    regression = "regression"
    full = "full"


def check(
    suite: Annotated[Path, typer.Argument(help="The suite, in YAML or JSON.")] = Path("suite.yaml"),
    profile: Annotated[
        Profile | None,
        typer.Option(
            help="Which stages run: smoke, regression or full.",
            show_default="regression, or that of --failed",
        ),
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", help="Write a JSON report to this file.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write an HTML page to this file.")] = None,
    update_baseline: Annotated[
        bool,
        typer.Option("--update-baseline", help="Accept this run's tool calls as the baseline."),
    ] = False,
    case: Annotated[
        list[str] | None, typer.Option(help="Run only this case: a name, id or glob. Repeatable.")
    ] = None,
    tag: Annotated[
        list[str] | None, typer.Option(help="Run only the cases with this tag. Repeatable.")
    ] = None,
    failed: Annotated[
        Path | None, typer.Option(metavar="REPORT", help="Run a JSON report's failures again.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the requests, and send none.")
    ] = False,
) -> None:
    """Test an agent before release. Exits 1 if a check fails, 2 if the suite or set-up is wrong."""
    with _exiting_even_if_the_agent_hangs(), exit_on_bad_input():
        with needing_extra("cli", "agentguard check"):
            from agentguard.cli.progress import TerminalProgress
            from agentguard.gate.check import check as run_check
            from agentguard.gate.reports.junit import junit_xml
            from agentguard.gate.reports.page import html_page
            from agentguard.gate.selection import Choice, EarlierReport
        earlier = None if failed is None else EarlierReport.read(failed)
        if earlier is not None and not earlier.failed_stages:
            print_line(f"{failed} has no failures, so nothing was run and no report was written")
            raise typer.Exit(0)
        profile = profile or Profile(earlier.profile if earlier else Profile.regression)
        choice = Choice(case or (), tag or (), earlier)
        if dry_run:
            _print_plan(suite, profile, choice, update_baseline)
            raise typer.Exit(0)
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
                choice=choice,
            )
            report = asyncio.run(checking)
        _print_summary(report)
        for path, writer in writers.items():
            try:
                path.write_text(writer(report), "utf-8", "backslashreplace")
            except OSError as error:
                raise ConfigError(f"{path}: {error.strerror}") from None
        raise typer.Exit(report.exit_code)


def init(
    folder: Annotated[Path, typer.Argument(help="The folder to write them in.")] = Path(),
) -> None:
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


def _print_plan(path: Path, profile: str, choice: "Choice", update_baseline: bool) -> None:
    from agentguard.gate.check import load_and_select
    from agentguard.gate.planning import StagePlan, plan

    suite, selection = load_and_select(path, profile, choice, update_baseline=update_baseline)
    stages = plan(suite, profile, selection)
    counts = [stage.requests for stage in stages]
    total = StagePlan(
        "total",
        None if None in counts else sum(filter(None, counts)),
        sum(stage.most for stage in stages),
        sum(stage.judge_calls for stage in stages),
    )
    print_line(f"{'stage':14}{'requests':>10}{'at most':>10}{'judge calls at most':>21}")
    for stage in (*stages, total):
        print_line(_plan_line(stage))
    for note in (*(f"{s.name}: {each}" for s in stages for each in s.remarks), *selection.notes):
        print_line(f"  note: {note}", style="yellow")
    print_line("A request is one message to the agent, which may call its model several times.")
    if total.judge_calls:
        print_line("A judge call is counted once, though a busy judge is asked again.")
    extent = f", {selection.extent}" if selection.is_partial else ""
    print_line(f"{suite.name or path.name}: dry run ({profile}{extent}); nothing was sent")


def _plan_line(stage: "StagePlan") -> str:
    requests = "varies" if stage.requests is None else f"{stage.requests:,}"
    most = "no limit" if math.isinf(stage.most) else f"{stage.most:,}"
    return f"{stage.name:14}{requests:>10}{most:>10}{stage.judge_calls:>21,}"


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
        if len(stage.notes) > _MOST_SHOWN:
            print_line(f"  and {len(stage.notes) - _MOST_SHOWN} more notes", style="yellow")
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
