"""JSON that is one part of another structure is never read as the whole value.

The texts are model-written.
"""

import json
from typing import Any

import pytest
from pydantic import BaseModel

import agentguard as ag

INNER = '{"title": "Spring release"}'
PARTS = [
    "create<arg_key>title</arg_key><arg_value>Fix login</arg_value>"
    "<arg_key>parent</arg_key><arg_value>@</arg_value>",
    "<tool_call>create\n<arg_key>parent</arg_key>\n<arg_value>@</arg_value>\n</tool_call>",
    "<arg_key>body</arg_key><arg_value>As in @, but shorter",
    '<invoke name="create"><parameter name="parent">@</parameter></invoke>',
    '<x:parameter name="title">Fix login</x:parameter><x:parameter name="parent">@',
    "<function=create>\n<parameter=parent>\n@\n</parameter>\n</function>",
    '<｜DSML｜invoke name="create">\n'
    '<｜DSML｜parameter name="parent" string="false">@</｜DSML｜parameter>\n</｜DSML｜invoke>',
    "<title>Fix login</title><parent>@</parent>",
    "<parent>@</parent>\n<title>Fix login</title>",
    "<name>Fix login</name><epic>@</epic>",
    "<create><parent>@</parent></create>",
    "<title>Fix login</title><parent><![CDATA[@]]></parent>",
    "<title>Fix login</title><body>See <code>@</code></body>",
    "<title>Fix login</title><body>Copied from @ and",
    "<title>Fix login</title><parent>@</parent><body>@</body>",
    "<create><body>Broken</body>@</create>",
    '<create title="Fix login">@</create>',
    "<create title=\"Fix login\" parent='@'/>",
    "<body>Broken</body><params>@</params>",
    "title: Fix login\nparent: @",
    "parent: @\r\ntitle: Fix login\r\n",
    "parent: @",
    "```yaml\ntitle: Fix login\nparent:\n  @\n```",
    "title: Fix login\nbody: |\n  It is set to\n  @\n",
    "title: Fix login\nbody: it is set to @ now",
    "title: Fix login\nlinks:\n- @",
    "tool: create\narguments:\n  parent: @",
    "title: Fix login\n\nepic: @",
    "title: Fix login, parent: @",
    "title: Fix login parent: @",
    "Title: Fix login\nParent issue: @",
    "标题：修复登录\n父级：@",
    "<think>Two arguments.</think>title: Fix login\nparent: @",
    "Action: create\nAction Input: title=Fix login, parent=@",
    'title="Fix login" parent=@',
    "title=Fix+login&parent=@",
    'title = "Fix login"\nparent = @',
    "parent=@",
    "create --title 'Fix login' --parent '@'",
    'create(title="Fix login", parent=@)',
    'create(title="Fix :)", parent=@)',
    "[create(epic=@)]",
    '```python\ncreate(\n    title="Fix login",\n\n    parent=@,\n)\n```',
    'create("Fix login", @)',
    'create(@, body="Broken")',
    'create(title="Fix login", parent=Issue(**@))',
    '("Fix login", @)',
    '@, body="Broken"',
    "| key | value |\n| --- | --- |\n| title | Fix login |\n| parent | `@` |",
    "title | parent\n--- | ---\nFix login | @",
    "title,parent\nFix login,@",
    "- title: Fix login\n- parent: @",
    "1. **Title:** Fix login\n2. **Parent:** `@`",
    "* `title` - Fix login\n* `parent` - @",
    "- Fix login\n- @",
    "## Title\n\nFix login\n\n## Parent\n\n```json\n@\n```",
    '"title": "Fix login", "parent": @',
    'login", "epic": @',
    'login", @]',
    '{title="Fix login", parent=@}',
    '{"Fix login" => 1, :parent => @',
    "{title Fix-login parent @}",
    "{&quot;parent&quot; @",
    '{"title": "Fix login", "parent": @',
]
WHOLES = [
    "Here is the issue: @",
    "Sure, here: @",
    "I read the title and the parent.\n\n```json\n@\n```\n\nNote: the body is empty.",
    "Title: taken from the request\nBody: none\n\nHere is the issue:\n@",
    "Issue:\n```json\n@\n```",
    "Note: I assumed this year.\nIssue: @",
    "Thought: it needs an issue\nAction: create\nAction Input: @",
    "Step 1: read the request\nStep 2: @",
    "Reasoning: a title is enough, so @",
    "name: create\narguments: @",
    "Title: @",
    "分析：只需要标题\n结果：@",
    "用户要求：新建工单\n工单的参数如下：@",
    "- read the request\n- chose a title\n\n@",
    "1. Read the request\n2. Send @",
    "| a | b |\n| - | - |\n| 1 | 2 |\n\n@",
    "## Plan\n\nOne issue.\n\n## Issue\n\n@",
    "See https://example.com/?a=1&b=2 (the form) for the <title> field: @",
    "I called find(q=1, n=2) first, and so: @",
    "<think>title: Fix login\nparent: none</think>@",
    "<think><arg_key>title</arg_key></think>\n@",
    "<issue>@</issue>",
    '<file name="issue.json">\n```json\n@\n```\n</file>',
    "<answer>Here it is: @</answer>",
    "<explanation>One issue.</explanation><answer>@</answer>",
    "<tool_call><function=create>@</function></tool_call>",
    '<invoke name="create">@</invoke>',
    "<tool_call><name>create</name><arguments>@</arguments></tool_call>",
    "<|channel|>commentary to=functions.create <|constrain|>json<|message|>@<|call|>",
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>create\n```json\n@\n```<｜tool▁call▁end｜>",
    "create(@)",
    "print(create(**@)), as asked",
    "```python\nresult = @\n```",
    "const issue = @;",
    "With parent=@ in mind, the issue is:\n\n@",
]


