"""The same calls get the same verdicts, however they come in."""

import asyncio
import json
import random
from typing import Annotated, NamedTuple

import httpx
import pytest
from helpers import seen, serving
from pydantic import AfterValidator, BaseModel

import agentguard as ag
from agentguard.integrations import Adapter
from agentguard.service import create_app
from agentguard.testing import FakeClock

SEEDS = range(60)

# The differences that the manual documents.
NOT_REPLAYED = ("approval.", "check.", "once.", "tool.outcome_unknown", "tool.result")
"""docs/reference/audit-log.md: no check is run, there is no store, and a result is only text."""
AS_THE_SERVICE_HEARS_IT = {("tool.error", "warned"): ("tool.error", "blocked")}
"""docs/reference/service.md: a client reports its tool's error; a process sees the exception."""


def python_can_bind(call):
    """A direct call with a wrong keyword is the program's own TypeError."""
    return "n" in call.arguments


def as_replay_sees_it(verdict):
    """In a replay, a call that would have been refused is not also reported as failed."""
    refused = {("tool.arguments", "blocked"), ("budget.tool_calls", "blocked")} & {*verdict}
    skipped = (*NOT_REPLAYED, "tool.error") if refused else NOT_REPLAYED
    return [rule for rule, _ in verdict if not rule.startswith(skipped)]


def even(number):
    if number % 2:
        raise ValueError("must be even")
    return number


class Row(BaseModel):
    n: int


def look(n: int, limit: int = 10) -> Row:
    if n == 13:
        raise LookupError
    return {"n": None if n == 7 else n}


def pack(n: Annotated[int, AfterValidator(even)], limit: int = 10) -> str:
    return "x" * 400 if n == 4 else "packed"


def pay(n: int, limit: int = 10) -> str:
    return "leaked" if n == 3 else "paid"


def erase(n: int, limit: int = 10) -> str:
    return "erased"


def small(call):
    return call.arguments["n"] < 10


def discreet(result):
    return result != "leaked"


OPTIONS = {
    look: {"effect": "read"},
    pack: {"effect": "read", "max_result_chars": 200},
    pay: {"before": [small], "checks": [discreet], "once": True},
    erase: {"risk": "dangerous"},
}
BODIES = {body.__name__: body for body in OPTIONS}


def guarded(**options):
    guard = ag.Guard(store="memory", clock=FakeClock(), budget=ag.Budget(tool_calls=9), **options)
    return guard, {body.__name__: guard.tool(**each)(body) for body, each in OPTIONS.items()}


class Written(NamedTuple):
    name: str
    arguments: dict

    @property
    def text(self):
        return json.dumps(self.arguments)


def spellings(n):
    return [{"n": n}, {"n": str(n)}, {"n": float(n)}, {"N": n}, {"n": n, "limit": 10}, {"n": n}]


def generate(seed):
    """A run of calls. A few tools and numbers for each, so that calls repeat."""
    choose = random.Random(seed)
    names = choose.sample(sorted(BODIES), choose.randint(1, 3))
    numbers = choose.sample([1, 2, 3, 4, 6, 7, 13], choose.randint(1, 4))
    bad = [{"n": "many"}, {"n": None}, {"n": 1.5}, {"n": 2, "limit": [1, 2]}, {}, {"m": 1}]
    calls = []
    for _ in range(choose.randint(4, 14)):
        arguments = bad if choose.random() < 0.15 else spellings(choose.choice(numbers))
        calls.append(Written(choose.choice(names), choose.choice(arguments)))
    return calls


# Each way in gives the violations of each call, as far as the run got.


def one_at_a_time(run, calls, make):
    verdicts = []
    for call in calls:
        before = len(run.violations)
        try:
            make(call)
        except (ag.GuardError, LookupError):
            assert len(run.violations) > before
        verdicts.append(seen(run)[before:])
        if run.ended:
            break
    return verdicts


def direct(calls):
    guard, tools = guarded()
    with guard.run("s") as run:
        return one_at_a_time(run, calls, lambda call: tools[call.name](**call.arguments))


def dispatch(calls):
    guard, tools = guarded()
    toolset = guard.toolset(tools.values())
    with guard.run("s") as run:
        return one_at_a_time(run, calls, lambda call: toolset.dispatch(call.name, call.text))


