"""What a call holds while it waits: for a person, for a store, or for work that hangs."""

import asyncio
import contextvars
import threading

import pytest
from helpers import Script, seen
from probes import Wire, raised, within

import agentguard as ag
from agentguard import checks
from agentguard.runtime import workers


@pytest.fixture
def make(clock):
    return lambda **options: ag.Guard(store="memory", clock=clock, loops=False, **options)


def elsewhere(function, *args):
    return contextvars.Context().run(function, *args)


def test_a_write_has_not_begun_while_its_approver_decides(make, clock):
    def approver(request):
        clock.advance(60)
        unknown.append(guard.unknown_writes())
        return "ann"

    guard, unknown = make(approver=approver), []
    pay = guard.tool(lambda: "paid", risk="critical", once=True)
    assert (within(guard, pay)[0], unknown) == ("paid", [[]])


@pytest.mark.parametrize("per", ["run", "day"])
def test_no_budget_is_held_while_an_approver_decides(make, per):
    def approver(request):
        meanwhile.append(elsewhere(run.bind(pay), 1))
        return False

    guard, meanwhile = make(approver=approver), []

    @guard.tool(
        risk=lambda call: "critical" if call.arguments["n"] > 1 else "safe",
        budget=ag.Budget(tool_calls=1, per=per),
        once=True,
    )
    def pay(n):
        return n

    with guard.run("s") as run:
        raised(ag.PolicyError, pay, 2)
    assert meanwhile == [1]


@pytest.mark.parametrize(
    "option", [{"risk": "critical"}, {"risk": "dangerous", "approve_for": "session"}]
)
def test_approval_needs_the_store(make, option):
    guard = make()
    pay = guard.tool(lambda: "paid", name="pay", **option)
    Wire(guard).cut = True
    error, run = within(guard, pay)
    assert str(error) == "pay was not run: approval needs the store, which is unavailable (cut)"
    assert seen(run) == [("store.unavailable", "blocked")]


def test_a_check_of_earlier_turns_refuses_before_the_next_check_is_asked(make):
    guard, later = make(), Script(True)
    pay = guard.tool(lambda: "paid", before=[checks.preceded_by("look"), later])
    assert (type(within(guard, pay)[0]), later.count) == (ag.PolicyError, 0)


def test_a_check_that_fails_open_is_given_the_value(guard, run):
    given = []
    assert guard.tool(lambda: 7, checks=checks.fail_open(given.append))() == 7
    assert given == [7]


def test_an_earlier_call_is_known_by_the_named_arguments_whatever_the_order_of_their_keys(make):
    guard = make()
    look = guard.tool(lambda where, other=None: 1, name="look", effect="read")
    pay = guard.tool(
        lambda where, other=None: "paid", before=checks.preceded_by("look", same="where")
    )
    within(guard, look, {"city": "Oslo", "shop": 1}, threading.Lock())
    assert within(guard, pay, {"shop": 1, "city": "Oslo"}, threading.Lock())[0] == "paid"
    assert isinstance(within(guard, pay, {"shop": 2, "city": "Oslo"})[0], ag.PolicyError)


def test_a_checkpoint_tells_calls_apart_by_guard_tool_and_arguments(tmp_path):
    def resumed(guard, tool, argument):
        guard = ag.Guard(guard, store=f"sqlite:///{tmp_path}/guard.db")
        with guard.run("s", checkpoint="job"):
            return guard.tool(lambda n: next(results), name=tool)(argument)

    results = iter(range(9))
    calls = [("a", "t", 1), ("b", "t", 1), ("a", "u", 1), ("a", "t", 2), ("a", "t", 1)]
    assert [resumed(*each) for each in calls] == [0, 1, 2, 3, 0]


def test_a_checkpointed_read_that_failed_is_made_again_and_then_remembered(make):
    guard, body = make(), Script(OSError(), "first", "second")
    look = guard.tool(lambda: body(), effect="read")
    with guard.run("s", checkpoint="job"):
        raised(OSError, look)
        assert look() == "first"
    with guard.run("s", checkpoint="job"):
        assert look() == "first"


def test_a_checkpoint_does_not_remember_what_a_fallback_gave(make):
    guard, body = make(), Script(OSError(), "fresh")
    look = guard.tool(lambda: body(), effect="read", fallback=lambda: "cached")
    for expected in ("cached", "fresh"):
        with guard.run("s", checkpoint="job"):
            assert look() == expected
    assert guard.unknown_writes() == []


def test_a_grant_is_for_one_guard(tmp_path):
    def approvals_asked(name):
        approver, store = Script("ann"), f"sqlite:///{tmp_path}/guard.db"
        guard = ag.Guard(name, store=store, approver=approver)
        pay = guard.tool(lambda: "paid", name="pay", risk="dangerous", approve_for="session")
        assert within(guard, pay)[0] == "paid"
        return approver.count

    assert [approvals_asked(name) for name in ("shop", "shop", "bank")] == [1, 0, 1]


