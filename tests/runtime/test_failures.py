"""Which exceptions are retried, which open a breaker, and which are no failure at all."""

import errno
import json
import socket
import ssl
from email.utils import formatdate
from types import SimpleNamespace
from urllib.error import URLError

import pytest
from helpers import Script, foreign, said, seen, within
from wording import wording

import agentguard as ag
from agentguard.testing import FakeClock


def failing(error, **options):
    guard, body = ag.Guard(clock=(clock := FakeClock())), Script(error, "ok")
    result, run = within(guard, guard.tool(lambda: body(), name="t", effect="read", **options))
    return SimpleNamespace(result=result, run=run, waits=clock.sleeps)


def is_retried(error):
    return failing(error, retry=ag.Retry(1, wait=0)).result == "ok"


def opens_a_breaker(error):
    return ("breaker.opened", "warned") in seen(failing(error, breaker=ag.Breaker(1)).run)


def http(status, package="client", base=Exception, **more):
    return foreign(package, "StatusError", base, status_code=status, **more)


def pairs(table):
    return [(package, name) for package, names in table.items() for name in names.split()]


HTTPX = "TimeoutException NetworkError RemoteProtocolError ProxyError"
NETWORK_FAULTS = {
    "builtins": "ConnectionError TimeoutError",
    "http": "IncompleteRead BadStatusLine",
    "ssl": "SSLEOFError SSLZeroReturnError",
    "httpx": HTTPX,
    "httpx2": HTTPX,
    "requests": "ConnectionError Timeout ChunkedEncodingError",
    "urllib3": "TimeoutError ProtocolError",
    "aiohttp": "ClientConnectionError ClientPayloadError",
    "openai": "APIConnectionError",
    "anthropic": "APIConnectionError",
    "redis": "ConnectionError TimeoutError",
}
SIGNALS = {
    "concurrent": "CancelledError",
    "asyncio": "CancelledError",
    "builtins": "StopIteration StopAsyncIteration",
    "langgraph": "GraphBubbleUp",
    "ag2": "HumanInputError",
    "agents": "InputGuardrailTripwireTriggered OutputGuardrailTripwireTriggered MaxTurnsExceeded "
    "ToolInputGuardrailTripwireTriggered ToolOutputGuardrailTripwireTriggered",
    "pydantic_ai": "ApprovalRequired CallDeferred ModelRetry RetryModelRequest RunCancelled "
    "SkipModelRequest SkipToolExecution SkipToolValidation ToolFailed UsageLimitExceeded",
    "mcp": "MCPError McpError",
    "crewai": "HookAborted HumanFeedbackPending",
}


@pytest.mark.parametrize(("package", "name"), pairs(NETWORK_FAULTS))
def test_a_clients_network_fault_is_retried_but_not_its_namesake(package, name):
    assert is_retried(foreign(package, name))
    assert not is_retried(foreign("mine", name))


@pytest.mark.parametrize(("package", "name"), pairs(SIGNALS))
def test_a_frameworks_signal_passes_untouched_but_not_its_namesake(package, name):
    signal = foreign(package, name)
    for error in (signal, ExceptionGroup("both", [OSError(), signal])):
        outcome = failing(error, fallback=lambda: "cached")
        assert (outcome.result, outcome.run.violations) == (error, [])
    assert failing(foreign("mine", name), fallback=lambda: "cached").result == "cached"


def test_which_statuses_are_retried_and_which_speak_of_the_dependency():
    statuses = [400, 401, 408, 409, 410, 425, 426, 429, 430, 499, 500, 501, 502, 505, 506, 599, 600]
    errors = {status: http(status, base=ValueError) for status in statuses}
    retried = [408, 425, 429, 500, 502, 506, 599]
    assert [status for status in statuses if is_retried(errors[status])] == retried
    assert {status for status in statuses if opens_a_breaker(errors[status])} == {
        *retried,
        501,
        505,
    }
    assert not is_retried(http(400, base=ConnectionError))
    assert not opens_a_breaker(http(400))
    assert opens_a_breaker(http(399))


@pytest.mark.parametrize("package", ["openai", "anthropic"])
def test_a_conflict_is_retried_only_at_a_model_provider(package):
    assert is_retried(http(409, package))


@pytest.mark.parametrize(
    ("attributes", "named"),
    [
        ({"status": 400}, "E (HTTP 400)"),
        ({"response": SimpleNamespace(status_code=599)}, "E (HTTP 599)"),
        ({"status_code": 99, "status": 503}, "E (HTTP 503)"),
        ({"status_code": 100, "status": 503}, "E"),
        ({"status": 399}, "E"),
        ({"status": "503"}, "E"),
    ],
)
def test_an_error_is_named_with_its_status_and_without_its_text(attributes, named):
    run = failing(foreign("client", "E", **attributes), fallback=lambda: 1).run
    assert said(run) == [("tool.error", "degraded", wording(named))]
    assert run.violations[0].message.endswith(named)


def test_the_servers_advice_overrules_the_status():
    assert is_retried(http(400, headers={"X-Should-Retry": "true"}))
    assert not is_retried(http(503, response=SimpleNamespace(headers={"x-should-retry": "false"})))
    assert is_retried(http(503, headers={"x-should-retry": "maybe"}))


@pytest.mark.parametrize(
    "code",
    [
        "api_error",
        "overloaded_error",
        "rate_limit_error",
        "rate_limit_exceeded",
        "server_error",
        "timeout_error",
    ],
)
def test_an_error_in_mid_stream_is_retried_for_its_code(code):
    assert is_retried(http(200, code=code))


