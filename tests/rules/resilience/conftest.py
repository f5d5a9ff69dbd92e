import pytest

import agentguard as ag


@pytest.fixture
def guard(clock):
    """These tests repeat one call, which is not meant as a loop."""
    return ag.Guard("test", clock=clock, loops=False)
