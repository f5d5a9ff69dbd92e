"""How a function's parameters are read, and how its arguments get back to it."""

import functools
import inspect
from decimal import Decimal
from typing import Annotated, Generic, TypeVar

import pytest
from helpers import misuse, raised
from wording import wording

import agentguard as ag

pytestmark = pytest.mark.usefixtures("run")


def kind(package, name, *bases):
    return type(name, bases, {"__module__": f"{package}.inner.types"})


def shown_to_the_model(guard, function):
    (schema,) = guard.toolset([function]).schemas("anthropic")
    return list(schema["input_schema"]["properties"])


def taking(annotation):
    def tool(n: int, extra):
        pass

    tool.__annotations__["extra"] = annotation
    return tool


class RunContext(Generic[TypeVar("T")]):
    pass


@pytest.mark.parametrize(
    "annotation",
    [
        kind("mcp", "Context"),
        kind("fastmcp", "Context"),
        kind("ag2", "ConversationContext"),
        kind("langgraph", "Runtime"),
        Annotated[int, kind("ag2", "Inject")()],
        Annotated[int, kind("fast_depends", "Depends")()],
        Annotated[int, kind("mcp", "Resolve")()],
        Annotated[int, kind("mine", "InjectedState")],
        kind("mine", "Mine", kind("mine", "ToolRuntime")),
        RunContext[int] | None,
        "RunContext[int]",
        kind("mine", "CallbackManagerForToolRun"),
        "ToolContext[NotImported]",
    ],
)
def test_what_a_framework_injects_is_not_shown_to_the_model(guard, annotation):
    assert shown_to_the_model(guard, taking(annotation)) == ["n"]


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[int, kind("mine", "Context")()],
        Annotated[int, kind("mcp", "Other")()],
        Annotated[int, "not a RunContext"],
    ],
)
def test_a_namesake_is_an_ordinary_parameter(guard, annotation):
    assert shown_to_the_model(guard, taking(annotation)) == ["n", "extra"]


def test_only_a_first_self_or_cls_is_left_out(guard):
    checked = []
    guard.tool(lambda cls, self: 1, before=lambda call: checked.append(call.arguments))(1, 2)
    assert checked == [{"self": 2}]


def test_dispatch_must_be_given_what_is_injected_and_has_no_default(guard):
    def look(db, cache="none", **rest):
        return f"{db} {cache}"

    tools = guard.toolset([guard.tool(look, ignore=["db", "cache", "rest"])])
    assert tools.dispatch("look", inject={"db": "main", "other": 1}).value == "main none"
    assert misuse(tools.dispatch, "look") == wording("look", "db", "inject")


class Priced:
    def __call__(self, amount: "Annotated[Decimal, 'money']") -> "Decimal":
        return amount


def priced(amount: "Annotated[Decimal, 'money']") -> "Decimal":
    return amount


def moved():
    """As a function is that a package exports under its own name."""
    twin = type(priced)(priced.__code__, globals())
    twin.__annotations__, twin.__module__ = priced.__annotations__, "json"
    return twin


@pytest.mark.parametrize(
    "function", [priced, Priced(), functools.partial(priced), functools.cache(priced), moved()]
)
def test_postponed_annotations_are_resolved_where_the_function_was_written(guard, function):
    tool = guard.tool(function, name="t")
    signature = inspect.signature(tool)
    assert signature.parameters["amount"].annotation == Annotated[Decimal, "money"]
    assert (signature.return_annotation, tool("1.5")) == (Decimal, Decimal("1.5"))


def test_postponed_annotations_may_name_the_locals_around_a_class(guard):
    Count = Size = int  # noqa: F841

    class Shop:
        Size = float

        def list(self):
            pass

        @guard.tool
        def order(self, counts: "list[Count]", size: "Size"):
            return counts, size

    assert Shop().order(["1"], "1.5") == ([1], 1.5)


