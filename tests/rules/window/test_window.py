import asyncio
import copy
import json
import operator

import anthropic
import openai
import pytest
from helpers import Script, seen
from hypothesis import given
from hypothesis import strategies as st
from searching import searching

import agentguard as ag
from agentguard.testing import Fault, ScriptedServer

SYSTEM = {"role": "system", "content": "Be kind."}


def words(text):
    return len(text.split())


def user(text):
    return {"role": "user", "content": text}


def chat(turns, size=46):
    """Each message is 50 tokens to ``words``."""
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": f"m{n} " * size} for n in range(2 * turns - 1)]


def size(messages):
    return sum(4 + words(message["content"]) for message in messages)


def test_it_warns_at_80_percent_and_trims_at_90_down_to_half(run):
    window = ag.Window(1000, tokenizer=words)
    for turns in (8, 9):
        assert window.fit(chat(turns)) == chat(turns)
    history = [SYSTEM, *chat(10)]
    fitted = window.fit(history)
    assert (fitted, history) == ([SYSTEM, *chat(10)[-9:]], [SYSTEM, *chat(10)])
    assert seen(run) == [("window.near", "warned"), ("window.trim", "degraded")]


def test_a_cut_is_remembered_by_every_worker_and_nothing_is_summarised_twice(store, clock):
    summarised, prompts = [], []

    def summarize(messages):
        summarised.extend(each["content"] for each in messages if each["content"].startswith("m"))
        return f"up to {len(summarised)}"

    def worker():
        return ag.Guard(
            store=store, clock=clock, window=ag.Window(1000, tokenizer=words, summarize=summarize)
        )

    guards = [worker()] if store == "memory" else [worker(), worker()]
    cuts = 0
    for turns in range(1, 40):
        guard = guards[turns % len(guards)]
        with guard.run("s") as run:
            guard.decision(lambda messages: prompts.append(messages) or "ok")(chat(turns))
        cuts += (was_cut := ("window.trim", "degraded") in seen(run))
        assert was_cut or turns == 1 or prompts[-1][: len(prompts[-2])] == prompts[-2]
    assert 3 < cuts < 10
    assert summarised == [each["content"] for each in chat(40)[: len(summarised)]]
    assert prompts[-1][0]["content"].endswith(f"up to {len(summarised)}")


def test_a_summary_never_reaches_another_conversation():
    window = ag.Window(1000, tokenizer=words, summarize=lambda messages: messages[1]["content"])
    mine, theirs = chat(10), chat(10)
    mine[1] = {"role": "assistant", "content": "private " * 46}
    assert "private" in json.dumps(window.fit(mine))
    assert "private" not in json.dumps(window.fit(theirs))


@pytest.mark.parametrize("summary", [OSError(), "", "long " * 5000])
def test_a_summary_that_fails_or_runs_on_still_gives_a_history_that_fits(run, summary):
    async def summarize(messages):
        return Script(summary)()

    fitted = asyncio.run(ag.Window(1000, tokenizer=words, summarize=summarize).afit(chat(10)))
    assert size(fitted) <= 520
    assert [rule for rule, _ in seen(run)] == ["window.summarize", "window.trim"]


def test_what_cannot_fit_is_refused_and_can_be_split(run):
    window, text = ag.Window(100), "一句话。Another sentence here.\n\n" * 60 + "x" * 3000
    with pytest.raises(ag.ContractError, match=r"Window\.split"):
        window.fit([SYSTEM, user(text)])
    pieces = window.split(text)
    assert ("".join(pieces), pieces[0][-2:]) == (text, "\n\n")
    assert max(map(window.count, pieces)) <= 50


@pytest.mark.heavy
def test_a_1000_turn_session_stays_inside_its_window_with_its_pin():
    """The provider counts twice what the estimate does, and has 300 tokens of tools."""
    window, history, counted, grew = ag.Window(4000), [SYSTEM], [], 0
    guard = ag.Guard(window=window, store="memory")

    @guard.decision
    def think(messages):
        assert "请始终用中文回答" in messages[1]["content"]
        counted.append(300 + 2 * sum(4 + window.count(each["content"]) for each in messages))
        return {
            "choices": [{"message": {"content": "好的"}}],
            "usage": {"prompt_tokens": counted[-1]},
        }

    for turn in range(1000):
        with guard.run("s") as run:
            if turn == 0:
                run.pin("请始终用中文回答")
            history.append(user(f"第 {turn} 个问题: what about def f(x): return x + {turn}?"))
            think(history)
            history.append({"role": "assistant", "content": "这是一个回答。" * 5})
        grew += ("window.growth", "warned") in seen(run)
    assert (3000 < max(counted) <= 3700, grew) == (True, 1)


def test_a_pin_belongs_to_one_session_and_suits_anthropic():
    guard = ag.Guard(window=ag.Window(1000), store="memory")
    think = guard.decision(lambda messages: messages)
    with guard.run("s", principal=ag.Principal("a")) as run:
        run.pin("No emoji.")
    with guard.run("s", principal=ag.Principal("a")):
        assert think([user("hi")])[0] == user("[Standing instructions]\nNo emoji.")
        assert think([user("No emoji. Hi")]) == [user("No emoji. Hi")]
    with guard.run("s", principal=ag.Principal("b")):
        assert think([user("hi")]) == [user("hi")]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("refusals", [1, 2])
