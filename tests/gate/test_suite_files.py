import json

import pytest

import agentguard as ag
from agentguard.gate.loading import load_suite

HEAD = "target: app:answer\n"
SUITE = (
    HEAD + "cases:\n  - name: 快递\n    input: 订单 4711\n    expected_keywords: [no, 007, 9.90]\n"
)


@pytest.fixture
def load(tmp_path):
    def load(text, name="suite.yaml", **beside):
        for other, content in beside.items():
            (tmp_path / other.replace("_", ".")).write_text(content, "utf-8")
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_suite(tmp_path / name)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        SUITE.encode("utf-8-sig"),
        SUITE.encode("utf-16"),
        SUITE.replace("\n", "\r\n").encode(),
        f"---\n{SUITE}...\n".encode(),
        f"{SUITE}load:\nenv:\n---\n".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(load, saved):
    (case,) = load(saved).cases
    assert (case.title, case.input, case.priority) == ("快递", "订单 4711", "P1")
    assert case.expected_keywords == ["no", "007", "9.90"]


def test_json_may_have_tabs_and_escaped_emoji(load):
    suite = {"target": "app:answer", "cases": [{"input": "😀"}]}
    assert load(json.dumps(suite, indent="\t"), "suite.json").cases[0].input == "😀"


def test_cases_that_teams_already_have_load_as_they_are(load):
    late = {
        "name": "parcel is late",
        "input_session": [{"role": "user", "content": "我的快递三天没动了"}],
        "expected_tool_patterns": ["track_.*"],
    }
    (case,) = load(HEAD + "cases: old.json", old_json=json.dumps([late])).cases
    assert [turn.input for turn in case.script[1]] == ["我的快递三天没动了"]
    room = "- id: 7\n  input: 订\n  expected: {tool: book, params: {start: 2027-03-09T10:00:00}}"
    (case,) = load(HEAD + "cases: old.yaml", old_yaml=room).cases
    assert (case.title, case.tool_arguments) == ("7", {"book": {"start": "2027-03-09T10:00:00"}})


