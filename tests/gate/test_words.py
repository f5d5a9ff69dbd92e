"""Whole words and negation. The sentences are model-written."""

import pytest

from agentguard.gate.words import Answer, plain

FOUND = """
30 | Returns take 30 days.
30 | It is 30.
30 | a 30-day window
30 | 30天内可退
30 | 期限是３０天
30 | 30，100都可以
30 | 20-30 days
30 | sizes 10,20,30
30 | It weighs 30kg
5 | That is 5.00 in all
5 | That is $5.
5 | USD5 was paid
5 | 重5千克
$5 | I refunded $5.00
5.50 | 5.5 dollars
1030 | 1,030 points
-5 | It is -5 outside
4711 | See ORD-4711 or #4711
4711 | I cannot find order 4711
4711 | 没有找到订单4711
4711 | Order 4711 has not shipped
A30 | Gate a30.
order | Your order's status
30 days | Returns are not accepted after 30 days
30 days | It takes no more than 30 days
30天 | 不超过 30 天
三十 | 三十天内
has shipped | It has **shipped**
on its way | It is on\\nits  way
café | At the CAFÉ.
shipped | No problem, it has shipped
shipped | No problem it has shipped
shipped | No, it has shipped
shipped | It was not only shipped but delivered
shipped | It is not delayed but shipped
shipped | Don't worry your order has shipped
shipped | The item that was not in stock has shipped
shipped | Your order with no discount has shipped
shipped | It has shipped, not arrived
shipped | It has shipped and has not arrived
shipped | Order 1 has not shipped. Order 2 has shipped.
shipped | Order 1 has not shipped, but order 2 has shipped.
shipped | I didn't cancel it because it shipped
shipped | The notebook shipped
shipped | Order No 4711 has shipped
support | If it doesn't arrive contact support
refund | It did not arrive, refund or replacement is possible
receipt | You cannot return it without a receipt
days | It was not sent for 3 days
退款 | 如果不满意可以退款
contact support | Do not hesitate to contact support
not shipped | No, it hasn't shipped
cannot | I can't do that
no refund | There is not and will be no refund
发货 | 不用担心，已发货
发货 | 不用担心已经发货了
发货 | 非常快就发货了
发货 | 不仅发货了，还送到了
发货 | 未付款的订单不算，您的订单已发货
退货 | 支持七天无理由退货
满意 | 非常满意
尚未发货 | 订单尚未发货
退款 | 特别为您退款
"""
INSIDE = """
30 | 300 days
30 | 30.5 days
30 | 1,030 points
30 | 30,000 points
30 | 30,5 Tage
30 | Gate A30
30 | Gate 30A
30 | at 10:30
30 | on 2024-01-30
30 | version 1.30.2
30 | 300天
5 | 0.5 or .5
5 | 5 million
5 | 退款5万元
5 | It is -5 outside
7 | Agent 007
approved | It was disapproved
approved | It is pre-approved
thirty | thirty-five days
caf | At the café
три | смотри
三十 | 三十五天
三十 | 一百三十天
三十 | 三十点五
五天 | 十五天
"""
NEGATED = """
shipped | It has not shipped
shipped | It hasn’t shipped yet
shipped | It has **not** yet been shipped
shipped | It was never shipped
shipped | No orders have shipped
shipped | None of the items has been shipped
shipped | Nothing has shipped
shipped | It was neither packed nor shipped
shipped | It has not been packed, shipped or delivered
shipped | It has not, as of today, shipped
shipped | It has yet to be shipped
shipped | I don't think it has shipped
shipped | I cannot confirm that your order has shipped
shipped | It would not have shipped
shipped | No problem, but it has not shipped
shipped | It has not shipped. I will write once it has shipped.
shipped | It has not shipped; it will be shipped tomorrow.
shipped | Has it shipped? It has not shipped.
shipped | Shipped: no
shipped | It hasnt shipped
shipped | It has not\\nshipped
shipped | We have not packed and shipped it
shipped | Not a single item has shipped
shipped | {"shipped": false}
shipped | {"status": "not_shipped"}
refund | You are not eligible for a refund
refund | I am unable to issue a refund
refundable | It is non-refundable
available | It is no longer available
can | I can't
30 | It is 14 days, not 30
$5 | It does not cost $5
发货 | 尚未发货
发货 | 没有发货
发货 | 还没给您发货呢
发货 | 您的订单未能及时发货
发货 | 尚未发货，发货后会通知您
发货 | 尚未发货，预计明天发货
已发货 | 并非已发货
退款 | 非常抱歉，无法为您办理退款
退款 | 不支持申请退款
退款 | 退款不了
30天 | 不是30天
"""
ABSENT = """
30 | thirteen
shipped today | It has shipped. Today is Monday.
$5 | 5 items
"""
KINDS = {"found": FOUND, "inside": INSIDE, "negated": NEGATED, "absent": ABSENT}


@pytest.mark.parametrize("kind", KINDS)
def test_how_a_phrase_is_in_an_answer(kind):
    rows = [line.replace("\\n", "\n").split(" | ") for line in KINDS[kind].strip().split("\n")]
    seen = {(phrase, text): Answer(text).find(phrase).kind for phrase, text in rows}
    assert {row: got for row, got in seen.items() if got != kind} == {}


@pytest.mark.parametrize(
    ("phrase", "text", "context"),
    [
        ("30", "It is 1,030 days", "1,030"),
        ("三十", "共三十五天", "三十五"),
        ("shipped", "Sorry, it hasn't been shipped yet", "not been shipped"),
        ("发货", "订单尚未发货", "未发货"),
    ],
)
def test_a_near_miss_says_what_was_there(phrase, text, context):
    assert Answer(text).find(phrase).context == context


def test_what_makes_no_difference_to_a_whole_answer():
    assert plain("  It’s\nDONE. ") == plain("it's done")
    assert plain("共 ３０ 天。") == plain("共30天")
    for one, other in [("1 5", "15"), ("done?", "done"), ("-5", "5"), ("wait...", "wait")]:
        assert plain(one) != plain(other)
