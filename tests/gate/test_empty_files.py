"""A file with nothing usable in it stops the gate with a message that says so."""

import pytest
from helpers import agentguard

import agentguard as ag

AGENT = "def answer(message): return 'ok'"
EMPTY = "the file is empty"


def test_the_command_names_an_empty_cases_file(tmp_path):
    (tmp_path / "suite.yaml").write_text("target: agent:answer\ncases: cases.jsonl")
    (tmp_path / "cases.jsonl").touch()
    done = agentguard("check", cwd=tmp_path)
    assert (done.returncode, f"cases.jsonl: {EMPTY}" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("cases.jsonl", "", EMPTY),
        ("cases.ndjson", "\ufeff\r\n \n", EMPTY),
        ("cases.json", "", EMPTY),
        ("cases.json", "null", "only comments or null"),
        ("cases.json", "[]", "lists nothing"),
        ("cases.yaml", "{}", "lists nothing"),
        ("cases.yaml", "# to do\n---\n", "only comments"),
        ("cases.yaml", "hello", "only the value 'hello', but a cases file is a list"),
        ("cases.yaml", "false", "only the value False"),
        ("cases.yaml", "input: hello", "holds a mapping, but a cases file is a list"),
    ],
)
def test_a_cases_file_with_no_cases(gate, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(ag.ConfigError, match=f"{name}: .*{cause}"):
        gate(AGENT, {"cases": name})


def test_an_empty_path_is_not_read_as_the_suites_folder(gate):
    with pytest.raises(ag.ConfigError, match="cases: the path of the cases file is empty"):
        gate(AGENT, {"cases": ""})


@pytest.mark.parametrize(
    ("text", "cause"), [("", EMPTY), ("# to do", "only comments"), ("7", "only the value 7")]
)
def test_a_suite_with_nothing_in_it(tmp_path, text, cause):
    (tmp_path / "suite.yaml").write_text(text)
    done = agentguard("check", cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.parametrize(("text", "cause"), [("", EMPTY), ("\n", EMPTY), ("{}", "cases: Field")])
def test_a_baseline_with_nothing_in_it(gate, tmp_path, text, cause):
    (tmp_path / "suite.baseline.json").write_text(text)
    with pytest.raises(ag.ConfigError, match=f"is not a baseline .{cause}"):
        gate(AGENT, {"cases": [{"input": "a"}]})
