"""Ready-made checks, and helpers for writing your own."""

from agentguard.checks.wrappers import fail_open

__all__ = ["fail_open"]
