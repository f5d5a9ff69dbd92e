"""The ``agentguard`` command: argument parsing and printing, nothing else."""

import io
import sys

from agentguard.options import missing_extra


def main() -> None:
    try:
        from agentguard.cli.app import app
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("typer", "rich"):
            raise
        print(missing_extra("cli", "The agentguard command"), file=sys.stderr)
        sys.exit(2)
    if isinstance(sys.stdout, io.TextIOWrapper):  # or Chinese would crash an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="agentguard")