def adispatch(calls):
    guard, tools = guarded()
    toolset = guard.toolset(tools.values())
    with guard.run("s") as run:
        return one_at_a_time(
            run, calls, lambda call: asyncio.run(toolset.adispatch(call.name, call.text))
        )


def adapter(calls):
    guard, tools = guarded()
    described = guard.toolset(tools.values()).schemas("anthropic")
    schemas, adapter = {tool["name"]: tool["input_schema"] for tool in described}, Adapter(guard)

    def make(call):
        async def invoke(arguments, attempt):
            return tools[call.name](**arguments)

        tool = adapter.tool(call.name, schemas[call.name], tools[call.name])
        asyncio.run(adapter.call_tool(tool, call.text, invoke))

    with guard.run("s") as run:
        return one_at_a_time(run, calls, make)


@pytest.fixture(scope="module")
def service():
    guard, _tools = guarded()
    runs = iter(range(10**6))

    def through_the_service(calls):
        run, verdicts = {"run_id": "r", "session_id": f"s{next(runs)}"}, []
        for call in calls:
            question = run | {"name": call.name}
            verdict = client.post("/v1/tool-call", json=question | {"arguments": call.text}).json()
            found = verdict["violations"]
            if verdict["allowed"]:
                question |= {"arguments": verdict["value"]} | outcome(call.name, verdict["value"])
                verdict = client.post("/v1/tool-result", json=question).json()
                found += verdict["violations"]
            verdicts.append([(each["rule"], each["action"]) for each in found])
            if verdict["ended"]:
                break
        return verdicts

    with serving(create_app(guard)) as url, httpx.Client(base_url=url) as client:
        yield through_the_service


def outcome(name, arguments):
    try:
        return {"result": BODIES[name](**arguments)}
    except LookupError:
        return {"error": "LookupError"}


def shadowed_and_replayed(calls):
    """Replay enforces nothing, so its twin is a run in shadow mode."""
    guard, tools = guarded(shadow=True)
    toolset, messages = guard.toolset(tools.values()), []

    def make(call):
        result, id = toolset.dispatch(call.name, call.text), f"c{len(messages)}"
        function = {"name": call.name, "arguments": call.text}
        told = {"content": result.content, "is_error": not result.ok}
        messages.append({"role": "assistant", "tool_calls": [{"id": id, "function": function}]})
        messages.append({"role": "tool", "tool_call_id": id} | told)

    with guard.run("s") as run:
        live = one_at_a_time(run, calls, make)
    return live, [violation.rule for violation in guard.replay(messages, toolset).violations]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_way_in_gives_the_same_verdicts(seed, service):
    calls = generate(seed)
    expected = dispatch(calls)
    assert adispatch(calls) == expected
    assert adapter(calls) == expected
    heard = [[AS_THE_SERVICE_HEARS_IT.get(each, each) for each in verdict] for verdict in expected]
    assert service(calls) == heard

    bound = list(filter(python_can_bind, calls))
    assert direct(bound) == dispatch(bound)

    live, replayed = shadowed_and_replayed(calls)
    assert replayed == [rule for verdict in live for rule in as_replay_sees_it(verdict)]


def test_the_generated_calls_meet_every_kind_of_rule():
    verdicts = [verdict for seed in SEEDS for verdict in dispatch(generate(seed))]
    assert [] in verdicts
    assert {rule for verdict in verdicts for rule, _ in verdict} >= {
        *("approval.required", "budget.tool_calls", "check.discreet", "check.small"),
        *("loop.cycle", "loop.error", "loop.repeat", "once.repeat", "once.unknown"),
        *("tool.arguments", "tool.error", "tool.oversized", "tool.result"),
    }


def test_calls_that_differ_only_in_spelling_are_a_loop(service):
    calls = [Written("look", arguments) for arguments in spellings(1)]
    for way_in in (dispatch, adispatch, adapter, service):
        assert ("loop.repeat", "blocked") in way_in(calls)[-1]
    assert shadowed_and_replayed(calls)[1].count("loop.repeat") == 2


def test_what_a_python_validator_rejects_is_rejected_in_replay():
    live, replayed = shadowed_and_replayed([Written("pack", {"n": 1})])
    assert (live, replayed) == ([[("tool.arguments", "blocked")]], ["tool.arguments"])
