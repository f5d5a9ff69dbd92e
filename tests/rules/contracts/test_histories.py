"""Histories that providers reject are recorded, and mended in a copy when that is turned on."""

import asyncio
import copy
import random
import re

import pytest
from helpers import said, seen
from histories import (
    FORMATS,
    WITH_IDS,
    ReadsOwn,
    Use,
    WritesOwn,
    alternates,
    guard_with,
    outline,
    read,
)

import agentguard as ag
from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply

A, B = Use("a", result="of a"), Use("b", "find", result="of b")
CHAT = FORMATS["openai"]
WARNED, REPAIRED = [("decision.history", "warned")], [("decision.history", "repaired")]


def send(history, guard=None, **arguments):
    guard, sent = guard or guard_with(enforce=["decision.*"]), []
    before = copy.deepcopy(history)

    @guard.decision
    def think(messages, **others):
        sent.append(messages)
        return "Done."

    with guard.run() as run:
        think(history, **arguments)
    assert history == before
    return sent[0], run


def mend(history):
    sent, run = send(history)
    assert seen(run) == REPAIRED
    assert_sound(sent)
    return sent


def assert_sound(history, **arguments):
    sent, run = send(history, **arguments)
    assert sent is history
    assert not run.violations


def marks(messages):
    return [part for part in outline(messages) if part[0] in "?!"]


def results_in(messages):
    return [result for message in read(messages) for result in message.results]


def interrupted(api=CHAT):
    return api.user("Go.") + api.calls(A) + api.user("Stop.")


@pytest.mark.parametrize("name", FORMATS)
def test_a_sound_history_is_passed_on_as_it_is(name):
    api = FORMATS[name]
    history = api.user("Go.") + api.calls(A, B) + api.results(B, A) + api.assistant("Done.")
    assert_sound(history + api.user("More.") + api.step(Use("c")))


def test_by_default_a_fault_is_recorded_once_a_run_with_the_line_that_mends_it():
    guard, history = ag.Guard(), interrupted()
    think = guard.decision(lambda messages: str(len(messages)))
    with guard.run() as run:
        assert think(history) == "3"
        think(history := history + CHAT.step(B))
        think(copy.deepcopy(history))
        assert seen(run) == WARNED
        think(history + CHAT.calls(Use("c")))
    first, second = (message for _, _, message in said(run))
    assert "messages[1]" in first
    assert 'enforce=["decision.*"]' in first
    assert "messages[5]" in second
    assert "messages[1]" not in second


def test_what_a_run_remembers_of_faults_is_bounded():
    guard = ag.Guard()
    think = guard.decision(lambda messages: "Done.")
    with guard.run() as run:
        think(CHAT.user("Go.") + CHAT.calls(*(Use(str(n)) for n in range(5000))))
        think(interrupted())
    assert seen(run) == WARNED
    assert "4997 more" in run.violations[0].message
    assert len(run.memory["decision.history"]) == 1000


def test_in_shadow_nothing_is_mended():
    history = interrupted()
    sent, run = send(history, ag.Guard(enforce=["decision.*"], shadow=["decision.history"]))
    assert sent is history
    assert [each.enforced for each in run.violations] == [False]


@pytest.mark.parametrize("name", WITH_IDS)
def test_a_call_with_no_result_gets_one_that_says_its_outcome_is_unknown(name):
    api = FORMATS[name]
    sent = mend(interrupted(api))
    assert marks(sent) == ["?a", "!a"]
    assert outline(sent)[-1] == "Stop."
    (result,) = results_in(sent)
    assert "unknown" in result.content
    assert not result.is_error
    partly = mend(api.user("Go.") + api.calls(A, B) + api.results(B))
    assert marks(partly) == ["?a", "?b", "!a", "!b"]
    assert results_in(partly)[1].content == "of b"


@pytest.mark.parametrize("name", WITH_IDS)
def test_a_result_with_no_call_is_dropped(name):
    api = FORMATS[name]
    assert marks(mend(api.user("Go.") + api.calls(A) + api.results(A, B, A))) == ["?a", "!a"]
    sent = mend(api.user("Go.") + api.assistant("No.") + api.results(A))
    assert marks(sent) == []
    assert read(sent)[-1].role == "user"
    assert "of a" not in str(sent)


