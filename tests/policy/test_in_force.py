"""What wins over what, between a policy file and the code."""

import pytest
from helpers import Script, misuse, seen, within

import agentguard as ag


@pytest.fixture
def under(tmp_path, clock):
    def make(text, **options):
        (path := tmp_path / "agentguard.yaml").write_text(text, "utf-8")
        return ag.Guard("shop", policy=path, clock=clock, store="memory", **options)

    return make


def settings(guard, tool=None):
    coverage = guard.coverage()
    found = next(each for each in coverage.functions if each.name == tool) if tool else coverage
    return {(e.name, e.value, e.source.rpartition("/")[2]) for e in found.settings}


def test_a_file_changes_the_limit_that_it_names_and_keeps_the_others(under):
    guard = under("budget: {tool_calls: 2}", budget=ag.Budget(tool_calls=9, tokens=70))
    look = guard.tool(name="look", effect="read")(lambda number: number)
    error, _ = within(guard, lambda: [look(number) for number in range(3)])
    assert error.violation.rule == "budget.tool_calls"
    assert {
        ("budget", "tokens=70", "Guard"),
        ("budget", "tool_calls=2", "agentguard.yaml"),
    } < settings(guard)


def test_naming_one_limit_does_not_lift_the_defaults(under):
    assert ("budget", "model_calls=500, tool_calls=1000", "default") in settings(
        under("budget: {tokens: 9}")
    )


def test_false_lifts_a_limit_even_the_last(under):
    guard = under("budget: {model_calls: off, tool_calls: off}", loops=False)
    look = guard.tool(name="look", effect="read")(lambda: 1)
    assert within(guard, lambda: sum(look() for _ in range(1001)))[0] == 1001
    assert ("budget", "none", "agentguard.yaml") in settings(guard)


def test_a_limit_keeps_the_weight_that_the_code_gave_it(under):
    guard = under("tools: {refund: {budget: {cost: 100, per: day}}}")
    amount = ag.Budget(cost=5000, per=86_400, weight=lambda call: call.arguments["amount"])
    refund = guard.tool(name="refund", budget=amount)(lambda amount: "done")
    assert within(guard, refund, 80)[0] == "done"
    assert within(guard, refund, 30)[0].violation.rule == "budget.cost"


def test_two_weighted_limits_of_a_kind_cannot_be_told_apart(under):
    both = [ag.Budget(tool_calls=5, per="day", weight=lambda _: each) for each in (1, 2)]  # noqa: B023
    assert "cannot say which" in misuse(under, "budget: {tool_calls: 9, per: day}", budget=both)


def test_a_retry_keeps_the_errors_that_the_code_named(under):
    guard, body = (
        under("tools: {look: {retry: 3}}"),
        Script(KeyError(), KeyError(), KeyError(), "ok"),
    )
    look = guard.tool(name="look", effect="read", retry=ag.Retry(1, on=KeyError))(lambda: body())
    assert within(guard, look)[0] == "ok"


def test_the_file_wins_over_the_decorator_and_a_name_over_a_glob(under):
    guard = under("tools: {look: {timeout: 3}, 'l*': {timeout: 2, slow: 1}, '*': {slow: off}}")
    guard.tool_policy("look", polls=4)
    guard.kept = guard.tool(name="look", effect="read", timeout=9, slow=8)(lambda: 1)
    assert settings(guard, "look") >= {
        ("timeout", "3", "agentguard.yaml"),
        ("slow", "1", "agentguard.yaml"),
        ("effect", "read", "decorator"),
        ("polls", "4", "tool_policy('look')"),
    }


@pytest.mark.parametrize(
    ("option", "in_code", "weaker"),
    [
        ("risk", "critical", "safe"),
        ("effect", "write", "read"),
        ("once", True, False),
        ("untrusted", True, False),
    ],
)
def test_a_glob_does_not_weaken_what_was_said_of_one_tool_but_its_name_does(
    under, option, in_code, weaker
):
    for pattern, expected in (("*", in_code), ("refund", weaker)):
        guard = under(f"tools: {{'{pattern}': {{{option}: {weaker}}}}}")
        guard.kept = guard.tool(name="refund", **{option: in_code})(lambda: 1)
        assert (option, str(expected)) in {each[:2] for each in settings(guard, "refund")}


def test_a_glob_raises_a_risk_and_a_narrower_glob_lowers_it(under):
    guard = under("tools: {'*': {risk: critical}, 'get_*': {risk: safe}}")
    refund = guard.tool(name="refund", risk="safe")(lambda: "done")
    get_order = guard.tool(name="get_order")(lambda: "found")
    assert isinstance(within(guard, refund)[0], ag.ApprovalRequired)
    assert within(guard, get_order)[0] == "found"


