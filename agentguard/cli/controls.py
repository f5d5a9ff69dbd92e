"""``agentguard breakers`` and ``agentguard budgets``."""

import typer

breakers = typer.Typer(no_args_is_help=True, help="See and reset the circuit breakers.")
budgets = typer.Typer(no_args_is_help=True, help="See and reset what has been spent of budgets.")