def test_a_context_length_error_leads_to_one_trim_and_retry(provider, refusals):
    guard = ag.Guard(window=ag.Window(100_000, tokenizer=words))
    too_long = (
        Fault(400, code="context_length_exceeded")
        if provider == "openai"
        else Fault(400, message="prompt is too long")
    )
    with ScriptedServer([*[too_long] * refusals, "fine"]) as server, guard.run() as run:
        make = openai.OpenAI if provider == "openai" else anthropic.Anthropic
        client = make(base_url=server.url, api_key="unused", max_retries=0)
        api = client.chat.completions if provider == "openai" else client.messages
        think = guard.decision(fallback=lambda messages: "gave up")(
            lambda messages: api.create(model="m", messages=messages, max_tokens=9)
        )
        assert (think(chat(10)) == "gave up") is (refusals == 2)
    assert [len(request["messages"]) for request in server.requests] == [19, 9]
    assert seen(run)[:2] == [("window.trim", "degraded"), ("decision.error", "retried")]


def test_shadow_mode_cuts_nothing():
    guard, history = (
        ag.Guard(shadow=True, window=ag.Window(100, summarize=Script(OSError()))),
        chat(10),
    )
    with guard.run() as run:
        assert guard.decision(lambda messages: messages)(history) is history
    assert seen(run) == [("window.trim", "degraded")]


def round_of(provider, ids, text):
    if provider == "chat":
        calls = [{"id": i, "function": {"name": "t", "arguments": "{}"}} for i in ids]
        return [
            {"role": "assistant", "tool_calls": calls},
            *({"role": "tool", "tool_call_id": i, "content": text} for i in ids),
        ]
    if provider == "responses":
        calls = [
            {"type": "function_call", "call_id": i, "name": "t", "arguments": "{}"} for i in ids
        ]
        results = [{"type": "function_call_output", "call_id": i, "output": text} for i in ids]
        return [{"type": "reasoning", "id": ids[0]}, *calls, *results]
    results = [{"type": "tool_result", "tool_use_id": i, "content": text} for i in ids]
    aside = [{"type": "text", "text": "also this"}] * (len(ids) == 3)
    uses = [{"type": "tool_use", "id": i, "name": "t", "input": {}} for i in ids]
    return [{"role": "assistant", "content": uses}, {"role": "user", "content": results + aside}]


turns = st.lists(
    st.tuples(
        st.integers(1, 40), st.lists(st.tuples(st.integers(1, 3), st.integers(0, 30)), max_size=6)
    ),
    min_size=1,
    max_size=8,
)


@pytest.mark.heavy
@pytest.mark.parametrize("provider", ["chat", "responses", "anthropic"])
@searching
@given(turns, st.integers(300, 600), st.booleans())
def test_a_trimmed_history_is_always_valid(provider, turns, tokens, summarizes):
    window = ag.Window(
        tokens, tokenizer=words, summarize=(lambda m: "so far") if summarizes else None
    )
    history, rounds = [SYSTEM] * (provider != "anthropic"), []

    def check(request):
        before, fitted = copy.deepcopy(history), window.fit(history)
        places = {id(message): at for at, message in enumerate(fitted)}
        assert (history, fitted[-1], id(request) in places) == (before, history[-1], True)
        assert (SYSTEM in fitted) == (SYSTEM in history)
        first = next(message for message in fitted if message is not SYSTEM)
        assert (first["role"], type(first["content"])) == ("user", str)
        kept = [places[id(message)] for message in history if id(message) in places]
        assert all(map(operator.lt, kept, kept[1:]))
        for whole in rounds:
            assert len({id(message) in places for message in whole}) == 1

    for length, calls in turns:
        history.append(request := user(f"q{len(history)} " * length))
        check(request)
        for count, result in calls:
            rounds.append(
                round_of(provider, [f"{len(history)}-{n}" for n in range(count)], "r " * result)
            )
            history += rounds[-1]
            check(request)
        history.append({"role": "assistant", "content": "done"})


def test_one_huge_usage_report_does_not_block_later_calls():
    guard = ag.Guard(window=ag.Window(8000))
    reply = {"choices": [{"message": {"content": "ok"}}], "usage": {"prompt_tokens": 12_000}}
    think = guard.decision(lambda messages: reply)
    assert [think([user("hi")]), think([user("hi")])] == [reply] * 2


def test_a_message_that_only_mentions_a_pin_does_not_stand_in_for_it():
    with ag.Guard().run() as run:
        run.pin("use French")
        assert len(ag.Window(1000).fit([user("Do not use French")])) == 2


def test_a_summary_gives_way_to_the_latest_message():
    window = ag.Window(1000, tokenizer=words, summarize=lambda messages: "s " * 110)
    history = [*chat(2)[:2], user("w " * 900)]
    assert window.fit(history) == history[2:]


def test_a_text_document_is_counted_as_text():
    document = {"type": "document", "source": {"type": "text", "data": "word " * 9000}}
    with pytest.raises(ag.ContractError):
        ag.Window(4000).fit([user([document])])


def test_a_context_overflow_with_nothing_to_drop_is_raised():
    guard = ag.Guard(window=ag.Window(1000))
    with ScriptedServer([Fault(400, code="context_length_exceeded")] * 2) as server:
        client = openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0)

        @guard.decision
        def think(messages):
            return client.chat.completions.create(model="m", messages=messages)

        with pytest.raises(openai.BadRequestError):
            think([{"role": "user", "content": "hi"}])
    assert len(server.requests) == 1