def test_shadow_and_loops_come_from_the_file_and_violations_carry_its_version(under):
    guard = under("version: strict\nshadow: false\nloops: {stop: 2}", shadow=True, version="v7")
    look = guard.tool(name="look", effect="read")(lambda: 1)
    error, _ = within(guard, lambda: [look(), look()])
    assert (error.violation.rule, error.violation.version) == ("loop.repeat", "v7+strict")
    assert ("shadow", "off", "agentguard.yaml") in settings(guard)


def test_a_file_with_no_label_has_a_version_that_follows_its_meaning(under):
    def version(text):
        return next(value for name, value, _ in settings(under(text)) if name == "policy")

    assert (
        version("loops: {stop: 7}")
        == version("# why\nLoops:\n  stop: 7")
        != version("loops: {stop: 8}")
    )


def test_a_tool_that_cannot_take_the_files_options_fails_where_it_is_defined(under):
    guard = under("tools: {refund: {retry: 2}}")
    assert "never retried" in misuse(guard.tool(name="refund"), lambda: 1)


def test_a_slip_in_a_tools_name_is_a_finding(under):
    guard = under("tools: {refnud: {risk: critical}}")
    guard.kept = guard.tool(name="refund")(lambda: 1)
    (finding,) = guard.coverage().findings
    assert finding.rule == "setup.policy_name"
    assert "agentguard.yaml" in finding.fix


def test_a_missing_file_is_an_error(tmp_path):
    assert "No such file" in misuse(ag.Guard, policy=tmp_path / "none.yaml")


@pytest.mark.parametrize("shadow", [False, True])
def test_a_disabled_tool_is_refused_the_model_is_told_and_the_run_goes_on(under, shadow):
    guard, body = under("tools: {refund: {disabled: true}}", shadow=shadow), Script("done")
    refund = guard.tool(name="refund", on_error="stop", fallback=lambda order: body())(
        lambda order: body()
    )
    tools = guard.toolset([refund, guard.tool(name="look", effect="read")(lambda: "found")])
    with guard.run("s") as run:
        results = [tools.dispatch("refund", {"order": order}) for order in range(4)]
        assert tools.dispatch("look").value == "found"
    assert body.count == 0
    assert all("switched off" in each.content and each.violation.enforced for each in results)
    assert seen(run).count(("tool.disabled", "blocked")) == 4


def test_a_model_that_insists_on_a_disabled_tool_is_in_a_loop(under):
    guard = under("tools: {refund: {disabled: true}}")
    tools = guard.toolset([guard.tool(name="refund")(lambda: 1)])
    error, _ = within(guard, lambda: [tools.dispatch("refund") for _ in range(20)])
    assert isinstance(error, ag.LoopError)


@pytest.mark.parametrize("name", ["budget", "shadow", "approver", "version", "name"])
def test_assigning_to_a_setting_warns_at_the_users_line(guard, name):
    with pytest.warns(UserWarning, match=rf"guard\.{name} has no effect") as caught:
        setattr(guard, name, "other")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("protection", [{"once": True}, {"risk": "dangerous"}])
def test_a_glob_does_not_make_a_protected_write_one_that_is_retried(under, protection):
    guard = under("tools: {'*': {effect: read, retry: 2}}", approver=lambda request: "lead")
    pay, look = Script(ConnectionError()), Script(ConnectionError())
    within(guard, guard.tool(name="pay", **protection)(lambda: pay()))
    within(guard, guard.tool(name="look")(lambda: look()))
    assert (pay.count, look.count) == (1, 3)


@pytest.mark.parametrize(
    ("pattern", "in_code", "in_policy", "asked"),
    [("*", None, "session", 4), ("*", 2, 4, 2), ("*", "session", 2, 2), ("pay", None, 4, 1)],
)
def test_a_glob_does_not_stretch_one_tools_approval(under, pattern, in_code, in_policy, asked):
    approver = Script("lead")
    text = f"tools: {{'{pattern}': {{approve_for: {in_policy}}}}}"
    guard = under(text, approver=lambda request: approver())
    pay = guard.tool(name="pay", risk="dangerous", approve_for=in_code)(lambda n: n)
    with guard.run("s"):
        assert [pay(n) for n in range(4)] == [0, 1, 2, 3]
    assert approver.count == asked


def test_approve_for_is_refused_on_a_critical_tool_but_a_policy_may_make_any_critical(under):
    guard = under("tools: {pay: {approve_for: 5}, ship: {risk: critical}}")
    guard.kept = guard.tool(name="ship", risk="dangerous", approve_for=5)(lambda: 1)
    assert ("risk", "critical", "agentguard.yaml") in settings(guard, "ship")
    assert "each call" in misuse(guard.tool(name="pay", risk="critical"), lambda: 1)


@pytest.mark.parametrize(
    "text", ["budget: []", "tools: {t: {budget: []}}", "tools: {t: {once: []}}"]
)
def test_an_empty_list_that_would_not_mean_none_is_refused(under, text):
    assert "list is empty" in misuse(under, text)
