"""The window on each provider's histories."""

import copy

import pytest
from helpers import seen
from histories import FORMATS, Use, alternates, guard_with, outline, read

import agentguard as ag

LONG = "word " * 100


def fitted(history, *, pin=None, tokens=2000, **options):
    guard, sent = guard_with(window=ag.Window(tokens, **options)), []
    before = copy.deepcopy(history)
    with guard.run() as run:
        if pin:
            run.pin(pin)
        guard.decision(lambda messages: sent.extend(messages) or "Done.")(history)
    assert history == before
    return sent, run


def conversation(api, turns=20):
    history = []
    for n in range(turns):
        history += api.user(f"Request {n}.")
        history += api.step(Use(f"a{n}", result=LONG), Use(f"b{n}", arguments={"q": LONG}))
        history += api.assistant(f"Answer {n}.")
    return history + api.user("Latest.")


@pytest.mark.parametrize("name", FORMATS)
def test_whole_turns_go_from_the_start(name):
    history = conversation(FORMATS[name])
    sent, run = fitted(history)
    assert seen(run) == [("window.trim", "degraded")]
    assert sent == history[-len(sent) :]
    assert outline(sent)[0] in ("Request 16.", "Request 17.")


@pytest.mark.parametrize("name", FORMATS)
def test_a_long_run_of_calls_keeps_its_request_and_each_call_its_results(name):
    api = FORMATS[name]
    steps = [api.step(Use(f"a{n}", result=LONG), Use(f"b{n}", result=LONG)) for n in range(20)]
    sent, _ = fitted(api.user("Go.") + [message for step in steps for message in step])
    assert sent == api.user("Go.") + [message for step in steps[-4:] for message in step]


@pytest.mark.parametrize("name", ["bedrock", "gemini", "own"])
def test_a_summary_and_a_pin_are_in_the_historys_format_and_turns_alternate(name):
    api = FORMATS[name]
    history = [m for n in range(30) for m in api.user(LONG) + api.assistant(str(n))]
    sent, _ = fitted(history + api.user("And?"), pin="Be brief.", summarize=lambda _: "Talk.")
    pin, noted, summary = outline(sent)[:3]
    assert pin.endswith("Be brief.")
    assert summary.endswith("Talk.")
    assert sent[:3] == api.user(pin) + api.assistant(noted) + api.user(summary)
    assert alternates(sent)


@pytest.mark.parametrize("name", FORMATS)
def test_a_pin_that_the_history_states_is_not_added(name):
    history = FORMATS[name].user("Be brief. What is it?")
    assert fitted(history, pin="Be brief.")[0] == history


def test_a_pin_takes_the_role_of_the_developers_message():
    history = [{"role": "developer", "content": "Help."}, {"role": "user", "content": "Hi."}]
    sent, _ = fitted(history, pin="Be brief.")
    assert [message["role"] for message in sent] == ["developer", "developer", "user"]


def test_the_pieces_of_one_request_get_a_pin_as_text():
    pin, *rest = fitted(["Describe", "this."], pin="Be brief.")[0]
    assert pin.endswith("Be brief.")
    assert rest == ["Describe", "this."]


DATA = "QUJD" * 50_000
IMAGE = {"image": {"format": "png", "source": {"bytes": DATA.encode()}}}


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "parts": [{"inlineData": {"mimeType": "image/png", "data": DATA}}]},
        {"role": "user", "content": [{"text": "This."}, IMAGE]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [IMAGE]}}]},
        {"type": "human", "content": [{"type": "image", "base64": DATA}]},
        {"role": "tool", "tool_name": "look", "content": "", "images": [DATA]},
    ],
    ids=["gemini", "bedrock", "result", "langchain", "ollama"],
)
def test_an_image_counts_as_a_thousand_tokens(message):
    assert read([message])[0] is not None
    assert seen(fitted([message], tokens=1200)[1]) == [("window.near", "warned")]


def test_an_untyped_decisions_contents_are_left_alone():
    guard = guard_with(window=ag.Window(2000))
    history = conversation(FORMATS["gemini"])
    assert guard.decision(lambda contents: str(len(contents)))(history) == str(len(history))
    named = guard.decision(param="contents")(lambda contents: str(len(contents)))
    assert int(named(history)) < len(history)
