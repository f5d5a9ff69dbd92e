"""The commands, gathered."""

import typer

from agentguard.cli.replay import replay

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(replay)


@app.callback()
def agentguard() -> None:
    """Keep an LLM agent that works in a demo working in production."""
