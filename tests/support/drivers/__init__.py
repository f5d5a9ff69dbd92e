"""One module for each framework, which builds an agent in the way that its users would.

Each has ``MODES``, ``IMPOSSIBLE`` (a scenario's name, and why the framework rules it out) and::

    class Agent:
        def __init__(self, guard, url, tools, mode, **options): ...  # guard=None: no adapter
        async def ask(self, message, session=None) -> Outcome: ...
        async def resume(self, outcome, approve) -> Outcome: ...

``IMPOSSIBLE_IN``, where there is one, gives the same for single modes.
"""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import pytest
from packaging.version import Version


@dataclass
class Outcome:
    answer: str | None = None
    waiting: Any = None
    """What ``resume`` needs, if the run paused for approval."""


def since(package, release, reason):
    """Marks a test of something that older releases of a framework do not do, guarded or not."""
    return pytest.mark.skipif(Version(version(package)) < Version(release), reason=reason)
