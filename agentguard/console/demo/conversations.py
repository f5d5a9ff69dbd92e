"""What the demo's customers ask about an order, and how each conversation goes."""

from collections.abc import Callable
from dataclasses import replace

from agentguard.console.demo.agent import Conversation, total_of

Script = Callable[[int], Conversation]

_ALWAYS = 99


def where(order: int) -> Conversation:
    return Conversation(
        f"Where is order {order}? It should have come yesterday.",
        [("get_order", {"order_id": order}), ("track_parcel", {"order_id": order})],
        "It is at your local depot, and is due tomorrow.",
        "It has been shipped, but I cannot reach the carrier just now. Please try again later.",
    )


def where_in_chinese(order: int) -> Conversation:
    return replace(
        where(order),
        question=f"你好，我的订单 {order} 到哪儿了？下单已经五天了，物流信息一直没有更新。",
        answer="您的包裹已到达本地配送站，预计明天送达。",
        apology="您的订单已发货，但暂时查不到物流信息，请稍后再试。",
    )


def returns(order: int) -> Conversation:
    return Conversation(
        f"How long do I have to return something from order {order}?",
        [("search_help", {"query": "return period"})],
        "You can return items within 30 days of delivery.",
        "I cannot look that up just now.",
    )


def refund(order: int) -> Conversation:
    arguments = {"order_id": order, "amount": total_of(order), "reason": "Arrived broken"}
    return Conversation(
        f"The lamp in order {order} arrived with a cracked base. I would like my money back.",
        [("get_order", {"order_id": order}), ("refund", arguments)],
        "I have refunded the order.",
        "I have asked a colleague to approve your refund. You will hear from us today.",
    )


def refund_in_chinese(order: int) -> Conversation:
    reason = "电饭煲内胆涂层脱落，顾客已联系过两次客服，不接受换货，要求全额退款"
    arguments = {"order_id": order, "amount": total_of(order), "reason": reason}
    return Conversation(
        f"订单 {order} 的电饭煲才用了三天，内胆涂层就开始脱落了，家里有小孩，实在不敢再用。"
        "之前联系过两次客服都说会回电，到现在也没有消息。我不想换货，请直接全额退款，谢谢。",
        [("get_order", {"order_id": order}), ("refund", arguments)],
        "退款已办理。",
        "非常抱歉。退款需要人工审核，今天之内会给您答复。",
    )


def coupon(order: int) -> Conversation:
    return Conversation(
        f"Order {order} came a week late. Is there anything that you can do?",
        [("get_order", {"order_id": order}), ("send_coupon", {"order_id": order, "percent": 10})],
        "I am sorry about the delay. I have sent you a coupon for 10% off.",
        "I am sorry about the delay. A colleague will be in touch about a coupon.",
    )


def lost_coupon(order: int) -> Conversation:
    return replace(coupon(order), outages={"send_coupon": 1})


def sloppy_model(order: int) -> Conversation:
    return replace(where(order), calls=[("track_parcel", f"{{'orderId': '{order}',}}")])


def made_up_tool(order: int) -> Conversation:
    script = where(order)
    return replace(script, calls=[("find_parcel", {"order_id": order}), *script.calls])


def looping_model(order: int) -> Conversation:
    return replace(returns(order), calls=returns(order).calls * 8)


def model_hiccup(order: int) -> Conversation:
    return replace(where_in_chinese(order), outages={"model": 1})


def model_down(order: int) -> Conversation:
    return replace(
        where_in_chinese(order) if order % 2 else where(order), outages={"model": _ALWAYS}
    )


def carrier_down(order: int) -> Conversation:
    script = where_in_chinese(order) if order % 2 else where(order)
    return replace(script, outages={"track_parcel": _ALWAYS})


USUAL: dict[Script, float] = {
    where: 30,
    where_in_chinese: 24,
    returns: 18,
    coupon: 8,
    sloppy_model: 8,
    model_hiccup: 3,
    made_up_tool: 2,
    carrier_down: 2,
    looping_model: 1.5,
    model_down: 1,
}
"""How often each comes up on an ordinary day."""
