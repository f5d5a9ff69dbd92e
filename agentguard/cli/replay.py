"""``agentguard replay``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agentguard.cli.printing import exit_on_bad_input, print_json, print_line, print_table
from agentguard.guard import Guard
from agentguard.recordings import replay_files


def replay(
    files: Annotated[list[Path], typer.Argument(help="JSON or JSON Lines, gzipped or not.")],
    tools: Annotated[
        Path | None, typer.Option(help="Tool definitions: a list, or lists by name.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every violation as JSON.")] = False,
) -> None:
    """Show what each rule would have done to recorded runs in OpenAI's chat format."""
    with exit_on_bad_input():
        report = replay_files(Guard("replay"), files, tools)
    if as_json:
        print_json(asdict(report))
        return
    print_line(f"Runs: {report.runs}. Tool calls: {report.tool_calls}. Stopped: {report.stopped}.")
    if report.rules:
        rows = [(row.rule, row.action, row.violations, row.runs) for row in report.rules]
        print_table(("Rule", "Would have", "Times", "In runs"), rows)
    else:
        print_line("No rule would have acted.")
    if report.unchecked:
        print_line(
            f"Runs whose tool names and arguments went unchecked: {report.unchecked}. "
            "Their definitions can be given with --tools."
        )
