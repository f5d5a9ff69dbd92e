"""What each injected fault does to a call, and the edges of trials, playback and the script."""

import json
from datetime import date

import httpx
import pytest
from helpers import Script
from pydantic import BaseModel

import agentguard as ag
from agentguard.runtime.signals import Abandoned
from agentguard.testing import Chaos, Fault, Recording, Trial
from agentguard.testing.playback import Recorded

CHAT = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


class Order(BaseModel):
    status: str | None
    due: date = date(2027, 1, 15)


@pytest.fixture
def struck():
    """What a caller gets from a function under a fault, and whether the fault struck."""
    guard = ag.Guard(shadow=True)

    def run(fault, given):
        decorate = guard.decision if fault.strikes_model else guard.tool(effect="read")
        with Trial(fault) as trial, guard.run():
            return decorate(lambda: given)(), bool(trial.trajectory.injections)

    return run


def post(server, path="/chat/completions", **body):
    return httpx.post(server.url + path, trust_env=False, **body or {"json": CHAT})


@pytest.mark.parametrize(
    ("fault", "given", "got"),
    [
        (Chaos("null_field", field="status"), Order(status="sent"), Order(status=None)),
        (Chaos("null_field"), "shipped", None),
        (Chaos("wrong_type"), 7, "n/a"),
        (Chaos("huge_result", size=12), [1, 2], [1, 2] * 3),
        (Chaos("truncated_reply"), "It has shipped", "It has "),
    ],
    ids=str,
)
def test_a_fault_spoils_a_value_of_any_shape(struck, fault, given, got):
    assert struck(fault, given) == (got, True)


def test_garbling_leaves_all_but_text_alone(struck):
    (text, number), _ = struck(Chaos("corrupt_text"), ["the order has shipped", 7])
    assert (text == "the order has shipped", number) == (False, 7)


@pytest.mark.parametrize(
    ("fault", "given"),
    [
        ("corrupt_text", {"count": 7}),
        ("malformed_reply", "plain prose"),
        ("malformed_reply", {"choices": [{"message": {"content": "plain prose"}}]}),
        ("empty_reply", 7),
    ],
)
def test_a_fault_with_nothing_to_spoil_does_not_count_as_struck(struck, fault, given):
    assert struck(Chaos(fault), given) == (given, False)


def test_an_iterator_is_not_consumed_to_spoil_it(struck):
    rows, was_struck = struck(Chaos("null_field"), iter([1, 2]))
    assert (list(rows), was_struck) == ([1, 2], False)


def test_an_injected_404_is_not_retried(guard):
    look = guard.tool(lambda: "found", name="look", effect="read", retry=2)
    with Trial(Chaos("not_found")), guard.run(), pytest.raises(Exception, match="404 Not Found"):
        look()


async def test_a_delay_does_not_block_the_event_loop():
    guard = ag.Guard()

    @guard.tool(effect="read", timeout=0.01, fallback=lambda: "cached")
    async def look() -> str:
        return "fresh"

    with Trial(Chaos("delay", delay=60)), guard.run():
        assert await look() == "cached"


def test_work_that_outlives_an_abandoned_trial_calls_nothing(guard):
    look = Script("found")
    with Trial() as trial, guard.run():
        trial.abandon()
        with pytest.raises(Abandoned):
            guard.tool(lambda: look(), name="look", effect="read")()
    assert look.count == 0


def test_a_trajectory_is_bounded_but_shows_every_tool_that_was_called(monkeypatch, clock):
    monkeypatch.setattr("agentguard.testing.trial.MAX_KEPT", 2)
    guard = ag.Guard(loops=False, clock=clock)
    look, pay = (guard.tool(lambda: 1, name=name, effect="read") for name in ("look", "pay"))
    with Trial(Chaos("delay", times=9)) as trial, guard.run():
        for call in (look, look, look, pay):
            call()
    path = trial.trajectory
    assert [call.tool_name for call in path.tool_calls] == ["look", "look", "pay"]
    assert (path.dropped, len(path.injections)) == (1, 2)


@pytest.fixture
def booking(guard):
    book = guard.tool(lambda who, note, paid: 1, name="book", effect="read")
    with Trial() as trial, guard.run():
        book(["li", "wu"], "room 12, window", True)
    return trial.trajectory


@pytest.mark.parametrize(
    "wanted",
    [
        {"who": ["li", {"$in": ["wu", "ma"]}]},
        {"who": {"$contains": "wu"}},
        {"note": {"$contains": 12}},
        {"note": {"$matches": r"room \d+"}},
        {"paid": True},
    ],
    ids=str,
)
def test_arguments_that_match(booking, wanted):
    booking.check(tool_arguments={"book": wanted})


@pytest.mark.parametrize(
    ("wanted", "complaint"),
    [
        ({"book": {"who": ["li", "ma"]}}, r"who\.1 is .wu."),
        ({"book": {"who": {"$contains": "l"}}}, "who is"),
        ({"book": {"paid": 1}}, "paid is true"),
        ({"cancel": {}}, "cancel was not called"),
    ],
)
def test_arguments_that_differ_are_named(booking, wanted, complaint):
    with pytest.raises(AssertionError, match=complaint):
        booking.check(tool_arguments=wanted)


def test_a_recorded_error_answers_only_the_same_arguments(guard):
    look = guard.tool(lambda ids: "live", name="look", effect="read")
    error = {"type": "builtins:ConnectionError", "message": "reset"}
    recorded = [Recorded(tool="look", arguments={"ids": [1, 2]}, error=error)]
    with Trial(recorded=recorded), guard.run():
        assert look([1, 3]) == "live"
        with pytest.raises(ConnectionError, match="reset"):
            look([1, 2])


def test_a_recorded_result_that_no_longer_fits_its_type_is_played_as_it_was(guard):
    @guard.tool(effect="read")
    def look() -> Order:
        return Order(status="live")

    recorded = Recorded(tool="look", type=f"{__name__}:Order", result={"state": "sent"})
    with Trial(recorded=[recorded]), guard.run(), pytest.raises(ag.ContractError, match="status"):
        look()


def test_the_scripted_server_refuses_what_a_provider_would(scripted_model):
    server = scripted_model(["Hello."], max_calls=1)
    assert post(server, "/embeddings").status_code == 404
    assert post(server, content="not JSON").status_code == 400
    assert post(server).status_code == 200
    assert post(server).json()["error"]["message"] == "the script allows 1 calls"


def test_an_upstream_error_is_passed_on_and_not_recorded(scripted_model, tmp_path):
    upstream = scripted_model([Fault(503), "Hello."])
    server = scripted_model(Recording(file := tmp_path / "model.jsonl", upstream=upstream.url))
    assert [post(server).status_code for _ in range(2)] == [503, 200]
    assert [json.loads(line)["status"] for line in file.read_text().splitlines()] == [200]

    file.write_text(file.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(ag.ConfigError, match="line 1: made by a later version"):
        Recording(file)


def test_a_recording_needs_a_file_of_replies_and_an_http_upstream(tmp_path):
    (file := tmp_path / "other.jsonl").write_text('{"input": "hi"}')
    with pytest.raises(ag.ConfigError, match="not a recorded reply"):
        Recording(file)
    with pytest.raises(ag.ConfigError, match="http or https"):
        Recording(file, upstream="127.0.0.1/v1")
