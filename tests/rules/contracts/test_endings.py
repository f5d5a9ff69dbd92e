"""Only a reply that ended well is an answer."""

import pytest
from completions import HELLO, chunk, chunks, completion, deciding, deltas
from helpers import seen

import agentguard as ag

FAILED = ("error", "failed", "cancelled", "abort", "insufficient_system_resource", "network_error")
INVALID = ("incomplete", "schema_enforcement_failed", "MALFORMED_FUNCTION_CALL")
CALL = [("a", "{}")]


def piece(arguments):
    return chunk(tool_calls=[{"index": 0, "function": {"name": "pay", "arguments": arguments}}])


@pytest.mark.parametrize("finish", FAILED)
@pytest.mark.parametrize("streams", [False, True])
def test_a_failed_reply_is_retried_with_the_same_request(guard, run, finish, streams):
    bad = chunks("12", finish=finish) if streams else completion("12", finish)
    think = deciding(guard, bad, completion("1234"), spec=int, retry=1)
    assert think(HELLO) == 1234
    assert think.sent == [(HELLO,), (HELLO,)]
    assert seen(run) == [("decision.failed", "retried")]


def test_without_retry_it_is_raised_and_still_paid_for(guard, run):
    with pytest.raises(ag.ContractError, match="error"):
        deciding(guard, completion("Hi", "error", CALL))(HELLO)
    assert (run.usage.total_tokens, seen(run)) == (15, [("decision.failed", "blocked")])


@pytest.mark.parametrize(
    ("code", "attempts"),
    [(502, 3), ("server_error", 3), (400, 1), ("invalid_prompt", 1), ("insufficient_quota", 1)],
)
def test_the_code_of_a_failure_says_whether_to_retry(guard, run, code, attempts):
    think = deciding(guard, completion("", "stop", error={"code": code}), retry=2)
    with pytest.raises(ag.ContractError, match=str(code)):
        think(HELLO)
    assert len(think.sent) == attempts


@pytest.mark.parametrize(("code", "opens"), [(502, True), (400, False), ("invalid_prompt", False)])
def test_only_the_providers_own_failures_open_the_breaker(guard, run, code, opens):
    think = deciding(guard, completion("", "error", error={"code": code}), breaker=ag.Breaker(1))
    with pytest.raises(ag.ContractError):
        think(HELLO)
    assert (("breaker.opened", "warned") in seen(run)) is opens


@pytest.mark.parametrize("finish", INVALID)
def test_a_discarded_reply_is_asked_for_again(guard, run, finish):
    think = deciding(guard, completion(None, finish, CALL), good := completion("Done."))
    assert think(HELLO) is good
    assert "No tool was run" in think.sent[1][0][-1]["content"]
    assert seen(run) == [("decision.failed", "retried")]


def test_a_filtered_text_reaches_the_caller_and_is_recorded(guard, run):
    assert deciding(guard, reply := completion("Take the", "content_filter"))(HELLO) is reply
    assert deltas(deciding(guard, chunks("Take the", finish="content_filter"))(HELLO)) == "Take the"
    assert seen(run) == [("decision.declined", "warned")] * 2


@pytest.mark.parametrize("finish", ["content_filter", "error", "incomplete"])
def test_the_calls_of_a_reply_that_ended_badly_never_reach_the_caller(guard, run, finish):
    with pytest.raises(ag.ContractError):
        deciding(guard, completion("Paying.", finish, CALL), reasks=0)(HELLO)
    stream = deciding(guard, [piece("{}"), chunk(finish)])(HELLO)
    next(stream)
    with pytest.raises(ag.ContractError):
        next(stream)


def test_a_refusal_stays_one_when_an_ordinary_end_follows(guard, run):
    list(deciding(guard, [chunk(refusal="No."), chunk("stop")])(HELLO))
    assert seen(run) == [("decision.declined", "warned")]


def test_an_unknown_ending_is_recorded_once_through_two_decisions(guard, run):
    inner = deciding(guard, completion("7", "new\x1bword"), chunks("7", finish="new"))
    assert guard.decision(int)(lambda messages: inner(messages))(HELLO) == 7
    assert deltas(guard.decision(lambda messages: inner(messages))(HELLO)) == "7"
    assert seen(run) == [("decision.ending", "warned")] * 2
    assert "new\\x1bword" in run.violations[0].message


@pytest.mark.parametrize("finish", ["STOP", "eos", "COMPLETE", "null", "", None])
def test_other_servers_words_for_a_good_end_pass(guard, run, finish):
    assert deciding(guard, completion("7", finish), spec=int)(HELLO) == 7
    assert seen(run) == []


@pytest.mark.parametrize("content", [[], [{"type": "text", "text": "12"}]])
def test_a_paused_turn_passes_but_gives_no_typed_value(guard, run, content):
    paused = {"role": "assistant", "content": content, "stop_reason": "pause_turn"}
    assert (deciding(guard, paused)(HELLO), seen(run)) == (paused, [])
    assert deciding(guard, paused, "1234", spec=int)(HELLO) == 1234
    assert seen(run) == [("decision.unfinished", "retried")]


@pytest.mark.parametrize("events", [chunks("It comes to 1", finish=None), [piece('{"a": 1}')]])
def test_a_stream_that_just_stops_is_recorded(guard, run, events):
    assert list(deciding(guard, events)(HELLO)) == events
    assert seen(run) == [("decision.unfinished", "warned")]