class Issue(BaseModel):
    title: str
    body: str = ""
    parent: dict[str, Any] | None = None


def by_parse(guard, text):
    return ag.parse(text, Issue).title


def by_schema(guard, text):
    return ag.parse(text, Issue.model_json_schema())["title"]


def by_decision(guard, text):
    return guard.decision(Issue, reasks=0)(lambda: text)().title


def by_reply(guard, text):
    call = {"function": {"name": "create", "arguments": text}}
    reply = guard.decision(lambda: {"choices": [{"message": {"tool_calls": [call]}}]})()
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    return json.loads(call["function"]["arguments"])["title"]


def dispatched(guard, text):
    written = []

    def create(title: str, body: str = "", parent: dict | None = None) -> None:
        written.append(title)

    return guard.toolset([create]).dispatch("create", text), written


READERS = [by_parse, by_schema, by_decision, by_reply]


@pytest.mark.parametrize("form", PARTS)
def test_a_part_is_refused_by_every_way_in(guard, run, form):
    text = form.replace("@", INNER)
    result, written = dispatched(guard, text)
    assert (result.ok, written, result.violation.rule) == (False, [], "tool.arguments")
    for read in READERS:
        with pytest.raises(ag.ContractError):
            read(guard, text)


@pytest.mark.parametrize("form", WHOLES)
def test_a_whole_value_is_read_by_every_way_in(guard, run, form):
    text = form.replace("@", INNER)
    assert dispatched(guard, text)[1] == ["Spring release"]
    assert [read(guard, text) for read in READERS] == ["Spring release"] * len(READERS)


def test_the_model_is_told_what_to_send(guard, run):
    result, _ = dispatched(guard, PARTS[0].replace("@", INNER))
    assert result.content == (
        "Error: Invalid arguments for create: its JSON is only a part of arguments written as "
        "tags; send all the values together as one JSON object, with nothing around it\n"
        "The tool was not run. Call it again with corrected arguments."
    )


@pytest.mark.parametrize("form", ["<parent>@</parent>", "<body>@</body>", "Parent:\n@"])
def test_a_lone_label_that_names_a_field_holds_that_field(form):
    with pytest.raises(ag.ContractError, match="only a part"):
        ag.parse(form.replace("@", INNER), Issue)


@pytest.mark.parametrize("form", ["<tool_call>@</tool_call>", "Answer: @", "Action: @"])
def test_a_label_that_only_shares_a_fields_name_is_a_wrapper(form):
    step = '{"action": "tool_call", "tool_call": {"tool_name": "find"}}'
    assert ag.parse(form.replace("@", step), ag.Decision).tool_call.tool_name == "find"


def test_a_list_or_an_empty_object_is_a_part_too(guard, run):
    with pytest.raises(ag.ContractError, match="as one JSON list"):
        ag.parse('- ["a", "b"]\n- c', list[str])

    def purge(older_than: int = 0, options: dict | None = None) -> None: ...

    text = "<older_than>30</older_than><options>{}</options>"
    assert not guard.toolset([purge]).dispatch("purge", text).ok
