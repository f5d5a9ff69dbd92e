"""Pieces for testing an agent: a model that follows a script, and a clock that obeys."""

from agentguard.testing.clock import FakeClock
from agentguard.testing.script import Fault, Say
from agentguard.testing.server import ScriptedServer

__all__ = ["FakeClock", "Fault", "Say", "ScriptedServer"]
