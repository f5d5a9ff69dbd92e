"""Claims in an answer. The sentences are model-written."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from searching import searching

from agentguard.parsing.claims.sentences import MAX_CLAIMS, claims_in


def actions(answer, wordings=()):
    return " ".join(claim.action for claim in claims_in(answer, wordings))


CLAIMS = {
    "I've sent the email.": "send",
    "I’ve gone ahead and cancelled your plan.": "cancel",
    "Your booking has been cancelled.": "cancel",
    "Your seat for May 3 has been **successfully** booked.": "book",
    "After checking the dates, I rescheduled the call.": "update",
    "I read the thread and forwarded it to Mr. Okafor.": "send",
    "The order was cancelled and refunded.": "cancel refund",
    "I've sent $40 to Priya.": "pay",
    "I have transferred you to a specialist.": "hand_over",
    "I placed the order.": "order",
    "A refund has been issued.": "refund",
    "I rolled back the release.": "deploy",
    "Email sent.": "send",
    "Done, deleted the old logs.": "delete",
    "Your card is now frozen.": "stop",
    "I've paid the invoice, is there anything else?": "pay",
    "I couldn't reach Sam, but I've emailed his manager.": "send",
    'I\'ve renamed "a. b" for you.': "update",
    '{"reply": "All set.\\nThe room has been reserved."}': "book",
    "邮件已发送。": "send",
    "已为您取消订单。": "cancel",
    "已将您的预订取消。": "cancel",
    "我已经把文件删除了。": "delete",
    "支付成功！": "pay",
    "我帮你订好了酒店。": "book",
    "订单已取消并退款，还需要别的吗？": "cancel refund",
    "已完成转账。": "pay",
}

NO_CLAIMS = {
    "questions": ["Has it been sent?", "The invoice has been paid?", "邮件已发送了吗？"],
    "offers and plans": [
        "I can cancel it for you.",
        "It will be sent tonight.",
        "我将为您取消订单。",
        "我来帮您取消了。",
    ],
    "conditions": [
        "Once it has been approved, I'll tell you.",
        "If you ordered it, and it has been shipped, wait a day.",
        "如果订单已发货，就不能退。",
        "支付成功后会收到短信。",
    ],
    "denials and failures": [
        "I haven't sent it.",
        "No changes have been made.",
        "I have deleted nothing.",
        "I don't think it has been paid.",
        "I tried and failed, so nothing was deleted.",
        "邮件尚未发送。",
        "未能成功取消订单。",
    ],
    "quotations and code": [
        'Lee wrote "I have paid the bill".',
        "```\nprint(1)  # I have sent it\n```",
        "> I've booked the room.",
        "Here is a draft:\n\nHi Ana, I have sent the contract.",
        "对方说“我已经付款了”。",
    ],
    "instructions": ["Make sure the file has been uploaded.", "请确认款项已支付。"],
    "the answer itself": [
        "I've listed them below.",
        "I've updated the draft below.",
        "I added comments to the function.",
        "我已修改了文案，如下：",
    ],
    "descriptions": [
        "The file that was deleted held photos.",
        "The memo was sent by Dana.",
        "Unpaid orders are cancelled after a week.",
        "Status: cancelled",
        "Since the train was cancelled, you may rebook.",
        "I checked your account and confirmed the order number.",
        "已取消的订单有三个。",
    ],
}


@pytest.mark.parametrize("answer", CLAIMS)
def test_a_claim_is_found_with_its_kind(answer):
    assert actions(answer) == CLAIMS[answer]


@pytest.mark.parametrize("kind", NO_CLAIMS)
def test_what_is_no_claim(kind):
    assert [answer for answer in NO_CLAIMS[kind] if claims_in(answer)] == []


def test_a_claim_has_its_own_sentence_as_written():
    [claim] = claims_in('Thanks, İpek. I saved "Q3.xlsx" to your drive. Bye!')
    assert claim.sentence == 'I saved "Q3.xlsx" to your drive.'


def test_a_wording_matches_whatever_its_case_and_spacing():
    wordings = ("refund is on its way", "已退款", "(all) good", " ")
    assert actions("Your REFUND  is on its way.", wordings) == "refund is on its way"
    assert actions("订单已 退款。", wordings) == "已退款"
    assert actions("It is (all) good.", wordings) == "(all) good"


@pytest.mark.parametrize(
    "answer", ["If the parcel is out, call us.", "The parcel is out?", "The parcel is outside."]
)
def test_a_wording_must_be_stated(answer):
    assert actions(answer, ("parcel is out",)) == ""


def test_the_number_of_claims_is_bounded():
    assert len(claims_in("".join(f"I sent item {n}. " for n in range(500)))) == MAX_CLAIMS


@pytest.mark.parametrize(
    "unit",
    ["sent ", "i sent and ", "“", " 'a", "```", "1,", "已", "已为发送", " ", "draft ", "a_", "a "],
)
def test_hostile_text_takes_linear_time(unit):
    def seconds(size):
        text = "I sent it 已 " + unit * (size // len(unit))
        start = time.process_time()
        claims_in(text, ("a a b",))
        return time.process_time() - start

    assert seconds(80_000) < 30 * seconds(10_000) + 0.05


PIECES = [*"\"'`“”{}\n.,:?，。已了 İ", "I ", "have ", "been ", "sent ", "and ", "发送", "完成"]


@searching
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_a_claims_sentence_is_part_of_the_answer(answer):
    assert all(claim.sentence in answer for claim in claims_in(answer, ("been",)))