@pytest.mark.parametrize("name", WITH_IDS)
@pytest.mark.parametrize("id_", ["same", ""])
def test_calls_that_share_an_id_get_their_own_and_keep_their_results(name, id_):
    api = FORMATS[name]
    history = api.user("Go.") + api.step(A._replace(id=id_), B._replace(id=id_))
    sent = mend(history)
    first, second = (call.id for message in read(sent) for call in message.calls)
    assert [(r.id, r.content) for r in results_in(sent)] == [(first, "of a"), (second, "of b")]
    assert first
    assert first != second
    assert re.fullmatch("[a-z0-9]{9}", second)
    assert mend(history + api.assistant("Done."))[:-1] == sent


def test_results_that_share_an_id_go_by_their_names():
    twin = B._replace(id="a")
    result = CHAT.results(twin)[0] | {"name": "find"}
    sent = mend([*CHAT.user("Go."), *CHAT.calls(A, twin), result])
    assert ["unknown" in each.content for each in results_in(sent)] == [True, False]


def test_one_object_that_answers_two_calls_becomes_two():
    sent = mend(CHAT.user("Go.") + CHAT.calls(A, A) + CHAT.results(A) * 2)
    assert len({result.id for result in results_in(sent)}) == 2


@pytest.mark.parametrize("name", [name for name in WITH_IDS if name != "responses"])
def test_a_late_result_is_moved_up_to_its_call(name):
    api = FORMATS[name]
    sent = mend(interrupted(api) + api.calls(B) + api.results(A, B))
    assert marks(sent) == ["?a", "!a", "?b", "!b"]
    assert [result.content for result in results_in(sent)] == ["of a", "of b"]


def test_the_responses_api_takes_a_result_at_any_later_time():
    api = FORMATS["responses"]
    assert_sound(interrupted(api) + api.results(A))
    assert_sound(
        api.user("Go.") + api.calls(A) + api.assistant("Wait.") + api.step(B) + api.results(A)
    )


@pytest.mark.parametrize("name", WITH_IDS)
def test_an_id_of_an_earlier_reply_is_a_fault_only_where_the_api_rejects_it(name):
    api = FORMATS[name]
    history = api.user("Go.") + api.step(A) + api.step(A)
    if name in ("anthropic", "bedrock"):
        assert len(set(marks(mend(history)))) == 4
    else:
        assert_sound(history)


def test_words_beside_a_result_stay():
    api = FORMATS["anthropic"]
    (results,) = api.results(B)
    results["content"].append({"type": "text", "text": "Hurry."})
    assert outline(mend([*api.user("Go."), *api.calls(A), results])) == [
        "Go.",
        "?a",
        "!a",
        "Hurry.",
    ]


def test_turns_still_alternate():
    api = FORMATS["bedrock"]
    assert alternates(mend(interrupted(api)))
    cut = api.results(A) + api.assistant("So.") + api.results(B) + api.assistant("Well.")
    assert alternates(mend(cut + api.user("And?")))


@pytest.mark.parametrize("name", WITH_IDS)
def test_results_that_open_a_history_may_answer_a_reply_kept_elsewhere(name):
    api = FORMATS[name]
    assert_sound(api.results(A) + api.results(B) + api.user("Also this."))


def test_opening_results_are_a_fault_only_where_the_history_must_be_whole():
    api, system = FORMATS["responses"], [{"role": "system", "content": "Help."}]
    assert_sound(api.user("Also this.") + api.results(A) + api.step(B))
    assert marks(mend(system + CHAT.results(A) + CHAT.assistant("So.") + CHAT.user("And?"))) == []
    assert marks(mend(CHAT.user("Go.") + CHAT.results(A))) == []


@pytest.mark.parametrize("argument", ["previous_response_id", "conversation"])
def test_a_history_that_the_provider_holds_is_no_fault(argument):
    api = FORMATS["responses"]
    history = api.assistant("So.") + api.results(A)
    assert_sound(history, **{argument: "id_1"})
    assert seen(send(history, **{argument: None})[1]) == REPAIRED


def test_a_call_may_be_a_reference_to_one_that_the_provider_holds():
    api, held = FORMATS["responses"], [{"type": "item_reference", "id": "fc_1"}]
    history = api.user("Go.") + api.assistant("So.") + held
    assert_sound(history + api.results(A))
    assert_sound(history + api.calls(B) + api.results(A, B))


