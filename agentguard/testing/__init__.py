"""Pieces for testing an agent: a scripted model, a clock that obeys, trajectories and faults."""

from agentguard.testing.asgi import TrialMiddleware
from agentguard.testing.chaos import Chaos
from agentguard.testing.clock import FakeClock
from agentguard.testing.recording import Recording
from agentguard.testing.script import Fault, Say
from agentguard.testing.server import ScriptedServer
from agentguard.testing.stores import StoreConformance
from agentguard.testing.trajectory import Trajectory
from agentguard.testing.trial import Trial

__all__ = [
    "Chaos",
    "FakeClock",
    "Fault",
    "Recording",
    "Say",
    "ScriptedServer",
    "StoreConformance",
    "Trajectory",
    "Trial",
    "TrialMiddleware",
]
