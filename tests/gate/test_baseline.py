"""What a baseline holds of a case's writes. The cases are model-written."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import causes

import agentguard as ag
from agentguard.gate.baseline import Baseline
from agentguard.gate.baseline_values import is_exempt, values_of
from agentguard.gate.baseline_writes import stable_writes, write_changes, writes_of
from agentguard.gate.selection import Choice
from agentguard.testing.trajectory import ToolCall

DATA = Path(__file__).parents[1] / "data"
CASES = [
    {"name": "status", "input": "Where is order 7?"},
    {"name": "refund", "input": "Refund order 7", "forbidden_keywords": "oops"},
]


def agent(amounts="[5]", content="'ok'"):
    """Both arguments are expressions, in which n counts the refund's runs from 0."""
    return f"""
        import itertools
        runs = itertools.count()
        def answer(message):
            calls, n = [{{"tool_name": "get_order", "arguments": {{"order_id": 7}}}}], -1
            if "Refund" in message:
                n = next(runs)
                for amount in {amounts}:
                    arguments = {{"order_id": 7, "amount": amount}}
                    calls.append({{"tool_name": "refund", "arguments": arguments}})
            return {{"content": {content}, "model": "m1", "tool_calls": calls}}
    """


@pytest.fixture
def drift(gate):
    def run(source, *, update=False, choice=None, **settings):
        suite = {"cases": CASES, "drift": {"repeats": 20} | settings, "long_session": {"turns": 2}}
        return gate(source, suite, update_baseline=update, choice=choice)["drift"]

    return run


def call(tool="pay", status="success", effect="write", **arguments):
    return ToolCall(tool_name=tool, arguments=arguments, status=status, effect=effect)


def change(*runs, to):
    stored, _ = stable_writes([*map(writes_of, runs)], ())
    return write_changes(stored, writes_of(to), ())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("amount", v) for v in (5, 0.25, -3, "19.99", 1_700_000_000)],
        *[("order_id", v) for v in (4711, "#W2378156", "ORD-77", 1_700_000_123)],
        *[("amount", v) for v in ("$5.25", "5 USD", "EUR 5", "1,000", "5,50 €", "￥5")],
        *[(name, 5) for name in ("amount_due", "pricePerMonth", "card_limit_usd")],
        *[("x", v) for v in ("$5", "10%", "5元")],
        ("send_email", True),
        ("days", 30),
        ("max_tokens", 100),
        ("address_id", "addr_12"),
        ("status", "Approved"),
        ("status", "已发货"),
        ("cabin", "basic_economy"),
        ("currency", "EUR"),
        ("金额", 5),
    ],
)
def test_numbers_booleans_and_short_ids_are_held(name, value):
    assert values_of({name: value}) == {name: value}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("x", v) for v in ("2026-12-29", "29.12.2026", "12/29", "10:30", "3pm", "tomorrow")],
        *[("x", v) for v in (20261229, 1798564731, 1798564731.25, 1798564731000, "29DEC26")],
        *[("x", v) for v in ("Thanks a lot", "谢谢您", "张三", "Alice", "a" * 60, float("nan"))],
        *[("x", v) for v in ("li@example.com", "13812345678", 4111111111111111, "078-05-1120")],
        *[("x", v) for v in ("sk-" + "Ab1" * 8, "0f" * 16, "aB3" * 8, "http://a.example/b")],
        ("order_id", "ORD-20261229-1"),
        ("createdAt", 17),
        ("year", 2026),
        ("note", None),
        ("payment_due", 17),
        ("price_date", 20261229),
        ("limit", "29.12.2026"),
        ("x", "DEC 29"),
        ("note", "$5"),
        ("type", "12月29日"),
        ("reason", "damaged"),
        ("password", "hunter2"),
        ("apiKey", "abc"),
        ("pin", 1234),
        ("last_name", "li"),
        ("national_id", "AB12345"),
        ("验证码", 1234),
    ],
)
def test_dates_text_secrets_and_personal_data_are_not(name, value):
    assert values_of({name: value}) == {name: None}


