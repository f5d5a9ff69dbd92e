"""What the conformance suite does not reach, with dicts in each API's format."""

from types import SimpleNamespace

import pytest
from helpers import seen, within
from pydantic import BaseModel

from agentguard.providers import CallResult, RequestedCall
from agentguard.providers.events import StreamedReply
from agentguard.providers.registry import BUILT_IN

CALL = RequestedCall("get_order", {"order_id": 7}, "c1")
read, event = BUILT_IN.read_reply, BUILT_IN.read_event


def message(item):
    return BUILT_IN.read_message(item)[1]


def summed(*items):
    streamed = StreamedReply(keep=True)
    for item in items:
        streamed.add(item, event(item))
    return streamed.whole()


def rewritten(response, text, *calls):
    reply = read(response).copy()
    reply.text, reply.tool_calls = text, list(calls)
    return BUILT_IN.rewritten(response, reply)


def gemini(*parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **candidate}]}


def bedrock(*blocks, finish="end_turn", **more):
    said = {"role": "assistant", "content": list(blocks)}
    return {"output": {"message": said}, "stopReason": finish, **more}


def langchain(content="", kind="ai", about=None, **more):
    return {"type": kind, "content": content, "response_metadata": about or {}, **more}


@pytest.mark.parametrize("reason", ["SAFETY", "OTHER", "JAILBREAK"])
def test_a_prompt_that_gemini_blocked_is_declined_and_billed(guard, reason):
    blocked = {"promptFeedback": {"blockReason": reason}, "usageMetadata": {"promptTokenCount": 9}}
    error, run = within(guard, guard.decision(lambda: blocked))
    assert (error.violation.rule, run.usage.input_tokens) == ("decision.declined", 9)
    with pytest.raises(NotImplementedError):
        rewritten(blocked, "text")


def test_geminis_own_tools_and_thoughts_are_not_the_answer():
    code = {"executableCode": {"code": "print(4)"}}
    in_parts = {"functionCall": {"name": "get_order", "willContinue": True}}
    reply = read(gemini({"text": "Hm.", "thought": True}, code, in_parts, {}, {"text": "4"}))
    assert (reply.text, reply.reasoning, reply.tool_calls) == ("4", "Hm.", [])
    assert reply.has_other_output