def test_without_ids_or_beside_what_cannot_be_read_nothing_is_a_fault():
    assert_sound(interrupted(FORMATS["gemini"]))
    assert_sound(interrupted(FORMATS["ollama"]))
    assert_sound(CHAT.user("Go.") + CHAT.calls(A) + FORMATS["ollama"].results(A))
    assert_sound([*CHAT.user("Go."), *CHAT.calls(A), {"unknown": 1}, *CHAT.user("And?")])
    assert_sound([*CHAT.user("Go."), *CHAT.assistant("So."), {"unknown": 1}, *CHAT.results(A)])
    assert_sound([*interrupted(), {"unknown": 1}, *CHAT.results(A)])


def test_mending_loses_no_result_of_a_reply_that_it_cannot_judge():
    unjudged = [*CHAT.user("Go."), *CHAT.calls(A), {"unknown": 1}, *CHAT.user("And?")]
    history = unjudged + CHAT.results(A) + CHAT.calls(B)
    assert mend(history)[:-1] == history


def test_an_adapters_messages_are_no_fault():
    guard = ag.Guard(enforce=["decision.*"])
    blocks = FORMATS["anthropic"].calls(A)[0]["content"]
    history = [FrameworkMessage(1, "user", "Go."), FrameworkMessage(2, "assistant", blocks)]

    async def model(messages):
        return FrameworkReply(str(len(messages)))

    with guard.run() as run:
        assert asyncio.run(Adapter(guard).ask(model, history)).text == "2"
    assert not run.violations


def test_a_provider_that_cannot_write_leaves_the_fault_recorded():
    history = interrupted(FORMATS["own"])
    sent, run = send(history, ag.Guard(providers=[ReadsOwn()], enforce=["decision.*"]))
    assert sent is history
    assert seen(run) == WARNED
    assert "write_results" in run.violations[0].message


def test_the_window_is_given_the_mended_history():
    guard = ag.Guard(enforce=["decision.*"], window=ag.Window(500))
    steps = [m for n in range(20) for m in CHAT.step(Use(f"c{n}", result="word " * 50))]
    sent, run = send(CHAT.user("Go.") + CHAT.calls(A) + steps, guard)
    assert seen(run) == [*REPAIRED, ("window.trim", "degraded")]
    assert_sound(sent)


def test_a_run_reads_only_the_messages_that_are_new():
    class Counting(WritesOwn):
        count = 0

        def read_message(self, message):
            self.count += 1
            return super().read_message(message)

    api, provider = FORMATS["own"], Counting()
    guard, history = ag.Guard(providers=[provider]), api.user("Go.")
    think = guard.decision(lambda messages: "Done.")
    with guard.run() as run:
        for n in range(50):
            history += api.step(Use(str(n)))
            think(history)
        assert provider.count == len(history)
        assert not run.violations
        think(history[:-1] + api.user("Stop."))
    assert seen(run) == WARNED


def test_an_id_that_comes_again_is_seen_in_a_later_call_of_the_run():
    api, guard = FORMATS["anthropic"], ag.Guard()
    think, history = guard.decision(lambda messages: "Done."), api.user("Go.") + api.step(A)
    with guard.run() as run:
        think(history)
        think(history + api.step(A))
    assert seen(run) == WARNED


@pytest.mark.parametrize("steps", [0, 300])
def test_an_async_decision_and_its_other_names_for_a_history(steps):
    guard, api = ag.Guard(enforce=["decision.*"]), FORMATS["responses"]
    history = interrupted(api) + [m for n in range(steps) for m in api.step(Use(str(n)))]

    @guard.decision
    async def think(input):
        return str(len(input))

    assert asyncio.run(think(history)) == str(len(history) + 1)


@pytest.mark.parametrize("name", WITH_IDS)
def test_any_history_is_sound_once_mended_and_keeps_its_words(name):
    api, chance, guard = FORMATS[name], random.Random(0), guard_with(enforce=["decision.*"])
    for _ in range(60):
        history = api.user("Go.") + api.assistant("Yes.")
        for n in range(chance.randint(1, 8)):
            uses = [Use(chance.choice(["a", "b", "c", ""])) for _ in range(chance.randint(1, 3))]
            words = [api.user(f"text {n}"), api.assistant(f"text {n}")]
            history += chance.choice(
                [*words, api.calls(*uses), api.results(*uses), api.step(*uses)]
            )
        sent, _ = send(history, guard)
        assert_sound(sent, guard=guard)
        assert re.findall(r"text \d", str(sent)) == re.findall(r"text \d", str(history))
        asked, answered = ([m[1:] for m in marks(sent) if m[0] == sign] for sign in "?!")
        assert sorted(asked) == sorted(answered)
        assert all(asked)
