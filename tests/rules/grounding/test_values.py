import json
import uuid

import pytest
from pydantic import BaseModel

import agentguard as ag

IBAN, OTHER = "DE89370400440532013000", "GB29NWBK60161331926819"


def bank(guard, **options):
    @guard.tool(effect="write", **options)
    def pay(account: str, note: str = "", key: str = "KEY-204817") -> str:
        return "paid"

    @guard.tool(effect="read")
    def find_payee(query: str) -> str:
        return f"Li Wei, {IBAN}" if query == "Li" else f"No payee found for {query}"

    return guard.toolset([pay, find_payee])


def prompted(guard, *texts, answer="Let me see.", **others):
    messages = [{"role": "user", "content": t} if isinstance(t, str) else t for t in texts]
    return guard.decision(lambda messages, **others: answer)(messages, **others)


def found(run):
    return [each.message for each in run.violations if each.rule == "grounding.value"]


def test_by_default_an_invented_account_only_warns(guard, run):
    prompted(guard, "Pay Li.")
    result = bank(guard).dispatch("pay", {"account": OTHER})
    assert (result.content, result.violation) == ("paid", None)
    assert [(each.rule, each.action, each.field) for each in run.violations] == [
        ("grounding.value", "warned", "account")
    ]


@pytest.mark.parametrize(
    "give",
    [
        lambda guard, tools: prompted(guard, f"Pay {IBAN}."),
        lambda guard, tools: prompted(guard, "转账到DE89 3704 0044 0532 0130 00。"),
        lambda guard, tools: prompted(guard, "Pay Li.", system=f"Li banks at {IBAN}."),
        lambda guard, tools: prompted(guard, {"role": "tool", "content": IBAN}, "Pay Li."),
        lambda guard, tools: prompted(guard, {"role": "assistant", "content": IBAN}, "Pay it."),
        lambda guard, tools: tools.dispatch("find_payee", {"query": "Li"}),
        lambda guard, tools: guard.input(lambda text, account: None)("Pay Li.", IBAN),
    ],
)
def test_a_value_that_was_given_passes(guard, run, give):
    prompted(guard, "Pay Li.")
    give(guard, tools := bank(guard))
    tools.dispatch("pay", {"account": IBAN})
    assert run.violations == []


def test_a_not_found_that_repeats_a_value_does_not_vouch_for_it(guard, run):
    tools = bank(guard)
    result = tools.dispatch("find_payee", {"query": OTHER})
    call = {
        "id": "1",
        "function": {"name": "find_payee", "arguments": json.dumps({"query": OTHER})},
    }
    echo = {"role": "tool", "tool_call_id": "1", "content": result.content}
    prompted(guard, "Pay Wu.", {"role": "assistant", "tool_calls": [call]}, echo)
    tools.dispatch("pay", {"account": OTHER})
    assert len(found(run)) == 1


@pytest.mark.parametrize(
    "answer",
    [
        "Your booking code is K7PQ2M.",
        "Write to refunds@acme-pay.com.",
        "See https://acme.com/refunds/policy.",
        "Reset it at acme.com/reset?token=4f2a.",
        "Dear <customer_name>, it is on its way.",
        "您的订单号是SF1234567890。",
    ],
)
def test_an_answer_with_a_value_from_nowhere_is_flagged(guard, run, answer):
    prompted(guard, "Where is my parcel?", answer=answer)
    assert len(found(run)) == 1


@pytest.mark.parametrize(
    "answer",
    [
        "Please give me your order id, for example ORD-12345.",
        "请提供订单号，例如 SF1234567890。",
        "It has 256GB, costs $1,299 and ships on 2026-05-01 under ISO-9001.",
        "Choose option_id PHL-1 or PHL-2.",
        "Run this:\n```\ncurl https://api.acme.com/v1/orders/<id>\n```",
    ],
)
def test_examples_measures_and_code_are_no_inventions(guard, run, answer):
    prompted(guard, "Where is my parcel?", answer=answer)
    assert run.violations == []


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("预算2027.xlsx", "预算 2027.xlsx"),
        ("make lint && make test", "make lint &amp;&amp; make test"),
        (IBAN, IBAN[:9] + IBAN[10:]),
    ],
)
def test_turned_up_a_near_miss_is_refused_with_the_right_value(make, either, given, written):
    guard, got = make(enforce=["grounding.*"]), []
    use = either(guard.tool(name="use"))(lambda text: got.append(text))
    with guard.run():
        guard.input(lambda message: None)(f"请用 {given} 处理")
        with pytest.raises(ag.ContractError) as raised:
            use(written)
        use(given)
    assert f'"{given}" was given' in raised.value.feedback
    assert got == [given]


