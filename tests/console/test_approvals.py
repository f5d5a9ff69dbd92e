import threading
from concurrent.futures import ThreadPoolExecutor

import pytest


def test_a_request_shows_why_it_waits_its_arguments_and_what_led_to_it(lead, shop):
    assert "Nothing waits" in lead.open("/approvals").text
    shop.wants_refund({"items": ["台灯"]}, question="台灯碎了，请退款")
    page = lead.open("/approvals")
    for fact in (
        "marked as dangerous",
        "order_id 7",
        '"台灯"',
        "user-1 of north",
        "台灯碎了，请退款",
    ):
        assert fact in page.text
    assert "get_order Done shipped" in page.text
    assert f"/runs/{shop.last.trace_id}" in page.links


def test_a_yes_that_covers_more_calls_says_so(lead, shop):
    shop.guard.tool_policy("refund", approve_for=3)
    shop.wants_refund()
    assert "also covers 2 more calls" in lead.open("/approvals").text


def test_without_a_guarded_input_the_users_words_come_from_the_prompt(lead, shop):
    think = shop.guard.decision(lambda messages: "Let me see.")
    with shop.guard.run("s2"):
        think([{"role": "user", "content": "money back"}, {"role": "assistant", "content": "Hm"}])
        shop.tools.dispatch("refund", {"order_id": 1})
        think([{"role": "user", "content": "said afterwards"}])
    shop.guard.flush()
    assert "The user wrote: money back" in lead.open("/approvals").text


def test_an_approved_call_is_listed_until_it_has_run_once(lead, shop):
    shop.wants_refund()
    page = lead.press("/approvals", "/approve", reason="照片可见裂痕")
    assert page.response.history[0].status_code == 303
    assert "Approved, and not yet run" in page.text
    assert shop.events() == [("approved", "lead", "照片可见裂痕")]
    shop.tools.run_approved()
    text = lead.open("/approvals").text
    assert (shop.refunds, "not yet run" in text) == ([7], False)
    assert "lead approved a call of refund" in text


@pytest.mark.parametrize("presses", [["/deny"], ["/approve", "/deny"]], ids=["deny", "withdraw"])
def test_a_denied_call_does_not_run(lead, shop, presses):
    shop.wants_refund()
    for action in presses:
        lead.press("/approvals", action)
    assert shop.tools.run_approved() == []
    assert shop.wants_refund().violation.rule == "approval.denied"


def test_of_people_who_approve_at_once_one_does_and_the_rest_are_told_who(lead, shop):
    request = shop.wants_refund().approval
    form, together = lead.open("/approvals").form("/approve"), threading.Barrier(4)

    def approve(name):
        together.wait()
        return lead.colleague(name).send("/approve", form).text

    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(approve, ["one", "two", "three", "four"]))
    ((_, winner, _),) = shop.events()
    assert sum("You approved" in text for text in texts) == 1
    assert sum(f"was already approved by {winner}." in text for text in texts) == 3
    assert not any(request.id in text for text in texts)


def test_an_old_form_cannot_approve_the_call_again(lead, shop):
    shop.wants_refund()
    form = lead.open("/approvals").form("/approve")
    lead.send("/approve", form)
    assert shop.wants_refund().ok
    assert shop.wants_refund().approval is not None
    assert "Nothing was changed" in lead.send("/approve", form).text
    assert (shop.refunds, len(shop.guard.pending_approvals())) == ([7], 1)


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ({"by": " "}, "Give your name"),
        ({"by": "lead\u202e"}, "all visible"),
        ({"reason": "x" * 501}, "at most 500"),
        ({"id": "%ff"}, "incomplete"),
        ({"id": "made-up"}, "no approval request like that"),
    ],
)
def test_a_form_that_is_wrong_says_why_and_does_nothing(lead, shop, typed, says):
    shop.wants_refund()
    assert says in lead.press("/approvals", "/approve", **typed).text
    assert shop.events() == []


def test_a_name_is_asked_for_once(lead, shop):
    def asks(page):
        return any(attributes.get("name") == "by" for _, attributes in page.tags)

    shop.wants_refund(order_id=1), shop.wants_refund(order_id=2)
    assert asks(lead.open("/approvals"))
    assert not asks(lead.press("/approvals", "/approve", by="主管"))
    lead.press("/approvals", "/deny", by="")
    assert [by for _, by, _ in shop.events()] == ["主管", "主管"]


@pytest.mark.parametrize("hidden", ["\u202e", "\u200b", "\u200d", "\xa0", "\x85", "\U000e0041"])
def test_an_invisible_character_in_an_argument_is_shown(lead, shop, hidden):
    shop.wants_refund({f"to{hidden}": f"DE89{hidden}3704"})
    page = lead.open("/approvals")
    assert hidden not in page.response.text
    assert "invisible characters" in page.text
    assert f"U+{ord(hidden):04X}3704" in page.text


def test_long_arguments_must_be_opened_before_they_can_be_approved(lead, shop):
    shop.wants_refund("很" * 5_000 + "and one more thing")
    listed = lead.open("/approvals")
    assert "/approve" not in listed.actions
    whole = lead.open(address := listed.links_to("/approvals/")[0])
    assert "and one more thing" in whole.text
    assert lead.send("/approve", whole.form("/approve")).response.url.path == "/approvals"
    assert lead.open(address).status == 404


@pytest.mark.parametrize(
    "note", ["<" * 300_000, "\u202e" * 300_000, [0] * 100_000], ids=["text", "hidden", "list"]
)
def test_huge_arguments_make_a_bounded_page_and_a_whole_download(lead, shop, note):
    shop.wants_refund(note)
    listed = lead.open("/approvals")
    whole = lead.open(listed.links_to("/approvals/")[0])
    assert (len(listed.response.text) < 25_000, len(whole.response.text) < 10**6) == (True, True)
    download = lead.client.get(whole.links_to("/approvals/")[0])
    assert download.json() == {"order_id": 7, "note": note}


def test_every_request_is_on_some_page(lead, shop):
    with shop.guard.run("s"):
        ids = {shop.tools.dispatch("refund", {"order_id": n}).approval.id for n in range(12)}
    first = lead.open("/approvals")
    pages = first, lead.open(first.links_to("/approvals?page=2")[0])
    assert {form["id"] for page in pages for to, form in page.forms if to == "/approve"} == ids
    assert "11 to 12 of 12" in lead.open("/approvals?page=99").text


@pytest.mark.parametrize(
    ("happened", "rule"), [("1", "once.repeat"), ("0", "tool.outcome_unknown")]
)
def test_an_unknown_write_is_resolved_once(lead, shop, happened, rule):
    shop.ask(coupon := ("send_coupon", {"order_id": -1}))
    form = lead.open("/approvals").form("/resolve", happened=happened)
    assert "/resolve" in lead.open(f"/approvals/{form['id']}").actions
    assert "You recorded" in lead.send("/resolve", form, reason="checked").text
    assert "changed: lead has already said" in lead.colleague("late").send("/resolve", form).text
    shop.ask(coupon)
    assert rule in [violation.rule for violation in shop.last.violations]
    assert shop.events() == [("resolved", "lead", "checked")]
