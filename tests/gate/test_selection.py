"""Choosing cases, running failures again, and counting requests beforehand."""

import json
import math
import sys
import threading

import pytest
from helpers import agentguard

from agentguard.cli import progress
from agentguard.errors import ConfigError
from agentguard.gate.check import load_and_select
from agentguard.gate.planning import plan
from agentguard.gate.selection import Choice, EarlierReport

AGENT = """
from agentguard import Guard

guard, sent, judged = Guard(), [], []

@guard.tool(effect="read")
def look_up() -> dict:
    return {"state": "shipped"}

def answer(message):
    sent.append(message)
    if "order" in message:
        with guard.run():
            look_up()
    return {"content": message, "usage": {"input_tokens": 10}}

def judge(rubric, answer):
    judged.append(answer)
    return True, "it does"
"""
CASES = [
    {"name": "order", "id": 7, "input": "order", "tags": ["shop"], "priority": "P0"},
    {"name": "chat [1]", "turns": ["one", "two", "three"], "tags": ["talk"]},
    {"name": "chat 2", "input": "hi", "tags": ["talk", "shop"]},
]
SUITE = {"cases": CASES, "long_session": {"turns": 2}}


def names(stage):
    return [row["name"] for row in stage["cases"]]


def earlier(profile="full", **failures):
    """With the keys of the first release's reports."""
    stages = [
        {
            "name": name,
            "failures": [{"cause": "", "case": case, "trace_id": None} for case in cases],
        }
        for name, cases in failures.items()
    ]
    return EarlierReport.model_validate({"version": 1, "profile": profile, "stages": stages})


@pytest.fixture
def select(tmp_path):
    def run(profile="full", suite=SUITE, **choice):
        (tmp_path / "suite.json").write_text(json.dumps({"target": "absent:answer"} | suite))
        run.suite, run.selection = load_and_select(
            tmp_path / "suite.json", profile, Choice(**choice)
        )
        return {name: [c.title for c in cases] for name, cases in run.selection.cases.items()}

    return run


@pytest.mark.parametrize(
    ("choice", "chosen"),
    [
        ({"names": ["7"]}, ["order"]),
        ({"names": ["chat [1]"]}, ["chat [1]"]),
        ({"names": ["chat*", "chat 2"]}, ["chat [1]", "chat 2"]),
        ({"tags": ["shop"]}, ["order", "chat 2"]),
        ({"names": ["chat*"], "tags": ["shop"]}, ["chat 2"]),
    ],
)
def test_cases_are_chosen_by_name_id_glob_and_tag(select, choice, chosen):
    assert select(**choice)["cases"] == chosen


@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        ({"names": ["order", "ordre"]}, "Did you mean order"),
        ({"tags": ["shops"]}, "Did you mean shop"),
        ({"names": ["order"], "tags": ["talk"]}, "has a tag"),
        ({"profile": "smoke", "tags": ["talk"]}, "none among those chosen"),
        ({"failed": earlier(cases=["old"])}, "no longer in the suite: old"),
        ({"profile": "regression", "failed": earlier(chaos=["order"])}, "--profile full"),
    ],
)
def test_a_choice_that_matches_nothing_is_an_error(select, choice, complaint):
    with pytest.raises(ConfigError, match=complaint):
        select(**choice)


@pytest.mark.parametrize(
    "choice",
    [
        {"names": ["order", "chat 2"]},
        {"tags": ["shop"]},
        {"failed": earlier(cases=["7", "chat 2"])},
    ],
)
def test_smoke_names_the_chosen_cases_that_it_leaves_out(select, choice):
    assert select("smoke", **choice)["cases"] == ["order"]
    (note,) = select.selection.notes
    assert note.endswith("left out 1 of those chosen: chat 2")
    select("smoke")
    assert not select.selection.notes


def test_each_stage_runs_its_own_failures_again(select):
    chosen = select(failed=earlier(drift=["chat 2", "old"], load=[], chaos=["7"]))
    both = ["order", "chat 2"]
    assert chosen == {"environment": both, "cases": both, "drift": ["chat 2"], "chaos": ["order"]}
    assert "old" in select.selection.notes[0]


@pytest.mark.parametrize(
    ("stage", "case"), [("load", None), ("load", "order"), ("long_session", "long session")]
)
def test_a_failure_of_no_one_case_needs_them_all(select, stage, case):
    chosen = select(failed=earlier(drift=["order"], **{stage: [case]}))
    assert (len(chosen[stage]), chosen["drift"], select.selection.is_partial) == (
        3,
        ["order"],
        True,
    )


def test_a_case_that_fails_alone_is_put_under_load_alone(select):
    assert select(failed=earlier(cases=["order"], load=["order"]))["load"] == ["order"]


def test_after_a_wrong_environment_everything_runs(select):
    assert select(failed=earlier(environment=[None])) == select()
    assert not select.selection.is_partial


def test_a_partial_run_says_so_and_leaves_out_what_names_other_cases(gate):
    faults = [{"type": "timeout", "case": "order"}, {"type": "timeout", "tool": "look_up"}]
    suite = SUITE | {"drift": {"cases": ["order"]}, "chaos": faults}
    stages = gate(AGENT, suite, "full", choice=Choice(names=["chat 2"]))
    assert (names(stages["cases"]), gate.report.status) == (["chat 2"], "passed")
    assert stages["drift"]["status"] == stages["chaos"]["status"] == "skipped"
    assert {message.split()[0] for message in gate.agent.sent} == {"hi"}
    assert stages["cases"]["partial"] == {"chosen": 1, "of": 3}
    assert "partial: only 1 of 3 cases" in gate.report.suite


