"""Seeded random walks, in which the guard must do at each step what a simple reference does."""

import asyncio
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest
from helpers import Script

import agentguard as ag

seeded = pytest.mark.parametrize("seed", range(3))

# The same id in two tenants, two ids in one tenant, and no one.
PEOPLE = [ag.Principal("ann", "north"), ag.Principal("ann", "south"), ag.Principal("bo", "north")]
PEOPLE += [None]


class Held:
    """An async call that stays inside its tool until it is told how to end."""

    def __init__(self):
        self.entered, self.ending = asyncio.Future(), asyncio.Future()

    async def start(self, guard, tool, *arguments):
        """Returns whether the call got in."""

        async def call():
            async with guard.run("session"):
                return await tool(self, *arguments)

        self.task = asyncio.create_task(call())
        await asyncio.wait([self.task, self.entered], return_when=asyncio.FIRST_COMPLETED)
        if self.task.done():
            self.task.exception()  # or asyncio logs it, in the middle of some later test
        return self.entered.done()

    async def stay(self):
        self.entered.set_result(None)
        return Script(await self.ending)()

    async def end(self, how):
        if how == "cancelled":
            self.task.cancel()
        else:
            self.ending.set_result({"fault": ConnectionError(), "mistake": KeyError()}.get(how))
        await asyncio.gather(self.task, return_exceptions=True)


class ReferenceBreaker:
    """A call's result counts only if the state has not changed since it was let in."""

    def __init__(self, clock, threshold, cooldown, probe_seconds):
        self.clock, self.threshold = clock, threshold
        self.cooldown, self.probe_seconds = cooldown, probe_seconds
        self.state, self.faults, self.until, self.heeded = "closed", 0, 0, []
        self.changes = set()

    def become(self, state, seconds=0):
        self.changes.add((self.state, state))
        self.state, self.faults, self.until, self.heeded = state, 0, self.clock.now() + seconds, []

    def admits(self, call):
        if self.state != "closed":
            if self.clock.now() < self.until:
                return False
            self.become("probing", self.probe_seconds)
        self.heeded.append(call)
        return True

    def hears(self, call, how):
        if call not in self.heeded:
            return
        if how == "ok" and self.state == "probing":
            self.become("closed")
        elif how == "ok":
            self.faults = 0
        elif how == "fault":
            self.faults += 1
            if self.state == "probing" or self.faults == self.threshold:
                self.become("open", self.cooldown)
        elif self.state == "probing":
            self.become("open")


async def walk_breaker(store, clock, seed, *, late_results):
    """Without ``late_results``, a call that others have overtaken ends in a way that is neutral."""
    rng, guard = random.Random(seed), ag.Guard(store=store, clock=clock)
    threshold, cooldown, timeout = [(1, 60, None), (2, 60, 90), (3, 30, None)][seed % 3]
    reference = ReferenceBreaker(clock, threshold, cooldown, timeout or cooldown)
    endings, held = ["ok", "ok", "fault", "fault", "fault", "fault", "mistake", "cancelled"], []

    @guard.tool(effect="read", breaker=ag.Breaker(threshold, cooldown), timeout=timeout)
    async def tool(call):
        return await call.stay()

    async def end(call, how):
        await call.end(how)
        reference.hears(call, how)

    for step in range(250):
        action = rng.choices(["call", "hold", "release", "wait"], [5, 2, 1.5, 3])[0]
        if action == "wait":
            clock.advance(rng.choice([1, cooldown - 1, cooldown, 30]))
        elif action == "release" and held:
            call = held.pop(rng.randrange(len(held)))
            may_report = late_results or (reference.state == "probing" and call in reference.heeded)
            await end(call, rng.choice(endings if may_report else endings[-2:]))
        else:
            call = Held()
            admitted = await call.start(guard, tool)
            assert admitted == reference.admits(call), f"step {step}, {reference.state}"
            if not admitted:
                assert isinstance(call.task.exception(), ag.CircuitOpenError)
            elif action == "hold":
                held.append(call)
            else:
                await end(call, rng.choice(endings))
    for call in held:
        await call.end("cancelled")
    assert len(reference.changes) == 5, "the walk missed a change of state"


@seeded
async def test_a_breaker_follows_the_reference(store, clock, seed):
    await walk_breaker(store, clock, seed, late_results=False)


@seeded
async def test_a_breaker_ignores_results_from_before_its_state_changed(clock, seed):
    await walk_breaker("memory", clock, seed, late_results=True)


class ReferenceBudget:
    """Remembers every spending. The walks move in whole slices of a window, so none is late."""

    def __init__(self, clock, limit, **options):
        self.clock, self.limit, self.options = clock, limit, options
        self.spendings = defaultdict(list)

    def account(self, run):
        per, who = self.options["per"], run.principal
        if per in ("run", "session"):
            return self.spendings[run.trace_id if per == "run" else (who, run.session_id)]
        whose = {"global": None, "tenant": who and who.tenant, "principal": who}
        return self.spendings[whose[self.options.get("scope", "global")]]

    def left(self, run):
        per = self.options["per"]
        window = {"run": 1e9, "session": 1e9, "minute": 60}.get(per, per)
        since = self.clock.now() - window
        return self.limit - sum(amount for at, amount in self.account(run) if at > since)

    def spend(self, run, amount):
        self.account(run).append((self.clock.now(), amount))


