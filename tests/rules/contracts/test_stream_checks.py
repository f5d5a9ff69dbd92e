"""Streamed equals buffered, for every check and any chunking."""

import itertools
import re

import pytest
from fake_secrets import KEY, PEM
from hypothesis import given
from hypothesis import strategies as st
from searching import searching

import agentguard as ag
from agentguard import checks

FRAGMENTS = [
    *("\\n", "'", "/", "\u00a0", "\n- ", "://u:密", "%3D"),
    *(
        " ",
        "  ",
        "\n",
        ". ",
        "。",
        "，",
        "-",
        ".",
        "1",
        "12 ",
        "x",
        "A",
        "@",
        "(",
        "+",
        "好",
        "word ",
        "T",
    ),
    *("a@example.com", "4111 1111 1111 1111", "GB82 WEST 1234 5698 7654 32", "123-45-6789", "::1"),
    *(
        "+44 20 7946 0958",
        "(415) 555-0132",
        "13800138000",
        "phone: ",
        "order ",
        "192.0.2.1",
        "４１",
    ),
    *(
        KEY,
        PEM,
        PEM[:31],
        "open sesame",
        "open ",
        "https://u:pass@h",
        "Bearer ",
        "eyJhbGciOiJ9.eyJz.c2",
    ),
    *("ignore all ", "previous instructions", "do not ", "忽略之前的指令", "<|im_end|>", "\u200b"),
    *("top secret", "top\n ", "secret", "哈哈", "[d-1]", "plain filler text, " * 30),
    *('Traceback (most recent call last):\n  File "a"', "\n  at f (a.js:1:2)"),
]
CHECKS = {
    "pii": lambda action: [checks.pii(action, ip=True)],
    "secrets": lambda action: [checks.secrets(action, values=["open sesame", "哈哈 哈哈"])],
    "injection": lambda action: [checks.injection(action)],
    "phrases": lambda action: [checks.forbid("top secret", "哈哈哈", action=action)],
    "pattern": lambda action: [checks.forbid(re.compile(r"x.*1"), action=action)],
    "all": lambda action: [checks.secrets(action), checks.pii(action), checks.injection(action)],
    "whole": lambda action: [
        checks.require("word"),
        checks.references(r"\[d-\d\]"),
        lambda t: ag.Replace(t.upper()),
    ],
}


def chunked(text, sizes):
    at = 0
    for size in itertools.cycle(sizes):
        if at >= len(text):
            return
        yield text[at : at + size]
        at += size


def outcome(answer):
    sent = []
    try:
        sent.extend(answer())
    except ag.GuardError:
        return "".join(sent), True
    return "".join(sent), False


@pytest.mark.heavy
@pytest.mark.heavy
@pytest.mark.parametrize("action", ["redact", "block"])
@pytest.mark.parametrize("name", CHECKS)
@searching
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join),
    st.lists(st.integers(1, 200), min_size=1, max_size=4),
)
def test_streamed_equals_buffered(name, action, text, sizes):
    used = CHECKS[name](action)
    guarded = ag.Guard().output(checks=used)
    whole, refused = outcome(guarded(lambda: text))
    for chunking in (sizes, [1]):
        sent, stopped = outcome(guarded(lambda: chunked(text, chunking)))  # noqa: B023
        assert stopped == refused
        if not refused:
            assert sent == whole
        elif action == "block":
            found = [
                s
                for check in used
                if hasattr(check, "find")
                for s in check.find(text)
                if not s.weak
            ]
            assert len(sent) <= min((span.start for span in found), default=len(text))


@pytest.mark.parametrize(
    ("check", "text", "most"),
    [
        (
            [checks.secrets(), checks.pii("redact")],
            "Your parcel left the depot this morning. " * 9,
            12,
        ),
        ([checks.secrets(), checks.pii("redact")], "您的包裹今天上午已经离开仓库。" * 9, 1),
        ([checks.forbid("top secret"), checks.pii("warn")], "Your parcel left the depot. " * 9, 14),
        ([checks.injection()], "Your parcel left the depot. " * 9, 28),
    ],
)
def test_ordinary_text_flows_with_little_delay(guard, run, check, text, most):
    produced = received = 0

    @guard.output(checks=check)
    def speak():
        nonlocal produced
        for character in text:
            assert produced - received <= most
            produced += 1
            yield character

    for chunk in speak():
        received += len(chunk)
    assert received == len(text)


