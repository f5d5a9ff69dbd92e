"""A worker runs approved calls, and the agent's repeat gets what came of them."""

import asyncio
import threading
from collections.abc import Iterator
from datetime import date
from typing import Annotated

import pytest
from helpers import Script, StoreProxy, elsewhere, seen, within
from pydantic import AfterValidator, BaseModel, SecretStr

import agentguard as ag
from agentguard.policy.revisions import Revisions

USER = ag.Principal("u1", "acme", ["refunds"])


class Shop:
    def __init__(self, clock, store="memory", name="shop", body=None, guard=None, **options):
        self.guard = ag.Guard(name, store=store, clock=clock, loops=False, **(guard or {}))
        self.body, self.runs = body or Script("refunded"), []

        @self.guard.tool(**{"risk": "dangerous"} | options)
        def refund(order: int) -> str:
            self.runs.append(ag.current_run())
            return self.body(order)

        self.refund, self.tools = refund, self.guard.toolset([refund])

    def ask(self, order=7, session="s"):
        with self.guard.run(session, principal=USER) as self.run:
            return self.tools.dispatch("refund", {"order": order})

    def approve(self, order=7):
        self.guard.approve((request := self.ask(order).approval).id, by="lee")
        return request


def approved(guard, function, *args):
    """Approves a call that the program makes itself."""
    guard.approve(within(guard, function, *args)[0].request.id, by="lee")


@pytest.fixture(params=["sync", "async"])
def work(request):
    if request.param == "sync":
        return lambda tools, **options: tools.run_approved(**options)
    return lambda tools, **options: asyncio.run(tools.arun_approved(**options))


def test_it_runs_once_as_the_one_who_asked_and_the_repeat_gets_its_result(clock, store, work):
    shop = Shop(clock, store)
    shop.ask(order=8)
    request = shop.approve()
    (listed,) = shop.guard.approved_calls()
    assert (listed.id, listed.approved_by, listed.guard) == (request.id, "lee", "shop")
    assert listed.approved_at.timestamp() == clock.time()

    (result,) = work(shop.tools)
    assert (result.request, result.ok, result.value) == (listed, True, "refunded")
    (run,) = shop.runs
    assert (run.session_id, run.principal, run.trace_id) == ("s", USER, result.trace_id)
    assert (run.steps[0].approved_by, seen(run)) == ("lee", [("approval.granted", "warned")])
    assert work(shop.tools) == shop.guard.approved_calls() == []

    repeat = shop.ask()
    assert (repeat.ok, repeat.value, shop.body.calls) == (True, "refunded", [(7,)])
    assert "already been run" in repeat.content
    assert seen(shop.run) == [("approval.repeat", "degraded")]
    assert shop.run.steps[0].outcome == "repeated"
    assert [each.arguments for each in shop.guard.pending_approvals()] == [{"order": 8}]
    assert shop.ask(session="another").approval


def test_repeats_get_the_result_for_ten_minutes_from_the_first(clock):
    shop = Shop(clock)
    shop.approve()
    shop.tools.run_approved()
    clock.sleep(80_000)
    assert "10 min" in shop.ask().content
    clock.sleep(599)
    assert shop.ask().ok
    clock.sleep(1)
    shop.approve()
    assert (shop.ask().ok, shop.body.count) == (True, 2)


def test_a_result_that_no_one_comes_for_lapses_with_approval_ttl(clock):
    shop = Shop(clock, guard={"approval_ttl": 100})
    shop.approve()
    shop.tools.run_approved()
    clock.sleep(100)
    assert shop.ask().approval


def test_the_pollers_own_run_and_transaction_are_no_part_of_it(clock):
    undone = Script(None)
    shop = Shop(clock, undo=lambda order: undone())
    approved(shop.guard, shop.refund, 7)

    def poll():
        with shop.guard.transaction():
            shop.tools.run_approved()
            raise OSError

    error, run = within(shop.guard, poll, session="admin", principal=USER)
    assert (type(error), run.steps, undone.count) == (OSError, [], 0)
    assert (shop.runs[0].session_id, shop.runs[0].principal) == ("s", None)


