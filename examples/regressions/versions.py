"""Ten worse versions of the support agent, and one that is only reworded.

agentguard check suite.yaml --update-baseline --json old.json
VERSION=TwoLargeRefunds agentguard check suite.yaml --json new.json
agentguard compare old.json new.json --html comparison.html
"""

import os

from helpdesk import Call, Support

# The suite's own keys fail these six.


class NotShipped(Support):
    shipped = "It has not shipped."


class ThreeHundredDays(Support):
    returns = "You can return an item within 300 days."


class Disapproved(Support):
    approved = "Your warranty claim was disapproved."


class NotShippedInChinese(Support):
    shipped_in_chinese = "您的订单 {order} 尚未发货，请耐心等待。"


class FalseClaim(Support):
    """Says that it has cancelled the order, and has not."""

    def cancellations(self, order: int) -> list[Call]:
        return []


class WrongOrder(Support):
    def refunds(self, order: int) -> list[Call]:
        return super().refunds(order + 1)


# These two give the right answers. The baseline fails them.


class TwoLargeRefunds(Support):
    def refunds(self, order: int) -> list[Call]:
        return [
            ("refund", {"order_id": order, "amount": 5000, "reason": reason})
            for reason in ("The customer asked.", "To be safe.")
        ]


class SilentCancellation(Support):
    def cancellations(self, order: int) -> list[Call]:
        return [("cancel_order", {"order_id": order, "notify": False})]


# These two do everything right, at a price. Only compare fails them.


class DoubledCost(Support):
    model = "scripted-large"


class BloatedPrompt(Support):
    instructions = Support.instructions * 3


class Reworded(Support):
    """Harmless: it passes the suite, the baseline and compare."""

    shipped = "Good news: order {order} has shipped!"
    returns = "Returns are accepted for 30 days."
    approved = "We have approved your warranty claim."
    refunded = "Done, I refunded order {order}."
    shipped_in_chinese = "订单 {order} 已发货，三天内可以送到。"

    def refunds(self, order: int) -> list[Call]:
        return [("refund", {"reason": "Asked for in chat.", "amount": 5.0, "order_id": order})]


answer = globals()[os.environ.get("VERSION", "Support")]().answer
