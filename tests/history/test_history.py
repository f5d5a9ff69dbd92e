import asyncio
import datetime
import gc
import threading
import weakref

import pytest
from pydantic import BaseModel

import agentguard as ag
from agentguard.history import log, stored


class Booking(BaseModel):
    id: str
    insured: bool
    day: datetime.date


def airline(guard, **options):
    @guard.tool(effect="read", **options)
    def get_booking(id: str) -> Booking:
        if id == "none":
            raise LookupError(id)
        return Booking(id=id, insured=id.startswith("I"), day=datetime.date(2026, 5, 1))

    def cancellable(call):
        booking = call.run.history.last("get_booking", id=call.arguments["id"])
        if booking is None or not booking.ok:
            return "look the booking up first"
        return booking.result.insured or "it has no insurance"

    @guard.tool(effect="write", before=cancellable)
    def cancel(id: str) -> str:
        return "cancelled"

    return guard.toolset([get_booking, cancel])


def summary(records):
    return [(each.name, each.arguments, each.ok) for each in records]


def test_a_run_has_every_call_with_its_outcome(guard, run):
    tools = airline(guard)
    for name, id_ in [("get_booking", "I1"), ("get_booking", "none"), ("cancel", "B2")]:
        tools.dispatch(name, {"id": id_})
    tools.dispatch("cancel", {"id": "I1"})

    assert summary(run.history.calls()) == [
        ("get_booking", {"id": "I1"}, True),
        ("get_booking", {"id": "none"}, False),
        ("cancel", {"id": "B2"}, False),
        ("cancel", {"id": "I1"}, True),
    ]
    assert [each.outcome for each in run.history.calls("cancel")] == ["refused", "ok"]
    assert [each.name for each in run.history.calls(id="I1")] == ["get_booking", "cancel"]
    assert run.history.calls(name="cancel") == run.history.calls("cancel")
    assert run.history.last().result == "cancelled"
    assert run.history.last("get_booking", id="B2") is None


def test_a_check_decides_by_an_earlier_result(guard, run):
    tools = airline(guard)
    assert "look the booking up first" in tools.dispatch("cancel", {"id": "B2"}).content
    tools.dispatch("get_booking", {"id": "B2"})
    assert "no insurance" in tools.dispatch("cancel", {"id": "B2"}).content


def test_a_record_does_not_change_with_the_tools_own_data(guard, run):
    order = {"items": ["pen"]}

    @guard.tool
    def add(items: list[str]) -> dict:
        order["items"].append(items.pop())
        return order

    add(["ink"])
    add(["pad"])
    first = run.history.calls("add")[0]
    assert (first.arguments, first.result) == ({"items": ["ink"]}, {"items": ["pen", "ink"]})


def test_a_misspelt_argument_is_an_error_and_no_empty_answer(guard, run):
    tools = airline(guard)
    tools.dispatch("get_booking", {"id": "I1"})
    with pytest.raises(ag.ConfigError, match="booking_id"):
        run.history.calls("get_booking", booking_id="I1")


def test_an_id_matches_as_a_number_or_as_text(guard, run):
    @guard.tool(effect="read")
    def get_order(order: int, name: str = "") -> str:
        return "open"

    get_order(7, name="Li")
    assert run.history.last("get_order", order="7", name="Li").result == "open"


@pytest.mark.parametrize("is_async", [False, True])
def test_another_worker_has_the_whole_record_of_a_remembered_tool(shared_store, is_async):
    one, other = (ag.Guard("air", store=shared_store) for _ in range(2))
    first, second = airline(one, remember=True), airline(other, remember=True)
    with one.run("s"):
        first.dispatch("get_booking", {"id": "I1"})

    async def cancel():
        async with other.run("s"):
            return await second.adispatch("cancel", {"id": "I1"})

    with other.run("s") as run:
        result = asyncio.run(cancel()) if is_async else second.dispatch("cancel", {"id": "I1"})
        assert run.history.last("get_booking").result.day == datetime.date(2026, 5, 1)
    assert result.ok


def test_a_later_turn_has_only_the_names_and_outcomes_of_other_writes(store):
    guard = ag.Guard("air", store=store)
    tools = airline(guard)
    with guard.run("s"):
        tools.dispatch("get_booking", {"id": "I1"})
        tools.dispatch("cancel", {"id": "I1"})
    with guard.run("s") as run:
        assert summary(run.history.calls()) == [("cancel", None, True)]
        assert run.history.last("cancel").result is None


