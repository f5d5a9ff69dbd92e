"""Faults that other libraries shipped. Each promise has a test here, or one named in the table."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import Script

import agentguard as ag
from agentguard import checks

SHOWN_ELSEWHERE = {
    "nested retries do not multiply": ("test_nested_calls_do_not_multiply_attempts"),
    "a Retry-After beyond max_wait fails at once": ("test_retry_after_is_honoured_up_to_max_wait"),
    "spent quota is permanent": "test_spent_quota_is_never_retried",
    "a framework's interrupt passes through, though it is an Exception": (
        "test_control_flow_passes_untouched_unretried_and_uncounted"
    ),
    "a generator is not restarted after its first item": (
        "test_a_retry_is_possible_until_the_first_item"
    ),
    "a re-ask leaves the caller's list alone": (
        "test_a_reask_copies_the_messages_and_carries_only_the_latest_failure"
    ),
    "failed attempts count in usage": (
        "test_text_usage_and_truncation_are_read_from_every_provider"
    ),
    "half-open admits one probe, and one that never reports expires": (
        "test_half_open_lets_one_probe_in_until_it_expires"
    ),
    "a probe is released on every exit": ("test_a_probe_that_shows_nothing_is_handed_back"),
    "a breaker opens for a coroutine too": ("test_a_breaker_opens_probes_and_closes"),
    "a time-out does not wait for the hung thread": (
        "test_a_sync_timeout_returns_while_the_function_still_hangs"
    ),
    "a sync tool does not freeze the event loop": ("test_adispatch_keeps_sync_tools_off_the_loop"),
    "the allowance for polling is finite": ("test_polls_gives_a_larger_finite_allowance"),
    "tokens are reserved, then settled": ("test_reservations_hold_back_calls_in_parallel"),
    "parallel calls are counted before they start": ("test_parallel_calls_cannot_overshoot"),
    "a tool call and its result are trimmed together": ("test_a_trimmed_history_is_always_valid"),
    "broken arguments are not sent back in the history": (
        "test_unreadable_tool_calls_are_asked_for_again_and_not_sent_back_as_calls"
    ),
    "a check that crashes fails closed": ("test_a_check_that_fails_or_crashes_stops_the_call"),
}


@pytest.mark.parametrize("promise", SHOWN_ELSEWHERE)
def test_the_test_that_the_table_names_exists(promise):
    sources = (file.read_text("utf-8") for file in Path(__file__).parent.rglob("test_*.py"))
    assert any(f"def {SHOWN_ELSEWHERE[promise]}(" in source for source in sources)


def test_a_write_that_timed_out_is_not_retried_and_its_outcome_is_unknown(guard, run):
    guard.tool_policy("*", retry=2)
    body = Script(TimeoutError("read timed out"))
    result = guard.toolset([guard.tool(lambda: body(), name="pay")]).dispatch("pay")
    assert (body.count, run.steps[0].outcome) == (1, "unknown")
    assert "outcome is unknown" in result.content


def test_only_the_step_that_failed_is_retried(guard, run):
    write, model = Script("paid"), Script(ConnectionError(), "It is paid.")
    pay, think = guard.tool(lambda: write()), guard.decision(retry=2)(lambda prompt: model())
    agent = guard.decision(retry=2)(lambda prompt: think(pay()))
    assert (agent("pay it"), write.count, model.count) == ("It is paid.", 1, 2)


async def test_cancellation_passes_before_any_retry_predicate_is_asked(guard, run):
    predicate, entered = Script(True), asyncio.Event()

    @guard.tool(effect="read", retry=ag.Retry(3, on=predicate))
    async def wait():
        entered.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(wait())
    await entered.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (predicate.count, run.steps[0].attempts) == (0, 1)


async def test_concurrent_calls_each_count_their_own_attempts(guard, run):
    in_step, attempts = asyncio.Barrier(2), {"a": [], "b": []}

    @guard.tool(effect="read", retry=2)
    async def read(key: str):
        await in_step.wait()
        attempts[key].append(ag.current_call().attempt)
        if len(attempts[key]) < 3:
            raise ConnectionError
        return key

    assert await asyncio.gather(read("a"), read("b")) == ["a", "b"]
    assert attempts == {"a": [1, 2, 3], "b": [1, 2, 3]}


def test_a_breaker_holds_no_lock_during_the_call(store):
    guard, both_inside = ag.Guard(store=store), threading.Barrier(2, timeout=30)
    meet = guard.tool(lambda number: both_inside.wait(), effect="read", breaker=True)
    with guard.run() as run, ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(run.bind(meet), range(2))) == [0, 1]


def test_polling_that_makes_progress_is_no_loop(guard, run):
    progress = Script(*range(20))
    poll = guard.tool(lambda job: progress(), effect="read")
    assert ([poll("job") for _ in range(20)], run.violations) == (list(range(20)), [])


def test_a_nested_agent_leaves_its_parents_run_and_call_in_place(guard, run):
    @guard.tool
    def delegate():
        call = ag.current_call()
        with pytest.raises(ZeroDivisionError), ag.Guard("inner").run("other"):
            guard.tool(lambda: 1 / 0)()
        return ag.current_run() is run, ag.current_call() is call

    assert delegate() == (True, True)
    assert (ag.current_run(), ag.current_call(), run.session_id) == (run, None, "session")


def test_no_part_of_a_secret_is_streamed_wherever_it_is_split(guard):
    text = "The key is sk-proj-" + "a1B2" * 12 + " for now."

    @guard.output(checks=[checks.secrets("redact")])
    def answer(cut):
        yield text[:cut]
        yield text[cut:]

    sent = {"".join(answer(cut)) for cut in range(1, len(text))}
    assert sent == {"The key is [API_KEY] for now."}


def test_secrets_that_overlap_in_a_stream_are_removed_as_one(guard):
    @guard.output(checks=[checks.secrets("redact", values=["plum-pear-fig", "pear-fig-lime"])])
    def answer():
        yield from "Say plum-pear-fig-lime twice."

    assert "".join(answer()) == "Say [SECRET] twice."


async def test_no_tool_runs_before_a_slow_input_check_has_answered(guard):
    write = Script("paid")
    pay = guard.tool(lambda: write())

    async def slow_check(question):
        for _ in range(50):
            await asyncio.sleep(0)
        return "off topic"

    @guard.input(checks=[slow_check])
    async def agent(question: str):
        return pay()

    with pytest.raises(ag.PolicyError, match="off topic"):
        await agent("pay me")
    assert write.count == 0


def test_millisecond_timestamps_are_not_taken_for_cards():
    check = checks.pii()
    stamps = range(1_760_000_000_000, 1_760_000_000_100)  # ten of them pass the Luhn test
    assert [stamp for stamp in stamps if check(f"at {stamp} ms") is not None] == []
    assert check("id a4111111111111111b") is None
    assert check("card 4111111111111111") is not None


def test_a_write_that_was_cut_off_is_not_completed_and_run(guard, run):
    written = []

    def write_file(path: str, text: str):
        written.append(text)

    result = guard.toolset([write_file]).dispatch("write_file", '{"path": "a", "text": "half of')
    assert (result.ok, written) == (False, [])
    assert "cut off" in result.content


def test_a_misspelt_key_is_mapped_or_refused_and_never_dropped(guard, run):
    def search(owner_id: int | None = None) -> str:
        return "everything" if owner_id is None else f"of {owner_id}"

    tools = guard.toolset([search])
    assert tools.dispatch("search", '{"ownerId": 7}').value == "of 7"
    refused = tools.dispatch("search", '{"onwer_id": 7}')
    assert (refused.ok, "onwer_id" in refused.content) == (False, True)


@pytest.mark.parametrize("text", ['{"a": 1}', "[1, 2]", "null", "12", '"quoted"'])
@pytest.mark.parametrize("annotation", [str, str | None, str | dict | list])
def test_json_text_in_a_string_parameter_stays_text(guard, run, text, annotation):
    def save(body: annotation):
        return [body]

    assert guard.toolset([save]).dispatch("save", json.dumps({"body": text})).value == [text]


@pytest.mark.parametrize("written", ['{"id": %d}', '{"id": "%d"}', "{'id': %d,}"])
def test_a_64_bit_id_stays_exact(guard, run, written):
    def look(id: int) -> int:
        return id

    result = guard.toolset([look]).dispatch("look", written % (2**63 - 25))
    assert (result.value, result.content) == (2**63 - 25, "9223372036854775783")