def test_messages_up_to_the_agents_last_are_history(load):
    given = "[a, {role: assistant, content: b}, c, d]"
    history, turns = load(f"{HEAD}cases: [{{messages: {given}}}]").cases[0].script
    assert ([m["content"] for m in history], [t.input for t in turns]) == (["a", "b"], ["c", "d"])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            SUITE + "    forbiden_keywords: x",
            r"line 6, cases\[0\].forbiden_keywords.*forbidden_keywords\?",
        ),
        (SUITE + "lod: {}", r"suite.yaml, line 6, lod: .*Did you mean load\?"),
        (SUITE + "load: {soak: {request: 5}}", r"load.soak.request: .*requests\?"),
        (SUITE + "chaos: [{type: nul_field}]", r"chaos\[0\].type: .*Did you mean null_field"),
        (
            SUITE + "chaos: [{type: error, case: 快递员}]",
            "there is no case '快递员'. Did you mean 快递",
        ),
        (SUITE + "chaos: [{type: empty_reply, tool: a}]", "takes no tool"),
        (
            SUITE + "drift: {min_pass_rate: 99}",
            "min_pass_rate: it should be less than or equal to 1",
        ),
        (SUITE + "    input: again", "line 6.*given twice"),
        (SUITE + "    expected_schema: {type: objet}", "not a valid JSON Schema"),
        (SUITE + "    tool_arguments: {a: {n: {$mx: 1}}}", r"Did you mean \$max"),
        (SUITE + "    similar_to: x", "needs the suite's similarity"),
        (SUITE + "  - {name: 快递, input: b}", "two cases are named"),
        (SUITE + "  - name: b", r"cases\[1\]: a case needs input"),
        (SUITE + "\tload: {}", "line 6.*Indent with spaces"),
        (SUITE.replace("input: ", "input："), "U.FF1A is not the plain colon"),
        (SUITE + "name: !!python/object/apply:os.getcwd []", "needs quotes"),
        (SUITE.replace("app:answer", "{urll: x}"), r"line 1, target.urll: .*url\?"),
        (SUITE.replace("app:answer", "app"), "module:name"),
        (SUITE.encode("gb18030"), "Save it as UTF-8"),
        (
            '{"target": "a:b",\n\t"cases": [\n{"inptu": "x"}]}',
            r"line 3, cases\[0\].inptu: .*input\?",
        ),
        ('{"target": "a:b", "target": "a:c"}', "given twice"),
        (HEAD + "cases: []", "no cases does not pass"),
        (HEAD + "cases: missing.yaml", "missing.yaml: No such file"),
        ("", "a suite is a mapping"),
        ("cases: [{input: a}]", "there is no target"),
        (HEAD + "cases: [hello]", r"cases\[0\]: it should be a mapping"),
        (HEAD + "cases: [{input: a, turns: [b]}]", "input or turns, not both"),
        (HEAD + "cases: [{input: [a]}]", "Put the text in quotes"),
        (HEAD + "cases: [{input: {{name}}}]", "starts with { needs quotes"),
        (HEAD + "cases: [{<<: a}]", "only a mapping can be merged"),
        (SUITE + "    timeout: !!int soon", "line 6.*this is no int"),
        (SUITE + "    messages: [a]\n    input_session: [a]", "under a second name"),
        (SUITE + "---\n" + SUITE, "it holds 2 documents"),
        (SUITE + "similarity: {function: 'a:b', review_at: 0.9}", "not be above pass_at"),
        (SUITE + "chaos: [error]", r"chaos\[0\]: it should be a mapping"),
        (SUITE + "chaos: [{tool: a}]", r"chaos\[0\].type: this key is required"),
        (SUITE + "chaos: [{type: null_field, model: true}]", "cannot strike the model"),
        (SUITE + "chaos: [{type: delay, delay: [5, 1]}]", "the least seconds, then the most"),
        (SUITE + "    tool_arguments: {a: {n: {$min: few}}}", r"\$min cannot take"),
        (SUITE + "    tool_arguments: {a: {n: {$matches: (}}}", "no valid pattern"),
        (SUITE + "    expected_tool_patterns: get_(", "not a valid pattern"),
        (SUITE + "    recorded: [{result: 1}]", "either a model call or a tool"),
        ("".join(" " * depth + "a:\n" for depth in range(60)), "nested more than 50"),
        ("a: " + "[" * 100_000, "nested more than"),
        ("a: &a [*a]", "nested more than"),
        (
            "x-0: &a0 [x]\n"
            + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "over the limit",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_named_with_its_place(load, text, complaint):
    with pytest.raises(ag.ConfigError, match=complaint):
        load(text)


def test_a_mistake_in_the_cases_file_names_that_file(load):
    with pytest.raises(ag.ConfigError, match=r"old.yaml, line 2, \[0\].timeot.*timeout\?"):
        load(HEAD + "cases: old.yaml", old_yaml="- input: a\n  timeot: 3")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("more.jsonl", '{"input": "a"}\n\n{"input": "b"}\n'),
        ("more.yaml", "cases: [{input: a}, {input: b}]"),
    ],
)
def test_a_cases_file_may_be_json_lines_or_have_the_cases_key(load, name, text):
    suite = load(f"{HEAD}cases: {name}", **{name.replace(".", "_"): text})
    assert [case.input for case in suite.cases] == ["a", "b"]


def test_unnamed_cases_with_one_input_are_numbered(load):
    suite = load(HEAD + "cases: [{input: a}, {input: a}]")
    assert [case.title for case in suite.cases] == ["a", "a (2)"]


def test_no_is_not_a_reason_for_a_known_failure(load):
    assert load(SUITE + "    known_failure: no").cases[0].known_failure is False