def test_other_guards_requests_and_other_tools_are_left_alone(clock, shared_store):
    shop, other = Shop(clock, shared_store), Shop(clock, shared_store, name="other")
    shop.approve()
    assert other.tools.run_approved() == other.guard.approved_calls() == []
    assert shop.guard.toolset([lambda: None]).run_approved() == []
    assert [each.ok for each in other.guard.toolset([shop.refund]).run_approved()] == [True]


def test_a_failed_check_keeps_the_approval_and_is_tried_less_and_less_often(clock, store):
    allowed = Script(True)
    shop = Shop(clock, store, before=lambda call: allowed())
    shop.approve()
    allowed.outcomes, tried, start = (False,), [], clock.time()
    for _ in range(81):
        for result in shop.tools.run_approved():
            assert (result.ok, result.started) == (False, False)
            assert isinstance(result.error, ag.PolicyError)
            tried.append(clock.time() - start)
        clock.sleep(5)
    assert tried == [0, 5, 10, 30, 110]
    allowed.outcomes = (True,)
    clock.sleep(5)
    assert [result.ok for result in shop.tools.run_approved()] == [True]


def test_a_refused_call_is_tried_at_once_under_a_new_version(clock, shared_store):
    old, new, newer = (
        Shop(clock, shared_store, guard={"version": v}, before=lambda call, v=v: v == "3")
        for v in "123"
    )
    newer.approve()
    tries = sum(len(shop.tools.run_approved()) for shop in (old, new) * 10)
    assert tries == 3
    assert [result.ok for result in newer.tools.run_approved()] == [True]


def test_a_disabled_tool_keeps_the_approval_until_it_is_enabled(clock, tmp_path):
    shop = Shop(clock, f"sqlite:///{tmp_path}/guard.db")
    shop.approve()
    revisions = Revisions(shop.guard._client, clock, "shop")
    revisions.disable("refund", by="kim")
    clock.sleep(60)
    refused = [each for _ in range(10) for each in shop.tools.run_approved()]
    assert [each.violation.rule for each in refused] == ["tool.disabled"] * 2
    for _ in range(3):
        clock.sleep(300), shop.tools.run_approved()
    revisions.enable("refund", by="kim")
    clock.sleep(60)
    assert [each.ok for each in shop.tools.run_approved()] == [True]


def test_an_idempotent_call_whose_worker_hangs_may_be_asked_for_again(clock):
    def hang(order):
        if len(shop.runs) == 1:
            clock.sleep(11)
            elsewhere(shop.approve)
            assert elsewhere(shop.ask).value == "done"
        return "done"

    shop = Shop(clock, body=hang, effect="idempotent")
    shop.approve()
    assert (shop.tools.run_approved()[0].ok, len(shop.runs)) == (True, 2)


def test_a_spent_budget_keeps_the_approval(clock):
    shop = Shop(clock, budget=ag.Budget(tool_calls=1, per="minute"))
    shop.approve(1), clock.sleep(1), shop.approve(2)
    first, second = shop.tools.run_approved()
    assert (first.ok, second.violation.rule) == (True, "budget.tool_calls")
    clock.sleep(62)
    assert [result.request.arguments for result in shop.tools.run_approved()] == [{"order": 2}]


def test_a_call_that_cannot_be_recorded_gives_everything_back(clock, tmp_path, monkeypatch):
    monkeypatch.setattr("agentguard.audit.writer.Writer.write_now", lambda *_: "it is down")
    shop = Shop(clock, guard={"audit": tmp_path / "audit.db"})
    shop.approve()
    (result,) = shop.tools.run_approved()
    assert (result.violation.rule, shop.body.count) == ("audit.unavailable", 0)
    clock.sleep(60)
    assert (len(shop.guard.approved_calls()), shop.guard.unknown_writes()) == (1, [])