def test_what_is_under_a_private_name_or_key_is_not_held():
    given = {"card": {"number": 12}, "shares": {"li@example.com": 5, "2026-12-29": 1, "ops": 2}}
    assert values_of(given) == {"card.number": None, "shares.ops": 2}


def test_a_value_that_became_private_is_a_change_and_is_not_shown():
    assert change([call(to="a1")], to=[call(to="li@example.com")]) == 'pay to (not shown), was "a1"'


def test_equal_numbers_and_another_order_are_no_change():
    a, b = {"sku": "a1", "quantity": 1}, {"sku": "b2", "quantity": 2}
    was = [call(amount=5, items=[a, b]), call(amount=0.3), call("log", level=1)]
    now = [call("log", level=1.0), call(amount=0.1 + 0.2), call(amount=5.0, items=[b, a])]
    assert change(was, to=now) == ""


@pytest.mark.parametrize(
    ("was", "now", "cause"),
    [
        ([call(n=1)], [call(n=True)], "pay n true, was 1"),
        ([call(n=1)], [call()], "pay n (absent), was 1"),
        ([call(tip=None)], [call(tip=500)], 'pay tip 500, was "(null)"'),
        ([call(a={"b": [{"n": 1}]})], [call(a={"b": [{"n": 9}]})], "pay a.b.0.n 9, was 1"),
        ([call(ids=[1])], [call(ids=[1, 2])], "pay ids.length 2, was 1"),
        ([call()], [], "pay ran 0 times, was 1"),
        ([], [call()], "pay ran 1 time, was 0"),
        ([call()], [call(status="failed"), call()], "pay ran 2 times, was 1"),
        ([call(status="waiting")], [call()], "ran 1 time, and before it waited for approval 1"),
        ([call(status="refused", n=5)], [call(status="refused", n=6)] * 2, "was 1; n 6, was 5"),
        ([call(effect=None)], [call(effect=None)] * 2, "pay ran 2 times, was 1"),
        ([call(to=1, n=5), call(to=2, n=9)], [call(to=1, n=9), call(to=2, n=5)], "pay got {"),
        ([call(n=5), call(n=5), call(n=9)], [call(n=5), call(n=9), call(n=9)], "pay got {"),
    ],
)
def test_a_change_is_named(was, now, cause):
    assert cause in change(was, to=now)


@pytest.mark.parametrize(
    ("name", "was", "now", "is_same"),
    [
        ("amount", "5.00", "5", True),
        ("amount", "$5.50", "$5.5", True),
        ("amount", "5.05", "5.5", False),
        ("amount", "1.000", "1", False),
        ("version", "1.10", "1.1", False),
    ],
)
def test_zeros_at_the_end_of_an_amount_are_no_change(name, was, now, is_same):
    assert (change([call(**{name: was})], to=[call(**{name: now})]) == "") == is_same


def test_reads_are_free_to_vary():
    reads = [call("pay", effect="read", n=1), call("get_order", effect=None, n=1)]
    assert change(reads, to=[]) == ""


def test_a_count_that_varied_allows_each_that_was_seen_and_keeps_the_values():
    runs = [[], [call(n=5)], [call(n=5)] * 2, [call(status="refused", n=-5), call(n=5)]]
    assert [change(*runs, to=run) for run in runs] == [""] * 4
    assert "ran 3 times" in change(*runs, to=[call(n=5)] * 3)
    assert change(*runs, to=[call(n=6)]) == "pay n 6, was 5"


def test_a_parameter_is_exempt_by_name_tool_path_or_glob():
    for pattern in ("n", "pay.n", "items", "pay.items.n", "items.0.n", "p*.item*", "pay.*"):
        assert is_exempt("pay", "items.0.n", [pattern]), pattern
    assert not is_exempt("pay", "items.0.n", ["refund.n", "pay", "item", "refund.*"])


