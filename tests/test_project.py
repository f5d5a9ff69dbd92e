"""The examples and the public names."""

import inspect
import re
import typing
from pathlib import Path

import pytest
from helpers import run_python

import agentguard as ag
import agentguard.stores
import agentguard.testing

ROOT = Path(__file__).parent.parent


@pytest.mark.heavy
def test_the_demo_shows_each_fault_without_and_with_the_guard():
    output = run_python(ROOT / "examples/support_agent.py")
    rows = {
        cells[1]: cells[2:4]
        for line in output.splitlines()
        if len(cells := re.split(r"\s*│\s*", line)) == 6
    }
    assert rows["none"][0] == rows["none"][1]
    for fault in ("bad JSON", "HTTP 429", "tool hangs", "null fields"):
        assert ["is shipped" in answer for answer in rows[fault]] == [False, True]
    assert "LoopError" in rows["loop"][1]
    assert rows["false claim"][0] == "I have refunded 5."
    assert rows["false claim"][1].startswith("I have now refunded")
    assert re.search(r"invoke_agent support.*chat .*execute_tool get_order", output, re.DOTALL)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("example", "prints"),
    [
        ("tenant_service", 'north: [{"id": 1, "title": "printer jams"}]\nsouth: [{"id": 2,'),
        ("airline", "uninsured and not in business class\nK7PQ2M Error: look the reservation"),
        ("airline", "K7PQ2M cancelled"),
        ("coding_agent", "4999 5000 \nThe last number is 5000."),
        ("streaming_service", "400 check.injection\n200 Let me look. It left the North depot."),
        ("streaming_service", "The courier is on [PHONE] until six."),
        ("batch_extractor", "due=datetime.date(2027, 3, 2)\nNone"),
    ],
)
def test_an_example_runs(example, prints):
    assert prints in run_python(ROOT / f"examples/{example}.py")


@pytest.mark.heavy
def test_the_approval_example_is_answered_from_a_second_process(tmp_path):
    example = ROOT / "examples/approval.py"
    first = run_python(example, cwd=tmp_path)
    run_python("-m", *re.findall("agentguard approvals approve.*", first)[0].split(), cwd=tmp_path)
    outputs = [first, run_python(example, cwd=tmp_path), run_python(example, cwd=tmp_path)]
    assert ["Sending 120" in output for output in outputs] == [False, True, False]
    assert "already done" in outputs[2]


def test_no_name_goes_public_by_accident():
    members = inspect.getmembers(ag)
    exposed = {n for n, v in members if not n.startswith("_") and not inspect.ismodule(v)}
    assert exposed | {"checks"} == set(ag.__all__)


def public_callables():
    for module in (ag, ag.checks, agentguard.stores, agentguard.testing):
        for name in module.__all__:
            if inspect.isfunction(item := getattr(module, name)):
                yield item
            elif inspect.isclass(item):
                yield item
                for attribute, member in vars(item).items():
                    member = member.fget if isinstance(member, property) else member
                    is_public = attribute == "__init__" or not attribute.startswith("_")
                    if is_public and inspect.isfunction(member):
                        yield member


def test_every_public_annotation_can_be_resolved():
    hints = {item: typing.get_type_hints(item) for item in public_callables()}
    assert hints[ag.Guard.replay]["return"] is ag.Run


def test_a_plain_tool_imports_no_library_that_it_does_not_use():
    program = """
import sys
from pydantic import BaseModel
class Order(BaseModel):
    order_id: int
before = set(sys.modules)
import agentguard as ag
guard = ag.Guard()
with guard.run():
    guard.tool(lambda order_id: "shipped", name="get_order", effect="read")(1)
print(*sys.modules.keys() - before)
"""
    loaded = set(run_python("-c", program).split())
    assert "agentguard.layers.tool" in loaded
    assert not loaded & {"asyncio", "jsonschema_rs", "opentelemetry", "structlog", "tenacity"}


def test_a_violation_is_logged_in_a_process_that_never_imported_logging():
    program = """
import sys
import agentguard as ag
sys.stderr = sys.stdout
guard = ag.Guard()
@guard.tool(effect="read")
def get_order(order_id: int): ...
with guard.run():
    get_order("1")
"""
    assert "agentguard.violation rule=tool.arguments" in run_python("-c", program)


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Gaurd'"):
        _ = ag.Gaurd


def test_a_models_drift_is_repaired_in_a_process_that_can_open_no_more_files():
    pytest.importorskip("resource")
    program = """
import resource
import agentguard as ag
guard = ag.Guard()
def get_order(order_id: int) -> dict[str, int]:
    return {"id": order_id}
tools = guard.toolset([get_order])
think = guard.decision(dict[str, int])(lambda prompt: "```json\\\\n{'id': '2',}\\\\n```")
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
with guard.run():
    print(tools.dispatch("get_order", "{'orderId': '1',}").content, think("which?"))
    print(tools.dispatch("get_ordr", "{}").content)
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
"""
    output = run_python("-c", program)
    assert """{"id": 1} {'id': 2}""" in output
    assert "There is no tool named get_ordr" in output
