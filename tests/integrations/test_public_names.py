"""The built-in adapters use nothing that a user's adapter cannot."""

import ast
import importlib
import inspect
import typing
from pathlib import Path

import pytest
from helpers import run_python

import agentguard as ag
from agentguard import integrations

ROOT = Path(integrations.__file__).parent
SOURCES = sorted(ROOT.glob("*/*.py"))
PUBLIC_MODULES = ("agentguard", "agentguard.checks", "agentguard.stores", "agentguard.integrations")
FRAMEWORKS = {
    "ag2",
    "agents",
    "autogen_core",
    "crewai",
    "langchain_core",
    "mcp",
    "pydantic_ai",
    "smolagents",
}


def name_of(source):
    return source.relative_to(ROOT).as_posix()


def nodes_of(source):
    return ast.walk(ast.parse(source.read_text("utf-8")))


def private_imports(source):
    own = f"agentguard.integrations.{source.parent.name}."
    for node in nodes_of(source):
        if isinstance(node, ast.Import):  # a whole module gives the way to any of its names
            yield from (each.name for each in node.names if each.name.startswith("agentguard"))
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            if module.startswith(("agentguard", ".")) and not f"{module}.".startswith(own):
                public = importlib.import_module(module).__all__ if module in PUBLIC_MODULES else ()
                yield from (f"{module}.{e.name}" for e in node.names if e.name not in public)


def private_attributes(source):
    """A guard, an adapter, a request, a run and a call are told by the name that holds them."""
    for node in nodes_of(source):
        if isinstance(node, ast.Attribute):
            holder = ast.unparse(node.value).rpartition(".")[2].lstrip("_").lower()
            is_ours = holder in ("guard", "adapter", "request", "run", "attempt")
            if (is_ours and node.attr.startswith("_")) or (holder, node.attr) == ("run", "config"):
                yield ast.unparse(node)
        elif isinstance(node, ast.Constant) and str(node.value).startswith("__agentguard"):
            yield node.value


def test_the_built_in_adapters_use_only_public_names():
    assert len({source.parent for source in SOURCES}) == len(FRAMEWORKS)
    found = {name_of(s): [*private_imports(s), *private_attributes(s)] for s in SOURCES}
    assert {source: names for source, names in found.items() if names} == {}


def test_a_private_name_would_be_noticed(tmp_path):
    (source := tmp_path / "adapter.py").write_text(
        "import agentguard.engine\n"
        "from agentguard import Guard, engine\n"
        "from agentguard.engine.call import CALL\n"
        "self._guard._config, run.config\n"
    )
    imported = ["agentguard.engine", "agentguard.engine", "agentguard.engine.call.CALL"]
    assert list(private_imports(source)) == imported
    assert list(private_attributes(source)) == ["self._guard._config", "run.config"]


def test_no_name_goes_public_by_accident():
    members = inspect.getmembers(integrations)
    exposed = {n for n, v in members if not n.startswith("_") and not inspect.ismodule(v)}
    assert exposed == set(integrations.__all__)


def test_the_extension_point_imports_no_framework():
    loaded = run_python("-c", "import sys, agentguard.integrations; print(*sys.modules)").split()
    assert "agentguard.integrations" in loaded
    assert not FRAMEWORKS & set(loaded)


@pytest.mark.parametrize("name", integrations.__all__)
def test_the_annotations_of_a_public_name_can_be_read(name):
    exported = getattr(integrations, name)
    members = [getattr(member, "fget", member) for _, member in inspect.getmembers(exported)]
    for each in (exported, *filter(inspect.isroutine, members)):
        if str(getattr(each, "__module__", "")).startswith("agentguard"):
            assert typing.get_type_hints(each).keys() >= inspect.get_annotations(each).keys()


def test_an_annotation_is_the_class_that_is_exported():
    assert typing.get_type_hints(integrations.Adapter.call_tool)["return"] is ag.ToolResult
    invoke = typing.get_type_hints(integrations.Adapter.call_tool)["invoke"]
    assert typing.get_args(invoke)[0][1] is integrations.ToolAttempt
