"""Each provider's own client, against a loopback server, under the decision layer."""

import copy
import importlib
import json
from pathlib import Path

import pytest
from helpers import seen
from pydantic import BaseModel
from sdks import loopback

import agentguard as ag
from agentguard import checks
from agentguard.providers import CallResult, RequestedCall
from agentguard.providers.events import StreamedReply
from agentguard.providers.registry import BUILT_IN
from agentguard.testing import Chaos, Trial

ORDER_7, ORDER_8 = ("get_order", {"order_id": 7}), ("get_order", {"order_id": 8})
CALLS = [("call00007", *ORDER_7), ("call00008", *ORDER_8)]
SCENARIOS = {}
"""The test for each column of the table in the manual."""

pytestmark = pytest.mark.filterwarnings(
    "error:Pydantic serializer warnings", "ignore::DeprecationWarning:cohere"
)


class Status(BaseModel):
    order_id: int


def scenario(column):
    return lambda test: SCENARIOS.setdefault(column, test)


def sdk_named(name):
    return importlib.import_module(f"sdks.{name}")


def impossible_with(sdk):
    return getattr(sdk, "IMPOSSIBLE", set())


def pytest_generate_tests(metafunc):
    columns = {column for column, test in SCENARIOS.items() if test is metafunc.function}
    names = [n for n in metafunc.config.sdks if not columns & impossible_with(sdk_named(n))]
    metafunc.parametrize("name", names)


@pytest.fixture(scope="module")
def server():
    with loopback() as server:
        server.clients = {}
        yield server


@pytest.fixture
def sdk(name):
    return sdk_named(name)


@pytest.fixture
def client(name, sdk, server):
    """``client(messages, stream=False, tools=...)``, unguarded."""
    if name not in server.clients:
        server.clients[name] = sdk.connect(server.url)
    return server.clients[name]


@pytest.fixture
def question(sdk):
    return [sdk.message("user", "Where is order 7?")]


@pytest.fixture
def ask(guard, client, question):
    """Asks the question through a decision with the given contract and options."""

    def ask(*contract, stream=False, **options):
        def think(messages):
            return client(messages, stream=stream)

        return guard.decision(*contract, **options)(think)(question)

    return ask


def spent(run):
    return run.usage.input_tokens, run.usage.output_tokens


def revalidated(value):
    """An SDK's object can still be serialised, and holds no raw data where it wants a class."""
    if isinstance(value, BaseModel):
        value.model_dump_json()
    return value


@scenario("Healthy")
def test_a_healthy_reply_is_counted_and_left_alone(sdk, server, ask, run):
    server.says(sdk.whole("It has shipped."), sdk.whole("", CALLS))
    assert sdk.read(text := ask()) == ("It has shipped.", [])
    assert sdk.read(ask()) == ("", [ORDER_7, ORDER_8])
    assert (spent(run), seen(run)) == ((20, 10), [])
    assert BUILT_IN.read_reply(text).provider == sdk.PROVIDER


def test_a_typed_decision_takes_its_value_from_the_text_or_from_a_call(sdk, server, ask, run):
    server.says(sdk.whole('{"order_id": 9}'), sdk.whole("", CALLS[:1]))
    assert (ask(Status), ask(Status)) == (Status(order_id=9), Status(order_id=7))
    assert seen(run) == []


@scenario("Cut off")
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_reply_that_is_cut_off_is_asked_for_again(sdk, server, ask, run, stream):
    make = (lambda text, **how: sdk.events([text], **how)) if stream else sdk.whole
    server.says(make("12", ending="cut_off"), make("1234"))
    assert ask(int, stream=stream) == 1234
    assert (spent(run), seen(run)) == ((20, 10), [("decision.truncated", "retried")])


@scenario("Failed")
def test_the_calls_of_a_failed_reply_are_never_handed_on(sdk, server, ask, run):
    server.says(sdk.whole("", CALLS[:1], ending="failed"), sdk.whole("", CALLS[1:]))
    assert sdk.read(ask(retry=1)) == ("", [ORDER_8])
    assert seen(run) == [("decision.failed", "retried")]


@scenario("Streamed")
def test_a_stream_is_counted_and_redacted_across_its_chunks(sdk, server, ask, run):
    server.says(sdk.events(["Write to he", "lp@exam", "ple.com today."], CALLS))
    events = [revalidated(each) for each in ask(stream=True, checks=checks.pii("redact"))]
    assert sdk.read_stream(events) == ("Write to [EMAIL] today.", [ORDER_7, ORDER_8])
    assert "help@example.com" not in repr(events)
    assert (spent(run), seen(run)) == ((10, 5), [("check.pii", "repaired")])


def test_a_typed_decision_takes_its_value_from_a_streamed_call(sdk, server, ask, run):
    server.says(sdk.events([], CALLS[:1]))
    assert (ask(Status, stream=True), seen(run)) == (Status(order_id=7), [])


