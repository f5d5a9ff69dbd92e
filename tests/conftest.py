import asyncio
import functools
import threading

import pytest

import agentguard as ag
from agentguard.testing import FakeClock


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def guard(clock):
    return ag.Guard("test", version="v1", clock=clock)


@pytest.fixture
def run(guard):
    with guard.run("session") as run:
        yield run


@pytest.fixture(params=["sync", "async"])
def either(request):
    """Apply a guard's decorator to a function or to its async twin. Both are then called alike."""

    def apply(decorator):
        if request.param == "sync":
            return decorator

        def decorate(function):
            @functools.wraps(function)
            async def twin(*args, **kwargs):
                return function(*args, **kwargs)

            guarded = decorator(twin)
            return lambda *args, **kwargs: asyncio.run(guarded(*args, **kwargs))

        return decorate

    return apply


@pytest.fixture
def hang():
    """Blocks until the test is over."""
    over = threading.Event()
    yield over.wait
    over.set()
