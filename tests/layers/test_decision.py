import copy
import json
from contextlib import ExitStack

import anthropic
import openai
import pytest
from helpers import Script, seen
from pydantic import BaseModel
from wording import wording

import agentguard as ag
from agentguard.testing import Say, ScriptedServer

HELLO = [{"role": "user", "content": "hi"}]


class Answer(BaseModel):
    score: int


@pytest.fixture(params=["chat", "responses", "anthropic"])
def api(request):
    return request.param


@pytest.fixture(params=["object", "dict"])
def model(request, api):
    """Start a scripted server, and give a function that asks it through a real client."""
    with ExitStack() as stack:

        def start(*script):
            server = stack.enter_context(ScriptedServer(script))
            make = anthropic.Anthropic if api == "anthropic" else openai.OpenAI
            client = stack.enter_context(make(base_url=server.url, api_key="unused", max_retries=0))

            def ask(messages):
                if api == "chat":
                    reply = client.chat.completions.create(model="m", messages=messages)
                elif api == "responses":
                    reply = client.responses.create(model="m", input=messages)
                else:
                    reply = client.messages.create(model="m", messages=messages, max_tokens=9)
                return reply if request.param == "object" else reply.model_dump()

            return ask

        yield start


def test_text_usage_and_truncation_are_read_from_every_provider(guard, run, model):
    cut_off = Say('{"score": 1}', truncated=True, usage=(10, 1))
    ask = model(cut_off, Say('{"score": 12}', usage=(20, 2)))
    assert guard.decision(Answer)(ask)(HELLO) == Answer(score=12)
    assert seen(run) == [("decision.truncated", "retried")]
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.model_calls) == (30, 3, 2)


def test_a_forced_tool_call_is_the_typed_value(guard, run, model):
    ask = model(Say("Let me see.", calls=[("grade", {"score": 3})]))
    assert guard.decision(Answer)(ask)(HELLO) == Answer(score=3)


def test_with_no_type_a_healthy_response_is_returned_as_it_is(guard, run, model):
    response = model(Say(calls=[("look", {"id": 1})]))(HELLO)
    assert guard.decision(lambda messages: response)(HELLO) is response
    assert run.violations == []


def test_a_truncated_tool_call_is_never_handed_on(guard, run, model):
    ask = model(Say(calls=[("write", {"path": "a"})], truncated=True))
    with pytest.raises(ag.ContractError, match="cut off"):
        guard.decision(reasks=0)(ask)(HELLO)


def chat(*arguments):
    calls = [{"id": "1", "function": {"name": "t", "arguments": each}} for each in arguments]
    return {"choices": [{"message": {"tool_calls": calls}}], "usage": {"prompt_tokens": 5}}


def test_tool_calls_are_repaired_in_a_copy(guard, run):
    response = chat('{"a": 1}', "{'城市': '成都',}")
    assert guard.decision(lambda messages: response)(HELLO) == chat('{"a": 1}', '{"城市": "成都"}')
    assert response == chat('{"a": 1}', "{'城市': '成都',}")


def test_unreadable_tool_calls_are_asked_for_again_and_not_sent_back_as_calls(guard, run):
    model = Script(chat('{"a": '), chat('{"a": 1}'))
    assert guard.decision(lambda messages: model(messages))(HELLO) == chat('{"a": 1}')
    (second,) = model.calls[1]
    assert [set(message) for message in second] == [{"role", "content"}] * 3
    assert "cut off" in second[-1]["content"]


def test_a_reask_copies_the_messages_and_carries_only_the_latest_failure(guard, run, either):
    model, messages = Script("first", '{"score": "high"}', '{"score": 1}'), copy.deepcopy(HELLO)
    assert either(guard.decision(Answer))(lambda messages: model(messages))(messages).score == 1
    assert messages == HELLO
    (last,) = model.calls[2]
    assert last[:2] == [*HELLO, {"role": "assistant", "content": '{"score": "high"}'}]
    assert 'score: expected an integer, got "high"' in last[2]["content"]
    assert "first" not in json.dumps(last)


def test_feedback_goes_to_the_parameter_that_param_names(guard, run):
    model = Script("", '{"score": 1}')
    guard.decision(Answer, param="text")(lambda prompt, text: model(prompt, text))("a", "b")
    assert model.calls[1] == ("a", wording("b", "empty"))


def test_when_reasks_are_spent_the_fallback_can_rescue_the_reply(guard, run, either):
    model = Script("one", "I would say 7")

    def by_rules(prompt):
        assert prompt == "grade"
        return {"score": int(ag.current_call().reply[-1])}

    think = either(guard.decision(Answer, reasks=1, fallback=[lambda prompt: "junk", by_rules]))
    assert think(lambda prompt: model())("grade") == Answer(score=7)
    assert model.count == 2
    assert seen(run)[-1] == ("decision.contract", "degraded")


def test_without_a_fallback_the_last_failure_is_raised(guard, run):
    with pytest.raises(ag.ContractError):
        guard.decision(Answer, breaker=ag.Breaker(1))(lambda prompt: "junk")("x")
    assert [violation.action for violation in run.violations] == ["retried", "retried", "blocked"]


def test_a_technical_check_asks_again_and_a_business_one_does_not(guard, run):
    def think(verdict):
        return guard.decision(Answer, checks=[Script(verdict, True)])(lambda prompt: '{"score": 1}')

    assert think(ag.Fail("too low", kind="technical"))("x").score == 1
    with pytest.raises(ag.PolicyError):
        think("not allowed")("x")
    assert run.usage.model_calls == 3


def test_a_reply_is_counted_once_through_nested_decisions(guard, run):
    backup = guard.decision(lambda messages: chat("{}", "{'a': 1}"))
    guard.decision(fallback=backup)(lambda messages: 1 / 0)(HELLO)
    assert run.usage.input_tokens == 5


def test_anthropics_cached_input_is_counted(guard, run):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100}
    reply = {"role": "assistant", "content": [{"type": "text", "text": "hi"}], "usage": usage}
    guard.decision(lambda: reply)()
    assert run.usage.input_tokens == 111


@pytest.mark.parametrize(
    "text",
    [
        '{"action": "tool_call"}',
        '{"action": "final_answer", "answer": " "}',
        '{"action": "ask_user"}',
        '{"action": "give_up", "answer": "x"}',
    ],
)
def test_a_decision_needs_what_its_action_needs(text):
    with pytest.raises(ag.ContractError):
        ag.parse(text, ag.Decision)


def test_a_decision_to_call_a_tool():
    text = '{"action": "tool_call", "tool_call": {"tool_name": "t", "arguments": {"a": 1}}}'
    assert ag.parse(text, ag.Decision).tool_call == ag.ToolCall(tool_name="t", arguments={"a": 1})
