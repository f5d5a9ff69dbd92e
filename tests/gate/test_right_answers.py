"""The keys that say what a right answer is, and who asks. The cases are model-written."""

import json
import re
from importlib.resources import files
from xml.etree.ElementTree import fromstring

import pytest
from helpers import causes, serving
from ruamel.yaml import YAML
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import agentguard as ag
from agentguard.gate.reports.junit import junit_xml
from agentguard.gate.reports.page import html_page
from agentguard.testing import ScriptedServer, TrialMiddleware, asgi

TOKEN = "a-token-for-tests"
ECHO = "def answer(message): return message\n"
GUARDED = """
import agentguard as ag
guard = ag.Guard("shop")

@guard.decision
def model(name):
    choice = {"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    return {"model": name, "choices": [choice], "usage": usage}

@guard.decision
def silent():
    return "ok"

@guard.tool
def refund(order: int):
    return "done"

@guard.output
def answer(message, session_id):
    for name in message.split():
        if name == "silent":
            silent()
        elif name == "by-hand":
            ag.current_run().add_usage(10, 1, cost=0.25)
        elif name == "lie":
            return "I have refunded your order."
        elif name != "nothing":
            model(name)
    return "ok"
"""
PRICES = {"prices": {"small": [1, 10], "large": {"input": 10, "output": 100}}}


@pytest.fixture
def run(gate):
    def run(source, suite=None, **case):
        cases = [{"name": "it", "priority": "P0"} | case]
        return gate(source, (suite or {}) | {"cases": cases}, "smoke")["cases"]

    return run


@pytest.mark.parametrize(
    ("key", "value", "right", "wrong", "why"),
    [
        ("expected_text", "Yes", "yes.", "Yes and no", 'expected "Yes"'),
        ("expected_words", [30], "30 days", "300 days", '"30" only inside "300"'),
        ("expected_words", "shipped", "Shipped", "not shipped", 'negated, in "not shipped"'),
        ("expected_words", ["a", "b"], "b a", "a", 'lacks "b"'),
        ("expected_any", ["sent", "shipped"], "shipped", "never sent", "has none of"),
        ("expected_pattern", r"^RF-\d+$", "RF-1", "rf-1", "does not match"),
        ("forbidden_pattern", [r"\d{4}"], "123", "pin 1234", 'has "1234"'),
    ],
)
def test_a_key_holds_on_a_case_and_on_a_turn(run, key, value, right, wrong, why):
    assert run(ECHO, input=right, **{key: value})["status"] == "passed"
    assert why in causes(run(ECHO, input=wrong, **{key: value}))
    (failure,) = run(ECHO, turns=[{"input": wrong, key: value}, right])["cases"][0]["failures"]
    assert (failure["check"], failure["message"][:7]) == (key, "turn 1:")


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ({"expected_pattern": "(a"}, "not a valid regular expression"),
        ({"forbidden_pattern": "*a"}, "not a valid regular expression"),
        ({"expected_words": " "}, "blank"),
        ({"principal": {"id": "a", "tennant": "b"}}, "tenant"),
        ({"max_cost": -1}, "max_cost"),
    ],
)
def test_a_wrong_key_is_an_error_on_loading(run, case, why):
    with pytest.raises(ag.ConfigError, match=why):
        run(ECHO, input="a", **case)


def in_every_report(gate, text):
    report = gate.report
    output = "".join(each.text for each in fromstring(junit_xml(report)).iter("system-out"))
    return all(text in each for each in (json.dumps(report.as_data()), html_page(report), output))


def test_the_page_shows_control_characters_in_the_suites_name(run, gate):
    run(ECHO, {"name": "a\u202eb"}, input="a")
    assert html_page(gate.report).count("a\\u202eb") == 2


def test_a_doubtful_keyword_still_passes_and_is_noted(run, gate):
    stage = run(ECHO, input="Not shipped for 300 days", expected_keywords=["shipped", 30, "days"])
    assert (stage["status"], len(stage["notes"])) == ("passed", 2)
    assert in_every_report(gate, "only negated")
    assert in_every_report(gate, "only inside")


