"""What every command has in common. Some pairs of typer and click break just this."""

import pytest
import typer.main
from typer.testing import CliRunner

from agentguard.cli.app import app


def commands(command, *words):
    yield words
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, *words, name)


@pytest.mark.parametrize("words", list(commands(typer.main.get_command(app))), ids=" ".join)
def test_each_command_has_help(words):
    done = CliRunner().invoke(app, [*words, "--help"], catch_exceptions=False)
    assert (done.exit_code, "Usage:" in done.output) == (0, True)


@pytest.mark.parametrize("words", ["audit case", "serve", "replay", "approvals list"])
def test_what_is_required_and_left_out_is_asked_for(words):
    done = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert (done.exit_code, "Missing" in done.output) == (2, True)
