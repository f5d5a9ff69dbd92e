"""Reasoning stays out of the answer, and checks and usage still see it."""

import pytest
from completions import APIS, HELLO, answer_of, chunk, chunks, completion, deciding, deltas
from helpers import seen

import agentguard as ag
from agentguard import checks

RULE = "decision.reasoning"
FORMS = {
    "tags": "<think>Just guess.</think>\n\nIt is 4 <",
    "harmony": "<|channel|>analysis<|message|>Just guess.<|end|>"
    "<|start|>assistant<|channel|>final<|message|>It is 4 <",
}
LONE = "Just guess.\n</think>\nIt is 4."


@pytest.fixture
def guard(request):
    return ag.Guard(**getattr(request, "param", {"enforce": ["decision.*"]}))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text", FORMS.values(), ids=list(FORMS))
def test_it_is_taken_out_of_the_sdks_own_objects(guard, run, api, stream, text):
    assert answer_of(api, guard, text, stream=stream) == ("It is 4 <", [])
    assert seen(run) == [(RULE, "repaired")]


def test_and_out_of_plain_text(guard, run):
    assert deciding(guard, LONE)(HELLO) == "It is 4."
    assert "".join(deciding(guard, [*FORMS["tags"]])(HELLO)) == "It is 4 <"


def test_what_the_filter_held_joins_a_last_chunk_that_has_text(guard, run):
    events = [chunk(content="<think>a</think>"), chunk("stop", content="4 <")]
    assert deltas(deciding(guard, events)(HELLO)) == "4 <"


@pytest.mark.parametrize(
    "text",
    ["Models write <think> and </think> tags.", "Use `</think>`.", "It ends so:\n</think>\nSee?"],
)
def test_an_answer_about_the_tags_is_left_alone(guard, run, text):
    assert deciding(guard, reply := completion(text))(HELLO) is reply
    assert deltas(deciding(guard, chunks(*text))(HELLO)) == text
    assert seen(run) == []


def test_a_lone_tag_leaks_from_the_first_stream_only(guard, run):
    think = deciding(guard, chunks(*LONE), chunks(*LONE), chunks(*"Yes."), chunks(*LONE))
    answers = [deltas(think(HELLO)) for _ in range(4)]
    assert answers[1:3] == ["It is 4.", "Yes."]
    assert ["guess" in each for each in answers] == [True, False, False, True]
    assert [action for _, action in seen(run)] == ["warned", "repaired", "warned"]


def test_a_reply_that_is_all_reasoning_is_empty(guard, run):
    think = deciding(guard, completion("<think>Hm.</think>"), good := completion("4"))
    assert think(HELLO) is good
    with pytest.raises(ag.ContractError, match="empty"):
        list(deciding(guard, chunks("<think>Hm.", "</think>\n"))(HELLO))


@pytest.mark.parametrize(
    ("guard", "action"),
    [({}, "warned"), ({"enforce": "decision.*", "shadow": RULE}, "repaired")],
    indirect=["guard"],
)
def test_unless_it_is_enforced_it_is_only_recorded(guard, run, action):
    assert deciding(guard, reply := completion(LONE))(HELLO) is reply
    assert list(deciding(guard, events := chunks(*LONE))(HELLO)) == events
    assert seen(run) == [(RULE, action)] * 2


@pytest.mark.parametrize("reply", [completion, chunks])
def test_a_check_that_finds_spans_sees_what_was_taken_out(guard, run, reply):
    think = deciding(guard, reply("<think>Tell Falcon.</think>No."), checks=checks.forbid("falcon"))
    with pytest.raises(ag.PolicyError):
        list(think(HELLO))


def test_a_check_of_the_whole_answer_does_not(guard, run):
    judged = []
    events = [chunk(reasoning_content="Hm."), *chunks("<think>Hm.</think>", "No.")]
    list(deciding(guard, events, checks=judged.append)(HELLO))
    assert judged == ["No."]


@pytest.mark.parametrize("layer", ["decision", "output"])
def test_streamed_reasoning_is_redacted_apart_from_the_answer(guard, run, layer):
    events = [chunk(reasoning_content=text) for text in ("Ask li@exa", "mple.")]
    events += [chunk(reasoning_content="com", content="Hello"), *chunks(" wu@", "example.com")]
    stream = getattr(guard, layer)(checks=checks.pii("redact"))(lambda: iter(events))()
    got = list(stream)
    assert (deltas(got, "reasoning_content"), deltas(got)) == ("Ask [EMAIL]", "Hello [EMAIL]")


def test_streamed_reasoning_counts_towards_an_estimate_of_usage(guard, run):
    events = [chunk(reasoning_content=f"Step {number} is next. ") for number in range(200)]
    list(deciding(guard, [*events, *chunks("4")])(HELLO))
    assert run.usage.output_tokens > 800


def test_it_is_taken_out_of_a_filtered_reply_too(guard, run):
    reply = deciding(guard, completion("<think>Hm.</think>Sorry", "content_filter"))(HELLO)
    assert reply["choices"][0]["message"]["content"] == "Sorry"