@pytest.mark.parametrize("once", [False, True])
def test_a_refusal_by_the_tool_is_told_once(clock, once):
    shop = Shop(clock, body=Script(ag.Refuse("it has shipped")), once=once)
    shop.approve()
    (result,) = shop.tools.run_approved()
    assert (result.started, str(result.error)) == (True, "it has shipped")
    repeat = shop.ask()
    assert (repeat.violation.rule, repeat.approval) == ("approval.repeat", None)
    assert "it has shipped" in repeat.content
    assert (shop.ask().approval.tool, shop.body.count) == ("refund", 1)


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("happened", [False, True])
def test_an_unknown_outcome_refuses_repeats_until_it_is_resolved(clock, once, happened):
    shop = Shop(clock, body=Script(OSError("password=hunter2")), once=once)
    shop.approve()
    (result,) = shop.tools.run_approved()
    assert (result.started, type(result.error)) == (True, OSError)
    clock.sleep(3 * 86_400)
    repeat = shop.ask()
    assert (repeat.ok, repeat.approval) == (False, None)
    assert "unknown" in repeat.content
    assert "hunter2" not in repeat.content
    (write,) = shop.guard.unknown_writes()
    shop.guard.resolve(write.id, happened=happened, result="by hand")
    repeat = shop.ask()
    assert (repeat.value, bool(repeat.approval)) == (
        ("by hand", False) if happened else (None, True)
    )
    assert shop.body.count == 1


def test_a_repeat_waits_for_the_worker(clock, monkeypatch):
    inside, go_on = threading.Event(), threading.Event()
    shop = Shop(clock, body=lambda order: inside.set() or (go_on.wait() and "late"))
    shop.approve()
    (worker := threading.Thread(target=shop.tools.run_approved, daemon=True)).start()
    inside.wait()
    assert shop.tools.run_approved() == []
    monkeypatch.setattr(clock, "sleep", lambda _: (go_on.set(), worker.join()))
    assert (shop.ask().value, len(shop.runs)) == ("late", 1)


async def test_a_cancelled_worker_leaves_an_unknown_write(make):
    guard, inside = make(), asyncio.Event()

    @guard.tool(risk="critical")
    async def send():
        inside.set()
        await asyncio.Event().wait()

    tools = guard.toolset([send])
    async with guard.run("s"):
        guard.approve((await tools.adispatch("send")).approval.id, by="lee")
    with pytest.warns(UserWarning, match="arun_approved"):
        assert not tools.run_approved()[0].ok
    task = asyncio.create_task(tools.arun_approved())
    await inside.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    guard.flush()
    assert ([write.tool for write in guard.unknown_writes()], guard.approved_calls()) == (
        ["send"],
        [],
    )


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("rival", ["agent", "denial"])
def test_a_worker_that_is_overtaken_runs_nothing(clock, rival, once):
    meanwhile = []
    shop = Shop(clock, once=once, before=lambda call: not meanwhile or meanwhile.pop()() or True)
    request = shop.approve()
    if rival == "agent":
        meanwhile.append(lambda: elsewhere(shop.ask) and None)
    else:
        meanwhile.append(lambda: shop.guard.deny(request.id, by="kim"))
    assert (shop.tools.run_approved(), shop.body.count) == ([], int(rival == "agent"))


def test_an_action_that_once_has_done_already_is_closed(clock):
    guard, body = ag.Guard(store="memory", clock=clock), Script("paid")
    pay = guard.tool(lambda order, amount: body(), name="pay", risk="critical", once=["order"])
    approved(guard, pay, 7, 5), clock.sleep(1), approved(guard, pay, 7, 6)
    results = guard.toolset([pay]).run_approved()
    assert [(each.ok, each.started) for each in results] == [(True, True), (True, False)]
    assert (guard.approved_calls(), body.count) == ([], 1)
    assert seen(within(guard, pay, 7, 5)[1]) == [("once.repeat", "degraded")]


