"""Which provider takes a value, that none takes what is not its own, and a user's own."""

import copy
from types import SimpleNamespace

import pytest
from helpers import Script, misuse, seen, within
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, create_model

import agentguard as ag
from agentguard import checks
from agentguard.providers import Event, Provider, Reply, Tokens, needs
from agentguard.providers.events import StreamedReply
from agentguard.providers.registry import BUILT_IN, Providers

PARSED = [
    {"candidates": ["Ann", "Bo"]},
    {"candidates": [{"name": "Ann", "content": "A good fit."}]},
    {"candidates": []},
    {"message": "Sent.", "done": True},
    {"message": {"role": "admin"}, "done": True},
    {"model": "T-800", "done": True},
    {"model": "T-800", "done": True, "message": "Sold."},
    {"response": "Yes.", "done": True},
    {"finish_reason": "tired", "message": "Bye.", "id": 1},
    {"output": "4"},
    {"output": [{"type": "table"}]},
    {"output": {"message": "4"}, "stopReason": "done"},
    {"question": "Which?", "choices": ["a", "b"]},
    {"choices": [{"message": "Go left."}]},
    {"choices": []},
    {"content": "A post."},
    {"content": [{"text": "A post."}]},
    {"type": "ai", "content": "A post."},
    {"metadata": {"usage": "daily"}},
    {"metadata": 3},
    {"data": {"choices": ["a"]}},
    {"parts": [{"text": "A bolt."}]},
]


@pytest.mark.parametrize("data", PARSED, ids=str)
def test_a_users_own_value_is_no_reply_and_no_event(data):
    model = create_model("Parsed", **dict.fromkeys(data, (object, ...)))
    for value in (data, model(**data), SimpleNamespace(**data)):
        assert (BUILT_IN.read_reply(value), BUILT_IN.read_event(value)) == (None, None)


def test_a_reply_is_found_in_extra_fields_in_a_large_dict_and_behind_getattr():
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")

    class Proxy(BaseModel):
        def __getattr__(self, name):
            return data.get(name)

    data = {"model": "m", "response": "a", "done": True}
    for value in (Open(**data), data | dict.fromkeys(range(99)), Proxy()):
        assert BUILT_IN.read_reply(value).provider == "ollama"


_CALL = {"id": "c", "type": "function", "index": 0, "function": {"name": "f", "arguments": "{}"}}
_SAID = {"role": "assistant", "content": [{"type": "text", "text": "a"}], "tool_calls": [_CALL]}
_USAGE = {"input_tokens": 1, "inputTokens": 1, "iterations": [{"type": "compaction"}]}
_USE = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
_ITEM = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
_PARTS = [{"text": "a"}, {"functionCall": {"name": "f", "args": {}, "id": "c"}}]
_TOOL_USE = {"toolUse": {"toolUseId": "c", "name": "f", "input": "{}"}}
_SCHEMA = {"type": "OBJECT", "properties": {"a": {"anyOf": [{"items": {}}]}}}
SAMPLES = [
    {"choices": [{"message": _SAID, "delta": _SAID, "finish_reason": "stop"}], "usage": _USAGE},
    {"data": {"model": "m", "choices": [{"delta": _SAID}]}},
    {"role": "tool", "tool_call_id": "c", "tool_name": "f", "content": "a"},
    {"object": "response", "status": "completed", "output": [_ITEM, _SAID | {"type": "message"}]},
    {"type": "response.output_item.added", "output_index": 0, "item": _ITEM},
    {"type": "response.failed", "response": {"object": "response", "error": {"code": "c"}}},
    {"type": "function_call_output", "call_id": "c", "output": "a"},
    {"role": "assistant", "content": [_USE], "stop_reason": "tool_use", "usage": _USAGE},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "a"}]},
    {"type": "content_block_start", "index": 0, "content_block": _USE},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": _USAGE},
    {"candidates": [{"content": {"role": "model", "parts": _PARTS}, "finishReason": "STOP"}]},
    {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"error": "e"}}}]},
    {"functionDeclarations": [{"name": "f", "parameters": _SCHEMA}]},
    {"output": {"message": {"content": [_TOOL_USE]}}, "stopReason": "tool_use", "usage": _USAGE},
    {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"json": {}}]}}]},
    {"contentBlockDelta": {"contentBlockIndex": 0, "delta": _TOOL_USE}},
    {"contentBlockStart": {"contentBlockIndex": 0, "start": _TOOL_USE}},
    {"model": "m", "done": True, "done_reason": "stop", "message": _SAID},
    {"id": "r", "finish_reason": "COMPLETE", "message": _SAID, "usage": {"tokens": _USAGE}},
    {"type": "tool-call-start", "index": 0, "delta": {"message": {"tool_calls": _CALL}}},
    {
        "type": "AIMessageChunk",
        "content": [{"type": "reasoning", "summary": [{"text": "a"}]}],
        "response_metadata": {"finish_reason": "stop", "model_provider": "openai"},
        "tool_call_chunks": [{"name": "f", "args": "{}", "id": "c", "index": 0}],
        "usage_metadata": _USAGE,
    },
]
ODD = [None, True, -1, 1.5, float("inf"), "", "a", [], [None], [[]], ["a"], {}, {"a": {}}, [{}]]