def runs(guard, clock, rng, count):
    for _ in range(count):
        clock.advance(rng.choice([0, 0, 2, 10, 28, 30]))
        yield guard.run(rng.choice("ab"), principal=rng.choice(PEOPLE))


def amount_of(call):
    return call.arguments["amount"]


TOOL_BUDGETS = {
    "run": [(2, {"per": "run"})],
    "session": [(12, {"per": "session"})],
    "window": [(6, {"per": "minute"})],
    "tenant": [(7, {"per": 120, "scope": "tenant", "weight": amount_of})],
    "principal": [(3, {"per": "minute", "scope": "principal"})],
    "together": [
        (4, {"per": "run", "weight": amount_of}),
        (12, {"per": "session"}),
        (5, {"per": "minute", "scope": "principal", "weight": amount_of}),
        (12, {"per": 120}),
    ],
}


@pytest.mark.parametrize("name", TOOL_BUDGETS)
def test_a_tools_budgets_follow_the_reference(store, clock, name):
    rng, guard = random.Random(name), ag.Guard(store=store, clock=clock, loops=False)
    references = [ReferenceBudget(clock, limit, **how) for limit, how in TOOL_BUDGETS[name]]
    endings = {"paid": "paid", "ConnectionError": ConnectionError(), "Refuse": ag.Refuse("no")}
    tally = Counter()

    @guard.tool(budget=[ag.Budget(tool_calls=each.limit, **each.options) for each in references])
    def pay(amount: float, ending: str):
        return Script(endings[ending])()

    for opening in runs(guard, clock, rng, 60):
        with opening as run:
            for number in range(rng.randint(1, 4)):
                amount = rng.choice([0, 0.25, 1, 1.5, 3])
                # A third refusal would end the run.
                ending = rng.choice(["paid", "paid", "ConnectionError"] + ["Refuse"] * (number < 2))
                costs = {each: amount if "weight" in each.options else 1 for each in references}
                fits = all(cost <= each.left(run) for each, cost in costs.items())
                try:
                    got = pay(amount, ending)
                except (ag.BudgetError, ag.Refuse, ConnectionError) as error:
                    got = type(error).__name__
                assert got == (ending if fits else "BudgetError"), f"call {tally.total()}"
                tally[got] += 1
                for each, cost in costs.items():
                    if fits and not (ending == "Refuse" and "weight" in each.options):
                        each.spend(run, cost)
    assert min(tally["paid"], tally["BudgetError"]) >= 10


@pytest.mark.parametrize(
    ("limit", "options"),
    [(60, {"per": "run"}), (300, {"per": "session"}), (100, {"per": 120, "scope": "tenant"})],
    ids=["run", "session", "window"],
)
def test_a_guards_tokens_follow_the_reference(store, clock, limit, options):
    """A call may start while any are left, and is charged what it used."""
    rng, reference = random.Random(limit), ReferenceBudget(clock, limit, **options)
    guard = ag.Guard(store=store, clock=clock, budget=ag.Budget(tokens=limit, **options))
    refused = 0

    @guard.decision
    def think(tokens):
        usage = {"prompt_tokens": tokens - 5, "completion_tokens": 5}
        return {"choices": [{"message": {"content": "yes"}}], "usage": usage}

    for opening in runs(guard, clock, rng, 50):
        with opening as run:
            used = 0
            for tokens in rng.choices([10, 20, 50], k=rng.randint(1, 4)):
                if reference.left(run) > 0:
                    think(tokens)
                    reference.spend(run, tokens)
                    used += tokens
                else:
                    with pytest.raises(ag.BudgetError, match="tokens"):
                        think(tokens)
                    refused += 1
            assert run.usage.total_tokens == used
    assert refused >= 10


async def test_calls_under_way_hold_their_weight_until_they_are_cancelled(store, clock):
    rng, guard = random.Random(0), ag.Guard(store=store, clock=clock)
    held, tally = {}, Counter()

    @guard.tool(effect="read", budget=ag.Budget(tool_calls=10, per="day", weight=amount_of))
    async def fetch(call, amount: int):
        return await call.stay()

    for step in range(80):
        if held and rng.random() < 0.35:
            await (call := rng.choice(list(held))).end("cancelled")
            del held[call]
            continue
        call, amount = Held(), rng.randint(1, 5)
        admitted = await call.start(guard, fetch, amount)
        assert admitted == (sum(held.values()) + amount <= 10), f"step {step}"
        tally[admitted] += 1
        if admitted:
            held[call] = amount
        else:
            assert isinstance(call.task.exception(), ag.BudgetError)
    assert min(tally[True], tally[False]) >= 10


