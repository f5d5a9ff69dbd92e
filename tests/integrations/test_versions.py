"""A framework that is missing, too old or rearranged is a clear error."""

import ast
import importlib
import re
import sys
import tomllib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pytest
from helpers import raised

import agentguard as ag
from agentguard.integrations import needing_framework, require_internals

ROOT = Path(__file__).parents[2]
ADAPTERS = ROOT / "agentguard/integrations"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
MODULES = {
    "langchain": "langchain",
    "autogen": "autogen_agentchat",
    "ag2": "ag2",
    "openai_agents": "agents",
    "pydantic_ai": "pydantic_ai",
    "mcp": "mcp",
    "crewai": "crewai",
    "smolagents": "smolagents",
}
EACH = pytest.mark.parametrize("adapter", MODULES)


def nodes_of(source):
    return list(ast.walk(ast.parse(source.read_text("utf-8"))))


def declared_by(adapter):
    """The extra and the requirements that the adapter's own check names."""
    calls = (n for n in nodes_of(ADAPTERS / adapter / "__init__.py") if isinstance(n, ast.Call))
    (call,) = (each for each in calls if ast.unparse(each.func) == "needing_framework")
    extra, _, *requirements = map(ast.literal_eval, call.args)
    return extra, requirements


@pytest.fixture
def installed(monkeypatch):
    """Sets the version that every package is said to have."""

    def install(number):
        def version(package):
            if number is None:
                raise metadata.PackageNotFoundError(package)
            return number

        monkeypatch.setattr(metadata, "version", version)

    return install


@pytest.fixture
def import_afresh(monkeypatch):
    def load(adapter, without=None):
        name = f"agentguard.integrations.{adapter}"
        for loaded in list(sys.modules):
            if f"{loaded}.".startswith(f"{name}."):
                monkeypatch.delitem(sys.modules, loaded)
            elif loaded.partition(".")[0] == without:
                monkeypatch.setitem(sys.modules, loaded, None)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(ROOT)] if without else sys.path)
            return importlib.import_module(name)

    return load


@EACH
def test_an_adapters_bound_is_that_of_its_extra_and_of_the_docs(adapter):
    extra, requirements = declared_by(adapter)
    assert PROJECT["optional-dependencies"][extra] == requirements
    oldest = requirements[0].partition(">=")[2]
    page = (ROOT / "docs/reference/frameworks/index.md").read_text("utf-8")
    assert re.search(rf"\({adapter}\.md\) \| {re.escape(oldest)}[ ,]", page)


@EACH
@pytest.mark.parametrize("version", [None, "0.1.0"], ids=["missing", "too old"])
def test_the_error_names_the_version_and_the_command(adapter, version, installed, import_afresh):
    extra, requirements = declared_by(adapter)
    package, oldest = requirements[0].split(">=")
    installed(version)
    error = raised(ImportError, import_afresh, adapter, without=MODULES[adapter])
    assert isinstance(error, ag.ConfigError)
    facts = f"{package} {oldest} or later", version or "not installed", f'pip install ".[{extra}]"'
    assert [fact for fact in facts if fact not in str(error)] == []


@pytest.mark.parametrize(
    ("version", "passes"),
    [
        *[(each, True) for each in ("2.4", "2.4.0", "2.10", "3.0b1", "2.4.0rc1", "2.4+x", None)],
        *[(each, False) for each in ("2.3.99", "2", "1.30.0", "2.3.post5")],
    ],
)
def test_versions_are_compared_as_numbers(installed, version, passes):
    installed(version)
    reached = []

    def start():
        with needing_framework("mcp", "The adapter", "mcp>=2.4"):
            reached.append(True)

    start() if passes else raised(ag.ConfigError, start)
    assert bool(reached) == passes


def test_a_second_requirement_that_is_too_old_is_named(installed):
    def start():
        with needing_framework("langchain", "The adapter", "first>=1", "second>=3"):
            raise AssertionError

    installed("2.0")
    assert "second 3 or later, and 2.0 is installed" in str(raised(ImportError, start))


