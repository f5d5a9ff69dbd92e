"""``guard.wrap`` on each SDK's own client, against a loopback server."""

import asyncio
import gc
import importlib
import inspect

import pytest
from helpers import seen
from pydantic import BaseModel, field_validator
from sdks import loopback

import agentguard as ag
from agentguard import checks

ASKED = [{"role": "user", "content": "Where is order 7?"}]
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "integer"}}}
IN_TEXT = '<tool_call>{"name": "get_order", "arguments": {"order_id": 7}}</tool_call>'


class Status(BaseModel):
    order_id: int

    @field_validator("order_id")
    @classmethod
    def _is_known(cls, order_id):
        assert order_id < 100, "there is no such order"
        return order_id


class Chat:
    tool = {"type": "function", "function": {"name": "get_order", "parameters": SCHEMA}}  # noqa: RUF012

    def client(self, url, is_async=False, retries=2):
        import openai

        kind = openai.AsyncOpenAI if is_async else openai.OpenAI
        return kind(base_url=url, api_key="dummy", max_retries=retries)

    def api(self, client):
        return client.chat.completions

    def request(self, **more):
        return {"model": "m", "messages": ASKED, **more}

    def create(self, client, **more):
        return self.api(client).create(**self.request(**more))

    def stream(self, client):
        return self.create(client, stream=True)

    def parse(self, client):
        return self.api(client).parse(**self.request(response_format=Status))

    def parsed(self, reply):
        return reply.choices[0].message.parsed

    def final(self, stream):
        return stream.get_final_completion()


class Responses(Chat):
    tool = {"type": "function", "name": "get_order", "parameters": SCHEMA}  # noqa: RUF012

    def api(self, client):
        return client.responses

    def request(self, **more):
        return {"model": "m", "input": "Where is order 7?", **more}

    def parse(self, client):
        return self.api(client).parse(**self.request(text_format=Status))

    def parsed(self, reply):
        return reply.output_parsed

    def final(self, stream):
        return stream.get_final_response()


class Messages(Chat):
    tool = {"name": "get_order", "input_schema": SCHEMA}  # noqa: RUF012

    def client(self, url, is_async=False, retries=2):
        import anthropic

        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(base_url=url, api_key="dummy", max_retries=retries)

    def api(self, client):
        return client.messages

    def request(self, **more):
        return super().request(max_tokens=100, **more)

    def parse(self, client):
        return self.api(client).parse(**self.request(output_format=Status))

    def parsed(self, reply):
        return reply.parsed_output

    def final(self, stream):
        return stream.get_final_message()


class Gemini:
    tool = {  # noqa: RUF012
        "function_declarations": [{"name": "get_order", "parameters_json_schema": SCHEMA}]
    }

    def client(self, url, is_async=False, retries=2):
        from google import genai

        self.is_async = is_async
        options = {"base_url": url, "retry_options": {"attempts": retries + 1}}
        return genai.Client(api_key="dummy", vertexai=False, http_options=options)

    def create(self, client, method="generate_content", **config):
        models = client.aio.models if self.is_async else client.models
        config["temperature"] = 0
        return getattr(models, method)(model="m", contents="Where is order 7?", config=config)

    def stream(self, client):
        return self.create(client, "generate_content_stream")


APIS = {"openai": Chat, "responses": Responses, "anthropic": Messages, "gemini": Gemini}


def pytest_generate_tests(metafunc):
    names = [name for name in APIS if name in metafunc.config.sdks]
    if "stainless" in metafunc.fixturenames:
        metafunc.parametrize("name", [name for name in names if name != "gemini"])
    elif "google" in metafunc.fixturenames:
        metafunc.parametrize("name", [name for name in names if name == "gemini"])
    elif "name" in metafunc.fixturenames:
        metafunc.parametrize("name", names)


@pytest.fixture
def stainless():
    """For what only the clients of openai and anthropic have."""


@pytest.fixture
def google():
    """For what only the client of google-genai has."""


@pytest.fixture
def api(name):
    return APIS[name]()


@pytest.fixture
def sdk(name):
    return importlib.import_module(f"sdks.{name}")


@pytest.fixture
def server():
    with loopback() as server:
        yield server


async def awaited(value):
    return await value if inspect.isawaitable(value) else value


async def items(stream):
    stream = await awaited(stream)
    return [each async for each in stream] if hasattr(stream, "__aiter__") else list(stream)


both = pytest.mark.parametrize("is_async", [False, True])


@both
async def test_the_copy_is_guarded_and_the_original_is_not(guard, api, sdk, server, is_async):
    original = api.client(server.url, is_async)
    client = guard.wrap(original)
    server.says(sdk.whole("Shipped."), sdk.whole("Shipped."))
    with guard.run() as run:
        plain, guarded = [await awaited(api.create(each)) for each in (original, client)]
    assert (type(client), type(guarded)) == (type(original), type(plain))
    assert sdk.read(guarded) == ("Shipped.", [])
    assert server.requests[0] == server.requests[1]
    assert (run.usage.model_calls, run.usage.total_tokens, run.violations) == (1, 15, [])


@both
async def test_a_stream_is_counted_and_checked(guard, api, sdk, server, is_async):
    client = guard.wrap(api.client(server.url, is_async), checks=checks.pii("redact"))
    server.says(sdk.events(["Ask li@exa", "mple.com now."]))
    with guard.run() as run:
        assert sdk.read_stream(await items(api.stream(client)))[0] == "Ask [EMAIL] now."
    assert (run.usage.model_calls, run.usage.total_tokens) == (1, 15)


