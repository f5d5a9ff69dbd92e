"""Replay gives one verdict for one conversation, whichever format it is in."""

import json

import pytest
from helpers import misuse, seen
from histories import FORMATS, Use, guard_with

import agentguard as ag
from agentguard.providers.names import valid_name
from agentguard.providers.registry import BUILT_IN
from agentguard.providers.transcripts import read_transcript
from agentguard.recordings import replay_files

CHAT, GEMINI, RESPONSES = FORMATS["openai"], FORMATS["gemini"], FORMATS["responses"]
FOUND = [("tool.arguments", "blocked"), ("tool.unknown", "blocked"), ("loop.repeat", "warned")]


def look(n: int) -> str:
    """Look."""


def troubled(api):
    history = api.user("Go.") + api.step(Use("a", arguments={"n": "many"}), Use("b", "lost"))
    return history + [m for n in range(3) for m in api.step(Use(f"c{n}"))] + api.assistant("Done.")


def definitions(guard, name):
    return guard.toolset([look]).schemas("openai" if name == "langchain" else name)


def calls_in(messages):
    return [call for turn in read_transcript(BUILT_IN, messages) for call in turn.calls]


def replayed(tmp_path, *values, guard=None, tools=None):
    (path := tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, values)))
    if tools is not None:
        (tmp_path / "tools.json").write_text(json.dumps(tools))
    report = replay_files(guard or guard_with(), [path], tools and tmp_path / "tools.json")
    return [(each["rule"], each["action"]) for each in report.violations]


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_verdict(name):
    guard = guard_with()
    run = guard.replay(troubled(FORMATS[name]), definitions(guard, name))
    assert seen(run) == FOUND
    assert [step.layer for step in run.steps].count("decision") == 5


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_holds_each_format_as_a_list_or_a_message_a_line(tmp_path, name):
    history, tools = troubled(FORMATS[name]), definitions(guard_with(), name)
    assert replayed(tmp_path, history, tools=tools) == FOUND
    assert replayed(tmp_path, *history, tools=tools[0]) == FOUND


def test_the_body_of_a_request_is_a_run_and_the_providers_own_tools_are_passed_over(tmp_path):
    gemini, bedrock, responses = (
        definitions(guard_with(), name) for name in ("gemini", "bedrock", "responses")
    )
    computer = [
        {"type": "computer_call", "call_id": "x"},
        {"type": "computer_call_output", "call_id": "x", "output": {}},
    ]
    bodies = [
        {"contents": troubled(GEMINI), "config": {"tools": [{"google_search": {}}, *gemini]}},
        {
            "messages": troubled(FORMATS["bedrock"]),
            "toolConfig": {"tools": [*bedrock, {"cachePoint": {"type": "default"}}]},
        },
        {"input": troubled(RESPONSES) + computer, "tools": [{"type": "web_search"}, *responses]},
    ]
    assert replayed(tmp_path, *bodies) == FOUND * 3


@pytest.mark.parametrize("name", FORMATS)
def test_results_find_their_calls_by_id_or_else_by_name_and_order(name):
    api = FORMATS[name]
    a, b, c = Use("a", result="1st"), Use("b", "find", result="2nd"), Use("c", result="3rd")
    turns = read_transcript(
        guard_with()._config.providers, api.calls(a, b, c) + api.results(b, a, c)
    )
    results = [call.result for turn in turns for call in turn.calls]
    assert all(use.result in result for use, result in zip((a, b, c), results, strict=True))


def test_ids_may_be_numbers_and_a_chat_results_name_is_only_a_label():
    a, b = Use(1, result="1st"), Use(2, result="2nd")
    assert [c.result for c in calls_in(CHAT.calls(a, b) + CHAT.results(b, a))] == ["1st", "2nd"]
    labelled = {"role": "tool", "name": "other", "content": "1st"}
    assert calls_in([*FORMATS["ollama"].calls(a), labelled])[0].result == "1st"


@pytest.mark.parametrize("name", ["anthropic", "bedrock", "gemini", "langchain"])
def test_a_result_that_says_it_failed_is_a_failure(guard, name):
    run = guard.replay(FORMATS[name].step(Use("a", failed=True)))
    assert [each.rule for each in run.violations] == ["tool.error"]


@pytest.mark.parametrize("key", ["data", "kwargs"])
def test_langchains_saved_messages_are_unwrapped(guard, key):
    saved = [{"type": "constructor", key: each} for each in troubled(FORMATS["langchain"])]
    usage = {"input_tokens": 7, "output_tokens": 2}
    saved[-1][key] |= {"response_metadata": {}, "usage_metadata": usage}
    run = guard.replay(saved, definitions(guard, "openai"))
    assert (seen(run), run.usage.total_tokens) == (FOUND, 9)


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        (GEMINI.calls(Use("a")) + GEMINI.results(Use("a", "find")), "messages[1]: no earlier call"),
        (FORMATS["anthropic"].results(Use("a")), "messages[0]: no earlier call awaits the id 'a'"),
        (RESPONSES.calls(Use("a", "")), "messages[1]: call 1 has no name"),
        ([{"type": "log", "line": 1}], "messages[0]: role must be"),
        ([*CHAT.user("Go."), "text"], "messages[1]: role must be"),
    ],
)
def test_a_bad_transcript_is_an_error_that_names_the_place(guard, messages, complaint):
    assert complaint in misuse(guard.replay, messages)


@pytest.mark.parametrize(
    "tool", [{"functionDeclarations": [{}]}, {"toolSpec": {}}, {"type": "function"}, {}, "look"]
)
def test_a_definition_with_no_name_is_an_error(guard, tool):
    assert "tools[0] has no name" in misuse(guard.replay, [], [tool])


def test_a_name_that_was_made_valid_is_replayed_as_its_tool(tmp_path):
    guard = ag.Guard()
    tools = guard.toolset([guard.tool(name="crm.look", max_result_chars=200)(look)])
    use = Use("a", valid_name("crm.look"), result="x" * 500)
    history = FORMATS["anthropic"].step(use)
    for given in (tools, tools.schemas("anthropic"), tools.schemas("ollama"), None):
        found = guard.replay(history, given).violations
        assert [(each.rule, each.target) for each in found] == [("tool.oversized", "crm.look")]
    wrong = FORMATS["anthropic"].step(use._replace(arguments={"n": "many"}, result=""))
    assert replayed(tmp_path, wrong, guard=guard) == [("tool.arguments", "blocked")]
