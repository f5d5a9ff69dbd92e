"""A re-ask goes on in the history's own format."""

import copy

import pytest
from helpers import Script
from histories import FORMATS, alternates, guard_with, outline

import agentguard as ag
from agentguard.providers.registry import BUILT_IN
from agentguard.rules.contracts.feedback import can_carry_feedback, with_feedback


def asked_again(prompt, reply="many"):
    model, before = Script(reply, "3"), copy.deepcopy(prompt)
    assert guard_with().decision(int)(lambda messages: model(messages))(prompt) == 3
    assert prompt == before
    return model.calls[1][0]


@pytest.mark.parametrize("name", ["openai", "anthropic", "bedrock", "gemini", "own"])
def test_the_reply_and_the_feedback_are_in_the_historys_format(name):
    api = FORMATS[name]
    sent = asked_again(api.user("Count."))
    assert sent == api.user("Count.") + api.assistant("many") + api.user(outline(sent)[-1])


@pytest.mark.parametrize("name", ["bedrock", "gemini"])
def test_turns_alternate_after_a_blank_reply_and_after_a_prefill(name):
    api = FORMATS[name]
    blank = asked_again(api.user("Count."), " ")
    assert alternates(blank)
    assert len(outline(blank)) == 3
    prefilled = asked_again(api.user("Count.") + api.assistant("It is"))
    assert alternates(prefilled)
    assert "many" in outline(prefilled)[-1]


def test_a_blank_reply_is_left_out_where_turns_need_not_alternate():
    sent = asked_again(FORMATS["openai"].user("Count."), " ")
    assert [message["role"] for message in sent] == ["user", "user"]


@pytest.mark.parametrize("pieces", [["Count", "these."], [{"text": "Count."}, {"file_data": {}}]])
def test_the_pieces_of_one_request_get_one_more(pieces):
    *same, added = asked_again(pieces)
    assert same == pieces
    assert isinstance(added, str)
    assert "many" in added


def test_one_message_carries_feedback_only_if_its_api_takes_a_list_in_its_place():
    api = FORMATS["gemini"]
    (content,) = api.user("Count.")
    assert can_carry_feedback(BUILT_IN, content)
    assert can_carry_feedback(BUILT_IN, "Count.")
    assert not can_carry_feedback(BUILT_IN, FORMATS["openai"].user("Count.")[0])
    sent = with_feedback(BUILT_IN, content, "many", "A number.")
    assert sent == [content, *api.assistant("many"), *api.user("A number.")]


def test_a_plain_message_stands_in_where_the_sdks_class_cannot_be_found():
    class Human:
        type, content = "human", "Count."

    sent = with_feedback(BUILT_IN, [Human()], "many", "A number.")
    assert sent[1:] == FORMATS["openai"].assistant("many") + FORMATS["openai"].user("A number.")


def test_contents_carry_feedback_only_where_the_decision_needs_a_prompt():
    guard, api, model = guard_with(), FORMATS["gemini"], Script("many", "3")
    (content,) = api.user("Count.")
    assert guard.decision(int)(lambda contents: model(contents))(content) == 3
    assert model.calls[1][0][:2] == [content, *api.assistant("many")]
    blank = Script("")
    with pytest.raises(ag.ContractError):
        guard.decision(lambda contents: blank(contents))("Count.")
    assert blank.count == 1
