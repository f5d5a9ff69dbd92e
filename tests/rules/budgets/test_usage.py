"""Every token that is billed is counted, and once."""

import openai
import pytest
from bodies import (
    ASKED,
    asking,
    claude_events,
    claude_message,
    completion,
    openai_client,
    sent,
)
from helpers import raised, seen
from pydantic import BaseModel

import agentguard as ag
from agentguard.engine.progress import Generation
from agentguard.rules.budgets.usage import reply_of
from agentguard.testing import Say

PLAIN = {"prompt_tokens": 100, "completion_tokens": 10}
THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 8}}
CUT_OFF = Say('{"a": 1', truncated=True, usage=(500, 400))


def counted(run):
    return run.usage.input_tokens, run.usage.output_tokens


@pytest.mark.parametrize(
    ("body", "output"),
    [
        pytest.param(completion(PLAIN | THOUGHT | {"total_tokens": 118}), 18, id="on top"),
        pytest.param(completion(PLAIN | THOUGHT | {"total_tokens": 110}), 10, id="included"),
        pytest.param(completion(None, usage=PLAIN), 10, id="in the choice"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_usage_is_found_wherever_a_server_puts_it(guard, run, scripted_model, body, output, stream):
    if stream:
        choice = dict(body["choices"][0])
        choice["delta"] = choice.pop("message")
        body = [body | {"choices": [choice]}]
    reply = asking(guard, scripted_model(sent(body)), "openai", stream=stream)(ASKED)
    if stream:
        list(reply)
    assert counted(run) == (100, output)


class Answer(BaseModel):
    a: int


def parsing(server):
    def parse(messages):
        client = openai_client(server)
        chat = client.chat if hasattr(client.chat.completions, "parse") else client.beta.chat
        return chat.completions.parse(model="m", messages=messages, response_format=Answer)

    return parse


@pytest.mark.parametrize(
    "around", [[], ["decision"], ["decision", "decision"], ["tool", "decision"]]
)
def test_a_reply_on_an_error_counts_once_however_far_it_is_raised(guard, run, serve, around):
    ask = guard.decision(parsing(serve(CUT_OFF)))
    for layer in around:
        ask = getattr(guard, layer)(lambda messages, inner=ask: inner(messages))
    raised(openai.LengthFinishReasonError, ask, ASKED)
    assert counted(run) == (500, 400)


@pytest.mark.parametrize("is_guarded_inside", [False, True])
def test_each_retry_counts_though_the_error_is_wrapped(guard, run, serve, is_guarded_inside):
    server = serve(CUT_OFF, CUT_OFF, Say('{"a": 1}', usage=(7, 3)))
    parse = guard.decision(parsing(server)) if is_guarded_inside else parsing(server)

    @guard.decision(retry=ag.Retry(3, on=ConnectionError))
    def think(messages):
        try:
            return parse(messages)
        except openai.LengthFinishReasonError as error:
            raise ConnectionError from error

    assert think(ASKED).choices[0].message.parsed == Answer(a=1)
    assert counted(run) == (server.usage.input_tokens, server.usage.output_tokens) == (1007, 803)


def test_replies_on_errors_use_up_a_budget(make, serve):
    guard, server = make(budget=ag.Budget(tokens=1000)), serve(*[CUT_OFF] * 3)
    think = guard.decision(parsing(server))
    with guard.run():
        for error in (openai.LengthFinishReasonError,) * 2 + (ag.BudgetError,):
            raised(error, think, ASKED)
    assert len(server.requests) == 2


def with_iteration(kind):
    other = {"type": kind, "input_tokens": 90_000, "output_tokens": 3_000}
    own = {"type": "message", "input_tokens": 10, "output_tokens": 5}
    return {"input_tokens": 10, "iterations": [other, own]}


@pytest.mark.parametrize("kind", ["compaction", "advisor_message"])
@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_other_iterations_are_counted(guard, run, scripted_model, kind, stream):
    usage = with_iteration(kind)
    server = scripted_model(sent(claude_events({}, usage) if stream else claude_message(**usage)))
    list(asking(guard, server, "anthropic", stream=stream)(ASKED))
    assert counted(run) == (90_010, 3_005)


@pytest.mark.parametrize(
    ("usage", "learns"),
    [
        (with_iteration("compaction"), False),
        (with_iteration("advisor_message"), False),
        ({"input_tokens": 900}, True),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_the_window_learns_from_the_prompt_alone(make, scripted_model, usage, learns, stream):
    server = scripted_model(sent(claude_events({}, usage) if stream else claude_message(**usage)))
    guard = make(window=ag.Window(1000))
    think = asking(guard, server, "anthropic", stream=stream)
    with guard.run("s") as run:
        list(think(ASKED)), list(think(ASKED))
    assert bool(seen(run)) == learns


def test_a_value_that_is_no_reply_does_not_erase_the_reply():
    kept = []

    async def look(call, proceed):
        result = await proceed(call)
        assert reply_of(call, object()) is None
        kept.append(call.state_of(Generation).reply)
        return result

    think = ag.Guard(middleware=[look]).decision(lambda: (yield "Hello."))
    assert list(think()) == ["Hello."]
    assert kept[0].text == "Hello."


def test_a_fallbacks_own_value_is_not_judged_by_the_reply_that_failed(guard, run):
    calls = []

    def last_resort():
        calls.append(ag.current_call())
        return {"a": 1}

    think = guard.decision(dict[str, int], reasks=0, fallback=last_resort)(lambda: "no JSON")
    assert think() == {"a": 1}
    assert calls[0].state_of(Generation).reply is None
