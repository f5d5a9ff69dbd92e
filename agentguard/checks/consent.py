"""A check for ``before=``: the user must have agreed to this very call."""

from typing import Any

from agentguard.checks.permissions import call_for
from agentguard.engine.call import Call
from agentguard.engine.check import BuiltIn, Check
from agentguard.engine.verdicts import Fail, UnlessStored
from agentguard.options import names
from agentguard.parsing.consent import identifiers_in, is_named, is_yes, values_in
from agentguard.stores.base import Delete, Expect, Put
from agentguard.text import clip


def confirmed(*arguments: str) -> Check:
    """The user's latest message must be a yes to an answer that named the call's ``arguments``.

    With none given, those are the ids, addresses and numbers among all its arguments. One yes
    admits one call. The user's words come from the input layer, and without them it refuses.
    """
    names("confirmed: arguments", arguments)

    def check(call: Call) -> Any:
        transcript = call_for(call, "confirmed").run.transcript
        values = _identifying(call, arguments)
        naming = f", naming {clip(', '.join(values), 500)}," if values else ""
        ask = f"Tell the user what you are about to do{naming} and wait for their yes."
        if not transcript.user_messages:
            return Fail(f"{call.name} was not run: no message of the user's has been seen. {ask}")
        if (answer := transcript.answered) is None or not is_yes(transcript.user_messages[-1]):
            return Fail(f"{call.name} was not run: the user has not confirmed it. {ask}")
        if not all(is_named(value, answer.text) for value in values):
            return Fail(f"{call.name} was not run: the user agreed to something else. {ask}")
        if call.state.get(confirmed) == answer.id:  # checked again, after a retry or a wait
            return True
        call.state[confirmed], key = answer.id, f"confirmed:{answer.id}"
        until = call.config.clock.time() + call.config.session_ttl
        used = Fail(f"{call.name} was not run: the user's yes was for one call, now made. {ask}")
        return UnlessStored([Expect(key, None), Put(key, "1", until)], used, [Delete(key)])

    return BuiltIn("confirmed", check, arguments=arguments, needs_answers=True)


def _identifying(call: Call, chosen: tuple[str, ...]) -> list[str]:
    if chosen:
        return values_in([call.arguments.get(name) for name in chosen])
    defaults = call.origin.target.arguments.defaults
    given = [v for name, v in call.arguments.items() if name not in defaults or v != defaults[name]]
    return identifiers_in(values_in(given))
