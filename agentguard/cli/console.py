"""``agentguard console``."""

import logging
import os
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from agentguard.cli.printing import exit_on_bad_input, print_line
from agentguard.errors import ConfigError
from agentguard.options import needing_extra
from agentguard.stores.urls import open_store


def console(
    store: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The guard's store. By default, AGENTGUARD_STORE."),
    ] = None,
    db: Annotated[
        str | None,
        typer.Option(metavar="FILE_OR_URL", help="The audit log. By default, AGENTGUARD_AUDIT."),
    ] = None,
    guard: Annotated[str | None, typer.Option(metavar="NAME", help="Only this guard.")] = None,
    host: Annotated[
        str,
        typer.Option(
            help="The address to listen on. All but loopback need AGENTGUARD_CONSOLE_TOKEN."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65_535, help="The port to listen on; 0 takes a free one.")
    ] = 8421,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name by which it is reached, such as a proxy's."),
    ] = None,
    demo: Annotated[
        bool, typer.Option("--demo", help="Run a demo agent, and show that instead.")
    ] = False,
) -> None:
    """Serve a web application for runs, approvals and controls."""
    with ExitStack() as stack:
        # Uvicorn raises the signal again after it stops, which would leave the demo's files behind.
        usual = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        stack.callback(signal.signal, signal.SIGTERM, usual)
        with exit_on_bad_input():
            with needing_extra("cli", "agentguard console"):
                import uvicorn

                from agentguard.console.access import READ_TOKEN_VARIABLE, TOKEN_VARIABLE, Access
                from agentguard.console.app import create_console
                from agentguard.console.sources import Sources
            access = Access(
                host=host,
                allowed_hosts=allow_host or (),
                # Not options, which anyone on the machine could read in the list of processes.
                token=os.environ.get(TOKEN_VARIABLE),
                read_token=os.environ.get(READ_TOKEN_VARIABLE),
            )
            if demo and (store or db or guard):
                raise ConfigError("The demo has its own data. Leave out --store, --db and --guard.")
            store = store or os.environ.get("AGENTGUARD_STORE")
            db = db or os.environ.get("AGENTGUARD_AUDIT")
            if not (demo or store or db):
                raise ConfigError("Name a --store, a --db or both. To look around, try --demo.")
            listener = stack.enter_context(_listen(host, port))
            if demo:
                store, db = _start_demo(stack)
            sources = Sources(open_store(store) if store else None, db, guard or None, is_demo=demo)
        name = f"[{host}]" if ":" in host else host
        print_line(
            f"The console is at http://{name}:{listener.getsockname()[1]}/ (Ctrl+C stops it)"
        )
        config = uvicorn.Config(
            create_console(sources, access),
            access_log=False,
            log_level="warning",
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    """First of all, so that a port in use is reported at once, and plainly."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _start_demo(stack: ExitStack) -> tuple[str, str]:
    from agentguard.console.demo.shop import Shop

    print_line("Running a week of the demo agent's conversations…")
    logging.getLogger("agentguard").setLevel(logging.CRITICAL)  # its faults are on purpose
    folder = tempfile.TemporaryDirectory(prefix="agentguard-demo-", ignore_cleanup_errors=True)
    shop = Shop(Path(stack.enter_context(folder)))
    shop.fill()
    stack.enter_context(shop.working())
    return shop.store, shop.db