@dataclass
class ReferenceRequest:
    id: str
    expires: float
    state: str = "pending"
    by: str | None = None


@pytest.mark.parametrize("seed", range(2))
def test_approvals_follow_the_reference(store, clock, seed):
    rng, guard = random.Random(seed), ag.Guard(store=store, clock=clock, approval_ttl=100)
    live, issued, ran, tally = {}, [], [], Counter()

    def act(amount: int):
        ran.append(amount)

    risks = {"refund": "dangerous", "wipe": "critical"}
    tools = guard.toolset([guard.tool(act, name=name, risk=risk) for name, risk in risks.items()])
    # Each differs from the first in just one of the things that an approval is bound to.
    calls = [("refund", 1, "a", who) for who in PEOPLE]
    calls += [("wipe", 1, "a", PEOPLE[0]), ("refund", 2, "a", PEOPLE[0])]
    calls += [("refund", 1, "b", PEOPLE[0])]

    def call(key):
        name, amount, session, who = key
        ran.clear()
        with guard.run(session, principal=who) as run:
            result = tools.dispatch(name, {"amount": amount})
        if key not in live:
            assert result.approval.id not in issued
            issued.append(result.approval.id)
            live[key] = ReferenceRequest(result.approval.id, clock.time() + 100)
        known = live[key]
        assert (result.ok, ran) == ((True, [amount]) if known.state == "approved" else (False, []))
        if known.state == "approved":
            assert run.steps[0].approved_by == live.pop(key).by
        elif known.state == "denied":
            assert (result.violation.rule, result.approval) == ("approval.denied", None)
        else:
            asked = result.approval
            assert (asked.id, asked.expires_at.timestamp()) == (known.id, known.expires)
            assert (asked.tool, asked.arguments["amount"], asked.session_id, asked.principal) == key
        return known.state

    def answer(state, ids, by):
        give = guard.approve if state == "approved" else guard.deny
        found = [each for each in live.values() if each.id in ids]
        overrules = state == "approved" and any(each.state == "denied" for each in found)
        if len(found) < len(ids) or overrules:
            with pytest.raises(ag.ConfigError):
                give(*ids, by=by)
            return "answer refused"
        give(*ids, by=by)
        for each in found:
            if each.state != state:
                each.state, each.by = state, by
        return "answered"

    for step in range(250):
        action = rng.choices(["call", "approved", "denied", "wait"], [12, 5, 1.5, 1.5])[0]
        if action == "wait":
            clock.advance(rng.choice([1, 49, 50]))
            for key in [key for key, each in live.items() if each.expires <= clock.time()]:
                del live[key]
        elif action == "call" or len(issued) < 2:
            tally[call(rng.choice(calls))] += 1
        else:
            ids = rng.sample(issued[-6:], rng.choice([1, 1, 2]))
            tally[answer(action, ids, f"person {step}")] += 1
        pending = {each.id for each in live.values() if each.state == "pending"}
        assert {each.id for each in guard.pending_approvals()} == pending, f"step {step}"
    assert set(tally) == {"pending", "approved", "denied", "answered", "answer refused"}


@pytest.mark.parametrize("covers", [1, 3, "session"])
def test_a_yes_covers_as_many_calls_as_the_reference_says(store, clock, covers):
    rng, approver, left = random.Random(covers), Script(None), Counter()
    guard = ag.Guard(store=store, clock=clock, approver=approver)
    tools = guard.toolset(
        [guard.tool(lambda amount: amount, name="refund", risk="dangerous", approve_for=covers)]
    )
    for amount, opening in enumerate(runs(guard, clock, rng, 80)):
        verdict, before = rng.choice(["ops", "ops", False]), approver.count
        approver.outcomes = [verdict]
        with opening as run:
            result = tools.dispatch("refund", {"amount": amount})
        key = run.principal, run.session_id
        must_ask = left[key] == 0
        if must_ask and verdict:
            left[key] = 1000 if covers == "session" else covers
        assert (approver.count - before, result.ok) == (must_ask, left[key] > 0), f"call {amount}"
        left[key] -= result.ok


@pytest.fixture
def start(store, clock):
    guard = ag.Guard(store=store, clock=clock)

    @guard.tool(effect="read", breaker=ag.Breaker(2, 60))
    async def tool(call):
        return await call.stay()

    async def start(ending=None):
        call = Held()
        if not await call.start(guard, tool):
            return None
        if ending:
            await call.end(ending)
        return call

    return start


async def test_a_late_fault_does_not_lengthen_the_cooldown(start, clock):
    early = await start()
    await start("fault"), await start("fault")
    clock.advance(59)
    await early.end("fault")
    clock.advance(1)
    assert await start("ok")


async def test_an_expired_probes_success_does_not_close_the_circuit(start, clock):
    await start("fault"), await start("fault")
    clock.advance(60)
    stuck = await start()
    clock.advance(60)
    await start("fault")
    await stuck.end("ok")
    assert not await start("ok")
