"""What the guard has seen of a run. A run inside it with the same session adds to the same one."""

import os
from collections import deque
from typing import Any, NamedTuple

from agentguard.history.log import CallLog
from agentguard.history.prompts import Prompt
from agentguard.history.records import CallRecord
from agentguard.providers.replies import Reply

MOST_CHARS = 1_000_000
"""Of the user's messages."""
_MESSAGE = 100
_MOST_INPUTS = 100
_MOST_PROMPTS = 32


class Answer(NamedTuple):
    """Something that the agent said to the user."""

    id: str
    text: str

    @classmethod
    def of(cls, text: str) -> "Answer":
        return cls(os.urandom(16).hex(), text)


class Transcript:
    has_dropped_words = False
    prompt: Prompt | None = None
    """That of the model's latest reply."""
    reply: Reply | None = None
    judged: str | None = None
    """The latest answer in which the grounding rules found nothing to refuse."""
    answer: Answer | None = None
    """The agent's latest. It is kept only for ``checks.confirmed``."""
    answered: Answer | None = None
    """The one that the user's latest message follows."""
    evidence: Any = None
    """Its ``Evidence``, once a rule has asked for that."""

    def __init__(self) -> None:
        self.calls = CallLog()
        self.lock = self.calls.lock
        self.user_messages: deque[str] = deque()
        self.inputs: deque[Any] = deque(maxlen=_MOST_INPUTS)
        """The arguments of each call of the input layer, until the evidence has read them."""
        self.prompts: deque[Prompt] = deque(maxlen=_MOST_PROMPTS)
        """The latest of each conversation, since agents may be working side by side."""
        self.writes: dict[str, CallRecord | None] = {}
        """This turn's, by a digest of name and arguments. ``None`` while one is under way."""
        self._chars = 0

    def start_turn(self, message: str) -> None:
        """``message`` is empty if the request has no words."""
        self.user_messages.append(message)
        self.answered, self.writes, self.judged = self.answer, {}, None
        self._chars += len(message) + _MESSAGE
        while self._chars > MOST_CHARS and len(self.user_messages) > 1:
            self._chars -= len(self.user_messages.popleft()) + _MESSAGE
            self.has_dropped_words = True

    def forget_prompts(self) -> None:
        """The run is over, and someone may keep it for its history."""
        self.prompt = self.reply = self.evidence = None
        self.prompts.clear()
        self.inputs.clear()

    def add_prompt(self, prompt: Prompt) -> None:
        with self.lock:
            earlier = self.prompts[-1].messages if self.prompts else None
            if earlier and prompt.goes_on_from(earlier):
                self.prompts.pop()
            self.prompts.append(prompt)
