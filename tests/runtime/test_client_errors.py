"""Errors as the real clients raise them, against a real local server."""

import asyncio
import urllib.request
from email.utils import formatdate

import aiohttp
import anthropic
import httpx
import httpx2
import openai
import pytest
import requests
from helpers import free_port

from agentguard.testing import Fault, Say, ScriptedServer

HELLO = [{"role": "user", "content": "hi"}]


def with_openai(url, timeout):
    with openai.OpenAI(base_url=url, api_key="unused", max_retries=0, timeout=timeout) as client:
        client.chat.completions.create(model="m", messages=HELLO)


def with_anthropic(url, timeout):
    with anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0, timeout=timeout) as c:
        c.messages.create(model="m", messages=HELLO, max_tokens=9)


def with_urllib(url, timeout):
    urllib.request.urlopen(f"{url}/messages", b"{}", timeout).close()


def with_aiohttp(url, timeout):
    async def post():
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as session:
            await session.post(f"{url}/messages", json={}, raise_for_status=True)

    asyncio.run(post())


def like_requests(module):
    return lambda url, timeout: module.post(
        f"{url}/messages", json={}, timeout=timeout
    ).raise_for_status()


CLIENTS = {
    "openai": with_openai,
    "anthropic": with_anthropic,
    "urllib": with_urllib,
    "aiohttp": with_aiohttp,
    **{module.__name__: like_requests(module) for module in (httpx, httpx2, requests)},
}


@pytest.fixture
def attempts(guard, run):
    def count(client, url, timeout=30):
        tool = guard.tool(lambda: CLIENTS[client](url, timeout), name="t", effect="read", retry=1)
        assert not guard.toolset([tool]).dispatch("t").ok
        return run.steps[-1].attempts

    return count


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("status", "expected"), [(429, 2), (503, 2), (529, 2), (400, 1), (401, 1)])
def test_only_transient_statuses_are_retried(attempts, client, status, expected):
    with ScriptedServer(lambda request: Fault(status)) as server:
        assert attempts(client, server.url) == len(server.requests) == expected


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_connection_and_a_time_out_are_retried(attempts, client):
    assert attempts(client, f"http://127.0.0.1:{free_port()}") == 2
    with ScriptedServer(lambda request: Say("late", delay=60)) as server:
        assert attempts(client, server.url, timeout=0.05) == 2


@pytest.mark.parametrize("client", CLIENTS)
def test_retry_after_is_honoured_up_to_max_wait(attempts, clock, client):
    soon, days = (
        Fault(429, headers={"Retry-After": "7"}),
        Fault(429, headers={"Retry-After": "200000"}),
    )
    with ScriptedServer([soon, soon, days]) as server:
        assert [attempts(client, server.url), attempts(client, server.url)] == [2, 1]
    assert clock.sleeps == [7]


def test_retry_after_as_a_date_or_in_milliseconds(attempts, clock):
    dated = Fault(503, headers={"Retry-After": formatdate(clock.time() + 20, usegmt=True)})
    exact = Fault(503, headers={"Retry-After": "9", "retry-after-ms": "2500"})
    with ScriptedServer([dated, dated, exact, exact]) as server:
        attempts("openai", server.url)
        attempts("openai", server.url)
    assert clock.sleeps == [20, 2.5]


@pytest.mark.parametrize("client", ["openai", "anthropic", "httpx", "requests"])
@pytest.mark.parametrize("code", ["insufficient_quota", "project_spend_limit_exceeded"])
def test_spent_quota_is_never_retried(attempts, client, code):
    with ScriptedServer(lambda request: Fault(429, code=code)) as server:
        assert attempts(client, server.url) == 1


def test_x_should_retry_overrides_the_status(attempts):
    with ScriptedServer(lambda request: Fault(500, headers={"x-should-retry": "false"})) as server:
        assert attempts("openai", server.url) == 1
