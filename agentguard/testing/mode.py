"""Test mode: the executor under which only reads really run."""

from agentguard.engine.executor import Executor

SOURCE = "validation"
"""The ``source`` of test traffic, in spans and logs."""


class InTestMode(Executor):
    source = SOURCE
    runs_writes = False
