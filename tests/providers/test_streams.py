"""Real OpenAI and Anthropic streams, sync and async."""

import asyncio
import contextvars
import json
from contextlib import ExitStack

import anthropic
import openai
import pytest
from helpers import seen

import agentguard as ag
from agentguard import checks
from agentguard.providers.registry import BUILT_IN
from agentguard.testing import Fault, Say, ScriptedServer

HELLO = [{"role": "user", "content": "hi"}]
LEAKY = Say("Mail zq7@example.com now", calls=[("look", {"id": 7})], usage=(11, 5), chunk_chars=3)


class Model:
    def __init__(self, api, is_async, stack):
        self.api, self.is_async, self.stack = api, is_async, stack
        self.loop = asyncio.new_event_loop()
        stack.callback(self.loop.close)

    def start(self, *script):
        self.server = self.stack.enter_context(ScriptedServer(script))
        package, name = (anthropic, "Anthropic") if self.api == "anthropic" else (openai, "OpenAI")
        make = getattr(package, "Async" * self.is_async + name)
        self.client = make(base_url=self.server.url, api_key="unused", max_retries=0)

        def ask(messages):
            options = {"model": "m", "stream": True}
            if self.api == "chat":
                usage = {"include_usage": True}
                return self.client.chat.completions.create(
                    messages=messages, stream_options=usage, **options
                )
            if self.api == "responses":
                return self.client.responses.create(input=messages, **options)
            return self.client.messages.create(messages=messages, max_tokens=9, **options)

        async def ask_async(messages):
            return await ask(messages)

        return ask_async if self.is_async else ask

    def wait(self, value):
        return self.loop.run_until_complete(value) if self.is_async else value

    def events(self, function, most=10_000):
        async def drain():
            async with await function(HELLO) as stream:
                async for event in stream:
                    self.received.append(event)
                    if len(self.received) == most:
                        break

        self.received = []
        if self.is_async:
            self.wait(drain())
        else:
            with function(HELLO) as stream:
                self.received.extend(event for _, event in zip(range(most), stream, strict=False))
        return self.received


@pytest.fixture(
    params=[
        f"{api} {mode}" for api in ("chat", "responses", "anthropic") for mode in ("sync", "async")
    ]
)
def model(request):
    with ExitStack() as stack:
        api, mode = request.param.split()
        yield Model(api, mode == "async", stack)


def text_of(events):
    return "".join(BUILT_IN.read_event(event).text for event in events)


def outline(events):
    return [
        (type(event), [piece[:3] for piece in BUILT_IN.read_event(event).calls]) for event in events
    ]


@pytest.mark.parametrize("layer", ["decision", "output"])
def test_text_is_redacted_and_every_event_passes_in_order(guard, run, model, layer):
    ask = model.start(LEAKY, LEAKY)
    unguarded = model.events(ask)
    guarded = model.events(getattr(guard, layer)(checks=checks.pii("redact"))(ask))
    assert text_of(guarded) == "Mail [EMAIL] now"
    assert outline(guarded) == outline(unguarded)
    assert "zq" not in json.dumps([event.model_dump(warnings=False) for event in guarded])
    assert seen(run) == [("check.pii", "repaired")]


def test_usage_is_counted_once_and_the_first_chunk_can_be_retried(guard, run, model):
    think = guard.decision(guard.decision(retry=1)(model.start(Fault(503), LEAKY)))
    assert text_of(model.events(think)) == LEAKY.text
    assert (run.usage.input_tokens, run.usage.output_tokens) == (11, 5)


def test_blocked_text_is_never_sent(guard, run, model):
    with pytest.raises(ag.PolicyError):
        model.events(guard.decision(checks=checks.pii())(model.start(LEAKY)))
    assert "Mail ".startswith(text_of(model.received))


def test_a_stall_times_out_and_is_not_retried_after_the_first_chunk(guard, run, model):
    ask = model.start(Say("warm up"), Say("Some text that stops", stall_after=5))
    model.events(ask)
    with pytest.raises(ag.GuardTimeoutError):
        model.events(guard.decision(timeout=1, retry=2)(ask))
    assert (len(model.server.requests), bool(model.received)) == (2, True)


@pytest.mark.parametrize("read", [0, 6])
def test_closing_early_closes_the_response_and_the_run(guard, model, read):
    think = guard.decision(model.start(Say("Some text that goes on", stall_after=6)))
    with guard.run() as run:
        stream = model.wait(think(HELLO))
        for _ in range(read):
            model.wait(stream.__anext__() if model.is_async else next(stream))
        model.wait(stream.close())
    assert (stream.response.is_closed, run.steps[0].outcome, run.usage.model_calls) == (
        True,
        "interrupted",
        1,
    )
    assert (run.usage.output_tokens > 0, run.closed) == (read > 0, True)


def test_a_truncated_stream_raises_before_its_closing_event(guard, run, model):
    with pytest.raises(ag.ContractError, match="cut off"):
        model.events(guard.decision(model.start(Say(calls=[("write", {"a": 1})], truncated=True))))
    assert not any(BUILT_IN.read_event(event).finish for event in model.received)


def test_a_typed_decision_gathers_the_stream(guard, run, model):
    ask = model.start(Say("[1]", truncated=True), Say("Here: [1, 2,]", usage=(3, 4)))
    assert model.wait(guard.decision(list[int])(ask)(HELLO)) == [1, 2]


def test_the_anthropic_helpers_snapshots_are_redacted_too(guard, run):
    with ScriptedServer([LEAKY]) as server:
        client = anthropic.Anthropic(base_url=server.url, api_key="unused")

        @guard.decision(checks=checks.pii("redact"))
        def think(messages):
            with client.messages.stream(model="m", messages=messages, max_tokens=9) as stream:
                yield from stream

        events = [event.model_dump(warnings=False) for event in think(HELLO)]
    assert "".join(e["text"] for e in events if e["type"] == "text") == "Mail [EMAIL] now"
    assert "zq" not in json.dumps(events, default=str)
    assert events[-1]["message"]["content"][1]["input"] == {"id": 7}


def test_a_stream_that_checks_cannot_follow_is_refused(guard, run):
    with ScriptedServer([LEAKY]) as server:
        client = openai.OpenAI(base_url=server.url, api_key="unused")
        chat = client.chat if hasattr(client.chat.completions, "stream") else client.beta.chat

        @guard.decision(checks=checks.pii("redact"))
        def think(messages):
            with chat.completions.stream(model="m", messages=messages) as stream:
                yield from stream

        with pytest.raises(ag.ConfigError, match=r"create\(stream=True\)"):
            list(think(HELLO))


def test_a_plain_call_still_shares_its_callers_context(guard):
    language = contextvars.ContextVar("language")
    guard.output(lambda: language.set("zh") and "text")()
    assert (language.get(), ag.current_run(), ag.current_call()) == ("zh", None, None)
