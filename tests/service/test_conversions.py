"""What the service judges is what runs, also where a validator changes a value."""

import itertools
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated

import httpx
import pytest
from helpers import seen, serving
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_serializer
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import agentguard as ag
from agentguard import checks
from agentguard.service import RemotePolicy, create_app

Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
SmallCents = Annotated[int, Field(le=10), AfterValidator(lambda dollars: dollars * 100)]
FromText = Annotated[int, BeforeValidator(lambda text: int(text.removesuffix(" USD")) * 100)]


DEFINED = []
"""A guard holds its functions weakly."""


class Payment(BaseModel):
    amount: Cents
    note: str = ""


@pytest.fixture
def url_of():
    with ExitStack() as stack:
        yield lambda central: stack.enter_context(serving(create_app(central)))


@pytest.fixture
def central():
    yield ag.Guard(store="memory")
    DEFINED.clear()


@pytest.fixture
def client(url_of, central):
    """Made once the service's guard has its functions."""
    return lambda: ag.Guard(middleware=[RemotePolicy(url_of(central))])


def taking(annotation, ran=None, returns=None):
    def pay(amount):
        ran.append(amount)
        return "paid" if returns is None else {"amount": 5, "note": "li@example.com"}

    pay.__annotations__ = {"amount": annotation} | ({"return": returns} if returns else {})
    return pay


def describe(central, where, annotation=Cents, **policy):
    if where == "both":
        DEFINED.append(central.tool(taking(annotation), **policy))
    else:
        central.tool_policy("pay", **policy, **{"args": Amount} if where == "service" else {})


class Amount(BaseModel):
    amount: Cents


@pytest.mark.parametrize(
    ("where", "annotation", "amount"),
    [("both", Cents, 500), ("client", Cents, 500), ("service", Cents, 500), ("service", int, 5)],
)
def test_each_rule_judges_the_amount_that_runs(central, client, either, where, annotation, amount):
    judged, ran = {}, []

    def noting(rule, answer=None):
        def note(_):
            judged.setdefault(rule, set()).add(ag.current_call().arguments["amount"])
            return answer

        return note

    rules = {"before": noting("before"), "checks": noting("result")}
    describe(central, where, once=True, risk=noting("risk", "dangerous"), **rules)
    guard = client()
    pay = either(guard.tool)(taking(annotation, ran))
    with guard.run("s1"):
        with pytest.raises(ag.ApprovalRequired) as waiting:
            pay(5)
        central.approve(waiting.value.request.id, by="li")
        assert (pay(5), pay("5")) == ("paid", "paid")
    assert (ran, waiting.value.request.arguments) == ([amount], {"amount": amount})
    assert judged == {"before": {amount}, "risk": {amount}, "result": {amount}}
    assert central.unknown_writes() == []


def test_a_budget_weighs_the_amount_that_runs(central, client):
    weighed = ag.Budget(tool_calls=1_000, per="hour", weight=lambda call: call.arguments["amount"])
    describe(central, "both", budget=weighed)
    guard, ran = client(), []
    tools = guard.toolset([taking(Cents, ran)])
    with guard.run("s1"):
        outcomes = [tools.dispatch("pay", {"amount": each}).ok for each in (5, 4, 2)]
    assert (outcomes, ran) == ([True, True, False], [500, 400])


@dataclass(frozen=True)
class Line:
    amount: Cents
    day: date


class Order(BaseModel):
    lines: list[Line] = Field(alias="orderLines")
    fee: Annotated[Decimal, AfterValidator(lambda fee: fee * 2)]
    number: int = Field(default_factory=itertools.count().__next__)


ORDER = {"orderLines": [{"amount": 5, "day": "2027-01-02"}], "fee": "1.5"}


@pytest.mark.parametrize(
    ("annotation", "given"),
    [
        (SmallCents, 5),
        (FromText, "5 USD"),
        (Payment, {"amount": 5}),
        (Payment, Payment(amount=5)),
        (Order, ORDER),
        (dict[str, set[Cents]], {"a": [1, 2]}),
        (Annotated[str, AfterValidator(lambda text: f"id-{text}")], "7"),
        (Annotated[int, AfterValidator(lambda n: min(n * 100, 900))], 5),
    ],
    ids=["bounded", "text", "data", "instance", "nested", "set", "prefix", "capped"],
)
def test_the_service_sees_the_types_and_values_that_run(central, client, annotation, given):
    judged, ran = [], []
    before = lambda call: judged.append(call.arguments["amount"])  # noqa: E731
    describe(central, "both", annotation, once=True, before=before)
    guard = client()
    with guard.run("s1") as run:
        assert guard.tool(taking(annotation, ran))(given) == "paid"
    assert (judged, seen(run), central.unknown_writes()) == (ran, [], [])