def test_assert_answer_gets_a_turns_calls_or_a_cases(run):
    source = (
        GUARDED + "def tell(answer, trajectory): return f'{answer} {len(trajectory.model_calls)}'"
    )
    turns = [{"input": "a a", "assert_answer": "agent:tell"}, "a"]
    stage = run(source, turns=turns, assert_answer="agent:tell")
    assert causes(stage) == "turn 1: agent:tell: ok 2; turn 2: agent:tell: ok 3"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("return True", "passed"),
        ("pass", "passed"),
        ("return False", "failed"),
        ("assert answer == 'b'", "failed"),
        ("return False, 'why'", "failed"),
        ("return {'a', 'b'} - {answer}", "failed"),
        ("return 0.1", "failed"),
    ],
)
def test_how_assert_answer_fails(run, body, status):
    source = f"{ECHO}def hook(answer, trajectory): {body}"
    assert run(source, input="a", assert_answer="agent:hook")["status"] == status


@pytest.mark.parametrize(
    ("message", "cost"),
    [
        ("small", 0.002),
        ("small large-2025-01-01", 0.022),
        ("small by-hand", 0.252),
        ("silent by-hand", 0.25),
        ("small no-such-model", None),
        ("small silent", None),
        ("nothing", None),
    ],
)
def test_cost_is_known_with_no_budget_or_else_is_no_pass(run, message, cost):
    stage = run(GUARDED, PRICES, input=message, max_cost=1)
    assert stage["cases"][0]["cost"] == stage["cost"] == cost
    assert ("max_cost cannot be checked" in causes(stage)) == (cost is None)


def test_prices_of_the_guard_count_unless_the_suite_has_its_own(run):
    source = GUARDED.replace('"shop"', '"shop", prices={"small": (2, 20)}')
    assert run(source, input="small")["cost"] == 0.004
    assert run(source, PRICES, input="small")["cost"] == 0.002


def test_limits_on_a_case_are_for_all_its_turns(run):
    turns = [{"input": "small", "max_tokens": 1100, "max_cost": 0.002}, "nothing", "small"]
    assert run(GUARDED, PRICES, turns=turns, max_tokens=2200, max_cost=0.004)["status"] == "passed"
    said = causes(run(GUARDED, PRICES, turns=turns, max_tokens=2199, max_cost=0.003))
    assert "2,200 tokens" in said
    assert "it cost $0.004, and max_cost is $0.003" in said


def test_an_unguarded_agent_is_measured_by_its_reply(run):
    reply = {"content": "a", "model": "small", "usage": {"input_tokens": 500, "output_tokens": 50}}
    assert run(f"def answer(message): return {reply}", PRICES, input="a")["cost"] == 0.001
    assert "reported no usage" in causes(run(ECHO, input="a", max_tokens=100))


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 900.0, "output_tokens": 5},
        {"prompt_tokens": "900", "completion_tokens": 5},
        {"input_tokens": 3, "cache_read_input_tokens": 897, "output_tokens": 5},
        {"prompt_tokens": 900, "cache_read_input_tokens": 897, "completion_tokens": 5},
        {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 905},
    ],
)
def test_every_token_that_a_reply_reports_is_counted(run, usage):
    reply = {"content": "a", "usage": usage}
    stage = run(f"def answer(message): return {reply}", input="a", max_tokens=100)
    assert "it took 905 tokens" in causes(stage)


def test_grounding_is_noted_until_the_suite_makes_it_fail(run, gate):
    assert run(GUARDED, input="lie")["status"] == "passed"
    assert in_every_report(gate, "grounding.claim")
    strict = {"grounding": "fail"}
    assert "grounding.claim" in causes(run(GUARDED, strict, input="lie"))
    assert not causes(run(GUARDED, strict, input="lie", expected_violations="grounding.*"))
    assert "grounding was not checked" in run(ECHO, strict, input="a")["notes"][0]


ANN = {"id": "ann", "tenant": "acme", "scopes": ["read"]}
TENANTS = """
import agentguard as ag
from agentguard.checks import has_scopes
guard = ag.Guard("shop")

@guard.tool(effect="read", before=has_scopes("read"))
def get_tenant():
    return ag.current_run().principal.tenant

def answer(message):
    if message == "unguarded":
        return "hello"
    own = ag.Principal("bob", "own", ["read"]) if message == "bob" else None
    with guard.run("s", principal=own):
        return get_tenant()
"""


