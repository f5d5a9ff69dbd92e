"""Fixtures for pytest, which finds them once agentguard is installed."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from agentguard import Guard, Run
from agentguard.testing import ScriptedServer, Trial


@pytest.fixture
def trial() -> Iterator[Trial]:
    """Records the test's guarded calls in ``trajectory``, in test mode, and takes ``inject``."""
    with Trial() as trial:
        yield trial
    trial.abandon()


@pytest.fixture
def guard_run(guard: Guard) -> Iterator[Run]:
    """A fresh run, in a fresh session, of the guard that your own ``guard`` fixture gives."""
    with guard.run(f"_test_{os.urandom(8).hex()}") as run:
        yield run


@pytest.fixture
def scripted_model() -> Iterator[Callable[..., ScriptedServer]]:
    """Starts a ``ScriptedServer`` with the given script, and stops it after the test."""
    with ExitStack() as servers:

        def start(script: Any, **options: Any) -> ScriptedServer:
            return servers.enter_context(ScriptedServer(script, **options))

        yield start