def test_gemini_says_why_a_call_was_malformed():
    candidate = {"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "print(f("}
    reply = read({"candidates": [candidate]})
    assert (reply.ending, reply.error) == ("invalid", {"message": "print(f("})


def test_a_gemini_stream_may_end_with_no_content_and_then_with_its_usage():
    closing = {"candidates": [{"finishReason": "STOP"}]}
    usage = {"usageMetadata": {"promptTokenCount": 9, "cachedContentTokenCount": 4}}
    items = BUILT_IN.with_calls([gemini({"text": "a"}), closing, usage], [CALL, CALL])
    part = {"functionCall": {"name": "get_order", "args": {"order_id": 7}}}
    assert items[1] == gemini(part, part, finishReason="STOP")
    assert (len(summed(*items).tool_calls), summed(*items).tokens) == (2, (9, 0, 4, 0))


def test_redacting_a_gemini_chunk_keeps_its_signature_and_drops_its_log_probabilities():
    chunk = gemini({"text": "a"}, {"text": "b", "thoughtSignature": "s"}, logprobsResult={"t": "a"})
    expected = gemini({"text": "X"}, {"text": "", "thoughtSignature": "s"}, logprobsResult=None)
    assert BUILT_IN.with_text(chunk, "X") == expected
    assert event(gemini({"text": "a"}, index=1)).unfollowable


def test_geminis_ids_are_used_where_it_sends_them():
    said = {"role": "model", "parts": [{"functionCall": {"name": "get_order", "id": "x"}}]}
    assert read(rewritten(said, "", CALL)).tool_calls == [CALL]
    provider, _ = BUILT_IN.read_message(said)
    provider.write_call_ids(said, ["c2"])
    (results,) = provider.write_results([], [CallResult("c2", "sent", name="get_order")])
    assert message(said).calls[0].id == message(results).results[0].id == "c2"
    assert provider.write_results([results], []) == []


def test_a_gemini_history_of_plain_objects_takes_a_dict():
    like = SimpleNamespace(role="user", parts=["hi"])
    provider, said = BUILT_IN.read_message(like)
    assert said.text == "hi"
    assert provider.text_message("system", "a", like) == {"role": "user", "parts": [{"text": "a"}]}


@pytest.mark.parametrize("item", [{"parts": 3}, {"parts": [], "kind": "request"}])
def test_not_all_that_has_parts_is_geminis(item):
    assert message(item) is None


def test_geminis_dialect_of_schemas_is_read_as_json_schema():
    ids = {"type": "ARRAY", "items": {"anyOf": [{"type": "INTEGER", "nullable": True}]}}
    schema = {"type": "OBJECT", "properties": {"type": ids}, "required": ["type"]}
    tool = {"functionDeclarations": [{"name": "f", "parameters": schema}, {"name": "g"}]}
    schemas = BUILT_IN.read_tools(tool)
    assert (schemas["f"]["type"], schemas["f"]["required"], schemas["g"]) == (
        "object",
        ["type"],
        None,
    )
    assert schemas["f"]["properties"]["type"] == {
        "type": "array",
        "items": {"anyOf": [{"type": ["integer", "null"], "nullable": True}]},
    }


def test_bedrocks_own_tools_are_not_the_answer_and_cited_text_is():
    own = {"toolUse": {"toolUseId": "s", "name": "search", "type": "server_tool_use"}}
    cited = {"citationsContent": {"content": [{"text": "sunny"}]}}
    routed = {"promptRouter": {"invokedModelId": "m"}}
    reply = read(response := bedrock(own, {"text": "It is "}, cited, trace=routed))
    assert (reply.text, reply.tool_calls, reply.model) == ("It is sunny", [], "m")
    assert rewritten(response, "X") == bedrock(own, {"text": "X"}, trace=routed)
    streamed = summed(
        {"contentBlockStart": {"contentBlockIndex": 0, "start": own}},
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{}"}}}},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"text": "sunny"}}},
    )
    assert (streamed.text, streamed.tool_calls) == ("sunny", [])


def test_bedrocks_message_is_read_without_its_response():
    said = {"role": "assistant", "content": [{"text": "a"}]}
    assert read(written := rewritten(said, "a", CALL)).tool_calls == [CALL]
    assert written.keys() == said.keys()


@pytest.mark.parametrize(("kind", "attempts"), [("throttling", 2), ("validation", 1)])
def test_an_error_among_bedrocks_events_is_retried_as_its_exception_is(guard, kind, attempts):
    def think():
        return iter([{f"{kind}Exception": {"message": "No."}}])

    error, run = within(guard, guard.decision(int, retry=1, reasks=0)(think))
    assert (error.violation.rule, run.usage.model_calls) == ("decision.failed", attempts)


def test_ollamas_generate_is_read_and_rewritten_but_takes_no_calls():
    response = {"model": "m", "response": "a", "thinking": "Hm.", "done": True, "logprobs": [1]}
    assert (read(response).text, read(response).reasoning) == ("a", "Hm.")
    assert rewritten(response, "X") == response | {"response": "X", "logprobs": None}
    with pytest.raises(NotImplementedError):
        rewritten(response, "", CALL)


def of_package(package, **fields):
    made = type("Value", (SimpleNamespace,), {"__module__": f"{package}.types"})
    return made(**fields)


def test_ollamas_message_keeps_its_arguments_as_data():
    written = rewritten(of_package("ollama", role="assistant", content="a"), "a", CALL)
    assert written.tool_calls[0].function.arguments == {"order_id": 7}


def test_mistrals_calls_stay_apart_where_the_server_numbers_none():
    class Call(BaseModel):
        function: dict
        index: int = 0

    calls = [Call(function={"name": name, "arguments": "{}"}) for name in "fg"]
    item = {"data": {"model": "m", "choices": [{"delta": {"tool_calls": calls}}]}}
    assert [call.name for call in summed(item).tool_calls] == ["f", "g"]


def test_coheres_rarer_events():
    said = {"type": "content-delta", "delta": {"message": {"content": {"text": "a"}}}}
    assert BUILT_IN.with_text(said | {"logprobs": {"text": "a"}}, "a")["logprobs"] is None
    assert event({"type": "citation-start"}).repeats_text
    assert event(of_package("cohere", type="debug")).provider == "cohere"
    failed = event({"type": "message-end", "delta": {"error": "No."}})
    assert (failed.finish, failed.error) == ("error", {"message": "No."})


@pytest.mark.parametrize(
    ("about", "ending"),
    [
        ({"stop_reason": "max_tokens"}, "cut_off"),
        ({"stopReason": "end_turn"}, "whole"),
        ({"done_reason": "length"}, "cut_off"),
        ({"finish_reason": "SAFETY"}, "declined"),
        ({"finish_reason": "lengthlength"}, "cut_off"),
        ({"object": "response", "status": "failed"}, "failed"),
        ({"object": "response", "status": "incomplete", "finish_reason": "incomplete"}, "cut_off"),
        ({}, None),
    ],
)
def test_langchain_passes_on_each_apis_ending(about, ending):
    assert read(langchain("a", about=about)).ending == ending


def test_langchains_blocks():
    reply = read(
        langchain(
            [
                {"type": "thinking", "thinking": "a"},
                {"type": "reasoning", "summary": [{"text": "b"}]},
                {"type": "text", "text": "Looking. ", "phase": "commentary"},
                {"type": "server_tool_call", "name": "search"},
                "7",
            ],
            about={"model_provider": "google_genai"},
        )
    )
    assert (reply.reasoning, reply.text, reply.answer) == ("ab", "Looking. 7", "7")
    assert (reply.has_other_output, reply.provider) == (True, "gcp.gemini")
    assert read(langchain(additional_kwargs={"audio": {"id": "a"}})).has_other_output


@pytest.mark.parametrize(
    "response",
    [
        langchain([{"type": "refusal", "refusal": "No."}]),
        langchain(additional_kwargs={"refusal": "No."}),
    ],
)
def test_a_refusal_in_langchains_message_is_declined(response):
    assert (read(response).text, read(response).ending) == ("No.", "declined")


def test_the_usage_of_langchains_chunks_adds_up():
    chunk = langchain("a", "AIMessageChunk", usage_metadata={"input_tokens": 2, "output_tokens": 3})
    assert summed(chunk, chunk).tokens[:2] == (4, 6)


def test_an_invalid_call_of_langchains_becomes_valid_once_it_is_repaired(guard, run):
    broken = {"name": "get_order", "id": "c1", "args": "{'order_id': 7,}"}
    response = langchain(tool_calls=[], invalid_tool_calls=[broken])
    assert guard.decision(dict, reasks=0)(lambda: response)() == {"order_id": 7}
    assert seen(run)[0][1] == "repaired"
    written = rewritten(response, "", CALL, RequestedCall("f", "{", "c2"))
    assert [call["args"] for call in written["tool_calls"]] == [{"order_id": 7}]
    assert [call["args"] for call in written["invalid_tool_calls"]] == ["{"]


@pytest.mark.parametrize(
    ("block", "written"),
    [
        ({"type": "tool_use", "id": "", "input": {}}, {"id": "c1", "input": {"order_id": 7}}),
        (
            {"type": "function_call", "id": "fc", "call_id": "", "arguments": "{}"},
            {"call_id": "c1", "arguments": '{"order_id": 7}'},
        ),
    ],
)
def test_langchains_copy_of_a_call_in_the_content_is_rewritten_too(block, written):
    response = langchain([block], tool_calls=[{"name": "get_order", "id": "", "args": {}}])
    assert rewritten(response, "", CALL)["content"] == [block | written]


@pytest.mark.parametrize(
    ("item", "role"),
    [
        (("human", "a"), "user"),
        (("system", "a"), "system"),
        (langchain("a", "HumanMessageChunk"), "user"),
        (langchain("a", "chat", role="assistant"), "assistant"),
    ],
)
def test_langchains_other_kinds_of_message(item, role):
    provider, said = BUILT_IN.read_message(item)
    assert (said.role, said.text) == (role, "a")
    assert provider.text_message("user", "b", item) == {"role": "user", "content": "b"}


def test_a_result_in_a_format_without_ids_is_given_none():
    for item in (langchain("a", "function", name="f"), {"role": "tool", "content": "a"}):
        provider, said = BUILT_IN.read_message(item)
        assert said.results[0].id is None
        assert "tool_call_id" not in provider.write_results([item], said.results)[0]


def test_an_sdk_without_the_class_for_an_event_cannot_bring_calls():
    items = [SimpleNamespace(type="content-delta"), SimpleNamespace(type="message-end")]
    with pytest.raises(NotImplementedError):
        BUILT_IN.with_calls(items, [CALL])