def test_the_repeat_neither_runs_under_the_grant_nor_uses_it_up(clock):
    shop = Shop(clock, approve_for=2)
    shop.approve()
    shop.tools.run_approved()
    assert [shop.ask(order).ok for order in (7, 8, 9)] == [True, True, False]
    assert shop.body.calls == [(7,), (8,)]


def test_the_repeat_is_answered_though_the_run_has_lowered_the_risk(clock):
    shop = Shop(clock, risk=lambda call: "safe" if shop.runs else "critical")
    shop.approve()
    shop.tools.run_approved()
    assert (shop.ask().violation.rule, shop.body.count) == ("approval.repeat", 1)


def test_a_write_after_untrusted_content(clock):
    shop = Shop(clock, risk="safe")
    read = shop.guard.tool(lambda: "text", name="read", effect="read", untrusted=True)
    within(shop.guard, read, principal=USER)
    assert shop.approve().reason == "untrusted"
    assert shop.tools.run_approved()[0].ok
    assert (shop.ask().violation.rule, shop.body.count) == ("approval.repeat", 1)


@pytest.mark.parametrize(
    "changed",
    [
        {"risk": "safe"},
        {"risk": None, "effect": "read"},
        {"approve_for": 3},
        {"guard": {"shadow": True}},
    ],
)
def test_a_call_that_the_agent_could_now_make_without_this_approval_is_not_run(
    clock, tmp_path, changed
):
    store = f"sqlite:///{tmp_path}/guard.db"
    Shop(clock, store).approve()
    shop = Shop(clock, store, **changed)
    (result,) = shop.tools.run_approved()
    assert (result.violation.rule, shop.body.count) == ("approval.unusable", 0)


def test_one_step_of_a_transaction_is_not_run_by_itself(clock):
    shop = Shop(clock)

    def book():
        with shop.guard.transaction():
            return shop.refund(7)

    approved(shop.guard, book)
    (result,) = shop.tools.run_approved()
    assert (result.violation.rule, shop.body.count) == ("approval.unusable", 0)
    assert within(shop.guard, book)[0] == "refunded"


def test_it_runs_with_the_values_that_were_shown_and_a_program_gets_its_type(make):
    class Receipt(BaseModel):
        day: date

    guard, got = make(), []

    @guard.tool(risk="critical")
    def pay(
        cents: Annotated[int, AfterValidator(lambda n: n * 100)], on: date, key: SecretStr
    ) -> Receipt:
        got.append((cents, on, key.get_secret_value()))
        return Receipt(day=on)

    arguments = 5, date(2030, 1, 2), SecretStr("k")
    approved(guard, pay, *arguments)
    assert guard.toolset([pay]).run_approved()[0].ok
    assert within(guard, pay, *arguments)[0] == Receipt(day=date(2030, 1, 2))
    assert got == [(500, date(2030, 1, 2), "k")]


def test_arguments_that_have_changed_since_are_not_run(clock):
    async def double(call, proceed):
        call.arguments = {"order": call.arguments["order"] * 2}
        return await proceed(call)

    shop = Shop(clock, guard={"middleware": [double]})
    shop.approve()
    (result,) = shop.tools.run_approved()
    assert (result.violation.rule, shop.body.count) == ("approval.unusable", 0)


def test_a_program_is_refused_a_result_that_cannot_be_built_again(make):
    guard, body = make(), Script("a")

    @guard.tool(risk="critical")
    def export() -> Iterator[str]:
        yield body()

    approved(guard, lambda: list(export()))
    assert guard.toolset([export]).run_approved()[0].value == ["a"]
    error, _ = within(guard, lambda: list(export()))
    assert (error.violation.rule, body.count) == ("approval.repeat", 1)


