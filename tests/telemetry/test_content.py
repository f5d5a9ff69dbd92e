"""Captured prompts and replies follow the conventions' schemas, at any size."""

import json
from contextlib import suppress
from typing import Annotated, Any, Literal

import pytest
from bodies import ASKED, asking, claude_message, completion
from helpers import within
from observed import Observed
from pydantic import BaseModel, Field, TypeAdapter

import agentguard as ag
from agentguard.testing import Say

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
SYSTEM = "gen_ai.system_instructions"


class Text(BaseModel):
    type: Literal["text", "reasoning"]
    content: str


class ToolCall(BaseModel):
    type: Literal["tool_call"]
    id: str | None
    name: str


class ToolResponse(BaseModel):
    type: Literal["tool_call_response"]
    id: str | None
    response: Any


Parts = list[Annotated[Text | ToolCall | ToolResponse, Field(discriminator="type")]]


class Message(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    parts: Parts


class OutputMessage(Message):
    finish_reason: str


SCHEMAS = {INPUT: list[Message], OUTPUT: list[OutputMessage], SYSTEM: Parts}


def content_of(observed):
    """Of the latest chat span, once it is seen to fit the schemas and the limit."""
    span = observed.attributes()[-1]
    for key in SCHEMAS.keys() & span.keys():
        assert len(span[key]) <= 16_000
        TypeAdapter(SCHEMAS[key]).validate_json(span[key].encode(), strict=True)
        span[key] = json.loads(span[key], parse_constant=pytest.fail)
    return span


def captured(reply="Hi", /, **arguments):
    observed = Observed(capture_content=True)
    with observed.guard.run(), suppress(ag.GuardError, OSError):
        observed.guard.decision(lambda **request: reply() if callable(reply) else reply)(
            **arguments
        )
    return content_of(observed)


def text(content):
    return {"type": "text", "content": content}


def said(role, *parts, **more):
    return {"role": role, "parts": [text(p) if isinstance(p, str) else p for p in parts], **more}


CALL = {"type": "tool_call", "id": "c1", "name": "look", "arguments": {"order": 1}}
RESULT = {"type": "tool_call_response", "id": "c1", "response": "shipped"}
FUNCTION = {"name": "look", "arguments": '{"order": 1}'}
HISTORIES = {
    "chat": [
        *ASKED,
        {"role": "assistant", "tool_calls": [{"id": "c1", "function": FUNCTION}]},
        {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
        {"role": "user", "content": [{"type": "text", "text": "Thanks"}]},
    ],
    "responses": [
        *ASKED,
        {"type": "reasoning", "id": "r1", "summary": []},
        {"type": "function_call", "call_id": "c1", **FUNCTION},
        {"type": "function_call_output", "call_id": "c1", "output": "shipped"},
        {"role": "user", "content": [{"type": "input_text", "text": "Thanks"}]},
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": "Hello"}]},
        {
            "role": "model",
            "parts": [{"functionCall": {"id": "c1", "name": "look", "args": {"order": 1}}}],
        },
        {
            "role": "user",
            "parts": [{"functionResponse": {"id": "c1", "name": "look", "response": "shipped"}}],
        },
        {"text": "Thanks"},
    ],
    "bedrock": [
        {"role": "user", "content": [{"text": "Hello"}]},
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "c1", "name": "look", "input": {"order": 1}}}],
        },
        {
            "role": "user",
            "content": [
                {"toolResult": {"toolUseId": "c1", "content": [{"text": "shipped"}]}},
                {"text": "Thanks"},
            ],
        },
    ],
    "langchain": [
        ("human", "Hello"),
        {
            "type": "ai",
            "content": "",
            "tool_calls": [{"id": "c1", "name": "look", "args": {"order": 1}}],
        },
        {"type": "tool", "tool_call_id": "c1", "content": "shipped"},
        {"type": "human", "content": "Thanks"},
    ],
    "anthropic": [
        *ASKED,
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c1", "name": "look", "input": {"order": 1}}],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": "shipped"},
                {"type": "text", "text": "Thanks"},
            ],
        },
    ],
}


@pytest.mark.parametrize("api", HISTORIES)
def test_every_apis_history_gives_the_same_messages(api):
    span = captured(messages=HISTORIES[api])
    assert span[INPUT] == [
        said("user", "Hello"),
        said("assistant", CALL),
        said("tool", RESULT),
        said("user", "Thanks"),
    ]
    assert "agentguard.content_cut" not in span


@pytest.mark.parametrize(
    ("arguments", "texts"),
    [
        ({"prompt": "Hello", "temperature": 1}, ["Hello"]),
        ({"contents": ["Hello", "there"]}, ["Hello", "there"]),
        ({"question": "Hello", "model": "m", "system": "Be brief"}, ["Hello"]),
        ({"topic": "cats", "lines": 3}, ['{"topic": "cats", "lines": 3}']),
        ({"messages": iter(ASKED)}, ["[a list_iterator, not read]"]),
        ({}, []),
    ],
)
def test_a_plain_prompt_is_a_users_message(arguments, texts):
    assert captured(**arguments)[INPUT] == [said("user", each) for each in texts]


def test_an_image_is_left_out():
    image = {"inline_data": {"data": b"PNG", "mime_type": "image/png"}}
    assert captured(contents=[image, "What is it?"])[INPUT] == [
        said("user"),
        said("user", "What is it?"),
    ]


