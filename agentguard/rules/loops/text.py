"""Stopping a model that writes the same thing over and over."""

from agentguard.engine.call import Call
from agentguard.errors import LoopError

STRETCH = 4096
"""How many characters must be nothing but repeats."""
LONGEST_UNIT = 1024

_EVERY = 512


class Repetition:
    """Looks at fixed positions in the text, so that the chunking makes no difference."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._recent = ""
        self._unseen = 0
        self._reported = False

    def feed(self, text: str) -> None:
        self._recent += text
        self._unseen += len(text)
        if self._unseen < _EVERY:
            return
        while self._unseen >= _EVERY:
            self._unseen -= _EVERY
            end = len(self._recent) - self._unseen
            if (
                end >= STRETCH
                and not self._reported
                and _repeats(self._recent[end - STRETCH : end])
            ):
                self._reported = True
                call, message = self._call, f"the last {STRETCH} characters only repeat themselves"
                call.refuse(call.make_error(LoopError, "loop.text", message), ends=call.run)
        self._recent = self._recent[-STRETCH - _EVERY :]


def _repeats(text: str) -> bool:
    unit = text.find(text[:-LONGEST_UNIT], 1)
    return unit > 0 and text[unit:] == text[:-unit]
