import asyncio
import json

import httpx
import pytest
from helpers import causes, free_port, serving
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

import agentguard as ag
from agentguard.testing import Say, ScriptedServer, TrialMiddleware

TOKEN = "a-token-for-tests"


def app_of(handler):
    routes = [
        Route("/health", PlainTextResponse("", 503)),
        Route("/chat", handler, methods=["POST"]),
    ]
    return Starlette(routes=routes)


def smoke(gate, target, **case):
    cases = [{"input": "你好 {history}", "priority": "P0"} | case]
    return gate("", {"target": target, "cases": cases}, "smoke")


def test_what_a_service_is_sent(gate, monkeypatch):
    got = []

    async def chat(request):
        got.append((await request.json(), request.headers))
        return JSONResponse({"data": [{"text": "好"}]})

    monkeypatch.setenv("KEY", "hunter2")
    with serving(app_of(chat)) as url:
        plain = {"url": f"{url}/chat", "headers": {"Authorization": "Bearer ${KEY}"}}
        assert "has no content" in causes(smoke(gate, plain)["cases"])
        mapped = {"request": {"q": "say: {message}"}, "reply": {"content": "data.0.text"}}
        stages = smoke(gate, plain | mapped, expected_keywords="好")
        assert "HTTP 503" in causes(smoke(gate, plain | {"health": "/health"})["environment"])
    (body, _), (mapped_body, headers) = got
    assert body == {
        "session_id": body["session_id"],
        "user_message": "你好 {history}",
        "history": [],
    }
    assert mapped_body == {"q": "say: 你好 {history}"}
    assert (headers["authorization"], headers["baggage"]) == ("Bearer hunter2", "source=validation")
    assert stages["cases"]["cases"][0]["trace_id"] in headers["traceparent"]
    assert stages["cases"]["status"] == "passed"
    assert "hunter2" not in json.dumps(stages)


def test_an_openai_compatible_endpoint(gate):
    with ScriptedServer([Say("Hi", calls=[("find", {"n": 1})], usage=(9, 2))]) as server:
        target = {"url": f"{server.url}/chat/completions", "format": "openai", "model": "m"}
        (case,) = smoke(gate, target, tool_arguments={"find": {"n": 1}})["cases"]["cases"]
    assert (case["status"], case["input_tokens"], case["output_tokens"]) == ("passed", 9, 2)
    assert server.requests[0]["messages"] == [{"role": "user", "content": "你好 {history}"}]


@pytest.mark.parametrize(
    ("status", "rejects"), [(400, True), (422, True), (404, False), (500, False)]
)
def test_only_an_answer_about_the_input_is_a_rejection(gate, status, rejects):
    with serving(app_of(PlainTextResponse("no", status))) as url:
        stage = smoke(gate, f"{url}/chat", expected_status="rejected")["cases"]
    assert (stage["status"] == "passed") is rejects


@pytest.fixture
def shop(guard):
    paid = []

    @guard.tool(dry_run=lambda: "pretended")
    async def pay() -> str:
        paid.append(1)
        return "paid"

    async def chat(request):
        asked = await request.json()
        async with guard.run(asked["session_id"]):
            content = await pay()
            await asyncio.sleep(5 * ("hang" in asked["user_message"]))
        return JSONResponse({"content": content})

    return app_of(chat), paid


def test_the_middleware_returns_the_trajectory_even_of_a_time_out(gate, shop):
    with serving(TrialMiddleware(shop[0], TOKEN)) as url:
        target = {"url": f"{url}/chat", "token": TOKEN}
        (case,) = smoke(gate, target, input="hang", timeout=0.5)["cases"]["cases"]
    assert (case["turns"][0]["status"], case["tool_calls"][0]["result"]) == (
        "timed_out",
        "pretended",
    )
    assert shop[1] == []


@pytest.mark.parametrize(
    ("token", "cause"), [(None, "no TrialMiddleware"), ("another-one", "is wrong")]
)
def test_no_case_is_sent_where_test_mode_would_not_hold(gate, shop, token, cause):
    with serving(TrialMiddleware(shop[0], token)) as url:
        stages = smoke(gate, {"url": f"{url}/chat", "token": TOKEN})
    assert cause in causes(stages["environment"])
    assert shop[1] == []


@pytest.mark.parametrize("token", [None, "", TOKEN])
def test_without_the_token_a_request_is_ordinary_traffic(shop, token):
    headers = {
        "x-agentguard-trial": '{"faults": [{"type": "error"}]}',
        "x-agentguard-source": "validation",
    }
    headers |= {} if token else {"x-agentguard-token": ""}
    with serving(TrialMiddleware(shop[0], token)) as url:
        body = {"session_id": "_test_1", "user_message": "hi"}
        assert httpx.post(f"{url}/chat", json=body, headers=headers).json() == {"content": "paid"}


