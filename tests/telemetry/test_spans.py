"""What the GenAI conventions ask of spans and metrics, other than content."""

import functools

import openai
import pytest
from bodies import ASKED, CLAUDE, asking, claude_events, claude_message, completion, sent
from helpers import Script, foreign, raised, within
from observed import Observed

from agentguard.providers import Reply
from agentguard.testing import Fault, Say

PROVIDER = "gen_ai.provider.name"
CACHED = {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 50}


def under(prefix, attributes):
    return {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_span_describes_the_reply(scripted_model, stream):
    observed = Observed()
    server = scripted_model(sent(claude_events(CACHED, {}) if stream else claude_message(**CACHED)))
    think = asking(observed.guard, server, "anthropic", stream=stream)
    within(observed.guard, lambda: list(think(ASKED)))
    (span,) = observed.attributes()
    assert under("gen_ai.", span) == {
        "operation.name": "chat",
        "conversation.id": "s",
        "provider.name": "anthropic",
        "response.id": "m1",
        "response.model": CLAUDE,
        "response.finish_reasons": ("end_turn",),
        "usage.input_tokens": 160,
        "usage.output_tokens": 5,
        "usage.cache_read.input_tokens": 100,
        "usage.cache_creation.input_tokens": 50,
        "usage.cache_write.input_tokens": 50,
    } | ({"request.stream": True} if stream else {})
    points = observed.metrics["gen_ai.client.token.usage"]
    assert {(p.attributes["gen_ai.token.type"], p.attributes[PROVIDER], p.sum) for p in points} == {
        ("input", "anthropic", 160),
        ("output", "anthropic", 5),
    }


def test_a_requests_model_and_numeric_settings_are_recorded():
    observed = Observed()
    think = observed.guard.decision(lambda model="small", **settings: "Hi")
    settings = {"max_completion_tokens": 9, "temperature": 1, "top_p": "SECRET", "seed": 2**70}
    within(observed.guard, lambda: think(**settings))
    span = observed.spans["chat small"].attributes
    assert under("gen_ai.request.", span) == {"model": "small", "max_tokens": 9, "temperature": 1.0}
    assert span[PROVIDER] == "unknown"
    (point,) = observed.metrics["gen_ai.client.operation.duration"]
    assert point.attributes["gen_ai.request.model"] == "small"


def test_a_decision_around_another_names_the_provider_and_repeats_no_tokens():
    observed = Observed()
    inner = observed.guard.decision(lambda: claude_message())
    within(observed.guard, observed.guard.decision(lambda: inner()))
    described = [(s[PROVIDER], s.get("gen_ai.usage.input_tokens")) for s in observed.attributes()]
    assert described == [("anthropic", 10), ("anthropic", None)]


def test_a_failed_span_and_its_metric_name_the_sdk_that_raised(serve):
    observed = Observed()
    with observed.guard.run():
        raised(openai.APIError, asking(observed.guard, serve(Fault(500)), "openai"), ASKED)
    (span,), (point,) = observed.attributes(), observed.metrics["gen_ai.client.operation.duration"]
    for attributes in (span, point.attributes):
        assert (attributes[PROVIDER], attributes["error.type"]) == ("openai", "InternalServerError")


def wrapped(cause):
    error = RuntimeError()
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("earlier", "error", "provider"),
    [
        ([], OSError(), "unknown"),
        ([claude_message()], OSError(), "anthropic"),
        ([Reply("Hi", provider="bedrock_converse")], OSError(), "aws.bedrock"),
        ([claude_message(), completion(None), claude_message()], OSError(), "unknown"),
        ([claude_message()], wrapped(foreign("mistralai", "SDKError")), "mistral_ai"),
        ([], foreign("openai_lookalike", "APIError"), "unknown"),
    ],
)
def test_a_failed_span_names_the_provider_as_far_as_it_is_known(earlier, error, provider):
    observed, body = Observed(), Script(*earlier, error)
    think = observed.guard.decision(lambda: body())
    with observed.guard.run():
        observed.guard.decision(lambda: completion(None))()
        for _ in earlier:
            think()
        raised(type(error), think)
    assert observed.attributes()[-1][PROVIDER] == provider


def test_models_named_by_traffic_make_a_bounded_number_of_series():
    observed = Observed()
    think = observed.guard.decision(lambda model: completion(None, model))
    with observed.guard.run():
        for number in [*range(130), 0]:
            think(f"m{number}")
    points = observed.metrics["gen_ai.client.operation.duration"]
    counts = {point.attributes["gen_ai.request.model"]: point.count for point in points}
    assert (len(points), counts["m0"], counts["(other)"]) == (101, 2, 30)
    assert "chat m129" in observed.spans


def look(order: int = 0) -> int:
    """Find an order."""
    return order


@pytest.mark.parametrize("function", [look, functools.partial(look)])
def test_a_tool_span_has_its_type_and_description(function):
    observed = Observed()
    within(observed.guard, observed.guard.tool(function, name="look"))
    assert under("gen_ai.tool.", observed.attributes("execute_tool")[0]) == {
        "name": "look",
        "type": "function",
        "description": "Find an order.",
    }


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_span_has_the_id_of_the_one_call_that_it_matches(serve, stream):
    observed, orders = Observed(loops=False), [1, 2, 3, 3]
    server = serve(Say(calls=[("look", {"order": order}) for order in orders]))
    tools = observed.guard.toolset([guarded := observed.guard.tool(look)])
    with observed.guard.run():
        reply = asking(observed.guard, server, "openai", stream=stream)(ASKED)
        choices = [c for each in (reply if stream else [reply]) for c in each.choices]
        messages = [choice.delta if stream else choice.message for choice in choices]
        ids = [call.id for each in messages for call in each.tool_calls or () if call.id]
        for order in (2, 1, 3, 4):
            tools.dispatch("look", {"order": order})
        guarded(1)
    found = [span.get("gen_ai.tool.call.id") for span in observed.attributes("execute_tool")]
    assert found == [ids[1], ids[0], None, None, None]


@pytest.mark.parametrize(("shadow", "expected"), [(False, "c7"), (True, None)])
def test_a_call_is_matched_as_it_was_repaired(shadow, expected):
    observed = Observed(shadow=shadow)
    call = {"id": "c7", "function": {"name": "look", "arguments": '{"order": 1,}'}}
    reply = {"role": "assistant", "tool_calls": [call]}
    with observed.guard.run():
        observed.guard.decision(lambda: reply)()
        observed.guard.toolset([look]).dispatch("look", {"order": 1})
    assert observed.attributes("execute_tool")[0].get("gen_ai.tool.call.id") == expected
