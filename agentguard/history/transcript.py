"""What the guard has seen of a run. A run inside it with the same session adds to the same one."""

import os
from collections import deque
from typing import Any, NamedTuple

from agentguard.history.log import CallLog

MOST_CHARS = 1_000_000
"""Of the user's messages."""
_MESSAGE = 100
_MOST_INPUTS = 100
_MOST_PROMPTS = 8


class Answer(NamedTuple):
    """Something that the agent said to the user."""

    id: str
    text: str

    @classmethod
    def of(cls, text: str) -> "Answer":
        return cls(os.urandom(16).hex(), text)


class Transcript:
    has_dropped_words = False
    reply: Any = None
    """The model's latest ``Reply``, if a decision has had one that could be read."""
    answer: Answer | None = None
    """The agent's latest."""
    answered: Answer | None = None
    """The one that the user's latest message follows."""
    evidence: Any = None
    """Its ``Evidence``, once a rule has asked for that."""

    def __init__(self) -> None:
        self.calls = CallLog()
        self.user_messages: deque[str] = deque()
        self.inputs: deque[Any] = deque(maxlen=_MOST_INPUTS)
        """The arguments of each call of the input layer, until the evidence has read them."""
        self.prompts: deque[Any] = deque(maxlen=_MOST_PROMPTS)
        """Each a ``Prompt``. More than the latest, as agents may be working side by side."""
        self._chars = 0

    def add_user_message(self, text: str) -> None:
        self.user_messages.append(text)
        self.answered = self.answer
        self._chars += len(text) + _MESSAGE
        while self._chars > MOST_CHARS and len(self.user_messages) > 1:
            self._chars -= len(self.user_messages.popleft()) + _MESSAGE
            self.has_dropped_words = True