def test_a_partial_run_keeps_the_other_cases_in_the_baseline(gate, tmp_path):
    gate(AGENT, SUITE, update_baseline=True)
    gate(AGENT, SUITE, update_baseline=True, choice=Choice(names=["order"]))
    assert len(json.loads((tmp_path / "suite.baseline.json").read_text())["cases"]) == 3


def test_the_plan_is_what_a_run_then_sends(gate, tmp_path):
    judged = {"name": "judged", "input": "why", "rubric": ["Is kind", "Is short"]}
    suite = SUITE | {
        "cases": [*CASES, judged, {"input": "bad", "known_failure": True}],
        "judge": "agent:judge",
        "drift": {"repeats": 3},
        "load": {"concurrency": [2, 11], "requests": 6, "soak": {"requests": 10}},
        "chaos": [{"type": "delay", "delay": 0.001, "tool": "look_up", "repeats": 2}],
    }

    class Counting(progress.Progress):
        def begin(self, stage, steps):
            starts.setdefault(stage.split()[0], len(sys.modules["agent"].sent) if starts else 0)

    starts = {}
    stages = gate(AGENT, suite, "full", progress=Counting())
    del starts["soak"]
    ends = [*list(starts.values())[1:], len(gate.agent.sent)]
    sent = {name: end - start for (name, start), end in zip(starts.items(), ends, strict=True)}
    loaded, selection = load_and_select(tmp_path / "suite.json", "full")
    plans = {each.name: each for each in plan(loaded, "full", selection)}
    assert 0 < sent.pop("chaos") <= plans["chaos"].most
    assert sent == {name: each.requests for name, each in plans.items() if name != "chaos"}
    assert [plans[name].judge_calls for name in ("cases", "drift", "load")] == [2, 6, 0]
    assert set(gate.agent.judged) == {"why"}  # under load it would have a marker
    assert any("rubrics" in note for note in stages["load"]["notes"])


@pytest.mark.parametrize(
    ("keys", "outcome", "status"),
    [
        ({"max_tokens": 1}, "recovered", "passed"),
        ({"forbidden_pattern": "order"}, "wrong", "passed"),
        ({"rubric": "Is kind"}, "wrong", "failed"),
    ],
)
def test_chaos_excuses_cost_but_not_what_is_forbidden_or_unjudged(gate, keys, outcome, status):
    suite = {
        "cases": [{"input": "order"} | keys],
        "judge": "builtins:print",  # which gives no verdict
        "chaos": [{"type": "delay", "delay": 0.001}],
    }
    choice = Choice(failed=earlier(chaos=["order"]))
    (row,) = gate(AGENT, suite, "full", choice=choice)["chaos"]["scenarios"]
    assert (row["outcome"], row["status"]) == (outcome, status)


def test_a_long_session_is_held_for_its_cases_principal(gate):
    agent = """
    seen = []
    def answer(message, principal=None):
        seen.append(principal)
        return {"content": message, "usage": {"input_tokens": 10}}
    """
    suite = SUITE | {"cases": [{"input": "hi", "principal": "ann"}]}
    assert gate(agent, suite)["long_session"]["status"] == "passed"
    assert gate.agent.seen[-1] == gate.agent.seen[0] is not None


def test_a_duration_has_no_count_and_default_chaos_has_a_bound(select):
    select(suite=SUITE | {"load": {"duration": 5}})
    plans = {each.name: each for each in plan(select.suite, "full", select.selection)}
    assert (plans["load"].requests, plans["load"].most) == (None, math.inf)
    assert "10 s" in plans["load"].remarks[0]
    assert (plans["chaos"].requests, plans["chaos"].most) == (None, 21 * 3)


def test_a_dry_run_imports_no_agent(tmp_path):
    (tmp_path / "agent.py").write_text("open('imported', 'w')")
    (tmp_path / "suite.yaml").write_text(json.dumps({"target": "agent:answer"} | SUITE))
    done = agentguard("check", "--dry-run", "--tag", "talk", "--case", "chat*", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "imported").exists()) == (0, False)
    assert ["drift", "80", "80", "0"] in [line.split() for line in done.stdout.splitlines()]


@pytest.mark.heavy
def test_the_command_runs_a_reports_failures_until_there_are_none(tmp_path):
    cases = [{"input": text, "expected_keywords": "a", "priority": "P0"} for text in "ab"]
    (tmp_path / "suite.yaml").write_text(json.dumps({"target": "agent:answer", "cases": cases}))
    (tmp_path / "agent.py").write_text("answer = lambda message: message")
    assert agentguard("check", "--profile", "smoke", "--json", "r.json", cwd=tmp_path).returncode
    (tmp_path / "agent.py").write_text("answer = lambda message: 'a'")
    again = ("check", "--failed", "r.json", "--json", "r.json")
    assert "[partial: only 1 of 2 cases]: passed (smoke)" in agentguard(*again, cwd=tmp_path).stdout
    assert names(json.loads((tmp_path / "r.json").read_text())["stages"][1]) == ["b"]
    done = agentguard(*again, cwd=tmp_path)
    assert (done.returncode, "has no failures" in done.stdout) == (0, True)


@pytest.mark.parametrize("content", ["", "<html>", "[]", '{"version": 1, "cases": {}}'])
def test_failed_takes_only_a_json_report(tmp_path, content):
    (tmp_path / "r.json").write_text(content)
    with pytest.raises(ConfigError, match=r"r\.json.*--json"):
        EarlierReport.read(tmp_path / "r.json")


def test_a_log_hears_of_a_stage_while_one_request_is_slow(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOOKS", 0.001)
    shown, heard = progress.TerminalProgress(), threading.Event()
    monkeypatch.setattr(shown, "_print", lambda line: line == "  0 of 3 done" and heard.set())
    with shown:
        shown.begin("cases", 3)
        assert heard.wait(60)