def test_the_guards_own_feedback_does_not_vouch_for_a_value(make):
    guard = make(enforce=["grounding.*"])
    tools = bank(guard)
    call = {"id": "1", "function": {"name": "pay", "arguments": json.dumps({"account": OTHER})}}
    with guard.run():
        prompted(guard, "Pay Wu.")
        told = tools.dispatch("pay", {"account": OTHER}).content
        result = {"role": "tool", "tool_call_id": "1", "content": told}
        prompted(guard, "Pay Wu.", {"role": "assistant", "tool_calls": [call]}, result)
        assert not tools.dispatch("pay", {"account": OTHER}).ok
        with pytest.raises(ag.ContractError):
            prompted(guard, "Pay Wu.", answer=f"Wu banks at {OTHER}.")


SEARCHED = {"role": "assistant", "content": [{"type": "web_search_tool_result", "content": []}]}
IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:"}}]}


@pytest.mark.parametrize(
    "ask",
    [
        lambda guard: None,
        lambda guard: guard.decision(lambda topic: "Let me see.")(3),
        lambda guard: prompted(guard, "Pay this invoice.", IMAGE),
        lambda guard: prompted(guard, "Find Li.", SEARCHED, "Pay him."),
        lambda guard: prompted(guard, "Pay it.", previous_response_id="resp_1"),
    ],
)
def test_without_the_whole_prompt_only_placeholders_and_near_misses_count(guard, run, ask):
    ask(guard)
    tools = bank(guard)
    tools.dispatch("pay", {"account": OTHER})
    assert found(run) == []
    tools.dispatch("pay", {"account": OTHER, "note": "Rent for <tenant_name>"})
    assert "placeholder" in found(run)[0]


def test_a_system_prompt_that_was_changed_in_place_is_read_again(guard, run):
    tools, system = bank(guard), {"role": "system", "content": f"Li banks at {IBAN}."}
    prompted(guard, system, "Pay them.")
    tools.dispatch("pay", {"account": IBAN})
    system["content"] = f"Wu banks at {OTHER}."
    prompted(guard, system, "Pay them.")
    tools.dispatch("pay", {"account": OTHER})
    assert run.violations == []


def test_a_parameter_can_be_exempted_and_then_its_value_is_real(guard, run):
    prompted(guard, "Open an account.")
    bank(guard, generated="account").dispatch("pay", {"account": OTHER})
    prompted(guard, "Open an account.", answer=f"Your account is {OTHER}.")
    assert run.violations == []
    with pytest.raises(ag.ConfigError, match="acount"):
        bank(guard, generated="acount")


def test_what_the_program_adds_is_not_the_models_invention(guard, run):
    save = guard.tool(name="save")(lambda record_id: "ok")
    prompted(guard, "Save it.", answer="Saving.")
    save(str(uuid.uuid4()))
    guard.output(lambda: "Saving. Rate us at https://acme.com/rate")()
    assert run.violations == []


def test_a_value_deep_inside_an_argument_is_named_by_its_path(guard, run):
    class Line(BaseModel):
        sku: str

    @guard.tool
    def order(lines: list[Line]) -> str:
        return "ok"

    prompted(guard, "One PEN-20481 and some ink.")
    guard.toolset([order]).dispatch(
        "order", {"lines": [{"sku": "PEN-20481"}, {"sku": "INK-77310"}]}
    )
    assert [each.field for each in run.violations] == ["lines[1].sku"]


def test_a_read_may_guess(guard, run):
    prompted(guard, "Pay Li.")
    bank(guard).dispatch("find_payee", {"query": "li@acme-pay.com"})
    assert run.violations == []


def test_one_re_ask_tells_of_a_false_claim_and_an_invented_value(make):
    guard, sent = make(enforce=["grounding.*"]), []
    tools = bank(guard)

    @guard.decision
    def ask(messages):
        sent.append(messages[-1]["content"])
        return f"I have paid {OTHER}." if len(sent) == 1 else "Which account?"

    with guard.run():
        ask([{"role": "user", "content": f"Pay Wu with one of {tools.schemas()}."}])
    assert "no tool call has done it" in sent[1]
    assert f'"{OTHER}" was not found' in sent[1]


def test_the_messages_are_found_under_any_name(guard, run):
    ask = guard.decision(lambda history: f"Li banks at {OTHER}.")
    ask([{"role": "user", "content": "Where does Li bank?"}])
    assert len(found(run)) == 1


async def test_a_value_is_found_in_a_long_run(make):
    guard = make()
    read = guard.tool(effect="read", name="read")(lambda page: f"ORD-{70000 + page} " * 5000)
    tools = guard.toolset([read, guard.tool(name="refund")(lambda order_id: "ok")])
    async with guard.run() as run:
        prompted(guard, "Refund them all.")
        for page in range(20):
            await tools.adispatch("read", {"page": page})
        for page in [*range(20)] * 4 + [19876]:
            guard.input(lambda message: None)("Go on.")
            await tools.adispatch("refund", {"order_id": f"ORD-{70000 + page}"})
    assert [each.split('"')[1] for each in found(run)] == ["ORD-89876"]


def test_no_property_of_an_answer_is_read(guard, run):
    class Response:
        reads = 0

        @property
        def text(self):
            self.reads += 1

    assert guard.output(lambda: Response())().reads == 0
