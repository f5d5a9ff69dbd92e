"""``agentguard serve``."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from agentguard.cli.printing import exit_on_bad_input
from agentguard.errors import ConfigError
from agentguard.gate.importing import import_object
from agentguard.guard import Guard
from agentguard.options import needing_extra
from agentguard.values.hosts import is_loopback

_SETTINGS = "AGENTGUARD_SERVE"  # how they reach the workers


def serve(
    guard: Annotated[str, typer.Argument(help="The guard, as module:name.")],
    host: Annotated[
        str, typer.Option(help="The address to listen on. All but loopback need a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port to listen on.")] = 8420,
    token: Annotated[
        str | None, typer.Option(envvar="AGENTGUARD_TOKEN", help="The clients' bearer token.")
    ] = None,
    workers: Annotated[
        int, typer.Option(min=1, help="How many processes. More than one needs a shared store.")
    ] = 1,
    max_body: Annotated[
        int, typer.Option(min=1, help="The largest request, in bytes.")
    ] = 1_000_000,
) -> None:
    """Give verdicts on inputs, replies, tool calls, results and answers, over HTTP."""
    with exit_on_bad_input():
        with needing_extra("cli", "agentguard serve"):
            import uvicorn
        if not (token or is_loopback(host)):
            raise ConfigError(f"Serving on {host} needs a token. Set AGENTGUARD_TOKEN.")
        if workers > 1 and not load_guard(guard)._config.store.shared:
            raise ConfigError("Each worker would have a memory of its own. Give the guard a store.")
        os.environ[_SETTINGS] = json.dumps([guard, token or None, max_body])
        application()  # so that a mistake is reported once, and plainly
    uvicorn.run(
        f"{__name__}:application",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        access_log=False,
    )


def application() -> Any:
    from agentguard.service import create_app

    guard, token, max_body = json.loads(os.environ[_SETTINGS])
    return create_app(load_guard(guard), token=token, max_body=max_body)


def load_guard(path: str) -> Guard:
    guard: Guard = import_object(
        path, Path.cwd(), lambda found: isinstance(found, Guard), "a Guard"
    )
    return guard
