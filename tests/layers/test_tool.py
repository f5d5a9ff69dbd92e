"""A tool's policies, and what counts as its failure."""

import functools
import gc
import weakref
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from helpers import Script, seen, within
from pydantic import BaseModel, Field

import agentguard as ag
from agentguard import checks


class Row(TypedDict):
    id: int


def search(query: Annotated[str, Field(description="Words to find")], limit: int = 10) -> list[str]:
    """Search the catalogue."""
    return [query] * limit


def test_policies_apply_by_specificity_to_tools_defined_before_or_after(guard, run):
    early = guard.tool(lambda: "x" * 999, name="db_early")
    guard.tool_policy("db_*", max_result_chars=200)
    guard.tool_policy("*", max_result_chars=300)
    other = guard.tool(lambda: "x" * 999, name="other")
    own = guard.tool(lambda: "x" * 999, name="db_own", max_result_chars=400)
    assert [len(tool()) for tool in (early, other, own)] == [200, 300, 400]


def test_a_policys_checks_are_not_dropped_by_a_tools_own(guard, run):
    guard.tool_policy("*", before=[lambda call: "not allowed"])
    with pytest.raises(ag.PolicyError, match="not allowed"):
        guard.tool(lambda: 1, before=[lambda call: True])()


def test_a_globs_retry_passes_over_writes_and_a_named_one_is_refused(guard, run):
    guard.tool_policy("*", retry=2)
    body = Script(ConnectionError())
    write = guard.tool(lambda: body(), name="write")
    with pytest.raises(ag.ConfigError, match="never retried"):
        guard.tool_policy("write", retry=2)
    with pytest.raises(ConnectionError):
        write()
    assert body.count == 1


class McpResult(BaseModel):
    isError: bool
    text: str


@pytest.mark.parametrize(
    "value",
    [
        {"is_error": True, "text": "boom"},
        {"isError": True, "text": "boom"},
        McpResult(isError=True, text="boom"),
    ],
)
def test_a_result_that_reports_an_error_is_a_failure(guard, run, value):
    result = guard.toolset([guard.tool(lambda: value, name="t", effect="read")]).dispatch("t")
    assert (result.ok, result.violation.rule, "boom" in result.content) == (
        False,
        "tool.error",
        True,
    )


def test_on_error_stop_ends_the_run_unless_the_failure_was_recovered(guard, run):
    body = Script(TimeoutError(), "ok", KeyError())
    tools = guard.toolset(
        [guard.tool(lambda: body(), name="t", effect="read", retry=1, on_error="stop")]
    )
    assert tools.dispatch("t").ok
    with pytest.raises(ag.GuardError, match="KeyError") as caught:
        tools.dispatch("t")
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(ag.GuardError):
        guard.output(lambda: "All done!")()


def test_a_broken_result_is_not_quoted_to_the_model(guard, run):
    tool = guard.tool(lambda: {"id": "sk-secret"}, name="t", returns=Row)
    assert "sk-secret" not in guard.toolset([tool]).dispatch("t").content


def test_shadow_mode_does_not_hand_the_model_a_hidden_parameter():
    guard = ag.Guard(shadow=True)
    with guard.run():
        tools = guard.toolset([functools.partial(search, limit=1)])
        assert not tools.dispatch("search", {"query": "a", "limit": 9}).ok


def test_a_write_that_raised_is_not_said_to_have_run(guard, run):
    tool = guard.tool(lambda: 1 / 0, name="pay", effect="write")
    assert "may or may not have taken effect" in guard.toolset([tool]).dispatch("pay").content
    assert seen(run)[-1] == ("tool.outcome_unknown", "warned")


def test_a_call_that_would_have_been_refused_does_not_count_as_having_been_made():
    guard = ag.Guard(shadow=["check.lambda"])
    look = guard.tool(lambda: 1, name="look", effect="read", before=lambda call: "no")
    pay = guard.tool(lambda: "paid", before=checks.preceded_by("look"))
    assert isinstance(within(guard, lambda: look() and pay())[0], ag.PolicyError)


def test_a_method_called_by_keyword_keeps_its_injected_values(guard, run):
    class Shop:
        @guard.tool(effect="read", ignore="database")
        def price(self, item: str, database) -> int:
            return database[item]

    assert Shop.price(self=Shop(), item="tea", database={"tea": 4}) == 4
    assert run.violations == []


def test_a_failed_call_is_freed_without_the_garbage_collector(guard):
    class Rows(list):
        pass

    @guard.tool(effect="read")
    def save(rows: list) -> None:
        raise ValueError

    gc.disable()
    try:
        kept = weakref.ref(rows := Rows())
        with guard.run(), suppress(ValueError):
            save(rows)
        del rows
        assert kept() is None
    finally:
        gc.enable()