def test_a_name_that_a_later_release_dropped_is_no_raw_import_error(installed):
    def start():
        with needing_framework("mcp", "The adapter", "mcp>=2.4"):
            from json import Client  # noqa: F401

    installed("9.0")
    said = str(raised(ag.ConfigError, start))
    assert all(
        fact in said
        for fact in ("9.0 is installed", "'Client'", "docs/reference/frameworks/index.md")
    )


@dataclass
class Base:
    _field: int

    def _method(self):
        self._set = self._only_read


class Derived(Base):
    pass


def test_a_class_has_its_methods_its_fields_and_what_it_sets():
    require_internals("pydantic", Derived, "_field", "_method", "_set")
    said = str(raised(ag.ConfigError, require_internals, "pydantic", Derived, "_only_read"))
    assert f"pydantic {metadata.version('pydantic')} has no Derived._only_read" in said


def make(adapter, guard):
    module = importlib.import_module(f"agentguard.integrations.{adapter}")
    if adapter == "langchain":
        return importlib.reload(module)
    if adapter == "mcp":
        return module.guard_server(guard, importlib.import_module("mcp.server").MCPServer("shop"))
    if adapter in ("autogen", "crewai"):  # which check before they look at the agent
        return (module.protect if adapter == "autogen" else module.guard_agent)(guard, None)
    return getattr(module, module.__all__[0])(guard)


MOVED = [
    ("langchain", "langgraph._internal._constants.CONFIG_KEY_RESUMING", "__pregel_resuming"),
    ("langchain", "langgraph.prebuilt.ToolNode.__init__", "wrap_tool_call"),
    ("autogen", "autogen_agentchat.agents.AssistantAgent._execute_tool_call", "_execute_tool_call"),
    ("autogen", "autogen_core.tools.FunctionTool.__init__", "_func"),
    ("ag2", "ag2.agent._build_subtask_toolkit", "_build_subtask_toolkit"),
    ("openai_agents", "agents.OpenAIChatCompletionsModel._fetch_response", "_fetch_response"),
    ("pydantic_ai", "pydantic_ai._agent_graph._GraphOutputSubmitter.ctx", "Submitter.ctx"),
    ("pydantic_ai", "pydantic_ai.toolsets.combined._CombinedToolsetTool", "_CombinedToolsetTool"),
    ("mcp", "mcp.server.session.ServerSession.__init__", "_connection"),
    ("crewai", "crewai.Agent._finalize_task_execution", "_finalize_task_execution"),
    ("crewai", "crewai.llms.base_llm.BaseLLM._track_token_usage_internal", "_track_token_usage"),
]


def pytest_generate_tests(metafunc):
    if "removed" in metafunc.fixturenames:
        cases = [case for case in MOVED if case[0] in metafunc.config.frameworks]
        metafunc.parametrize(("adapter", "removed", "named"), cases)


def test_a_private_part_that_has_moved_is_an_error_at_once(
    guard, monkeypatch, adapter, removed, named
):
    importlib.import_module(f"agentguard.integrations.{adapter}")
    monkeypatch.delattr(removed)
    said = str(raised(ag.ConfigError, make, adapter, guard))
    assert (named in said, "docs/reference/frameworks/index.md" in said) == (True, True)


@pytest.mark.parametrize("adapter", [name for name in MODULES if name != "langchain"])
def test_only_one_module_of_an_adapter_names_what_is_private_to_its_framework(adapter):
    trees = {s.name: nodes_of(s) for s in (ADAPTERS / adapter).glob("*.py")}
    del trees["internals.py"]
    own, used = set(), set()
    for node in (node for tree in trees.values() for node in tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            own.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_set = isinstance(node.ctx, ast.Store) and ast.unparse(node.value).startswith("self")
            (own if is_set else used).add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            used.update(node.module.split("."), (each.name for each in node.names))
    assert {name for name in used - own if re.match("_(?!agentguard)[a-z]", name)} == set()
