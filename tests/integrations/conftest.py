import pytest


@pytest.fixture
def seen():
    return []


@pytest.fixture
def refunds():
    return []