def test_a_short_token_and_a_bad_order_are_refused(shop):
    with pytest.raises(ag.ConfigError, match="at least 8"):
        TrialMiddleware(shop[0], "abc")
    with serving(TrialMiddleware(shop[0], TOKEN)) as url:
        headers = {"x-agentguard-token": TOKEN, "x-agentguard-trial": '{"faults": 1}'}
        assert httpx.post(f"{url}/chat", headers=headers).status_code == 400


def test_test_mode_follows_a_request_into_an_executor(gate, guard):
    paid = []

    @guard.tool(dry_run=lambda: "pretended")
    def pay() -> str:
        paid.append(1)
        return "paid"

    def answer():
        with guard.run():
            return pay()

    async def chat(request):
        return PlainTextResponse(await asyncio.get_running_loop().run_in_executor(None, answer))

    with serving(TrialMiddleware(app_of(chat), TOKEN)) as url:
        stage = smoke(gate, {"url": f"{url}/chat", "token": TOKEN}, expected_tool_calls="pay")
        assert (stage["cases"]["status"], paid) == ("passed", [])
        assert httpx.post(f"{url}/chat").text == "paid"


@pytest.mark.parametrize(("charset", "encoding"), [("gbk", "gbk"), ("utf8mb4", "utf-8")])
def test_a_reply_in_another_charset(gate, charset, encoding):
    headers = {"content-type": f"text/plain; charset={charset}"}
    with serving(app_of(PlainTextResponse("好".encode(encoding), headers=headers))) as url:
        assert smoke(gate, f"{url}/chat", expected_keywords="好")["cases"]["status"] == "passed"


def test_a_request_template_may_hold_lists_numbers_and_its_own_content_type(gate, monkeypatch):
    got = []

    async def chat(request):
        got.append((await request.json(), request.headers["content-type"]))
        return JSONResponse({"content": "ok"})

    monkeypatch.setenv("TEAM", "north")
    request = {"inputs": ["{message}", "${TEAM}"], "top_k": 3}
    with serving(app_of(chat)) as url:
        headers = {"Content-Type": "application/vnd.chat+json"}
        smoke(gate, {"url": f"{url}/chat", "request": request, "headers": headers}, input="hi")
    assert got == [({"inputs": ["hi", "north"], "top_k": 3}, "application/vnd.chat+json")]


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://127.0.0.1:port", "http://127.0.0.1:0"])
def test_a_target_that_is_no_http_url_fails_the_environment(gate, url):
    assert "must start with http" in causes(smoke(gate, {"url": url})["environment"])


def test_a_key_with_a_line_break_is_refused_and_not_shown(gate, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2\n")
    target = {"url": f"http://127.0.0.1:{free_port()}", "headers": {"x-key": "${KEY}"}}
    stages = smoke(gate, target)
    assert "'x-key' holds a line break" in causes(stages["environment"])
    assert "hunter2" not in json.dumps(stages)


def test_a_service_that_is_down_is_named_without_the_key_in_its_url(gate):
    address = f"127.0.0.1:{free_port()}"
    stages = smoke(gate, {"url": f"http://{address}/chat?key=hunter2", "health": "/health"})
    assert f"cannot connect to {address}" in causes(stages["environment"])
    assert "hunter2" not in json.dumps(stages)


def test_a_plain_service_that_hangs_times_out(gate):
    async def chat(request):
        await request.body()
        await request.receive()  # until the gate hangs up
        return JSONResponse({"content": "late"})

    with serving(app_of(chat)) as url:
        assert "within 0.2 s" in causes(smoke(gate, f"{url}/chat", timeout=0.2)["cases"])


def test_a_reply_is_not_read_past_the_size_limit(gate, monkeypatch):
    monkeypatch.setattr("agentguard.gate.services.MAX_REPLY_BYTES", 1000)
    with serving(app_of(PlainTextResponse("x" * 2000))) as url:
        assert "over 1,000 bytes" in causes(smoke(gate, f"{url}/chat")["cases"])


def test_a_path_past_the_end_of_a_list_finds_no_content(gate):
    with serving(app_of(JSONResponse({"data": []}))) as url:
        target = {"url": f"{url}/chat", "reply": {"content": "data.0.text"}}
        assert "has no data.0.text" in causes(smoke(gate, target)["cases"])


def test_a_soak_without_the_middleware_says_what_it_could_not_measure(gate):
    load = {"concurrency": 1, "requests": 1, "soak": {"requests": 5, "concurrency": 1}}
    with serving(app_of(JSONResponse({"content": "ok"}))) as url:
        suite = {"target": f"{url}/chat", "cases": [{"input": "hi"}], "load": load}
        stage = gate("", suite, "full")["load"]
    assert (stage["status"], "were not measured" in stage["notes"][0]) == ("passed", True)
