"""A mistake in setting the guard up is a ``ConfigError`` that says what to write."""

import functools

import pytest

import agentguard as ag
from agentguard import checks
from agentguard.service import create_app


def rows():
    yield "row"


class Shop:
    def look(self, order_id: int) -> str: ...


def made_async(function):
    @functools.wraps(function)
    async def twin():
        return function()

    return twin


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda g: ag.Guard(tracer_provider="otlp"), "must have get_tracer"),
        (lambda g: create_app(g, token="short"), "at least"),
        (lambda g: g.input(lambda: 1, checks=len), "no parameter for its checks"),
        (lambda g: g.state(lambda: 1), "must take the state"),
        (lambda g: g.state(watch=[{}])(lambda state: state), "must map names to objects"),
        (lambda g: g.tool(lambda n: 1, args=int), "must describe an object"),
        (lambda g: g.tool(lambda n: 1, args={"properties": {}}), "does not describe"),
        (lambda g: g.tool(rows, once=True), "cannot replay a generator"),
        (lambda g: g.tool(lambda: 1, fallback=rows), "is a generator"),
        (lambda g: g.toolset(rows), "a list of functions"),
        (lambda g: g.toolset([Shop]), "functions and bound methods"),
        (lambda g: g.toolset([Shop.look]), "Pass it bound"),
        (lambda g: g.toolset([made_async(g.tool(lambda: 1))]), "outermost"),
        (lambda g: checks.injection("redact", classifier=len), "cannot redact"),
        (lambda g: checks.has_tags(), "at least one tag"),
        (lambda g: checks.has_scopes(), "at least one scope"),
        (lambda g: checks.forbid(), "at least one phrase"),
        (lambda g: checks.has_scopes("pay")("text"), "belongs in a tool's before"),
        (lambda g: checks.relevant(tags_param="tags")([]), "belongs on a tool"),
        (lambda g: checks.background(len)("text"), "belongs on a decorator"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_explained(guard, mistake, complaint):
    with pytest.raises(ag.ConfigError, match=complaint):
        mistake(guard)
