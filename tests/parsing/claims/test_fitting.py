"""Whether tool calls bear a claim out. The sentences are model-written."""

import pytest

from agentguard.parsing.claims.fitting import Tool, is_backed
from agentguard.parsing.claims.sentences import claims_in


def backed(answer, *succeeded, unused=(), shown=()):
    used = [Tool(each) if isinstance(each, str) else each for each in succeeded]
    known = used + [Tool(each) if isinstance(each, str) else each for each in unused]
    [claim] = claims_in(answer, tuple(w for tool in known for w in tool.wordings))
    return is_backed(claim, succeeded=used, known=known, shown=lambda: shown)


@pytest.mark.parametrize(
    ("answer", "tool"),
    [
        ("I've sent the email.", "send_email"),
        ("I've sent the email.", "gmail.messages.send"),
        ("I've sent the email.", "发送邮件"),
        ("I've sent the email.", Tool("fs_youjian", "给指定的人发送邮件")),
        ("邮件已发送。", "sendEmail"),
        ("I've cancelled it.", "order_cancel"),
        ("I've cancelled it.", "set_order_status"),
        ("I've booked the room.", "create_reservation"),
        ("I've refunded you.", "cancel_order"),
        ("I've sent her the rest.", "make_payment"),
        ("I've closed the ticket.", "update_ticket"),
        ("A receipt has been sent to you.", "book_table"),
    ],
)
def test_a_fitting_write_backs_a_claim(answer, tool):
    assert backed(answer, tool)
    assert not backed(answer, unused=[tool])


@pytest.mark.parametrize(
    ("answer", "tool"),
    [
        ("I've sent the email.", "delete_file"),
        ("I've sent the email.", "send_money"),
        ("I've sent the email.", Tool("create_draft", "Saves a draft. Does not send it.")),
        ("I've sent the email.", Tool("send_email", is_read=True)),
        ("I've booked the room.", Tool("cancel_booking", "Cancel a booking.")),
        ("I've cancelled the order.", "update_address"),
        ("I've paid the bill.", "transfer_to_human"),
        ("已为您预订酒店。", "取消预订"),
    ],
)
def test_a_write_of_another_kind_does_not(answer, tool):
    assert not backed(answer, tool)


@pytest.mark.parametrize(
    "tool", ["bash", "run_sql", "http_request", "send_http_request", "billing_agent", "frobnicate"]
)
def test_a_tool_that_may_do_anything_backs_anything(tool):
    assert backed("I've refunded you.", tool)


def test_a_claim_about_what_an_unused_tool_is_named_for_is_not_backed():
    assert not backed("I created the event.", "create_file", unused=["create_event"])
    assert backed("I created the event notes file.", "create_file", unused=["create_event"])
    assert not backed("I changed your phone.", "set_user_email", unused=["set_user_phone"])
    assert backed("I changed your phone.", "set_user_info", unused=["set_user_phone"])


def test_an_edit_that_no_tool_could_make_is_about_the_answer():
    assert backed("I removed the duplicates.", unused=["send_email"])
    assert not backed("I removed the duplicates.", unused=["delete_rows"])
    assert not backed("I removed your account.", unused=["send_email"])


def test_a_read_backs_a_report_but_not_a_claim_in_the_first_person():
    shown = ['{"status": "Cancelled"}']
    assert backed("Your order has been cancelled.", shown=shown)
    assert backed("您的订单已取消。", shown=shown)
    assert not backed("I have cancelled it.", shown=shown)
    assert not backed("已为您取消订单。", shown=shown)


@pytest.mark.parametrize("text", ["pending", "not yet shipped", '{"shipped": false}', "未发货"])
def test_a_read_that_shows_otherwise_does_not(text):
    assert not backed("Your order has been shipped.", shown=[text])


def test_a_wording_is_backed_by_its_tool():
    tool = Tool("op_7", wordings=("money is on its way",))
    assert backed("The money is on its way.", tool)
    assert not backed("The money is on its way.", "delete_file", unused=[tool])


def test_results_are_not_read_when_a_write_fits():
    [claim] = claims_in("It has been sent.")
    assert is_backed(claim, succeeded=[Tool("send")], known=[], shown=pytest.fail)
