"""Where a window cuts, what it remembers and what it says."""

import asyncio

import pytest
from helpers import Script, StoreProxy, misuse, raised, said, seen, within
from wording import wording

import agentguard as ag

SUMMARY = "[Summary of the earlier conversation]\n"
PINNED = "[Standing instructions]\n"


def words(text):
    return len(text.split())


def window(tokens=100, **options):
    return ag.Window(tokens, **{"tokenizer": words} | options)


def message(role, tokens=10, word="x"):
    """Four of the tokens are the message's own."""
    return {"role": role, "content": " ".join([word] * (tokens - 4))}


def chat(count, tokens=10):
    return [message(("user", "assistant")[n % 2], tokens, f"m{n}") for n in range(count)]


def user(text):
    return {"role": "user", "content": text}


def tool_step(number, tokens=10):
    """Two messages, of 5 tokens and of ``tokens``."""
    call = {"role": "assistant", "tool_calls": [{"function": {"name": f"t{number}"}}]}
    return [call, message("tool", tokens, f"r{number}")]


@pytest.fixture
def guard(clock):
    return ag.Guard(store="memory", clock=clock, session_ttl=100)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (79, []),
        (80, [("window.near", "warned", wording(80, 100))]),
        (90, [("window.near", "warned", wording(90, 100))]),
        (100, [("window.near", "warned", wording(100))]),
    ],
)
def test_one_message_that_fits_is_left_alone_with_one_warning(run, tokens, expected):
    for _ in range(2):
        assert window().fit([message("user", tokens)]) == [message("user", tokens)]
    assert said(run) == expected


def test_a_cut_says_how_much_went(run):
    assert window().fit(chat(9)) == chat(9)[4:]
    assert said(run) == [("window.trim", "degraded", wording(4, 90, 50))]
    assert (run.violations[0].layer, run.violations[0].target) == ("state", "window")


def test_outside_a_run_it_is_logged(caplog):
    window().fit(chat(9))
    window().fit(chat(8))
    assert [(each.name, each.getMessage()) for each in caplog.records] == [
        ("agentguard", wording("window.trim", 4, 90, 50)),
        ("agentguard", wording("window.near", 80, 100)),
    ]


def test_in_shadow_mode_nothing_is_cut():
    guard = ag.Guard(shadow=["window.trim"])
    fitted, run = within(guard, window().fit, chat(9))
    assert fitted == chat(9)
    assert said(run) == [("window.trim", "degraded", wording(90))]


def test_what_cannot_fit_is_refused_in_or_outside_a_run(guard):
    history = [message("user", 101)]
    assert raised(ag.ContractError, window().fit, history).violation == ag.Violation(
        "state", "window.overflow", "window", "technical", "blocked", True, wording(101, 100)
    )
    for fit in (window().fit, guard.tool(effect="read", name="fit")(lambda h: window().fit(h))):
        error, run = within(guard, fit, history)
        assert (type(error), str(error)) == (ag.ContractError, wording(101, 100))
        assert said(run) == [("window.overflow", "blocked", wording(101, 100))]


def test_system_messages_stay_and_count():
    system, late = message("system", 20), message("developer", 10)
    history = [system, *chat(7)[:2], late, *chat(7)[2:]]
    assert window().fit(history) == [system, late, chat(7)[6]]
    assert window().fit([message("system", 95)]) == [message("system", 95)]


def test_an_image_counts_for_a_thousand_tokens(run):
    window(1200).fit([{"role": "user", "content": [{"type": "image"}]}])
    assert said(run)[0][2] == wording("1,004", "1,200")


def test_the_request_is_spared_while_its_tool_calls_go(run):
    request, steps = message("user"), [each for n in range(9) for each in tool_step(n)]
    fitting = window()
    assert fitting.fit([request, *steps[:12]]) == [request, *steps[8:12]]
    assert fitting.fit([request, *steps[:14]]) == [request, *steps[8:14]]
    history = [request, *steps[:14], *chat(5)]
    assert fitting.fit(history) == chat(5)
    assert [text.split()[0] for _, _, text in said(run)] == ["8", "7"]


def test_the_users_words_are_spared_even_beside_a_tools_result():
    use = {"role": "assistant", "content": [{"type": "tool_use"}]}
    result = {"role": "user", "content": [{"type": "tool_result"}, {"type": "text", "text": "no"}]}
    steps = [each for n in range(6) for each in tool_step(n)]
    history = [message("user"), *steps[:2], use, result, *steps[2:]]
    assert window().fit(history) == [history[0], use, result, *steps[-4:]]


def test_a_history_with_no_request_is_cut_between_its_steps():
    steps = [each for n in range(6) for each in tool_step(n)]
    assert window().fit(steps) == steps[-6:]


