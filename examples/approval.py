"""A refund that waits for a yes from a second terminal. Run it, approve, and run it again."""

import agentguard as ag

STORE = "sqlite:///approval-example.db"

guard = ag.Guard("refunds", store=STORE)


@guard.tool(
    risk=lambda call: "dangerous" if call.arguments["amount"] > 50 else "safe",
    once=["order_id"],
    budget=ag.Budget(cost=1000, per="day", weight=lambda call: call.arguments["amount"]),
)
def refund(order_id: int, amount: float) -> str:
    """Refund an order."""
    print(f"Sending {amount} to the bank.")
    return "refunded"


def main() -> None:
    with guard.run("session-1", principal=ag.Principal("customer-1", tenant="shop")):
        result = guard.toolset([refund]).dispatch("refund", '{"order_id": 4711, "amount": 120}')
    print("The model is told:", result.content)
    if result.approval is not None:
        print("In another terminal, in this folder:")
        print(f"  agentguard approvals list --store {STORE}")
        print(f"  agentguard approvals approve {result.approval.id} --store {STORE}")
        print("Then run this again, and once more to see that it does not refund twice.")


if __name__ == "__main__":
    main()