async def test_a_shared_store_is_used_off_the_event_loop_by_threads_that_are_reused(tmp_path):
    guard = ag.Guard(store=f"sqlite:///{tmp_path}/guard.db")
    wire, threads = Wire(guard), []
    wire.before_next = [lambda: threads.append(threading.current_thread().name)] * 4

    @guard.tool(once=True)
    async def pay(n):
        return n

    async with guard.run("s"):
        assert [await pay(1), await pay(2)] == [1, 2]
    assert {name.rpartition("_")[0] for name in threads} == {"agentguard-store"}


async def test_a_stream_that_is_cancelled_while_it_waits_runs_its_clean_up(guard):
    waiting, cleaned = asyncio.Event(), []

    @guard.output
    async def talk():
        try:
            waiting.set()
            await asyncio.Event().wait()
            yield "hello"
        except asyncio.CancelledError:
            cleaned.append(True)
            raise

    task = asyncio.ensure_future(anext(talk()))
    await waiting.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), cleaned) == (True, [True])


def test_a_returned_stream_is_of_its_own_kind_whatever_the_function_was(guard, run):
    async def chunks():
        await asyncio.sleep(0)
        yield "hello"

    async def check(text):
        loops.append(asyncio.get_running_loop())

    async def read():
        stream = guard.output(lambda: chunks(), checks=check)()
        return [chunk async for chunk in stream], asyncio.get_running_loop()

    loops = []
    text, loop = asyncio.run(read())
    assert (text, set(loops)) == (["hello"], {loop})


def test_a_predicate_says_which_errors_are_retried(guard, run):
    body = Script(KeyError("again"), KeyError("stop"))
    retry = ag.Retry(5, on=lambda error: error.args == ("again",))
    raised(KeyError, guard.tool(lambda: body(), effect="read", retry=retry))
    assert body.count == 2


def test_breaker_false_means_none(guard, run):
    tool = guard.tool(lambda n: Script(OSError(n))(), effect="read", breaker=False)
    assert [raised(OSError, tool, n).args for n in range(7)] == [(n,) for n in range(7)]


def test_a_direct_call_is_not_degraded_by_a_fallback_that_is_for_the_model(guard, run):
    tool = guard.tool(lambda: 1 / 0, effect="read", fallback=ag.answer_without_tool)
    raised(ZeroDivisionError, tool)
    assert (seen(run), run.steps[0].outcome) == ([("tool.error", "warned")], "failed")


def test_an_apology_may_follow_a_write_that_went_wrong(guard, run):
    pay = guard.tool(lambda: 1 / 0, effect="write")
    assert guard.output(lambda: pay(), fallback=lambda: "sorry")() == "sorry"


def test_calls_inside_a_tool_have_a_history_of_their_own_even_through_a_model(guard, run):
    look = guard.tool(lambda: 1, name="look", effect="read")
    think = guard.decision(lambda: str(look() + look()))
    outer = guard.tool(lambda n: think(), effect="read")
    assert [outer(n) for n in range(6)] == ["2"] * 6
    assert seen(run) == []


def test_a_tool_that_changes_the_result_that_it_gave_before_is_not_looping(guard, run):
    rows = []
    tool = guard.tool(lambda: rows.append(1) or rows, effect="read")
    assert [len(tool()) for _ in range(3)] == [1, 2, 3]
    assert seen(run) == []


def test_tools_that_take_turns_are_not_one_tool_called_many_times():
    guard = ag.Guard(loops=ag.Loops(same_tool=3))
    tools = [guard.tool(lambda n: n, name=name, effect="read") for name in "ab"]
    result, run = within(guard, lambda: [tools[n % 2](n) for n in range(6)])
    assert (result, seen(run)) == (list(range(6)), [])


def test_a_deadlines_thread_ends_when_idle_and_the_next_call_gets_another(guard, run, monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0)
    threads = []
    tool = guard.tool(lambda n: threads.append(threading.current_thread()), timeout=60)
    for n in range(2):
        tool(n)
        threads[n].join(10)
        assert not threads[n].is_alive()
    assert threads[0] is not threads[1]


def test_with_its_budget_spent_a_repeat_is_answered_and_a_new_write_is_left_unmade(make):
    guard = make()
    pay = guard.tool(lambda n: n, once=True, budget=ag.Budget(tool_calls=1))
    with guard.run("s"):
        assert (pay(1), pay(1)) == (1, 1)
        raised(ag.BudgetError, pay, 2)
    assert within(guard, pay, 2)[0] == 2