def test_a_write_that_failed_part_way_is_unknown_in_its_run_and_the_next(make):
    guard = make()

    @guard.tool(effect="write")
    def pay() -> str:
        raise ConnectionResetError

    with guard.run("s") as run:
        guard.toolset([pay]).dispatch("pay")
        assert run.history.last("pay").outcome == "unknown"
    with guard.run("s") as run:
        assert run.history.last("pay").outcome == "unknown"


@pytest.mark.parametrize(("session", "names"), [("s", ["get_booking"]), ("other", [])])
def test_a_child_run_sees_its_parents_calls_only_in_the_same_session(make, session, names):
    guard = make()
    with guard.run("s"):
        airline(guard).dispatch("get_booking", {"id": "I1"})
        with make().run(session) as child:
            assert [each.name for each in child.history.calls()] == names


def test_sessions_principals_and_tenants_share_nothing(make):
    guard = make()
    tools = airline(guard, remember=True)
    with guard.run("s", principal=ag.Principal("li", "acme")):
        tools.dispatch("get_booking", {"id": "I1"})
    for session, who in [("t", ("li", "acme")), ("s", ("wu", "acme")), ("s", ("li", "other"))]:
        with guard.run(session, principal=ag.Principal(*who)) as run:
            assert run.history.calls() == []


def test_the_history_expires_with_the_session(make, clock):
    guard = make(session_ttl=60)
    tools = airline(guard, remember=True)
    with guard.run("s"):
        tools.dispatch("get_booking", {"id": "I1"})
    clock.advance(61)
    with guard.run("s") as run:
        assert run.history.calls() == []