def test_a_streamed_answer_is_held_against_the_prompt(guard, api, sdk, server, run):
    server.says(sdk.events(["Write to help@acme-", "post.com."]))
    list(api.stream(guard.wrap(api.client(server.url))))
    assert seen(run) == [("grounding.value", "warned")]


def test_a_call_in_the_text_is_lifted_if_the_request_offers_its_tool(guard, api, sdk, server, run):
    client = guard.wrap(api.client(server.url))
    server.says(sdk.whole(IN_TEXT), sdk.whole(IN_TEXT))
    assert sdk.read(api.create(client, tools=[api.tool])) == ("", [("get_order", {"order_id": 7})])
    assert sdk.read(api.create(client)) == (IN_TEXT, [])


@pytest.mark.parametrize(("options", "requests"), [({}, 3), ({"retry": 1}, 2), ({"retry": 0}, 1)])
def test_the_guard_retries_in_the_sdks_place(guard, api, sdk, server, run, options, requests):
    client = guard.wrap(api.client(server.url), **options)
    server.says(sdk.RATE_LIMITED)
    with pytest.raises(Exception, match="429"):
        api.create(client)
    assert len(server.requests) == run.usage.model_calls == requests


def test_a_budget_stops_the_client(make, api, sdk, server):
    guard = make(budget=ag.Budget(model_calls=2))
    client = guard.wrap(api.client(server.url))
    server.says(sdk.whole("Again."))
    with guard.run(), pytest.raises(ag.BudgetError):
        [api.create(client) for _ in range(5)]
    assert len(server.requests) == 2


@pytest.mark.parametrize("gives", ["the reply", "its text", "a stream"])
def test_under_a_decorator_it_is_counted_once(guard, api, sdk, server, run, gives):
    client = guard.wrap(api.client(server.url))
    server.says(sdk.events(["Shipped."]) if gives == "a stream" else sdk.whole("Shipped."))

    @guard.decision
    def think(messages):
        if gives == "a stream":
            return api.stream(client)
        return api.create(client) if gives == "the reply" else sdk.read(api.create(client))[0]

    list(think(ASKED)) if gives == "a stream" else think(ASKED)
    assert (run.usage.model_calls, run.usage.total_tokens, run.violations) == (1, 15, [])


def test_dropping_either_client_leaves_the_other_usable(guard, api, sdk, server, run):
    server.says(sdk.whole("One."), sdk.whole("Two."))
    original, copy = api.client(server.url), guard.wrap(api.client(server.url))
    guard.wrap(original)
    gc.collect()
    assert [sdk.read(api.create(each))[0] for each in (original, copy)] == ["One.", "Two."]


@both
async def test_parse_repairs_a_reply_and_asks_again(guard, api, sdk, server, stainless, is_async):
    client = guard.wrap(api.client(server.url, is_async))
    server.says(sdk.whole('{"order_id": 700}'), sdk.whole("```json\n{'order_id': 7,}\n```"))
    with guard.run() as run:
        assert api.parsed(await awaited(api.parse(client))) == Status(order_id=7)
    assert "there is no such order" in str(server.requests[1])
    assert {*seen(run)} == {("decision.contract", "retried"), ("decision.contract", "repaired")}


@both
async def test_the_stream_helper_gets_checked_events(guard, api, sdk, server, stainless, is_async):
    client = guard.wrap(api.client(server.url, is_async), checks=checks.pii("redact"))
    server.says(sdk.events(["<think>Hm.</think>Ask li@exa", "mple.com now."]))
    helper = api.api(client).stream(**api.request())
    with guard.run() as run:
        if is_async:
            async with helper as stream:
                final = await api.final(stream)
        else:
            with helper as stream:
                final = api.final(stream)
    assert (sdk.read(final)[0], run.usage.total_tokens) == ("Ask [EMAIL] now.", 15)


@both
async def test_raw_responses_and_copies_are_guarded_too(
    guard, api, sdk, server, stainless, is_async
):
    client = guard.wrap(api.client(server.url, is_async)).with_options(timeout=30)
    server.says(sdk.whole("<think>Hm.</think>Shipped."))
    with guard.run() as run:
        raw = await awaited(api.api(client).with_raw_response.create(**api.request()))
        assert sdk.read(await awaited(raw.parse()))[0] == "Shipped."
    assert (raw.status_code, run.usage.model_calls) == (200, 1)


def test_other_requests_pass_untouched(guard, api, server, stainless, run):
    server.says({"input_tokens": 3})
    reply = guard.wrap(api.client(server.url)).post("/v1/count", cast_to=object, body={"a": 1})
    assert (reply, run.usage.model_calls) == ({"input_tokens": 3}, 0)


def test_each_request_of_automatic_function_calling_counts(guard, api, sdk, server, google, run):
    def get_order(order_id: int) -> str:
        return "shipped"

    server.says(sdk.whole("", [("1", "get_order", {"order_id": 7})]), sdk.whole("Shipped."))
    chat = guard.wrap(api.client(server.url)).chats.create(model="m", config={"tools": [get_order]})
    assert chat.send_message("Where is order 7?").text == "Shipped."
    assert (run.usage.model_calls, run.violations) == (2, [])


def test_a_mistake_shows_when_the_client_is_wrapped(guard, api):
    client = api.client("http://127.0.0.1:9")
    with pytest.raises(ag.ConfigError, match="retyr"):
        guard.wrap(client, retyr=2)
    with pytest.raises(ag.ConfigError, match="already"):
        guard.wrap(guard.wrap(client))


def test_any_other_object_is_refused(guard):
    with pytest.raises(ag.ConfigError, match=r"@guard\.decision"):
        guard.wrap(asyncio.Queue())
