"""An airline's policy, as checks over the session's history.

The model is told these rules in its prompt, and still breaks them. The tools are known here by name
alone, so the same guard serves a live agent and a replay of recorded ones:

    agentguard replay runs.jsonl --guard airline:guard --checks

The rules are those of the airline in τ-bench (Yao et al., 2024).
"""

import logging
from collections import Counter
from datetime import datetime, timedelta
from typing import Any

import agentguard as ag

NOW = datetime(2024, 5, 15, 15)  # when τ-bench is set; a live agent would ask its clock
MOST_PAYMENTS = {"certificate": 1, "credit_card": 1, "gift_card": 3}
CABINS, TIERS = ("basic_economy", "economy", "business"), ("regular", "silver", "gold")

Record = dict[str, Any]


def reservation_of(call: ag.Call) -> Record | None:
    """As it stands now: each tool that makes or changes a reservation returns it."""
    history, wanted = call.run.history, call.arguments["reservation_id"]
    calls = [*history.calls("book_reservation"), *history.calls(reservation_id=wanted)]
    bookings = (each.result for each in reversed(calls) if each.ok)
    return next((each for each in bookings if each["reservation_id"] == wanted), None)


def profile_of(call: ag.Call) -> Record | None:
    lookup = call.run.history.last("get_user_details", user_id=call.arguments["user_id"])
    return lookup.result if lookup is not None and lookup.ok else None


def cancellable(call: ag.Call) -> bool | str:
    if (booking := reservation_of(call)) is None:
        return "look the reservation up first"
    if any(flight["date"] < NOW.date().isoformat() for flight in booking["flights"]):
        return "part of the trip has been flown, so hand it over to a person"
    is_recent = NOW - datetime.fromisoformat(booking["created_at"]) <= timedelta(hours=24)
    is_covered = booking["cabin"] == "business" or booking["insurance"] == "yes"
    return is_recent or is_covered or "it is over a day old, uninsured and not in business class"


def flights_may_change(call: ag.Call) -> bool | str:
    if (booking := reservation_of(call)) is None:
        return "look the reservation up first"
    if call.arguments["payment_id"].startswith("certificate"):
        return "a change is paid for by credit card or gift card"
    old, new = (
        {(each["flight_number"], each["date"]) for each in flights}
        for flights in (booking["flights"], call.arguments["flights"])
    )
    return old == new or booking["cabin"] != "basic_economy" or "basic economy flights are fixed"


def bags_are_only_added(call: ag.Call) -> bool | str:
    if (booking := reservation_of(call)) is None:
        return "look the reservation up first"
    return call.arguments["total_baggages"] >= booking["total_baggages"] or "bags cannot be removed"


def same_number_of_passengers(call: ag.Call) -> bool | str:
    if (booking := reservation_of(call)) is None:
        return "look the reservation up first"
    is_same = len(call.arguments["passengers"]) == len(booking["passengers"])
    return is_same or "the number of passengers cannot change"


def bookable(call: ag.Call) -> bool | str:
    asked = call.arguments
    if (profile := profile_of(call)) is None:
        return "look the user up first"
    if len(asked["passengers"]) > 5:
        return "a reservation has at most five passengers"
    payments = [profile["payment_methods"].get(p["payment_id"]) for p in asked["payment_methods"]]
    if None in payments:
        return "each payment method must be in the user's profile"
    for source, count in Counter(each["source"] for each in payments).items():
        if count > MOST_PAYMENTS[source]:
            return f"a reservation takes at most {MOST_PAYMENTS[source]} of: {source}"
    free_each = min(3, CABINS.index(asked["cabin"]) + TIERS.index(profile["membership"]))
    to_pay_for = max(0, asked["total_baggages"] - free_each * len(asked["passengers"]))
    return asked["nonfree_baggages"] == to_pay_for or f"{to_pay_for} of the bags must be paid for"


def compensation_is_due(call: ag.Call) -> bool | str:
    lookups = call.run.history.calls("get_reservation_details")
    bookings, profile = [each.result for each in lookups if each.ok], profile_of(call)
    if profile is None or not bookings:
        return "look the user and the reservation up first"
    amounts = {
        rate * len(each["passengers"])
        for each in bookings
        for rate in (50, 100)
        if profile["membership"] != "regular"
        or each["insurance"] == "yes"
        or each["cabin"] == "business"
    }
    return call.arguments["amount"] in amounts or "this user is not owed that amount"


guard = ag.Guard("airline", store="memory")
guard.tool_policy("*", remember=True)
guard.tool_policy("get_*", effect="read")
for name in ("search_*", "list_*", "calculate", "think"):
    guard.tool_policy(name, effect="read", remember=False)
guard.tool_policy("cancel_reservation", before=cancellable)
guard.tool_policy("update_reservation_flights", before=flights_may_change)
guard.tool_policy("update_reservation_baggages", before=bags_are_only_added)
guard.tool_policy("update_reservation_passengers", before=same_number_of_passengers)
guard.tool_policy("book_reservation", before=bookable)
guard.tool_policy("send_certificate", before=compensation_is_due)


def main() -> None:
    logging.getLogger("agentguard").setLevel(logging.CRITICAL)  # the lines below show the same

    def get_reservation_details(reservation_id: str) -> Record:
        return {
            "reservation_id": reservation_id,
            "cabin": "economy",
            "insurance": "yes" if reservation_id == "K7PQ2M" else "no",
            "created_at": "2024-05-02T09:30:00",
            "flights": [{"flight_number": "XY101", "date": "2024-05-28"}],
        }

    def cancel_reservation(reservation_id: str) -> Record:
        return get_reservation_details(reservation_id) | {"status": "cancelled"}

    tools = guard.toolset([get_reservation_details, cancel_reservation])
    for reservation in ("B4TR9X", "K7PQ2M"):
        arguments = {"reservation_id": reservation}
        with guard.run(f"session-{reservation}"):
            print(reservation, tools.dispatch("cancel_reservation", arguments).content)
            tools.dispatch("get_reservation_details", arguments)
        with guard.run(f"session-{reservation}"):  # the next turn
            result = tools.dispatch("cancel_reservation", arguments)
            print(reservation, result.value["status"] if result.ok else result.content)


if __name__ == "__main__":
    main()
