"""The commands, gathered."""

import typer

from agentguard.cli.approvals import approvals, writes
from agentguard.cli.audit import audit, tune
from agentguard.cli.check import check, init
from agentguard.cli.compare import compare
from agentguard.cli.console import console
from agentguard.cli.controls import breakers, budgets
from agentguard.cli.doctor import doctor
from agentguard.cli.policy import policy, tools
from agentguard.cli.replay import replay
from agentguard.cli.serve import serve

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(check)
app.command()(compare)
app.command()(init)
app.command()(doctor)
app.command()(replay)
app.command()(tune)
app.command()(serve)
app.command()(console)
app.add_typer(audit, name="audit")
app.add_typer(approvals, name="approvals")
app.add_typer(writes, name="writes")
app.add_typer(policy, name="policy")
app.add_typer(tools, name="tools")
app.add_typer(breakers, name="breakers")
app.add_typer(budgets, name="budgets")


@app.callback()
def agentguard() -> None:
    """Keep an LLM agent that works in a demo working in production."""
