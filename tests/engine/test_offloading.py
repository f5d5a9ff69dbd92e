"""The guard's own work on a large value leaves the event loop to other requests."""

import asyncio
import json
import threading
from typing import Annotated

import httpx
import pytest
from helpers import seen, serving
from pydantic import AfterValidator

import agentguard as ag
from agentguard import checks
from agentguard.service import create_app

threads = []
Noted = Annotated[list[int], AfterValidator(lambda v: threads.append(threading.get_ident()) or v)]
LARGE, SMALL = list(range(5_000)), [1]


@pytest.fixture(autouse=True)
def forget_threads():
    threads.clear()


async def through(guard, way, value):
    async def echo(value):
        return value

    async def typed(value: Noted):
        return value

    async def giving(value) -> Noted:
        return value

    async with guard.run():
        match way:
            case "dispatch":
                written = json.dumps({"value": value})
                return (await guard.toolset([typed]).adispatch("typed", written)).value
            case "decision":
                return await guard.decision(Noted, reasks=0)(echo)(json.dumps(value))
            case "result" | "output":
                return await (guard.tool if way == "result" else guard.output)(giving)(value)
        return await getattr(guard, way)(typed)(value)


@pytest.mark.parametrize(
    "way", ["input", "decision", "tool", "dispatch", "result", "state", "output"]
)
async def test_only_a_large_value_is_validated_in_a_thread(guard, way):
    assert await through(guard, way, SMALL) == SMALL
    assert set(threads) == {threading.get_ident()}
    threads.clear()
    assert await through(guard, way, LARGE) == LARGE
    assert threads
    assert threading.get_ident() not in threads


class Watched(str):
    """An object that a check has to turn into text."""

    def __eq__(self, other):
        threads.append(threading.get_ident())
        return str.__eq__(self, other)

    __hash__ = str.__hash__


@pytest.mark.parametrize("wrap", [lambda check: check, checks.fail_open])
async def test_a_built_in_check_runs_in_a_thread_and_your_own_check_and_hook_on_the_loop(wrap):
    on_loop = []
    guard = ag.Guard(on_violation=lambda _: on_loop.append(asyncio.get_running_loop()))

    def own(text):
        on_loop.append(asyncio.get_running_loop())

    @guard.tool(effect="read", checks=[wrap(checks.pii("redact")), own])
    async def page(n: int, padding: str):
        return [Watched("word " * 10_000 + "li@example.com")]

    async with guard.run() as run:
        (text,) = await page("1", " " * 30_000)
    assert (text[-8:], seen(run)) == (
        " [EMAIL]",
        [("tool.arguments", "repaired"), ("check.pii", "repaired")],
    )
    assert on_loop == [asyncio.get_running_loop()] * 3
    assert threads
    assert threading.get_ident() not in threads


async def test_a_value_that_another_task_changes_meanwhile_is_still_checked(guard):
    loop, cache = asyncio.get_running_loop(), dict.fromkeys(map(str, LARGE), "x")

    class Interrupting:
        def __str__(self):
            if not threads:
                threads.append(threading.get_ident())
                asyncio.run_coroutine_threadsafe(add(), loop).result()
            return "nothing"

    async def add():
        cache["new"] = "li@example.com"

    @guard.tool(effect="read", checks=checks.pii("redact"))
    async def everything():
        return cache

    cache["0"] = Interrupting()
    async with guard.run():
        assert (await everything())["new"] == "[EMAIL]"


def test_the_service_answers_others_while_it_works_on_a_large_value():
    guard, statuses = ag.Guard(), []

    def meanwhile(value):
        statuses.append(httpx.get(f"{url}/health", timeout=None).status_code)
        return value

    @guard.tool(effect="read")
    def total(value: Annotated[list[int], AfterValidator(meanwhile)]): ...

    with serving(create_app(guard)) as url:
        question = {"name": "total", "arguments": {"value": LARGE}}
        assert httpx.post(f"{url}/v1/tool-call", json=question, timeout=None).json()["allowed"]
    assert set(statuses) == {200}