@pytest.mark.parametrize("where", ["both", "client"])
@pytest.mark.parametrize(
    ("annotation", "given", "replacement", "runs"),
    [
        (Cents, 5, 300, 300),
        (SmallCents, 5, 300, 300),
        (FromText, "5 USD", 300, 300),
        (Payment, {"amount": 5}, {"amount": 300}, Payment(amount=3)),
    ],
    ids=["plain", "bounded", "text", "model"],
)
def test_a_replacement_runs_as_it_is(central, client, where, annotation, given, replacement, runs):
    before = lambda call: ag.Replace({"amount": replacement})  # noqa: E731
    describe(central, where, annotation, before=before)
    guard, ran = client(), []
    pay = guard.tool(taking(annotation, ran))
    with guard.run("s1"):
        pay(given)
        guard.toolset([pay]).dispatch("pay", {"amount": given})
    assert ran == [runs, runs]


@pytest.mark.parametrize("annotation", [Cents, SmallCents], ids=["plain", "bounded"])
def test_a_replacement_is_held_to_the_local_type(central, client, annotation):
    central.tool_policy(
        "pay", before=lambda call: ag.Replace({"amount": call.arguments["amount"] * "9x"})
    )
    guard, ran = client(), []
    with guard.run(), pytest.raises(ag.ContractError):
        guard.tool(taking(annotation, ran))(5)
    assert ran == []


def test_an_untyped_client_has_no_way_past_once(central, client):
    class Refund(BaseModel):
        order: int
        to: Annotated[str, AfterValidator(str.lower)]

    central.tool_policy("refund", args=Refund, once=True)
    guard, ran = client(), []
    refund = guard.tool(lambda order, to: ran.append((order, to)), name="refund")
    with guard.run("s1"):
        for order, to in [(7, "Li@example.com"), ("7", "li@example.com"), (7, "LI@example.com")]:
            refund(order, to)
    assert ran == [(7, "li@example.com")]


def test_a_result_is_converted_once(central, client):
    judged = []
    noting = [lambda got: judged.append(got.amount), checks.pii("redact")]
    DEFINED.append(central.tool(taking(int, returns=Payment), checks=noting, once=True))
    guard = client()
    pay = guard.tool(taking(int, [], Payment))
    with guard.run("s1"):
        assert pay(1) == Payment(amount=5, note="[EMAIL]")
        assert pay(1) == {"amount": 500, "note": "[EMAIL]"}
    assert judged == [500]


class InDollars(Payment):
    @field_serializer("amount")
    def _dollars(self, cents):
        return cents // 100


@pytest.mark.parametrize("kind", [Payment, InDollars])
@pytest.mark.parametrize(
    ("layer", "built"), [("input", False), ("input", True), ("decision", False), ("output", False)]
)
def test_an_input_a_decision_and_an_answer_are_converted_once(central, client, layer, kind, built):
    def define(guard, **options):
        def agent(payment):
            return payment

        if layer == "decision":
            return guard.decision(kind, reasks=0, **options)(agent)
        agent.__annotations__["payment" if layer == "input" else "return"] = kind
        return getattr(guard, layer)(**options)(agent)

    judged, data = [], {"amount": 5, "note": "li@example.com"}
    DEFINED.append(
        define(central, checks=[lambda got: judged.append(got.amount), checks.pii("redact")])
    )
    got = define(client())(kind(**data) if built else data)
    assert (judged, got) == ([500], kind(amount=5, note="[EMAIL]"))


def test_a_serialiser_that_undoes_the_validator_is_respected(central, client):
    judged = []
    DEFINED.append(
        central.tool(taking(int, returns=InDollars), checks=lambda got: judged.append(got.amount))
    )
    guard = client()
    with guard.run():
        assert [guard.tool(taking(int, [], InDollars))(1).amount] == judged == [500]


@pytest.mark.parametrize("reported", [500, 5], ids=["the verdict's value", "as first sent"])
def test_another_client_gets_one_conversion_and_shares_the_key(central, url_of, reported):
    describe(central, "both", once=True)
    url, about, ran = url_of(central), {"session_id": "s1", "name": "pay"}, []
    with httpx.Client(base_url=url) as http:
        verdict = http.post("/v1/tool-call", json=about | {"arguments": {"amount": 5}}).json()
        http.post(
            "/v1/tool-result", json=about | {"arguments": {"amount": reported}, "result": "a"}
        )
    guard = ag.Guard(middleware=[RemotePolicy(url)])
    with guard.run("s1"):
        assert guard.tool(taking(Cents, ran))(5) == "a"
    assert (verdict["value"], ran) == ({"amount": 500}, [])


def test_a_service_that_does_not_know_the_field_is_asked_without_it():
    async def older(request):
        if "converted" in (question := await request.json()):
            return JSONResponse({"error": "converted: unknown key. Choose from: name."}, 422)
        return JSONResponse({"allowed": True, "value": question["arguments"]})

    ran = []
    with serving(Starlette(routes=[Route("/v1/{route}", older, methods=["POST"])])) as url:
        guard = ag.Guard(middleware=[RemotePolicy(url)])
        with guard.run(), pytest.warns(UserWarning, match="Upgrade agentguard") as warned:
            guard.tool(taking(Cents, ran))(5)
    assert (ran, len(warned)) == ([500], 1)