@scenario("Failed in a stream")
def test_a_stream_that_fails_is_retried_and_gives_no_value(sdk, server, ask, run):
    server.says(sdk.events(["12"], ending="failed"), sdk.events(["12", "34"]))
    assert ask(int, stream=True, retry=1) == 1234
    assert [action for _, action in seen(run)] == ["retried"]
    assert server.requests[0] == server.requests[1]


@scenario("Rate-limited")
def test_a_rate_limit_is_retried(sdk, server, ask, run):
    server.says(sdk.RATE_LIMITED, sdk.whole("It has shipped."))
    assert sdk.read(ask(retry=1)) == ("It has shipped.", [])
    assert (len(server.requests), [action for _, action in seen(run)]) == (2, ["retried"])


@scenario("Retry-After")
def test_the_wait_is_what_the_server_asks(sdk, server, ask, run, clock):
    header = [("Retry-After", 7)] if getattr(sdk, "SENDS_RETRY_AFTER", True) else []
    busy = sdk.RATE_LIMITED._replace(headers=(*sdk.RATE_LIMITED.headers, *header))
    server.says(busy, sdk.whole("It has shipped."))
    ask(retry=1)
    assert clock.sleeps == [7]


@scenario("Too long")
def test_a_history_that_is_too_long_is_trimmed_and_sent_again(sdk, server, client, question):
    server.says(sdk.whole("", CALLS[:1]))
    reply, history = client(question), []
    for turn in range(12):
        history += [sdk.message("user", f"Question {turn}. " + "word " * 40)]
        history += [item for part in sdk.exchange(reply, ["call00007"]) for item in part]
        history += [sdk.message("assistant", f"Answer {turn}.")]
    history += question
    guard = ag.Guard(window=ag.Window(100_000))
    server.says(sdk.TOO_LONG, sdk.whole("It has shipped."))
    with guard.run():
        answer = guard.decision(lambda messages: client(messages))(history)
    assert sdk.read(answer) == ("It has shipped.", [])
    sdk.validate(server.requests[1])
    first, second = map(json.dumps, server.requests)
    assert len(second) < 0.8 * len(first)
    assert "Where is order 7?" in second
    assert second.count('"order_id') == second.count('"sent"') > 0


@scenario("Re-asked")
@pytest.mark.parametrize("calls", [[], [("call00007", "get_order", {"order_id": "soon"})]], ids=len)
def test_a_second_request_with_feedback_is_valid(sdk, server, ask, run, calls):
    server.says(sdk.whole("" if calls else "No idea.", calls), sdk.whole('{"order_id": 7}'))
    assert ask(Status) == Status(order_id=7)
    sdk.validate(server.requests[1])
    assert ("soon" if calls else "No idea.") in json.dumps(server.requests[1])
    assert [action for _, action in seen(run)] == ["retried"]


@scenario("Schemas")
def test_the_client_takes_a_toolsets_schemas(sdk, server, client, question, guard):
    def get_order(order_id: int, fields: list[str] | None = None) -> str:
        """Look an order up."""

    def get_time() -> str: ...

    tools = guard.toolset([guard.tool(each, effect="read") for each in (get_order, get_time)])
    server.says(sdk.whole("", CALLS))
    client(question, tools=(schemas := tools.schemas(sdk.FORMAT)))
    sdk.validate(server.requests[0])
    assert all(word in str(server.requests[0]) for word in ("order_id", "Look an", "get_time"))
    offered = {name: s for each in schemas for name, s in BUILT_IN.read_tools(each).items()}
    assert (list(offered), offered["get_order"]["required"]) == (
        ["get_order", "get_time"],
        ["order_id"],
    )


def test_a_reply_is_read_alike_as_an_object_and_as_it_was_sent(sdk, server, client, question):
    server.says(sent := sdk.whole("One moment.", CALLS))
    response = client(question)
    dumped = response if isinstance(response, dict) else response.model_dump()
    for each in map(BUILT_IN.read_reply, (response, dumped, sent)):
        calls = [(call.name, as_data(call.arguments)) for call in each.tool_calls]
        assert (each.text, calls) == ("One moment.", [ORDER_7, ORDER_8])
        assert (each.ending, each.tokens[:2]) == ("whole", (10, 5))


def as_data(arguments):
    return json.loads(arguments) if isinstance(arguments, str) else arguments


@pytest.mark.parametrize("text", ["Looking.", ""])
def test_text_and_calls_are_written_into_a_copy_of_a_reply(sdk, server, client, question, text):
    server.says(sdk.whole("Looking. <call>", [("call00007", "get_order", {"order_id": "7"})]))
    response = client(question)
    reply = BUILT_IN.read_reply(response).copy()
    reply.text, reply.tool_calls[0].arguments = text, '{"order_id": 7}'
    reply.tool_calls.append(RequestedCall(*ORDER_8, "call00008"))
    written = revalidated(BUILT_IN.rewritten(response, reply))
    assert sdk.read(written) == (text, [ORDER_7, ORDER_8])
    assert sdk.read(response) == ("Looking. <call>", [("get_order", {"order_id": "7"})])
    calls, results = sdk.exchange(written, ["call00007", "call00008"])
    client([*question, *calls, *results])
    sdk.validate(server.requests[1])


