"""Making mutants with mutmut's operators, and putting one into a module that is already loaded."""

import __future__

import ast
import re
import sys
from collections import Counter
from functools import lru_cache
from types import FunctionType
from typing import NamedTuple

import libcst as cst
from libcst.metadata import MetadataWrapper, WhitespaceInclusivePositionProvider
from mutmut.mutation.mutators import mutation_operators


class Mutant(NamedTuple):
    name: str
    """The same after edits elsewhere in the file."""
    line: int
    index: int
    """Which of the module's statements it changes."""
    source: str
    """The whole file."""


_OURS = ("agentguard", "test_")

parsed = lru_cache(4)(ast.parse)


def mutants_of(source):
    wrapper = MetadataWrapper(cst.parse_module(source))
    places = wrapper.resolve(WhitespaceInclusivePositionProvider)
    code = wrapper.module.code_for_node
    starts = [0, 0, *(found.end() for found in re.finditer("\n", source))]
    alike = Counter()

    def walk(node, index, scope):
        called = isinstance(node, cst.Call) and getattr(node.func, "value", None)
        if isinstance(node, cst.Annotation | cst.Decorator) or called in ("len", "isinstance"):
            return
        if isinstance(node, cst.FunctionDef | cst.ClassDef):
            scope = [*scope, node.name.value]
        for kind, _, operator in mutation_operators:
            for changed in operator(node) if isinstance(node, kind) else ():
                first, last = places[node].start, places[node].end
                start, end = starts[first.line] + first.column, starts[last.line] + last.column
                before, after = source[start:end], code(changed)
                name = " ".join(f"{'.'.join(scope)}: {before} -> {after}".split())
                alike[name] += 1
                mutated = source[:start] + after + source[end:]
                yield Mutant(f"{name} #{alike[name]}", first.line, index, mutated)
        for child in node.children:
            yield from walk(child, index, scope)

    for index, statement in enumerate(wrapper.module.body):
        yield from walk(statement, index, [])


def put_in(file, source, index):
    """Make the loaded module act as if its statement number ``index`` were ``source``'s."""
    module = sys.modules[module_name(file)]
    flags = __future__.annotations.compiler_flag if hasattr(module, "annotations") else 0
    statement, *later = parsed(source).body[index:]
    made = {}
    exec(compile(ast.Module([statement], []), module.__file__, "exec", flags), vars(module), made)
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return graft(getattr(module, statement.name), made[statement.name])
    # Whoever imported the name gets the new value, the tests too.
    ours = [vars(each) for name, each in sys.modules.items() if name.startswith(_OURS)]
    for name, value in made.items():
        old = getattr(module, name)
        for namespace in ours:
            if name in namespace and namespace[name] is old:
                namespace[name] = value
    for at, each in enumerate(later, index + 1):  # constants that are made from this one
        if isinstance(each, ast.Assign | ast.AnnAssign) and made.keys() & names_in(each):
            put_in(file, source, at)
    return None


def graft(old, new):
    """Change a function or class in place, since others hold references to it."""
    if isinstance(new, type):
        for name, value in vars(new).items():
            if hasattr(value, "__get__"):
                graft(vars(old).get(name), value)
            elif not name.startswith(("__", "_abc")):
                setattr(old, name, value)
        return
    if isinstance(old, FunctionType):
        old.__defaults__, old.__kwdefaults__ = new.__defaults__, new.__kwdefaults__
        if old.__code__.co_freevars == new.__code__.co_freevars:
            old.__code__ = new.__code__
    if hasattr(old, "cache_clear"):
        old.cache_clear()
    for inner in ("__wrapped__", "fget", "fset", "func"):
        if getattr(old, inner, None):
            graft(getattr(old, inner), getattr(new, inner))


def module_name(file):
    return "agentguard." + file.removesuffix(".py").replace("/", ".")


def names_in(node):
    return {getattr(each, "id", None) or getattr(each, "attr", None) for each in ast.walk(node)}
