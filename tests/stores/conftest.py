import pytest


@pytest.fixture(autouse=True)
def _only_calls_use_the_store(no_reading_of_policies):
    """These tests count a call's requests, and aim faults at the next one, whoever sends it."""
