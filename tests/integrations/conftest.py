import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--one-mode",
        action="store_true",
        help="Run the conformance suite in one mode for each framework, streamed if it can be.",
    )


@pytest.fixture
def seen():
    return []


@pytest.fixture
def refunds():
    return []