@pytest.mark.parametrize("name", ["code", "type", "error_code"])
def test_a_code_is_found_at_any_level_of_the_body(name):
    inner = {name: "server_error"}
    bodies = [inner, {"error": inner}, {"details": inner}, {"error": {"details": inner}}]
    assert all(is_retried(http(200, body=body)) for body in bodies)
    assert is_retried(http(200, type="server_error"))
    assert not is_retried(http(200, "aiohttp", code="server_error"))


@pytest.mark.parametrize(
    "error",
    [
        http(429, code="insufficient_quota"),
        http(429, code="credit_balance_exhausted"),
        http(429, code="billing_hard_limit_reached"),
        http(400, code="org_spend_limit_reached"),
        http(429, response=SimpleNamespace(_content=b'{"code": "insufficient_quota"}')),
        foreign("anthropic", "EnforcedSpendLimitReachedError", status_code=429),
    ],
)
def test_spent_quota_is_never_retried_and_opens_a_breaker_unless_it_is_a_400(error):
    assert opens_a_breaker(error) is (getattr(error, "status_code", None) != 400)
    assert failing(error, retry=ag.Retry(1, on=Exception)).result is error


@pytest.mark.parametrize(
    ("status", "content"),
    [(429, b"<html>"), (429, False), (503, b'{"code": "insufficient_quota"}')],
)
def test_a_raw_body_is_only_read_for_a_429_and_only_if_it_is_there(status, content):
    assert is_retried(http(status, response=SimpleNamespace(_content=content)))


@pytest.mark.parametrize(
    ("error", "retried"),
    [
        (OSError(errno.ENETUNREACH, ""), True),
        (OSError(errno.ENOSPC, ""), False),
        (socket.gaierror(socket.EAI_AGAIN, ""), True),
        (socket.gaierror(socket.EAI_NONAME, ""), False),
        (URLError(ConnectionResetError()), True),
        (URLError("unknown url type"), False),
        (foreign("mine", "E", reason=ConnectionResetError()), False),
        (ExceptionGroup("all", [TimeoutError(), ConnectionError()]), True),
        (ExceptionGroup("some", [TimeoutError(), KeyError()]), False),
    ],
)
def test_only_what_may_pass_by_itself_is_retried(error, retried):
    assert is_retried(error) is retried


@pytest.mark.parametrize("link", ["__cause__", "__context__"])
@pytest.mark.parametrize(("depth", "retried"), [(1, False), (7, False), (8, True)])
def test_a_bad_certificate_is_found_inside_connection_errors(link, depth, retried):
    error = ssl.SSLCertVerificationError()
    for _ in range(depth):
        inner, error = error, ConnectionError()
        setattr(error, link, inner)
    assert is_retried(error) is retried


def test_a_callers_mistake_does_not_open_a_breaker_but_a_garbled_reply_does():
    assert not any(map(opens_a_breaker, [ValueError(), KeyError(), ag.Refuse("no")]))
    assert all(map(opens_a_breaker, [json.JSONDecodeError("", "", 0), RuntimeError()]))


@pytest.mark.parametrize(
    ("headers", "waits"),
    [
        ({"Retry-After-Ms": "2500", "Retry-After": "9"}, [2.5]),
        ({"Retry-After-Ms": "0", "Retry-After": "9"}, [0.25]),
        ({"Retry-After-Ms": "soon", "Retry-After": "9"}, [9]),
        ({"Retry-After-Ms": "-1", "Retry-After": "9"}, [9]),
        ({"Retry-After": "60"}, [60]),
        ({"Retry-After": "61"}, []),
        ({"Retry-After": formatdate(FakeClock().time() + 30, usegmt=True)}, [30]),
        ({"Retry-After": formatdate(FakeClock().time() - 30, usegmt=True)}, [0.25]),
    ],
)
def test_the_wait_is_at_least_what_the_server_asks(headers, waits):
    assert failing(http(429, headers=headers), retry=ag.Retry(1, wait=0.25)).waits == waits


@pytest.mark.parametrize(
    ("status", "code", "text", "shortened"),
    [
        (400, "context_length_exceeded", "", True),
        (400, None, "Prompt is too long", True),
        (413, None, "over the maximum context length", True),
        (400, None, "input exceeds the context window", True),
        (400, None, "bad request", False),
        (500, None, "prompt is too long", False),
    ],
)
def test_only_an_overflow_is_answered_with_a_shorter_history(status, code, text, shortened):
    guard, error = ag.Guard(window=ag.Window(1000)), http(status, code=code)
    error.args, model = (text,), Script(error, "ok")
    history = [{"role": "user", "content": f"question {number}"} for number in range(6)]
    result, _ = within(guard, guard.decision(lambda messages: model()), history, session=None)
    assert result == ("ok" if shortened else error)


def test_a_server_error_of_500_opens_a_breaker_even_if_it_is_not_to_be_retried():
    error = http(500, base=ValueError, headers={"x-should-retry": "false"})
    assert (is_retried(error), opens_a_breaker(error)) == (False, True)


def test_a_code_on_the_error_counts_beside_those_in_its_body():
    assert is_retried(foreign("client", "E", code="server_error", body={"error": {"type": "x"}}))


def test_a_refusal_does_not_open_a_breaker_whatever_it_was_told_to_count():
    run = failing(ag.Refuse("no"), breaker=ag.Breaker(1, on=Exception)).run
    assert seen(run) == [("tool.refused", "blocked")]
