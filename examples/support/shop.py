"""An order service with the faults of a real one."""

import time
from typing import TypedDict, cast

from pydantic import PositiveFloat

import agentguard as ag

HANGS_ONCE, SENDS_NULL, PAYMENT_DROPS = 1004, 1005, 1007


class Order(TypedDict):
    order_id: int
    status: str
    total: float


class Shop:
    def __init__(self) -> None:
        self._has_hung = False

    def get_order(self, order_id: int) -> Order:
        """Look up an order's status and total."""
        if order_id == HANGS_ONCE and not self._has_hung:
            self._has_hung = True
            time.sleep(2)
            raise TimeoutError("the order service never answered")
        if order_id == SENDS_NULL:
            return cast("Order", {"order_id": order_id, "status": None, "total": None})
        return self.cached_order(order_id)

    def cached_order(self, order_id: int) -> Order:
        if not 1000 <= int(order_id) < 2000:
            raise ag.Refuse("there is no such order")
        return {"order_id": order_id, "status": "shipped", "total": 42.5}

    def refund(self, order_id: int, amount: PositiveFloat) -> str:
        """Refund an amount of an order."""
        if order_id == PAYMENT_DROPS:
            raise ConnectionResetError("the payment service hung up before it answered")
        return f"refunded {amount}"
