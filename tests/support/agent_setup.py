"""What the tests of several adapters put around an agent."""

import json

from pydantic import BaseModel, Field

import agentguard as ag
from agentguard.testing import Say

REFUND = Say(calls=[("refund", {"order_id": 7})])


class Line(BaseModel):
    sku: str
    tags: list[str] = Field(default_factory=list)


class Contact(BaseModel):
    email: str


def told(server):
    return json.dumps(server.requests[-1])


def refund_into(refunds, receipt="refunded"):
    def refund(order_id: int) -> str:
        refunds.append(order_id)
        return receipt

    return refund


def guard_reporting_to(seen):
    return ag.Guard("shop", store="memory", on_violation=lambda v: seen.append((v.rule, v.action)))


class BaseShop:
    """A guard, a refund tool and the latest scripted model. A subclass builds the agents."""

    receipt = "refunded"

    def __init__(self, scripted_model):
        self._scripted_model, self.refunds, self.rules = scripted_model, [], []
        self.refund = refund_into(self.refunds, self.receipt)
        self.guarded()

    def guarded(self, **settings):
        self.guard = ag.Guard(
            "desk", store="memory", on_violation=lambda v: self.rules.append(v.rule), **settings
        )

    def serve(self, script):
        self.server = self._scripted_model(script)
        return self.server.url

    @property
    def told(self):
        return self.server.requests[-1]["messages"][-1]["content"]