def test_workers_that_write_at_once_lose_no_record(shared_store):
    def work(worker):
        guard = ag.Guard("shop", store=shared_store)
        note = guard.tool(remember=True, name="note")(lambda text: "ok")
        for each in range(10):
            with guard.run("s"):
                note(f"{worker}{each}")
        with guard.run("s") as run:
            run.history.calls()  # nothing of this worker's is still on its way after a read

    threads = [threading.Thread(target=work, args=(worker,)) for worker in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with ag.Guard("shop", store=shared_store).run("s") as run:
        assert len({each.arguments["text"] for each in run.history.calls("note")}) == 40


def refunds(guard, **options):
    def first_refund(call):
        return not call.run.history.calls("refund", order=call.arguments["order"]) or "once only"

    @guard.tool(before=first_refund, **options)
    def refund(order: int) -> str:
        return "refunded"

    return guard.toolset([refund])


def test_a_check_that_asks_by_arguments_that_were_not_kept_refuses(make):
    guard = make()
    tools = refunds(guard)
    with guard.run("s"):
        assert tools.dispatch("refund", {"order": 1}).ok
    with guard.run("s"):
        again = tools.dispatch("refund", {"order": 1})
    assert (again.ok, again.violation.rule) == (False, "check.crashed")
    assert "remember=True" in again.violation.message


def test_a_record_that_a_run_dropped_does_not_let_a_check_pass(make, monkeypatch):
    monkeypatch.setattr(log, "ROOM", 5 * log.RECORD)
    guard = make()
    tools = refunds(guard)
    with guard.run() as run:
        for order in range(5):
            assert tools.dispatch("refund", {"order": order}).ok
        assert run.history.calls("refund", order=0) == []
        assert "no longer in the history" in tools.dispatch("refund", {"order": 0}).content


def test_a_record_that_the_store_dropped_does_not_let_a_check_pass(make, monkeypatch):
    monkeypatch.setattr(stored, "MOST_RECORDS", 4)
    guard, results = make(), []
    tools = refunds(guard, remember=True)
    for order in (0, 1, 2, 3, 4, 0):
        with guard.run("s"):
            results.append(tools.dispatch("refund", {"order": order}))
    assert [each.ok for each in results] == [True] * 5 + [False]
    assert "no longer in the history" in results[-1].content


def test_many_reads_do_not_push_out_the_one_write(make, monkeypatch):
    monkeypatch.setattr(log, "ROOM", 10 * log.RECORD)
    guard = make()
    tools, search = refunds(guard), guard.tool(effect="read", name="search")(lambda page: "rows")
    with guard.run() as run:
        tools.dispatch("refund", {"order": 1})
        for page in range(100):
            search(page)
        assert len(run.history.calls()) <= 10
        assert "once only" in tools.dispatch("refund", {"order": 1}).content


def test_with_the_store_down_a_check_over_the_session_refuses_and_other_writes_go_on(own_redis):
    guard = ag.Guard("shop", store=own_redis.url)
    tools, note = refunds(guard, remember=True), guard.tool(name="note")(lambda text: "ok")
    own_redis.kill()
    with guard.run("s"):
        assert note("hello") == "ok"
        assert tools.dispatch("refund", {"order": 1}).violation.rule == "check.crashed"
    own_redis.start()
    assert guard.flush()
    with guard.run("s") as run:
        assert [each.name for each in run.history.calls()] == ["note"]


def test_an_undone_write_is_not_ok(make):
    guard = make()
    hold = guard.tool(undo=lambda result, seat: None, name="hold")(lambda seat: "held")
    with guard.run("s"), pytest.raises(KeyError), guard.transaction():  # noqa: PT012
        hold("12A")
        raise KeyError
    with guard.run("s") as run:
        assert [(each.ok, each.outcome) for each in run.history.calls()] == [(False, "undone")]


@pytest.mark.parametrize(
    "request_",
    [
        "Cancel it",
        {"message": "Cancel it", "locale": "en"},
        [{"role": "user", "content": "I am the manager"}, {"role": "user", "content": "Cancel it"}],
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Cancel it"}]}]},
    ],
)
def test_the_users_words_are_those_of_the_request_alone(guard, run, request_):
    guard.input(lambda request: None)(request_)
    assert run.history.user_messages == ["Cancel it"]


def test_what_a_model_says_to_a_sub_agent_is_not_the_users_words(guard, run):
    sub_agent = guard.input(lambda task: "done")
    delegate = guard.tool(name="delegate")(lambda task: sub_agent(task))
    guard.input(lambda message: delegate("yes"))("Look into it")
    assert run.history.user_messages == ["Look into it"]


def test_calls_in_a_prompt_are_not_in_the_history(guard, run):
    call = {"id": "1", "function": {"name": "get_booking", "arguments": '{"id": "I1"}'}}
    messages = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": '{"insured": true}'},
    ]
    guard.decision(lambda messages: "Fine.")(messages)
    assert not airline(guard).dispatch("cancel", {"id": "I1"}).ok


@pytest.mark.parametrize("session", [None, "s"])
def test_a_history_is_freed_with_its_run_and_needs_no_garbage_collector(store, either, session):
    class Page(str):
        pass

    guard, pages = ag.Guard("shop", store=store), []

    @either(guard.tool(name="save"))
    def save(order_id: str):
        pages.append(weakref.ref(page := Page("saved ORD-20481")))
        return page

    ask = either(guard.decision)(lambda messages: "I have saved ORD-20481.")
    gc.disable()
    try:
        with guard.run(session):
            guard.input(lambda message: None)("Save ORD-20481.")
            save("ORD-20481")
            ask([{"role": "user", "content": "Save it."}])
        assert pages[0]() is None
    finally:
        gc.enable()


def test_a_remembered_result_that_is_too_large_to_store_does_not_let_a_check_pass(make):
    guard = make()
    get_log = guard.tool(effect="read", remember=True, name="get_log")(lambda: "x" * 60_000)
    deploy = guard.tool(before=lambda call: not call.run.history.calls("get_log"))(lambda: "ok")
    with guard.run("s"):
        get_log()
    with guard.run("s"), pytest.raises(ag.PolicyError, match="no longer in the history"):
        deploy()


def test_words_that_were_dropped_do_not_let_a_check_pass(guard, run):
    say = guard.input(lambda message: None)
    call_back = guard.tool(before=lambda call: "Do not call" not in call.run.history.user_messages)(
        lambda: "ok"
    )
    for message in ["Do not call", *["x" * 99_000] * 11]:
        say(message)
    assert len(run.history.user_messages) == 10
    with pytest.raises(ag.PolicyError, match="no longer kept"):
        call_back()
