"""``agentguard replay``."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agentguard.cli.printing import exit_on_bad_input, print_json, print_line, print_table
from agentguard.cli.serve import load_guard
from agentguard.errors import ConfigError
from agentguard.guard import Guard
from agentguard.policy.in_force import PolicyInForce, file_source
from agentguard.recordings import replay_files

_MOST_SHOWN = 30
_REPLAYED = re.compile(
    r"loops|enforce|(tools\..+\.)?budget\.(tokens|model_calls|tool_calls) per run"
    r"|tools\..+\.(disabled|effect|timeout|polls|max_result_chars|claims|generated)"
)


def replay(
    files: Annotated[list[str], typer.Argument(help="JSON or JSON Lines, or an audit log.")],
    tools: Annotated[
        Path | None, typer.Option(help="A file of tool definitions: a list, or lists by name.")
    ] = None,
    guard: Annotated[
        str | None, typer.Option(help="A changed guard to compare, as module:name.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(help="A policy file to try, alone or over --guard.")
    ] = None,
    checks: Annotated[
        bool, typer.Option("--checks", help="Run the guard's before checks too.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every violation as JSON.")] = False,
) -> None:
    """Show what each rule would have done to recorded runs, in any provider's format."""
    with exit_on_bad_input():
        if checks and guard is None:
            raise ConfigError("--checks needs --guard, to name the guard that has the checks")
        judge = Guard("replay") if guard is None else load_guard(guard)
        if policy is not None:
            _put_in_force(judge, policy)
        sources = [each if "://" in each else Path(each) for each in files]
        compare = guard is not None or policy is not None
        report = replay_files(judge, sources, tools, compare=compare, checks=checks)
    if as_json:
        print_json(asdict(report))
        return
    print_line(f"Runs: {report.runs}. Tool calls: {report.tool_calls}. Stopped: {report.stopped}.")
    if report.rules:
        rows = [(row.rule, row.action, row.violations, row.runs) for row in report.rules]
        print_table(("Rule", "Would have", "Times", "In runs"), rows)
    else:
        print_line("No rule would have acted.")
    if report.changes is not None:
        print_line(
            f"Runs that {policy or guard} would have treated differently: {len(report.changes)}"
        )
        for change in report.changes[:_MOST_SHOWN]:
            marked = [f"+ {each}" for each in change["added"]] + [
                f"- {each}" for each in change["removed"]
            ]
            print_line(f"  {change['run'] or change['place']}  {'  '.join(marked)}")
        if len(report.changes) > _MOST_SHOWN:
            print_line("  --json has the rest.")
    if report.without_content:
        print_line(
            f"Runs with no content, in which loops and arguments cannot be judged: "
            f"{report.without_content}."
        )
    elif report.unchecked:
        print_line(
            f"Runs whose tool names and arguments went unchecked: {report.unchecked}. "
            "Their definitions can be given with --tools."
        )


def _put_in_force(guard: Guard, path: Path) -> None:
    """In this process alone, as if it had been published."""
    source = file_source(path)._replace(is_published=True)
    guard._config.settings[PolicyInForce].change(guard._config, source)
    if untried := [name for name in source.policy.stated() if not _REPLAYED.fullmatch(name)]:
        print_line(f"A replay cannot show the effect of: {', '.join(untried)}.", stderr=True)
