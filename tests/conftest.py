import asyncio
import functools
import gc
import importlib.util
import inspect
import json
import math
import os
import sys
import tempfile
import textwrap
import threading

import pytest
from postgres import postgres_server
from redis_server import RedisServer

import agentguard as ag
from agentguard.policy.following import Follower
from agentguard.testing import FakeClock

pytest_plugins = ["wording"]


@pytest.fixture(autouse=True)
def _heavy_tests_go_unmeasured(request):
    """Measuring would double their time."""
    measuring = None
    if "coverage" in sys.modules and request.node.get_closest_marker("heavy"):
        measuring = sys.modules["coverage"].Coverage.current()
    if measuring is None:
        yield
        return
    measuring.stop()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("COVERAGE_PROCESS_START", raising=False)
        yield
    measuring.start()


@pytest.fixture(autouse=True)
def _guards_stop_following(monkeypatch):
    """Until it is collected, an earlier test's guard would go on using the shared Redis."""
    started, catch_up = set(), Follower.catch_up

    def noting(follower, **options):
        started.add(follower)
        return catch_up(follower, **options)

    monkeypatch.setattr(Follower, "catch_up", noting)
    yield
    for follower in started:
        follower._config = lambda: None


@pytest.fixture
def no_reading_of_policies(monkeypatch):
    monkeypatch.setattr(Follower, "fresh_until", math.inf)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def guard(clock):
    return ag.Guard("test", version="v1", clock=clock)


@pytest.fixture
def make(clock):
    """Makes a guard with the given options, a store in memory and no loop rules."""
    return lambda **options: ag.Guard(store="memory", clock=clock, loops=False, **options)


@pytest.fixture
def run(guard):
    with guard.run("session") as run:
        yield run


@pytest.fixture(params=["sync", "async"])
def either(request):
    """Apply a guard's decorator to a function or to its async twin. Both are then called alike."""

    def apply(decorator):
        if request.param == "sync":
            return decorator

        def decorate(function):
            @functools.wraps(function)
            async def twin(*args, **kwargs):
                return function(*args, **kwargs)

            guarded = decorator(twin)
            return lambda *args, **kwargs: asyncio.run(guarded(*args, **kwargs))

        return decorate

    return apply


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def own_redis(tmp_path):
    """A server that the test may stop."""
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def shared_postgres():
    """A test that stops or pauses it must leave it running."""
    with postgres_server() as server:
        yield server


@pytest.fixture
def postgres_url(shared_postgres):
    """An empty database of the test's own."""
    return shared_postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def audit_location(request, tmp_path):
    """Where a new audit log can go, in each database."""
    if request.param == "sqlite":
        return str(tmp_path / "audit.db")
    return request.getfixturevalue("postgres_url")


def _store_url(request):
    if request.param == "sqlite":
        return f"sqlite:///{request.getfixturevalue('tmp_path')}/guard.db"
    if request.param == "redis":
        return request.getfixturevalue("shared_redis").emptied()
    return "memory"


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request):
    return _store_url(request)


@pytest.fixture(params=["sqlite", "redis"])
def shared_store(request):
    return _store_url(request)


@pytest.fixture
def serve(scripted_model):
    """Starts a model that says the given lines."""
    return lambda *lines: scripted_model(lines)


@pytest.fixture
def hang():
    """Blocks until the test is over."""
    over = threading.Event()
    yield over.wait
    over.set()


FRAMEWORKS = {
    "langchain": "langchain",
    "autogen": "autogen_agentchat",
    "ag2": "ag2",
    "openai_agents": "agents",
    "pydantic_ai": "pydantic_ai",
    "mcp": "mcp.server.mcpserver",
    "crewai": "crewai",
    "smolagents": "smolagents",
}
SDKS = {
    "openai": "openai",
    "responses": "openai",
    "anthropic": "anthropic",
    "gemini": "google.genai",
    "bedrock": "botocore",
    "ollama": "ollama",
    "mistral": "mistralai",
    "cohere": "cohere",
    "langchain": "langchain_openai",
}

os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "MISTRAL_SDK_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MSWEA_SILENT_STARTUP": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
}


def pytest_addoption(parser):
    parser.addoption(
        "--frameworks",
        help="The adapters to test, with commas between. By default, each that is installed.",
    )
    parser.addoption(
        "--sdks",
        help="The providers' clients to test, with commas between, or all. By default, each that "
        "is installed.",
    )


def pytest_configure(config):
    # CrewAI keeps its tasks' outputs in one file for each user, which two releases cannot share.
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ["CREWAI_STORAGE_DIR"] = folder.name
    config.frameworks = _chosen(config.getoption("frameworks"), FRAMEWORKS)
    config.sdks = _chosen(config.getoption("sdks"), SDKS)


def _chosen(named, modules):
    if named:
        return list(modules) if named == "all" else named.split(",")
    return [name for name, module in modules.items() if _is_installed(module)]


def _is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def pytest_ignore_collect(collection_path, config):
    framework = collection_path.stem.removeprefix("test_").removesuffix("_graphs")
    return True if framework in FRAMEWORKS and framework not in config.frameworks else None


def pytest_collection_finish():
    # Many tests, and the gate, run the collector. It need not go through every import each time.
    gc.collect()
    gc.freeze()


def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    asyncio.run(
        test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
    )
    return True


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """Runs a suite in this process against the agent whose source is given. Gives its stages."""
    from agentguard.gate.check import check

    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(source, suite, profile="regression", **options):
        sys.modules.pop("agent", None)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        (tmp_path / "agent.py").write_text(textwrap.dedent(source), "utf-8")
        quick = {"target": "agent:answer", "drift": {"repeats": 1}, "load": {"requests": 1}}
        (tmp_path / "suite.json").write_text(json.dumps(quick | suite), "utf-8")
        run.report = asyncio.run(check(tmp_path / "suite.json", profile, **options))
        run.agent = sys.modules.get("agent")
        return {stage["name"]: stage for stage in run.report.as_data()["stages"]}

    yield run
    sys.modules.pop("agent", None)