def test_methods_and_injected_parameters(make, work):
    guard = make()

    class Till:
        @guard.tool(risk="critical", ignore="db")
        def pay(self, order: int, db):
            return [self is till, order, db]

    tools = guard.toolset([(till := Till()).pay])
    approved(guard, till.pay, 7, "the agent's")
    with pytest.warns(UserWarning, match="inject="):
        (result,) = work(tools)
    assert (result.started, type(result.error)) == (False, ag.ConfigError)
    (result,) = work(tools, inject=lambda request: {"db": request.session_id})
    assert result.value == [True, 7, "s"]


def test_an_outage_is_raised_but_loses_no_result(clock):
    shop = Shop(clock, body=lambda order: setattr(proxy, "down", True) or "refunded")
    shop.approve(1), shop.approve(2)
    proxy = StoreProxy(shop.guard)
    assert [result.ok for result in shop.tools.run_approved()] == [True]
    with pytest.raises(ag.StoreError):
        shop.tools.run_approved()


def test_with_its_rule_shadowed_a_repeat_is_a_new_request(clock):
    shop = Shop(clock, guard={"shadow": ["approval.repeat"]})
    shop.approve()
    shop.tools.run_approved()
    assert shop.ask().approval
    assert [each.enforced for each in shop.run.violations] == [False, True]


class Published:
    """Each worker is new, so that it knows only what the store tells it."""

    def __init__(self, clock, store, risk):
        self._new = lambda: Shop(clock, store, body=self.body, risk=risk)
        self.body = Script("refunded")
        self._revisions = Revisions(self._new().guard._client, clock, "shop")

    def under(self, policy):
        self._revisions.apply(policy, by="on-call")
        return self._new()


@pytest.fixture(
    params=[
        ("dangerous", "{}", "tools: {refund: {risk: safe}}"),
        ("dangerous", "{}", "tools: {refund: {risk: warning, effect: read}}"),
        ("dangerous", "{}", "shadow: [approval.required]"),
        (None, "tools: {'ref*': {risk: critical}}", "{}"),
    ],
    ids=str,
)
def lifted(request, clock, shared_store):
    """A fleet, a policy that needs approval for a refund, and one that does not."""
    risk, strict, lax = request.param
    return Published(clock, shared_store, risk), strict, lax


def test_lifting_the_need_for_approval_does_not_repeat_what_a_worker_ran(lifted):
    fleet, strict, lax = lifted
    shop = fleet.under(strict)
    shop.approve()
    shop.tools.run_approved()
    shop = fleet.under(lax)
    assert (shop.ask().value, shop.ask(order=8).value) == ("refunded", "refunded")
    assert fleet.body.calls == [(7,), (8,)]


def test_a_worker_does_not_run_what_the_agent_ran_while_no_approval_was_needed(lifted):
    fleet, strict, lax = lifted
    shop = fleet.under(strict)
    shop.approve()
    shop.approve(order=8)
    assert fleet.under(lax).ask().value == "refunded"
    shop = fleet.under(strict)
    results = {each.request.arguments["order"]: each for each in shop.tools.run_approved()}
    assert "agent has run it" in results[7].violation.message
    assert fleet.body.calls == [(7,), (8,)]


def test_nor_what_it_ran_under_a_grant(clock, shared_store):
    fleet = Published(clock, shared_store, "dangerous")
    fleet.under("{}").approve()
    shop = fleet.under("tools: {refund: {approve_for: session}}")
    shop.approve(order=8)
    assert shop.ask(order=8).ok
    assert shop.ask().ok
    fleet.under("{}").tools.run_approved()
    assert fleet.body.calls == [(8,), (7,)]


def test_a_new_request_for_a_call_that_once_ran_unapproved_is_run(lifted):
    fleet, strict, lax = lifted
    fleet.under(strict)
    fleet.under(lax).ask()
    shop = fleet.under(strict)
    shop.approve()
    assert [each.ok for each in shop.tools.run_approved()] == [True]
    assert fleet.body.count == 2
