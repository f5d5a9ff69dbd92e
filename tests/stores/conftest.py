import math

import pytest

from agentguard.policy.following import Follower


@pytest.fixture(autouse=True)
def _no_reading_of_policies(monkeypatch):
    """These tests count a call's requests, and aim faults at the next one, whoever sends it."""
    monkeypatch.setattr(Follower, "fresh_until", math.inf)