def test_a_principal_reaches_a_function_or_the_case_fails(run):
    assert not causes(run(TENANTS, input="a", principal=ANN, expected_text="acme"))
    assert "read" in causes(run(TENANTS, input="a", principal="ann"))
    assert "acted for bob of own" in causes(run(TENANTS, input="bob", principal=ANN))
    assert "reached nothing" in causes(run(TENANTS, input="unguarded", principal=ANN))
    source = "def answer(message, principal): return principal.tenant"
    assert not causes(run(source, input="a", principal=ANN, expected_text="acme"))


def shop(served, **options):
    guard = ag.Guard("shop")

    @guard.tool(effect="read")
    def get_user() -> str:
        return str(ag.current_run().principal and ag.current_run().principal.id)

    async def chat(request):
        served.append(request.scope.get("agentguard.principal"))
        with guard.run():
            return JSONResponse({"content": get_user()})

    app = Starlette(routes=[Route("/", chat, methods=["POST"])])
    return TrialMiddleware(app, TOKEN, **options)


def ask_as(gate, url, principal):
    case = {"input": "a", "priority": "P0", "principal": principal, "expected_text": "ann"}
    return gate("", {"target": {"url": url, "token": TOKEN}, "cases": [case]}, "smoke")


def test_a_service_acts_only_for_a_principal_that_it_allows(gate):
    import httpx

    served = []
    with serving(shop(served, allow_principal=lambda who: who.tenant == "acme")) as url:
        assert ask_as(gate, url, ANN)["cases"]["status"] == "passed"
        assert "allow_principal" in causes(ask_as(gate, url, "ann")["environment"])
        order = {"x-agentguard-trial": json.dumps({"principal": ANN})}
        assert httpx.post(url, headers=order).json() == {"content": "None"}
    with serving(shop(served)) as url:
        assert "allow_principal" in causes(ask_as(gate, url, ANN)["environment"])
    assert served == [ag.Principal("ann", "acme", ["read"]), None]


def test_no_case_is_sent_to_a_middleware_that_ignores_principals(gate):
    served = []

    async def released(request):
        served.append(json.loads(request.headers[asgi.TRIAL_HEADER])["only_footprint"])
        return JSONResponse({"trajectory": {}}, headers={asgi.TRIAL_HEADER: "report"})

    with serving(Starlette(routes=[Route("/", released, methods=["POST"])])) as url:
        assert "too old" in causes(ask_as(gate, url, ANN)["environment"])
    assert set(served) == {True}


@pytest.mark.parametrize(("second", "cost"), [(1000, 0.002), (0, None)])
def test_a_released_middlewares_model_calls_are_priced(run, second, cost):
    async def released(request):
        calls = [{"model": "small", "status": "success", "input_tokens": n} for n in (1000, second)]
        path = {"guarded": True, "model_calls": calls, "input_tokens": 1000 + second}
        report = {"status": 200, "body": "b2s=", "trajectory": path}
        return JSONResponse(report, headers={asgi.TRIAL_HEADER: "report"})

    with serving(Starlette(routes=[Route("/", released, methods=["POST"])])) as url:
        assert run("", PRICES | {"target": {"url": url, "token": TOKEN}}, input="a")["cost"] == cost


def test_the_starters_commented_keys_work(gate):
    starter = files("agentguard.gate.starter")
    text = starter.joinpath("suite.yaml").read_text("utf-8")
    text = re.sub(r"(?m)^( *)# (?= *\w+:( |$))", r"\1", text).replace("example_agent:", "agent:")
    suite = YAML(typ="safe").load(text)
    with ScriptedServer(['{"verdict": "pass", "reason": "It does."}']) as judge:
        suite["judge"] |= {"url": judge.url, "token": "none"}
        gate(starter.joinpath("example_agent.py").read_text("utf-8"), suite, "smoke")
    assert (gate.report.exit_code, len(judge.requests)) == (0, 1)
    assert suite["cases"][1]["assert_answer"] == "agent:repeats_the_status"
