"""Reasoning in a reply's text. The replies are model-written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markup_samples import CALLS, REPLIES, TOOLS
from searching import searching

from agentguard.parsing.markup.calls import find_calls
from agentguard.parsing.markup.reasoning import ReasoningFilter, split_reasoning
from agentguard.parsing.markup.reasoning_tags import PAIRS

ANALYSIS = "<|channel|>analysis<|message|>"
NEXT = "<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"

OPENED = [
    *((f"{opener}Hm.{closer}Yes.", "Hm.", "Yes.") for opener, closer in PAIRS.items()),
    ("\n<think>\nHm, a < b.\n</think>\n\nYes.\n", "Hm, a < b.", "Yes.\n"),
    ("<think>\n\n</think>\n\nYes.", "", "Yes."),
    ("<think>Hm, so", "Hm, so", ""),
    ("<think>Hm.</thi", "Hm.</thi", ""),
    ("<think>One.</think>\n<think>Two.</think></think>Yes.", "One.\nTwo.", "Yes."),
    ("<think>On `</think>`.</think>It is\n</think>\n", "On `</think>`.", "It is\n</think>\n"),
    ("</think>\n\nYes.", "", "Yes."),
    (f"{ANALYSIS}Hm.{NEXT}{FINAL}Yes.<|return|>", "Hm.", "Yes."),
    (f"<|start|>assistant{ANALYSIS}Hm.{FINAL}Yes.", "Hm.", "Yes."),
    (f"{ANALYSIS}Hm.{NEXT}<|channel|>commentary<|message|>So.{NEXT}{FINAL}Y", "Hm.\nSo.", "Y"),
    (f"{ANALYSIS}Hm.{NEXT}<|channel|>fin", "Hm.", ""),
    (f"{FINAL}It ends with `<|end|>`.", "", "It ends with `<|end|>`."),
]
LONE = [
    ("Hm. Better ask.\n</think>\nWhich one?", "Hm. Better ask.\n", "Which one?"),
    ("Hm, `a` [1].</think>**Yes**", "Hm, `a` [1].", "**Yes**"),
    ("先想一想</think>好的", "先想一想", "好的"),
    (f"Hm.{NEXT}{FINAL}Yes.", "Hm.", "Yes."),
]
ORDINARY = [
    "",
    "  Yes, a < b [1].\n",
    "<thin",
    "<think> tags hold a model's reasoning, up to </think>.",
    "</think> closes the block.",
    "R1 writes <think>its reasoning</think> first.",
    "R1 writes\n<think>\nits reasoning\n</think>\nfirst.",
    "Split the text at </think> to get the answer.",
    'Split it at "</think>" first.',
    "Split it at `</think>` first.",
    "The closing tag is:\n</think>\nNothing more.",
    "模型用</think>标签结束思考。",
    "Like this:\n```\nHm.\n</think>\nYes.\n```",
    '{"text": "Hm.</think>Yes."}',
    "<tool_call>note<arg_key>a</arg_key><arg_value>Hm.\n</think>\n</arg_value></tool_call>",
    "<analysis>Sales rose.</analysis>",
    "<|channel|> names a channel, and <|message|> starts its text.",
    REPLIES["harmony"],
]


def streamed(pieces, **options):
    stream = ReasoningFilter(**options)
    return "".join(map(stream.push, pieces)) + stream.finish(), stream.found, stream.leaked


def splits(text):
    return [list(text), *([text[:at], text[at:]] for at in range(len(text)))]


@pytest.mark.parametrize(("text", "reasoning", "answer"), OPENED)
def test_reasoning_is_taken_out_however_the_text_is_split(text, reasoning, answer):
    assert split_reasoning(text) == (reasoning, answer)
    assert {streamed(pieces) for pieces in splits(text)} == {(answer, True, False)}


@pytest.mark.parametrize(("text", "before", "answer"), LONE)
def test_what_comes_before_a_lone_closing_tag_leaks_unless_it_is_expected(text, before, answer):
    assert split_reasoning(text) == (before.strip(), answer)
    for pieces in splits(text):
        assert streamed(pieces, may_start_inside=True) == (answer, True, False)
        assert streamed(pieces) == (before + answer, True, True)


@pytest.mark.parametrize("text", ORDINARY)
@pytest.mark.parametrize("inside", [False, True])
def test_an_answer_that_only_discusses_the_tags_is_left_alone(text, inside):
    reasoning, answer = split_reasoning(text)
    assert (reasoning, answer is text) == ("", True)
    assert {streamed(p, may_start_inside=inside) for p in splits(text)} == {(text, False, False)}


def test_a_harmony_call_stays_in_the_answer():
    reasoning, answer = split_reasoning(f"{ANALYSIS}Look it up.{NEXT}{REPLIES['harmony']}")
    assert (reasoning, find_calls(answer, lambda: TOOLS)) == (
        "Look it up.",
        (0, CALLS, "harmony", None),
    )


@pytest.mark.parametrize("start", ["", "<think>Hm.</think>"])
def test_an_answer_goes_out_as_it_comes(start):
    stream, pieces = ReasoningFilter(), ["It", " is", " in", " <b>transit</b>", ".\n"]
    assert stream.push(start) == ""
    assert [stream.push(piece) for piece in pieces] == pieces


PIECES = st.sampled_from(
    [
        *("<think>", "</think>", "[THINK]", "[/THINK]", ANALYSIS, FINAL, NEXT, "<|end|>"),
        *("<|channel|>", "<|channel|>commentary to=functions.f<|message|>", "<|call|>"),
        *("Hm.", "word ", " tag", " is", "```", "    ", "\n", "\n", "x" * 70, *"`<[{\"'.: "),
    ]
)


@pytest.mark.heavy
@searching
@given(st.lists(PIECES | st.text(max_size=2), max_size=12).map("".join), st.integers(1, 9))
def test_a_stream_gives_the_answer_of_the_whole_text(text, size):
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    answer = split_reasoning(text)[1]
    assert streamed(pieces, may_start_inside=True) == (answer, answer != text, False)
    out, _, leaked = streamed(pieces)
    assert out.endswith(answer) if leaked else out == answer
    rest = iter(text)
    assert all(char in rest for char in out)
