"""``agentguard doctor``."""

from dataclasses import asdict
from typing import Annotated

import typer

from agentguard.cli.printing import exit_on_bad_input, print_json, print_line
from agentguard.cli.serve import load_guard


def doctor(
    guard: Annotated[str, typer.Argument(help="The guard, as module:name.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Show which protections are in force, and exit with 1 if the set-up has a fault."""
    with exit_on_bad_input():
        coverage = load_guard(guard).coverage()
    if as_json:
        print_json(asdict(coverage))
    else:
        for line in str(coverage).split("\n"):
            print_line(line)
    raise typer.Exit(1 if coverage.findings else 0)
