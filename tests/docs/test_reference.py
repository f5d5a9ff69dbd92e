"""The reference pages that come from the code: the API and the commands.

The source is read and not imported, since an adapter cannot be imported without its framework.
"""

import ast
import re
import runpy
from functools import cache
from itertools import pairwise

import pytest
from samples import DOCS, ROOT

ADAPTERS = sorted((ROOT / "agentguard/integrations").glob("*/__init__.py"))
PACKAGES = [
    "agentguard",
    *(f"agentguard.{each}" for each in ("checks", "providers", "stores", "testing", "service")),
    "agentguard.integrations",
    *(f"agentguard.integrations.{each.parent.name}" for each in ADAPTERS),
]
PAGES = "".join(page.read_text("utf-8") for page in sorted((DOCS / "reference/api").glob("*.md")))
OPTIONS = dict(re.findall(r"^::: (\S+)\n((?: .*\n)*)", PAGES, re.MULTILINE))


@cache
def source_of(module):
    path = ROOT / module.replace(".", "/")
    return ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
    )


def defined_in(body):
    """Each name with its node and docstring. An attribute's is the string that follows it."""
    for node, after in pairwise([*body, None]):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name, (node, ast.get_docstring(node))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            text = getattr(after.value, "value", None) if isinstance(after, ast.Expr) else None
            name = ast.unparse(target).removeprefix("self.")
            if name.isidentifier():
                yield name, (node, text if isinstance(text, str) else None)


def definition(module, name):
    if found := dict(defined_in(source_of(module).body)).get(name):
        return module, *found
    imports = (each for each in ast.walk(source_of(module)) if isinstance(each, ast.ImportFrom))
    return definition(next(e.module for e in imports if name in [a.name for a in e.names]), name)


def members_of(module, node):
    members = {}
    for base in map(ast.unparse, node.bases):
        is_ours = rf"(class|from agentguard\S* import) [\w, ]*\b{base}\b"
        if re.search(is_ours, ast.unparse(source_of(module))):
            members |= members_of(*definition(module, base)[:2])
    own = dict(defined_in(node.body))
    if "__init__" in own:
        body = own["__init__"][0].body
        own |= {n: e for n, e in defined_in(body) if ast.unparse(e[0]).startswith("self.")}
    return members | {name: text for name, (_, text) in own.items() if not name.startswith("_")}


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_is_in_the_api_reference(package):
    names = ast.literal_eval(definition(package, "__all__")[1].value)
    assert {f"{package}.{name}" for name in names} - {*OPTIONS, *PACKAGES} == set()


@pytest.mark.parametrize("name", OPTIONS)
def test_a_name_and_the_members_that_are_shown_have_docstrings(name):
    module, node, docstring = definition(*name.rsplit(".", 1))
    assert docstring
    if isinstance(node, ast.ClassDef) and "members: false" not in OPTIONS[name]:
        members = members_of(module, node)
        listed = re.search(r"members: \[([^]]*)", OPTIONS[name])
        shown = re.findall(r"\w+", listed[1]) if listed else members
        assert [each for each in shown if not members.get(each)] == []


def test_the_reference_lists_every_method_of_a_guard():
    module, node, _ = definition("agentguard", "Guard")
    listed = re.findall(r"\w+", OPTIONS["agentguard.Guard"])
    assert members_of(module, node).keys() - listed == {"name", "version"}


def test_the_page_of_commands_is_up_to_date():
    script = runpy.run_path(str(ROOT / ".ci/commands_page.py"))
    is_current = script["PAGE"].read_text("utf-8") == script["page"]()
    assert is_current, "docs/reference/commands.md is stale. Run: python .ci/commands_page.py"