def test_the_parameter_that_is_named_holds_the_prompt():
    observed = Observed(capture_content=True)
    think = observed.guard.decision(param="history")(lambda history, prompt: "Hi")
    within(observed.guard, think, ASKED, "unused")
    assert content_of(observed)[INPUT] == [said("user", "Hello")]


@pytest.mark.parametrize(
    "arguments",
    [
        {"instructions": "Be brief"},
        {"system": [{"type": "text", "text": "Be brief", "cache_control": {}}]},
        {"system": [{"text": "Be brief"}]},
        {"config": {"system_instruction": {"parts": [{"text": "Be brief"}]}}},
    ],
)
def test_instructions_beside_the_history_are_recorded_apart(arguments):
    span = captured(messages=ASKED, **arguments)
    assert (span[SYSTEM], span[INPUT]) == ([text("Be brief")], [said("user", "Hello")])


def test_instructions_in_the_history_stay_there():
    span = captured(messages=[{"role": "developer", "content": "Be brief"}])
    assert (SYSTEM in span, span[INPUT]) == (False, [said("system", "Be brief")])


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_is_the_same_streamed_or_not(serve, api, stream):
    observed = Observed(capture_content=True)
    server = serve(Say("Let me look.", calls=[("look", {"order": 1})]))
    within(observed.guard, lambda: list(asking(observed.guard, server, api, stream=stream)(ASKED)))
    (message,) = content_of(observed)[OUTPUT]
    call = CALL | {"id": message["parts"][1]["id"]}
    assert message == said("assistant", "Let me look.", call, finish_reason="tool_call")


@pytest.mark.parametrize(
    ("reply", "content", "finish"),
    [
        ("Hi", "Hi", "unknown"),
        (lambda: iter(["H", "i"]), "Hi", "unknown"),
        ({"total": 3}, '{"total": 3}', "unknown"),
        (claude_message(), "Hi", "stop"),
        (claude_message() | {"stop_reason": "max_tokens"}, "Hi", "length"),
        (claude_message() | {"stop_reason": "pause_turn"}, "Hi", "pause_turn"),
        (completion(None, finish_reason="content_filter"), "Hi", "content_filter"),
        (completion(None, finish_reason="insufficient_system_resource"), "Hi", "error"),
    ],
)
def test_an_output_message_says_how_the_reply_ended(reply, content, finish):
    observed = Observed(capture_content=True)
    think = observed.guard.decision(
        (lambda: (yield from reply())) if callable(reply) else lambda: reply
    )
    with observed.guard.run(), suppress(ag.GuardError):
        list(think())
    assert content_of(observed)[OUTPUT] == [said("assistant", content, finish_reason=finish)]


def test_reasoning_is_a_part_of_its_own():
    reply = {"role": "assistant", "content": "4", "reasoning_content": "2 + 2"}
    parts = captured(reply)[OUTPUT][0]["parts"]
    assert parts == [{"type": "reasoning", "content": "2 + 2"}, text("4")]


def test_a_call_that_got_no_reply_has_no_output():
    def down():
        raise OSError

    span = captured(down, prompt="Hello")
    assert (OUTPUT in span, span[INPUT]) == (False, [said("user", "Hello")])


@pytest.mark.parametrize("unit", ["ab ", '"\\', "\x00", "查询", "\ud800"])
def test_long_values_are_shortened_and_every_message_stays(unit):
    long = unit * 30_000
    calls = [{"id": "c1", "function": {"name": "look", "arguments": json.dumps({"a": long})}}]
    history = [
        {"role": "user", "content": long},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "c1", "content": {"rows": [long]}},
        *ASKED,
    ]
    span = captured(long, messages=history, system=long)
    assert [message["role"] for message in span[INPUT]] == ["user", "assistant", "tool", "user"]
    assert span[INPUT][-1] == said("user", "Hello")
    for parts in (span[INPUT][0]["parts"], span[SYSTEM], span[OUTPUT][0]["parts"]):
        assert parts[0]["content"].endswith("…")
    assert span["agentguard.content_cut"] is True


def test_of_too_many_messages_or_parts_the_latest_stay():
    numbers = [str(number) for number in range(5000)]
    span = captured(messages=[{"role": "user", "content": n} for n in numbers], system=numbers)
    assert min(len(span[INPUT]), len(span[SYSTEM])) > 200
    assert span[INPUT] == [said("user", n) for n in numbers[-len(span[INPUT]) :]]
    assert span[SYSTEM] == [text(n) for n in numbers[-len(span[SYSTEM]) :]]


@pytest.mark.parametrize(
    ("written", "recorded"), [('{"a": ', '{"a": '), ('{"a": NaN}', {"a": "nan"})]
)
def test_arguments_that_are_not_json_leave_the_attribute_valid(written, recorded):
    call = {"id": "c1", "function": {"name": "look", "arguments": written}}
    span = captured(messages=[{"role": "assistant", "tool_calls": [call]}])
    assert span[INPUT] == [said("assistant", CALL | {"arguments": recorded})]


@pytest.mark.parametrize("stream", [False, True])
def test_none_of_it_is_recorded_unless_it_is_asked_for(serve, stream):
    observed = Observed()
    think = asking(observed.guard, serve("SECRET"), "anthropic", stream=stream)
    within(observed.guard, lambda: list(think([{"role": "user", "content": "SECRET"}])))
    within(observed.guard, observed.guard.decision(lambda system: "Hi"), "SECRET")
    assert len(spans := observed.attributes()) == 2
    assert "SECRET" not in str(spans)
    assert all(span.keys().isdisjoint(SCHEMAS) for span in spans)