@pytest.mark.parametrize("arguments", ["", '{"amount": 1'])
def test_it_fails_if_a_calls_arguments_may_be_incomplete(guard, run, arguments):
    with pytest.raises(ag.ContractError, match="stopped"):
        list(deciding(guard, [piece(arguments)])(HELLO))


@pytest.mark.parametrize(
    ("spec", "cut", "whole", "value"),
    [
        (int, "12", "1234", 1234),
        (str, "See [1]", "See [1] too", "See [1] too"),
        (list[list[int]], "[[1], [2]", "[[1], [2], [3]]", [[1], [2], [3]]),
        (dict, '{"a": {"b": 1}', '{"a": {"b": 1}, "c": 2}', {"a": {"b": 1}, "c": 2}),
    ],
)
def test_a_typed_value_that_may_be_incomplete_is_not_taken(guard, run, spec, cut, whole, value):
    think = deciding(guard, chunks(cut, finish=None), chunks(whole), spec=spec, retry=1)
    assert think(HELLO) == value


def test_a_closed_object_is_taken_from_a_server_that_sends_no_finish_reason(guard, run):
    assert deciding(guard, chunks('{"a"', ": 1}", finish=None), spec=dict)(HELLO) == {"a": 1}
    assert seen(run) == [("decision.unfinished", "warned")]


def test_a_stream_of_plain_text_has_no_ending_to_miss(guard, run):
    assert deciding(guard, ["12", "34"], spec=int)(HELLO) == 1234
    assert seen(run) == []


@pytest.mark.parametrize("streams", [False, True])
def test_in_shadow_mode_a_failed_reply_passes_and_is_recorded_once(streams):
    guard = ag.Guard(shadow=True)
    reply = chunks("12", finish="error") if streams else completion("12", "error")
    with guard.run() as run:
        list(deciding(guard, reply, retry=1)(HELLO))
    assert [(each.rule, each.enforced) for each in run.violations] == [("decision.failed", False)]


@pytest.mark.parametrize("streams", [False, True])
def test_commentary_is_not_the_typed_answer(guard, run, streams):
    said = {"commentary": "Checking step 1", "final_answer": "7"}
    output = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in said.items()
    ]
    response, events = {"object": "response", "status": "completed", "output": output}, []
    for index, item in enumerate(output):
        at, text = {"output_index": index}, said[item["phase"]]
        events.append({"type": "response.output_item.added", "item": item, **at})
        events.append({"type": "response.output_text.delta", "delta": text, **at})
    events.append({"type": "response.completed", "response": response})
    assert deciding(guard, events if streams else response, spec=int)(HELLO) == 7
    assert seen(run) == []


def test_a_providers_own_search_is_not_the_typed_answer(guard, run):
    search = {"type": "input_json_delta", "partial_json": '{"query": "searched"}'}
    text = {"type": "text_delta", "text": '{"query": "answered"}'}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use"}},
        {"type": "content_block_delta", "index": 0, "delta": search},
        {"type": "content_block_delta", "index": 1, "delta": text},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ]
    assert deciding(guard, events, spec=dict)(HELLO) == {"query": "answered"}


def test_whole_calls_pass_from_a_server_that_sends_no_finish_reason(guard, run):
    def whole(id_, name, arguments):
        function = {"name": name, "arguments": arguments}
        return chunk(tool_calls=[{"index": 0, "id": id_, "function": function}])

    ping = guard.tool(name="ping")(lambda: "pong")
    events = [whole("a", "pay", '{"n": 1}'), whole("b", "pay", '{"n": 2}'), whole("c", "ping", "")]
    assert (list(deciding(guard, events)(HELLO)), ping()) == (events, "pong")


OTHER_CALLS = [{"function_call": {"name": "pay"}}, {"tool_calls": [{"custom": {"name": "pay"}}]}]


@pytest.mark.parametrize("fields", OTHER_CALLS)
def test_other_kinds_of_call_pass_only_if_the_reply_ended_well(guard, run, fields):
    assert len(list(deciding(guard, [chunk(**fields), chunk("stop")])(HELLO))) == 2
    filtered = completion("Paying.", "content_filter")
    filtered["choices"][0]["message"] |= fields
    for reply in (filtered, [chunk(**fields), chunk("content_filter")]):
        with pytest.raises(ag.ContractError, match="declined"):
            list(deciding(guard, reply, reasks=0)(HELLO))


def test_an_empty_error_is_none(guard, run):
    assert deciding(guard, completion("7", error={"message": "", "code": 0}), spec=int)(HELLO) == 7


def test_an_error_with_status_200_and_an_ollama_reply_that_is_not_done_are_failures(guard, run):
    from openai.types.chat import ChatCompletion

    only_error = ChatCompletion.construct(error={"message": "upstream", "code": 502})
    not_done = {"model": "m", "done": False, "response": "12"}
    assert deciding(guard, only_error, not_done, "1234", spec=int, retry=2)(HELLO) == 1234
    assert seen(run) == [("decision.failed", "retried")] * 2


def test_a_ping_does_not_make_plain_text_a_providers_stream(guard, run):
    assert deciding(guard, ["12", {"type": "ping"}, "34"], spec=int)(HELLO) == 1234