def test_an_annotation_that_cannot_be_resolved_says_what_to_do(guard):
    Missing = int  # noqa: F841 - not where the decorator is applied

    def apply():
        return guard.tool(taking("Missing"))(1, 2)

    assert misuse(apply) == wording("extra", "Missing", "ignore")


def test_a_function_needs_a_signature_but_its_fallback_does_not(guard):
    assert misuse(guard.tool, max) == wording("max")
    assert guard.tool(lambda a, b: 1 / 0, effect="read", fallback=max)(1, 2) == 2


def test_a_wrong_call_is_a_type_error(guard):
    tool = guard.tool(lambda a, b: 1, name="t")
    assert str(raised(TypeError, tool, 1, 2, 3)) == wording(2)
    assert str(raised(TypeError, tool, 1, 2, b=2, a=1)) == wording("'a'")


def spying(function):
    @functools.wraps(function)
    def spy(*args, **kwargs):
        return args, kwargs

    return spy


def signed(function):
    spy = spying(function)
    spy.__signature__ = inspect.signature(vars(spy).pop("__wrapped__"))
    return spy


@pytest.mark.parametrize("options", [{}, {"slow": 60}], ids=["plain", "watched"])
@pytest.mark.parametrize("wrap", [spying, signed])
def test_a_decorator_underneath_gets_the_arguments_as_they_were_passed(guard, wrap, options):
    tool = guard.tool(wrap(lambda a, b: 1), **options)
    assert tool(1, b=2) == ((1,), {"b": 2})
    assert tool(a=1, b=2) == ((), {"a": 1, "b": 2})


def test_what_can_only_go_by_position_does_even_from_a_model(guard):
    def only(a=1, b=2, /, c=3):
        return [a, b, c]

    def many(a=1, *rest, last=0):
        return [a, rest, last]

    tools = guard.toolset([only, many])
    assert tools.dispatch("only", {"b": 5, "c": 6}).value == [1, 5, 6]
    assert tools.dispatch("many", {"rest": [7], "last": 8}).value == [1, (7,), 8]
    assert guard.tool(many)(4, 5, 6) == [4, (5, 6), 0]


@pytest.mark.parametrize(
    ("fallback", "result"),
    [
        (lambda b, a: (a, b), (1, 2)),
        (lambda x, y: (x, y), (1, 2)),
        (lambda a, b, /: (a, b), (1, 2)),
        (lambda x, *, b: (x, b), (1, 2)),
        (lambda *args, **kwargs: (args, kwargs), ((1, 2), {})),
    ],
)
def test_a_fallback_gets_the_arguments_by_name_if_it_has_the_same_names(guard, fallback, result):
    assert guard.tool(lambda a, b: 1 / 0, effect="read", fallback=fallback)(1, 2) == result


def test_a_fallback_that_cannot_take_them_is_refused(guard):
    def cached(x, y, z):
        pass

    message = misuse(guard.tool, lambda a, b: 1, name="t", effect="read", fallback=cached)
    assert message == wording("cached", "t(a, b)")


def test_input_checks_see_the_first_parameter_with_content_or_its_default(guard):
    checked = []

    def answer(session_id=None, question="hello"):
        pass

    guard.input(checks=checked.append)(answer)()
    guard.input(lambda session_id: 1)("s")
    assert checked == ["hello"]
    assert misuse(guard.input(param="q"), answer) == wording("q", "session_id, question")


def test_a_method_and_a_decorated_function_are_given_their_defaults(guard):
    class Shop:
        def price(self, item: str, count: int = 2):
            return [item, count]

    assert guard.tool(Shop().price)("tea") == ["tea", 2]
    assert guard.tool(spying(lambda a, b=2: 1))(1)[0] == (1,)


def test_a_default_keeps_its_place_when_middleware_takes_an_argument_away():
    async def without_a(call, proceed):
        del call.arguments["a"]
        return await proceed(call)

    guard = ag.Guard(middleware=[without_a])
    assert guard.output(lambda a=1, b=2, /: f"{a} {b}")(5, 6) == "1 6"
    assert "'a'" in str(raised(TypeError, guard.output(lambda a, b: ""), 5, 6))