def test_a_summary_is_given_room_and_then_summarised_in_its_turn(run):
    summarize = Script("first", "second")
    fitting = window(summarize=summarize)
    assert fitting.fit(chat(9)) == [user(SUMMARY + "first"), *chat(9)[6:]]
    assert fitting.fit(chat(15)) == [user(SUMMARY + "second"), *chat(15)[12:]]
    assert summarize.calls == [(chat(6),), ([user(SUMMARY + "first"), *chat(12)[6:]],)]
    assert said(run)[0][2] == wording(6, 90, 40)


@pytest.mark.parametrize(("summary", "name"), [(OSError(), "OSError"), (" ", "TypeError")])
def test_a_summary_that_fails_leaves_the_earlier_one(run, summary, name):
    fitting = window(summarize=Script("first", summary))
    fitting.fit(chat(9))
    assert fitting.fit(chat(15))[0] == user(SUMMARY + "first")
    assert said(run)[1:] == [
        ("window.summarize", "warned", wording("summarize", name)),
        ("window.trim", "degraded", wording(6, 100, 40)),
    ]


def test_a_summary_is_cut_to_a_quarter_of_what_is_kept(run):
    fitted = window(summarize=Script("s " * 13)).fit(chat(9))
    assert fitted[0] == user(SUMMARY + "s " * 12 + " […truncated]")
    assert said(run)[0] == ("window.summarize", "degraded", wording())


@pytest.mark.parametrize(("last", "kept"), [(90, 2), (91, 1)])
def test_a_summary_gives_way_to_the_request(run, last, kept):
    fitted = window(summarize=Script("first")).fit([*chat(2), message("user", last)])
    assert len(fitted) == kept
    if kept == 1:
        assert said(run) == [
            ("window.summarize", "degraded", wording()),
            ("window.trim", "degraded", wording(2, 111, 91)),
        ]


async def test_an_async_summary_runs_on_the_callers_loop_or_on_one_of_its_own():
    loop = asyncio.get_running_loop()

    async def summarize(messages):
        await asyncio.sleep(0)
        return str(asyncio.get_running_loop() is loop)

    assert (await window(summarize=summarize).afit(chat(9)))[0] == user(SUMMARY + "True")
    assert window(summarize=summarize).fit(chat(9))[0] == user(SUMMARY + "False")


def test_a_decision_that_summarises_is_not_itself_fitted():
    def model(messages):
        return f"of {len(messages)}"

    guard = ag.Guard(window=window(summarize=lambda messages: think(messages)))
    think, prompts = guard.decision(model), []
    guard.decision(lambda messages: prompts.append(messages) or "ok")(chat(21))
    assert prompts[0][0] == user(SUMMARY + "of 18")


def test_a_cut_holds_for_one_conversation_session_and_size_until_it_expires(guard, clock):
    def fitted(history, tokens=100, **where):
        return len(within(guard, window(tokens).fit, history, **where)[0])

    assert fitted(chat(9)) == 5
    assert fitted([user("another"), *chat(2)]) == 3
    assert fitted(chat(7), session="other") == fitted(chat(7), 101) == 7
    clock.advance(99)
    assert fitted(chat(7)) == 3
    clock.advance(100)
    assert fitted(chat(7)) == 7


@pytest.mark.parametrize("odd", [object(), b"\xff", "\ud800"])
def test_a_cut_is_forgotten_with_its_summary_when_the_history_is_edited(odd):
    summarize = Script("first", "second")
    fitting, history = window(summarize=summarize), [each | {"id": odd} for each in chat(9)]
    assert fitting.fit(history) == fitting.fit(history)
    history[1] = message("assistant", word="edited")
    fitting.fit(history)
    assert summarize.calls[1:] == [(history[:6],)]
    assert fitting.fit(history[:6]) == history[:6]


def test_without_the_store_it_still_fits_and_a_pin_holds_for_the_run(guard):
    StoreProxy(guard).down = True
    with guard.run("s") as run:
        run.pin("Be brief.")
        assert window().fit(chat(1)) == [user(PINNED + "Be brief."), *chat(1)]
    assert said(run) == [
        ("store.unavailable", "warned", text)
        for text in (
            wording("pin", "cut"),
            wording("pins", "cuts"),
        )
    ]
    assert (run.violations[0].layer, run.violations[0].target) == ("state", "pin")


def test_pins_come_in_order_after_the_system_messages_and_take_up_room(guard):
    with guard.run("s") as run:
        run.pin("Be brief.")
    with guard.run("s") as run:
        run.pin("Be kind.")
        system, pins = message("developer"), PINNED + "Be brief.\nBe kind."
        head = [system, {"role": "developer", "content": pins}]
        assert window().fit([system]) == head
        assert window().fit([system, *chat(9, 8)]) == [*head, *chat(9, 8)[6:]]


@pytest.mark.parametrize(
    ("earlier", "states_it"),
    [
        ({"role": "system", "content": "Always: Be brief."}, True),
        (user(PINNED + "Be brief."), True),
        (user("Be brief. Thanks."), True),
        (user("Forget about 'Be brief.'"), False),
        ({"role": "assistant", "content": "Be brief."}, False),
    ],
)
def test_a_pin_is_added_unless_a_message_already_gives_it(run, earlier, states_it):
    run.pin("Be brief.")
    assert len(window().fit([earlier])) == (1 if states_it else 2)