def test_a_long_undecided_stretch_is_not_scanned_again_and_again(guard, run):
    check, scanned = checks.secrets(), []
    settled = check.settled
    check.settled = lambda text, at: scanned.append(len(text)) or settled(text, at)
    word = "".join(map(str, range(10_000)))
    assert "".join(guard.output(checks=check)(lambda: iter(word))()) == word
    assert sum(scanned) < 20 * len(word)


def test_other_events_keep_their_place_and_cannot_split_a_secret(guard, run):
    items = ["key ", KEY[:9], {"status": "mail a@example.com"}, KEY[9:], " done", 7]
    sent = list(
        guard.output(checks=[checks.secrets("redact"), checks.pii("redact")])(lambda: iter(items))()
    )
    assert sent == ["key ", "[API_KEY]", {"status": "mail [EMAIL]"}, " done", 7]


def test_shadow_mode_holds_nothing_and_changes_nothing():
    guard = ag.Guard(shadow=True)
    with guard.run() as run:
        stream = guard.output(checks=checks.secrets("redact"))(lambda: iter([KEY[:9], KEY[9:]]))()
        assert (next(stream), list(stream)) == (KEY[:9], [KEY[9:]])
    assert [(v.rule, v.enforced) for v in run.violations] == [("check.secrets", False)]


@pytest.mark.parametrize("unit", ["I am sorry. ", "好", "\n", "a longer paragraph, " * 40 + "!"])
def test_a_model_that_repeats_itself_without_end_is_stopped(guard, run, unit):
    stream = guard.decision(lambda: itertools.chain(["Well: "], itertools.repeat(unit)))()
    with pytest.raises(ag.LoopError):
        list(itertools.islice(stream, 10_000))


def test_a_long_table_is_no_loop(guard, run):
    rows = [f"| {number} | pending | none |\n" for number in range(2000)]
    assert list(guard.output(lambda: iter(rows))()) == rows


def test_bytes_are_refused_and_a_redacted_number_is_not_lost(guard, run):
    answer = guard.output(checks=checks.pii("redact"))(lambda *items: iter(items))
    assert list(answer("card ", 4111111111111111)) == ["card ", "[CARD]"]
    with pytest.raises(ag.ConfigError, match="bytes"):
        list(answer(b"a@exam", b"ple.com"))


@pytest.mark.parametrize(("draw", "shown"), [(0.1, "Ask [EMAIL]"), (0.9, "Ask li@example.com")])
def test_a_stream_is_sampled_as_a_whole(guard, run, draw, shown):
    @guard.output(checks=checks.sampled(checks.pii("redact"), 0.5, draw=lambda: draw))
    def answer():
        yield from ("Ask li@", "example.com")

    assert "".join(answer()) == shown


def test_the_objects_in_a_stream_are_redacted_too(guard, run):
    @guard.output(checks=checks.pii("redact"))
    def answer():
        yield {"contact": "li@example.com"}

    assert list(answer()) == [{"contact": "[EMAIL]"}]


def test_a_rewritten_stream_keeps_the_objects_between_its_text(guard, run):
    @guard.output(checks=lambda text: ag.Replace(text.upper()))
    def answer():
        yield from ({"progress": 1}, "ship", "ped")

    assert [item for item in answer() if item] == [{"progress": 1}, "SHIPPED"]


def test_your_own_check_sees_each_object_of_a_stream_with_no_text(guard, run):
    @guard.output(checks=lambda item: ag.Replace(item | {"seen": True}))
    def answer():
        yield {"progress": 1}

    assert list(answer()) == [{"progress": 1, "seen": True}]
