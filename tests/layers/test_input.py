"""The input layer: what reaches the agent, and in which session."""

import pytest
from helpers import Script, seen
from pydantic import BaseModel

import agentguard as ag


class Request(BaseModel):
    message: str


@pytest.mark.parametrize(
    ("question", "rule"),
    [
        ("", "input.blank"),
        (" \n\u3000\u200b", "input.blank"),
        ("x" * 11, "input.too_long"),
        ("a\x00", "input.control"),
        ("\x1b[2J", "input.control"),
        ("\ud800", "input.control"),
        (None, "input.contract"),
        (5, "input.contract"),
    ],
)
def test_bad_input_never_reaches_the_agent(guard, run, either, question, rule):
    agent = Script("answer")

    @either(guard.input(max_chars=10))
    def answer(question: str):
        return agent()

    with pytest.raises(ag.ContractError, match="question"):
        answer(question)
    assert (agent.count, seen(run)) == (0, [(rule, "blocked")])


@pytest.mark.parametrize("question", ["x" * 10, "你好\t\r\n", "👩\u200d💻"])
def test_good_input_arrives_whole(guard, run, question):
    assert guard.input(max_chars=10)(lambda question, note="": question)(question, "") == question


def test_text_inside_a_structured_request_is_guarded(guard, run):
    @guard.input(max_chars=20)
    def answer(request: Request):
        return request

    assert answer({"message": "hi"}) == Request(message="hi")
    with pytest.raises(ag.ContractError, match="limit of 20"):
        answer(Request(message="x" * 21))


def test_checks_see_the_request_and_can_rewrite_it(guard, run):
    class Agent:
        @guard.input(checks=[lambda text: ag.Replace(text.upper())])
        def first(self, session_id: str, question: str):
            return question

        @guard.input(checks=[lambda text: ag.Replace(text.upper())], param="question")
        def named(self, user: str, question: str):
            return user + question

    assert (Agent().first("session", "q"), Agent().named("u", "q")) == ("Q", "uQ")


@pytest.mark.parametrize("layer", ["input", "output"])
def test_a_bad_session_argument_is_refused(guard, layer):
    with pytest.raises(ag.ContractError, match="session_id"):
        getattr(guard, layer)(lambda question, session_id: "x")("hi", "s" * 129)


def test_bytes_count_against_the_inputs_limit(guard):
    with pytest.raises(ag.ContractError, match="limit of 10 bytes"):
        guard.input(lambda upload: "ok", max_chars=10)(b"x" * 11)


def test_a_sessions_default_counts(guard):
    answer = guard.input(lambda question, session_id="lobby": ag.current_run().session_id)
    assert answer("hi") == "lobby"