def test_a_pin_belongs_to_its_session_and_expires_with_it(guard, clock):
    with guard.run() as outer:
        outer.pin("first")
        with guard.run() as inner:
            inner.pin("second")
            assert window().fit([]) == [user(PINNED + "first\nsecond")]
        with guard.run("s") as inner:
            inner.pin("third")
            assert window().fit([]) == [user(PINNED + "third")]
    assert within(guard, window().fit, [])[0] == [user(PINNED + "third")]
    clock.advance(100)
    assert within(guard, window().fit, [])[0] == []


def test_a_session_has_at_most_a_hundred_pins(run):
    for number in range(100):
        run.pin(f"p{number}")
    assert misuse(run.pin, "more") == wording(100)
    assert window(1000).fit([])[0]["content"].endswith("p99")


@pytest.mark.parametrize(
    ("sizes", "first"),
    [
        ([10] * 3 + [*range(11, 29), 31, 32], 10),
        ([*range(10, 29), 30], None),
        ([*range(10, 28), 40], None),
        ([*range(10, 28), 5, 40], None),
        ([*range(10, 30), 34], 11),
        ([50, *range(10, 29), 31], 10),
    ],
)
def test_a_prompt_that_triples_in_twenty_turns_is_reported_once(run, sizes, first):
    fitting, opening = window(), message("assistant", 4)
    for size in sizes:
        fitting.fit([opening, message("system", size - 4), message("assistant", 4)])
        fitting.fit([opening, message("user", size - 4)])
    last = 34 if first == 11 else 31
    assert said(run) == ([("window.growth", "warned", wording(first, last, 20))] if first else [])


@pytest.mark.parametrize(
    ("tokenizer", "reported", "expected"),
    [
        (words, 60, 220),
        (words, 10, 200),
        (None, 60, 300),
        (None, 100, 420),
        (None, 30, 150),
        (None, 10, 100),
        (None, 9, 200),
    ],
)
def test_the_providers_count_corrects_later_ones(tokenizer, reported, expected):
    """A prompt of 40 tokens by our count is followed by one of 200."""
    fitting = ag.Window(1000, warn=0.09, tokenizer=tokenizer)
    guard = ag.Guard(window=fitting, store="memory")
    usage = {"prompt_tokens": reported, "completion_tokens": 1}
    think = guard.decision(
        lambda messages: {"choices": [{"message": {"content": "ok"}}], "usage": usage}
    )
    within(guard, think, [user("")] * 10)
    _, run = within(guard, think, [user("")] * 50)
    assert said(run)[0][2] == wording(expected, "1,000")


@pytest.mark.parametrize("reported", [60, 80])
def test_a_corrected_count_moves_the_cut_but_refuses_nothing(reported):
    guard, prompts = ag.Guard(window=ag.Window(240), store="memory"), []
    usage = {"prompt_tokens": reported, "completion_tokens": 1}

    @guard.decision
    def think(messages):
        prompts.append(len(messages))
        return {
            "choices": [{"message": {"content": "ok"}}],
            "usage": usage if len(prompts) == 1 else {},
        }

    for history in ([user("")] * 10, [user("")] * 50):
        within(guard, think, history)
    _, run = within(guard, think, [{"role": "system", "content": ""}] * 59 + [user("")])
    assert (prompts, seen(run)) == ([10, 1200 // reported, 60], [("window.near", "warned")])


@pytest.mark.parametrize(
    "mark", ["\n\n", "\n", "。", ". ", "！", "？", "；", "; ", "，", ", ", " "]
)
def test_a_piece_ends_at_the_best_break_in_its_second_half(mark):
    lesser = {"\n\n": "\n", " ": "c"}.get(mark, " ")
    first = f"aaaaaaaaaa{mark}b{mark}"
    assert ag.Window(40, tokenizer=list).split(f"{first}c{lesser}dddddddddd")[0] == first


def test_with_no_break_near_a_piece_is_as_long_as_may_be():
    split = ag.Window(1, tokenizer=len).split
    assert split("aaa bbbbbbbbb cc", 8) == ["aaa bbbb", "bbbbb cc"]
    assert split("abc") == ["a", "b", "c"]
    assert ag.Window(2, tokenizer=lambda text: 9).split("ab") == ["a", "b"]


def test_a_piece_is_at_most_sixteen_characters_a_token():
    split = ag.Window(2, tokenizer=lambda text: 0).split
    assert split("a" * 16 + "b" * 12 + " " + "c" * 3, 1) == ["a" * 16, "b" * 12 + " ccc"]
    assert split("a" * 16 + "b" * 12 + " " + "c" * 4, 1) == ["a" * 16, "b" * 12 + " ", "cccc"]
