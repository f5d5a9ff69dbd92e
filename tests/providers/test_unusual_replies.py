"""The rarer shapes of the providers' replies, streams and transcripts."""

import json

import pytest
from helpers import Script, seen

import agentguard as ag
from agentguard import checks
from agentguard.audit.reader import Filter, open_log


def chat(**message):
    return {"choices": [{"message": {"role": "assistant", **message}}]}


def responses(*output):
    return {"object": "response", "output": list(output)}


def chunk(**choice):
    return {"choices": [{"index": 0, "delta": {}} | choice]}


def called(arguments, name="count"):
    return {"id": "1", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    "reply",
    [
        chat(refusal="I cannot help."),
        responses({"type": "message", "content": [{"type": "refusal", "refusal": "I cannot."}]}),
    ],
)
def test_a_refusal_is_no_value_and_without_a_type_is_the_callers_to_read(guard, run, reply):
    assert guard.decision(lambda: reply)() is reply
    with pytest.raises(ag.ContractError, match="declined"):
        guard.decision(int, reasks=0)(lambda prompt: reply)("Count")


@pytest.mark.parametrize(
    "reply",
    [
        chat(tool_calls=[{"type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}]),
        responses({"type": "reasoning"}, {"type": "computer_call"}),
        {"role": "assistant", "content": [{"type": "server_tool_use", "name": "web_search"}]},
    ],
)
def test_output_that_is_neither_text_nor_a_function_call_is_not_empty(guard, run, reply):
    assert (guard.decision(lambda: reply)() is reply, seen(run)) == (True, [])


def test_reasoning_alone_is_empty(guard, run):
    with pytest.raises(ag.ContractError, match="empty"):
        guard.decision(lambda: responses({"type": "reasoning"}))()


def test_a_message_without_its_response_is_read(guard, run):
    think = guard.decision(list[int])(lambda prompt: {"role": "assistant", "content": "[1]"})
    assert think("Count") == [1]


def test_tool_calls_that_differ_are_not_one_value(guard, run):
    reply = chat(tool_calls=[called('{"n": 1}'), called('{"n": 2}')])
    with pytest.raises(ag.ContractError, match="several tool calls"):
        guard.decision(dict[str, int], reasks=0)(lambda prompt: reply)("Count")


def test_a_decision_may_be_a_final_answer():
    decision = ag.parse('{"action": "final_answer", "answer": "Shipped."}', ag.Decision)
    assert decision.answer == "Shipped."


def test_a_typed_decision_reads_a_streamed_tool_call(guard, run):
    pieces = [{"index": 0} | called(part) for part in ('{"n"', ": 7}")]
    events = [
        *(chunk(delta={"tool_calls": [each]}) for each in pieces),
        chunk(finish_reason="stop"),
    ]
    assert guard.decision(dict[str, int])(lambda prompt: iter(events))("Count") == {"n": 7}


def test_a_typed_decision_takes_a_stream_of_the_applications_own_objects(guard, run):
    @guard.decision(dict[str, str])
    def classify(prompt):
        yield {"type": "partial"}
        yield {"type": "complaint"}

    assert list(classify("Classify")) == [{"type": "complaint"}]


def test_a_model_stream_with_nothing_in_it_is_empty(guard, run):
    with pytest.raises(ag.ContractError, match="empty"):
        list(guard.decision(lambda: iter([chunk(finish_reason="stop")]))())


@pytest.mark.parametrize(
    "event",
    [
        chunk(delta={"content": "li@example.com"}, logprobs={"content": [{"token": "li@"}]}),
        {"type": "response.output_text.delta", "delta": "li@example.com", "logprobs": ["li@"]},
    ],
)
def test_log_probabilities_do_not_spell_out_what_was_redacted(guard, run, event):
    @guard.output(checks=checks.pii("redact"))
    def answer():
        yield event

    shown = json.dumps(list(answer()))
    assert ("[EMAIL]" in shown, "li@" in shown) == (True, False)


def test_the_audit_log_has_the_reasoning_of_the_responses_api(tmp_path):
    guard = ag.Guard(audit=tmp_path / "audit.db", capture_content=True)
    thought = {"type": "reasoning", "summary": [{"text": "They want a count."}]}
    said = {"type": "message", "content": [{"type": "output_text", "text": "Three."}]}
    guard.decision(lambda: responses(thought, said))()
    guard.flush()
    with open_log(tmp_path / "audit.db") as log:
        (step,) = next(log.traces(Filter()))["steps"]
    assert step["content"]["reasoning"] == "They want a count."


def test_a_history_that_starts_with_an_orphaned_result_can_still_be_trimmed():
    history = [{"role": "tool", "tool_call_id": "1", "content": "row " * 400}]
    history += [{"role": "user", "content": "And now?"}]
    assert ag.Window(200).fit(history)[-1] == history[-1]


@pytest.mark.parametrize(
    ("messages", "tools", "complaint"),
    [
        ("hello", None, "messages must be a list"),
        ([{"role": "assistant", "content": [{"type": "tool_use"}]}], None, "call 1 has no name"),
        ([{"role": "assistant", "tool_calls": "look"}], None, "tool_calls must be a list"),
        ([], [{"parameters": {}}], r"tools\[0\] has no name"),
        ([], [{"name": "look", "parameters": "id"}], "must be a JSON Schema"),
        ([], {"look": {}}, "tools must be a list"),
    ],
)
def test_replay_says_what_is_wrong_with_a_transcript(guard, messages, tools, complaint):
    with pytest.raises(ag.ConfigError, match=complaint):
        guard.replay(messages, tools)


def test_replay_reads_the_function_calls_of_the_old_api(guard):
    step = [
        {"role": "assistant", "function_call": {"name": "look", "arguments": "{}"}},
        {"role": "function", "name": "look", "content": "same"},
    ]
    run = guard.replay([{"role": "system", "content": "Be brief."}, *step * 3])
    assert seen(run) == [("loop.repeat", "warned")]


def test_a_prompt_that_cannot_carry_feedback_is_misuse(guard, run):
    think = guard.decision(int)(lambda prompt: "many")
    with pytest.raises(ag.ConfigError, match="cannot be asked again"):
        think({"template": "count"})


def test_a_window_leaves_alone_what_is_no_history_and_an_error_that_is_no_overflow():
    guard, model = ag.Guard(window=ag.Window(1000)), Script("Hello.", OSError("down"))
    think = guard.decision(lambda messages: model(messages))
    assert think("hi") == "Hello."
    with pytest.raises(OSError, match="down"):
        think([{"role": "user", "content": "hi"}])
    assert model.count == 2
