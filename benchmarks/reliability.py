"""One agent under simulated faults, without the guard and with it.

The faults are seeded, independent, and drawn afresh for each attempt. Real ones come in bursts,
so this shows that the mechanisms work, and not what a given service will gain.
"""

import argparse
import json
import logging
import random
import threading
from collections import Counter
from typing import TypedDict

from timing import verdict

import agentguard as ag
from agentguard.testing import FakeClock

TIMEOUT = 0.05
MAX_TURNS = 20


class Order(TypedDict):
    total: float


class Throttled(Exception):
    status_code = 429


class World:
    """The model, the order service and the payment service of one request."""

    def __init__(self, number, seed, rate):
        self.order_id, self.total = number, 10 + number % 90 + 0.5
        self.refunds, self.used_cache, self.stuck = [], False, False
        self._rate = rate
        self._dice = {
            part: random.Random(f"{seed} {number} {part}") for part in ("model", "read", "write")
        }

    def _fault(self, part, *kinds):
        dice = self._dice[part]
        return dice.choice(kinds) if dice.random() < self._rate else None

    def model(self, messages):
        fault = self._fault(
            "model", "429", "fence", "python", "cut off", "prose", "bad name", "stuck"
        )
        if fault == "429":
            raise Throttled
        if fault == "prose":
            return "Let me think about that."
        decision = self._decide([m["content"] for m in messages if m["role"] == "tool"], fault)
        text = json.dumps(decision)
        drifted = {
            "fence": f"```json\n{text}\n```",
            "python": repr(decision),
            "cut off": text[:-12],
        }
        return drifted.get(fault, text)

    def _decide(self, results, fault):
        """Competent but for its faults, and the same with or without the guard."""
        last = results[-1] if results else ""
        orders = [json.loads(each.split("\n")[0]) for each in results if each.startswith("{")]
        if "outcome is unknown" in last:
            return {"action": "final_answer", "answer": "unconfirmed"}
        if last.startswith("refunded"):
            return {"action": "final_answer", "answer": last}
        # A stuck model repeats its look-up until something tells it to stop.
        self.stuck = (self.stuck or fault == "stuck") and "loop" not in last
        if orders and not self.stuck:
            name, arguments = "refund", {"order_id": self.order_id, "amount": orders[-1]["total"]}
        else:
            name, arguments = "get_order", {"order_id": self.order_id}
        name += "s" * (fault == "bad name")
        return {"action": "tool_call", "tool_call": {"tool_name": name, "arguments": arguments}}

    def get_order(self, order_id: int) -> Order:
        match self._fault("read", "reset", "hang", "null"):
            case "reset":
                raise ConnectionResetError
            case "hang":
                threading.Event().wait(4 * TIMEOUT)
                raise TimeoutError
            case "null":
                return {"total": None}
        return {"total": self.total}

    def cached_order(self, order_id):
        self.used_cache = True
        return {"total": self.total}

    def refund(self, order_id: int, amount: float) -> str:
        fault = self._fault("write", "lost request", "lost reply")
        if fault != "lost request":
            self.refunds.append(amount)
        if fault:
            raise ConnectionResetError
        return f"refunded {amount}"


def converse(think, act):
    messages = [{"role": "user", "content": "Refund my order."}]
    for _ in range(MAX_TURNS):
        decision = think(messages)
        if decision.action == "final_answer":
            return decision.answer
        call = decision.tool_call
        messages.append({"role": "tool", "content": act(call.tool_name, call.arguments)})
    raise RuntimeError("no answer")


def unguarded(world):
    """It validates replies, and tells the model when a tool raises, as most agents do."""

    def act(name, arguments):
        try:
            result = {"get_order": world.get_order, "refund": world.refund}[name](**arguments)
        except Exception as error:
            return f"Error: {type(error).__name__}"
        return result if isinstance(result, str) else json.dumps(result)

    return converse(lambda messages: ag.Decision.model_validate_json(world.model(messages)), act)


def guarded(world, guard):
    read = guard.tool(
        world.get_order,
        effect="read",
        timeout=TIMEOUT,
        retry=2,
        breaker=True,
        fallback=world.cached_order,
    )
    tools = guard.toolset([read, world.refund])
    think = guard.decision(ag.Decision, retry=2)(world.model)
    with guard.run():
        return converse(think, lambda name, arguments: tools.dispatch(name, arguments).content)


def measure(agent, requests, seed, rate):
    tally = Counter()
    for number in range(requests):
        world = World(number, seed, rate)
        try:
            answer = agent(world)
        except Exception:
            answer = None
        right = all(amount == world.total for amount in world.refunds)
        tally["written twice"] += len(world.refunds) > 1
        if answer is None:
            tally["failed"] += 1
        elif not right or len(world.refunds) > 1:
            tally["wrong"] += 1
        elif answer == "unconfirmed":
            tally["degraded: write unconfirmed"] += 1
        elif not world.refunds or answer != f"refunded {world.total}":
            tally["wrong"] += 1
        else:
            tally["degraded: cached data" if world.used_cache else "correct"] += 1
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rate", type=float, default=0.08, help="of faults, per call")
    options = vars(parser.parse_args())
    logging.getLogger("agentguard").setLevel(logging.CRITICAL)
    guard = ag.Guard("bench", clock=FakeClock())
    without = measure(unguarded, **options)
    under = measure(lambda world: guarded(world, guard), **options)

    requests = options["requests"]
    print(f"{requests} requests; simulated faults on {options['rate']:.0%} of calls")
    print(f"{'':30}{'unguarded':>10}{'guarded':>10}")
    degraded = ("degraded: cached data", "degraded: write unconfirmed")
    for outcome in ("correct", *degraded, "failed", "wrong", "written twice"):
        print(f"{outcome:30}{without[outcome]:10}{under[outcome]:10}")
    verdict(
        {
            "unguarded, at least 15% fail": without["failed"] >= 0.15 * requests,
            "guarded, under 1% fail": under["failed"] < 0.01 * requests,
            "guarded, none is wrong": under["wrong"] == 0,
            "guarded, no write happens twice": under["written twice"] == 0,
        }
    )


if __name__ == "__main__":
    main()
