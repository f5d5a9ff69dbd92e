"""Stopping a model that writes the same thing over and over."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.errors import ContractError, LoopError
from agentguard.rules.contracts.opt_in import note, usable_reply
from agentguard.rules.loops.calls import Loops

RULE = "decision.repetition"

STRETCH = 4096
"""How many characters must be nothing but repeats."""
LONGEST_UNIT = 1024

_EVERY = 512


class Repetition:
    """Looks at fixed positions in the text, so that the chunking makes no difference."""

    def __init__(self) -> None:
        self._recent = ""
        self._unseen = 0
        self._found = False

    def feed(self, text: str) -> bool:
        """Returns ``True`` once, when the text first proves to repeat itself."""
        if self._found:
            return False
        self._recent += text
        self._unseen += len(text)
        if self._unseen < _EVERY:
            return False
        while self._unseen >= _EVERY and not self._found:
            self._unseen -= _EVERY
            end = len(self._recent) - self._unseen
            self._found = end >= STRETCH and _repeats(self._recent[end - STRETCH : end])
        self._recent = self._recent[-STRETCH - _EVERY :]
        return self._found


class RepeatingStream:
    def __init__(self, call: Call) -> None:
        self._call, self._text, self._reasoning = call, Repetition(), Repetition()

    def feed(self, text: str, reasoning: str) -> None:
        call = self._call
        if self._text.feed(text):
            message = f"the last {STRETCH} characters only repeat themselves"
            call.refuse(call.make_error(LoopError, "loop.text", message), ends=call.run)
        if reasoning and self._reasoning.feed(reasoning):
            _refuse(call, "reasoning")


class RepeatingReply(Rule):
    """Not for a typed decision, whose value may well be a long list of zeros."""

    ids = (RULE, "loop.text")

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = target.returns is None and target.config.setting(Loops) is not None

    def accept(self, call: Call, response: Any) -> Any:
        if (reply := usable_reply(call, response)) is None:
            return response
        if len(reply.text) >= STRETCH and Repetition().feed(reply.text):
            call.reply = ""  # quoted to the model, it would start the same loop
            _refuse(call, "reply")
        elif len(reply.reasoning) >= STRETCH and Repetition().feed(reply.reasoning):
            call.report(RULE, "The reasoning repeated itself, before it came to an answer.")
        return response


def _refuse(call: Call, what: str) -> None:
    message = f"The {what} repeats itself for {STRETCH} characters."
    if call.turns_up(RULE):
        feedback = f"{message} Reply again, and say each thing once."
        call.fault(call.make_error(ContractError, RULE, message, feedback))
    else:
        note(call, RULE, message)


def _repeats(text: str) -> bool:
    unit = text.find(text[:-LONGEST_UNIT], 1)
    return unit > 0 and text[unit:] == text[:-unit]