def test_calls_are_written_into_the_end_of_a_stream(sdk, server, client, question):
    server.says(sdk.events(["Looking.", " <call>"]))
    events = list(client(question, stream=True))
    at = next(n for n, each in enumerate(events) if "<call>" in BUILT_IN.read_event(each).text)
    calls = [RequestedCall(name, arguments, id_) for id_, name, arguments in CALLS]
    end = BUILT_IN.with_calls([BUILT_IN.with_text(events[at], ""), *events[at + 1 :]], calls)
    written, streamed = [*events[:at], *map(revalidated, end)], StreamedReply(keep=True)
    assert sdk.read_stream(written) == ("Looking.", [ORDER_7, ORDER_8])
    assert sdk.read_stream(events) == ("Looking. <call>", [])
    for each in written:
        streamed.add(each, BUILT_IN.read_event(each))
    assert (len(streamed.whole().tool_calls), streamed.reply.ending) == (2, "whole")


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_call_in_the_text_reaches_the_caller_as_a_call(sdk, server, client, question, stream):
    guard = ag.Guard(enforce=["decision.*"])
    get_order = guard.tool(lambda order_id: "sent", name="get_order", effect="read")
    pieces = ["<tool_", 'call>{"name": "get_order", "arguments": {"order_id": 7}}', "</tool_call>"]
    server.says(sdk.events(pieces) if stream else sdk.whole("".join(pieces)))
    answer = guard.decision(lambda messages: client(messages, stream=stream))(question)
    text, calls = sdk.read_stream(list(answer)) if stream else sdk.read(answer)
    with guard.run():
        assert (text, calls, get_order(**calls[0][1])) == ("", [ORDER_7], "sent")


def test_ids_and_results_are_written_into_a_history(sdk, server, client, question):
    server.says(sdk.whole("", [("same", *ORDER_7), ("same", *ORDER_8)]))
    said, results = copy.deepcopy(sdk.exchange(client(question), ["same"]))
    ids = ["call00007", "call00008"] if getattr(sdk, "HAS_IDS", True) else [None, None]
    unused = iter(ids)
    for item in said if ids[0] else ():
        provider, message = BUILT_IN.read_message(item)
        provider.write_call_ids(item, [next(unused) for _ in message.calls])
    provider, message = BUILT_IN.read_message(results[0])
    message.results[0].id = ids[0]
    missing = CallResult(ids[1], "It was not run.", is_error=True, name="get_order")
    results = provider.write_results(results, [*message.results, missing])
    provider = BUILT_IN.read_message(question[0])[0]
    added = [provider.text_message(role, role, question[0]) for role in ("assistant", "user")]

    client(history := [*question, *said, *results, *added])
    sdk.validate(server.requests[1])
    assert "same" not in json.dumps(server.requests[1])
    assert "It was not run." in json.dumps(server.requests[1])
    read = [BUILT_IN.read_message(item)[1] for item in history]
    assert [call.id for each in read for call in each.calls] == ids
    assert [result.id for each in read for result in each.results] == ids
    assert [(each.role, each.text) for each in (read[0], *read[-2:])] == [
        ("user", "Where is order 7?"),
        ("assistant", "assistant"),
        ("user", "user"),
    ]


@pytest.mark.parametrize(
    ("fault", "calls", "rule"),
    [
        ("empty_reply", CALLS, "decision.empty"),
        ("truncated_reply", [], "decision.truncated"),
        ("malformed_reply", [], "decision.contract"),
    ],
)
def test_an_injected_fault_spoils_the_reply(sdk, server, ask, guard, fault, calls, rule):
    server.says(sdk.whole('{"order_id": 7}', calls), sdk.whole('{"order_id": 7}'))
    with Trial(Chaos(fault, times=1)), guard.run() as run:
        assert ask(Status) == Status(order_id=7)
    assert seen(run)[-1] == (rule, "retried")


def test_the_table_in_the_manual_says_what_is_impossible(sdk):
    page = Path(__file__).parents[2] / "docs/reference/providers.md"
    lines = page.read_text("utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"]
    headings = next(row for row in rows if row[1] == "Healthy")
    row = next(row for row in rows if row[0] == sdk.TITLE and len(row) == len(headings))
    assert headings[1:] == list(SCENARIOS)
    untested = {column for column, cell in zip(headings[1:], row[1:], strict=True) if cell != "yes"}
    assert untested == impossible_with(sdk)