def mutants(value):
    """``value`` with one part, at any depth, replaced by each odd one."""
    yield from ODD
    if isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: each} for each in mutants(part))
    elif isinstance(value, list):
        for at, part in enumerate(value):
            yield from ([*value[:at], each, *value[at + 1 :]] for each in mutants(part))


def assert_is_read_safely(value):
    before, streamed = copy.deepcopy(value), StreamedReply(keep=True)
    streamed.add(value, BUILT_IN.read_event(value))
    for reply in filter(None, (BUILT_IN.read_reply(value), streamed.whole())):
        assert isinstance(reply.text + reply.reasoning + str(reply.ending), str)
        assert all(type(each) is int and each >= 0 for each in reply.tokens)
        assert all(isinstance(call.name, str) for call in reply.tool_calls)
        assert all(isinstance(call.id, str | None) for call in reply.tool_calls)
    if (message := BUILT_IN.read_message(value)[1]) is not None:
        assert isinstance(message.role + message.text, str)
        assert all(isinstance(each.id, str | None) for each in (*message.calls, *message.results))
    assert isinstance(BUILT_IN.read_tools(value), dict | None)
    assert value == before


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: "-".join(sample))
def test_no_reader_crashes_on_a_value_with_one_odd_part(sample):
    for value in mutants(sample):
        assert_is_read_safely(value)


def words_in(value):
    if isinstance(value, dict):
        return {*value, *words_in(list(value.values()))}
    if isinstance(value, list):
        return set().union(*map(words_in, value))
    return {value} if isinstance(value, str) else set()


WORDS = st.sampled_from(sorted(words_in(SAMPLES)))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=12,
)


@pytest.mark.heavy
@settings(max_examples=300, deadline=None, database=None)
@given(st.sampled_from([{}, *SAMPLES]), st.dictionaries(WORDS, JSON, max_size=4))
def test_no_reader_crashes_on_any_json(sample, data):
    assert_is_read_safely(sample | data)


@pytest.mark.parametrize("method", ["read_reply", "read_event", "read_message"])
def test_skipping_a_reader_changes_no_result(method):
    for value in (*SAMPLES, *PARSED):
        takers = (each for each in BUILT_IN.each if getattr(each, method)(value) is not None)
        assert BUILT_IN._read(method, value)[0] is next(takers, BUILT_IN.each[-1])


class Acme(Provider):
    @needs("acme")
    def read_reply(self, response):
        if not isinstance(response, dict) or "acme" not in response:
            return None
        return Reply(response["acme"], finish=response.get("end"), tokens=Tokens(2, 1))

    def read_event(self, item):
        return Event("acme", item["acme"], finish=item.get("end")) if "acme" in item else None

    def read_error(self, error):
        return "transient" if error.args == ("busy",) else None


class WritingAcme(Acme):
    def write_text(self, item, text):
        item["acme"] = text


def test_a_users_provider_reads_replies_and_errors_for_its_own_guard_only(make):
    guard, cut_off = make(providers=[Acme()]), {"acme": "12", "end": "length"}
    model = Script(LookupError("busy"), cut_off, {"acme": "1234"})
    count = guard.decision(int, retry=2)(lambda messages: model())
    value, run = within(guard, count, [{"role": "user", "content": "How many?"}])
    assert (value, run.usage.total_tokens) == (1234, 6)
    assert seen(run)[-1] == ("decision.truncated", "retried")
    assert make().decision(lambda: cut_off)() is cut_off


def test_a_users_provider_comes_before_the_built_in_ones():
    both = {"acme": "mine", "choices": [{"message": {"content": "theirs"}}]}
    assert (Providers([Acme()]).read_reply(both).text, BUILT_IN.read_reply(both).text) == (
        "mine",
        "theirs",
    )


def test_a_users_provider_redacts_a_stream_if_it_can_write_text(make):
    def stream(provider):
        @make(providers=[provider]).decision(checks=checks.pii("redact"))
        def think():
            yield from ({"acme": "To help@exa"}, {"acme": "mple.com.", "end": "stop"})

        return "".join(item["acme"] for item in think())

    assert stream(WritingAcme()) == "To [EMAIL]."
    assert "write_text" in misuse(stream, Acme())


def test_a_provider_must_be_an_instance():
    assert "Provider" in misuse(ag.Guard, providers=[Acme])