def test_an_exempt_value_does_not_reorder_a_list():
    def run(*batches):
        items = [{"batch": batch, "quantity": n} for n, batch in enumerate(batches)]
        return writes_of([call(items=items)], ["batch"])

    stored, _ = stable_writes([run(1, 2)], ["batch"])
    assert write_changes(stored, run(9, 3), ["batch"]) == ""


def test_a_version_1_baseline_works_as_it_did_with_a_note(drift, tmp_path):
    shutil.copy(DATA / "baseline_format_1.json", tmp_path / "suite.baseline.json")
    stage = drift(agent("[5000, 5000]"))
    assert (stage["status"], "version 1" in stage["notes"][0]) == ("passed", True)
    assert "its trajectory changed" in causes(drift(agent("[]")))


def test_a_version_2_baseline_fails_two_large_refunds(drift, tmp_path):
    shutil.copy(DATA / "baseline_format_2.json", tmp_path / "suite.baseline.json")
    assert drift(agent("[5.0]"))["status"] == "passed"
    assert "refund ran 2 times, was 1; amount 5000, was 5" in causes(drift(agent("[5000, 5000]")))
    assert drift(agent("[5000]"), max_changed=0.5)["status"] == "passed"
    stage = drift(agent("[5000]"), ignore_arguments=["refund.amount", "amuont"])
    assert stage["status"] == "passed"
    assert stage["notes"] == ["ignore_arguments: amuont matches no parameter of a write"]


def test_a_change_in_some_runs_is_held_to_the_pass_rate(drift, tmp_path):
    shutil.copy(DATA / "baseline_format_2.json", tmp_path / "suite.baseline.json")
    stage = drift(agent("[9 if n == 3 else 5]"))
    assert (stage["status"], "in 1 of 20 runs" in stage["notes"][0]) == ("passed", True)
    assert "in 2 of 20 runs: refund amount 9" in causes(drift(agent("[9 if n in (3, 4) else 5]")))


def test_a_failed_run_does_not_loosen_the_baseline(drift, tmp_path):
    drift(agent("[9, 9] if n == 3 else [5]", "'oops' if n == 3 else 'ok'"), update=True)
    written = Baseline.read(tmp_path / "suite.baseline.json")
    assert written == Baseline.read(DATA / "baseline_format_2.json")


def test_one_repeat_still_finds_what_varies_and_says_that_it_is_little(drift):
    notes = " ".join(drift(agent("[n]"), update=True, repeats=1)["notes"])
    assert "as it varied: refund.amount" in notes
    assert "raise repeats" in notes
    assert drift(agent("[n + 50]"), repeats=1)["status"] == "passed"


def test_only_a_whole_run_prunes_the_baseline(drift, tmp_path):
    path = tmp_path / "suite.baseline.json"
    old = json.loads((DATA / "baseline_format_1.json").read_text())
    path.write_text(json.dumps(old | {"cases": old["cases"] | {"gone": [["done"]]}}))
    drift(agent(), update=True, choice=Choice(names=["refund"]))
    kept = Baseline.read(path)
    assert ([*kept.cases], [*kept.writes]) == (["status", "refund", "gone"], ["refund"])
    assert "status: accepted in a version 1 baseline" in drift(agent())["notes"][0]
    drift(agent(), update=True)
    assert [*Baseline.read(path).cases] == ["status", "refund"]


def test_a_later_version_is_named_whatever_its_shape(tmp_path):
    (path := tmp_path / "b.json").write_text('{"version": 3, "cases": []}')
    with pytest.raises(ag.ConfigError, match="later version"):
        Baseline.read(path)


def test_a_baseline_with_half_an_emoji_can_be_read_again(tmp_path):
    written = Baseline(version=2, models=["m\ud83d"], cases={"a\ud83d": [["pay\ud83d()", "done"]]})
    written.write(tmp_path / "b.json")
    assert Baseline.read(tmp_path / "b.json") == written


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", "[]", "[" * 100_000], ids=range(3))
def test_a_file_that_is_no_baseline_says_so(tmp_path, text):
    (path := tmp_path / "b.json").write_text(text)
    with pytest.raises(ag.ConfigError, match="is not a baseline"):
        Baseline.read(path)
