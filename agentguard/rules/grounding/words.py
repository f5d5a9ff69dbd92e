"""Noting what the user says, and the answer that they say it to."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.engine.run import session_key
from agentguard.errors import StoreError
from agentguard.history.transcript import Answer
from agentguard.stores.base import Delete, Get, Put
from agentguard.values.rendering import fields_in, render

_ANSWER_FIELDS = ("answer", "text", "message", "reply", "response", "content", "output")
_REQUEST_FIELDS = ("message", "text", "content", "query", "question", "prompt", "input")
_LONGEST_ANSWER = 50_000


class UserWords(Rule):
    def __init__(self, target: GuardedFunction) -> None:
        self._subject = target.subject or ""

    async def prepare(self, call: Call) -> None:
        transcript = call.run.transcript
        transcript.inputs.append(call.arguments)
        if call.origin.is_relayed or not _is_outermost(call):
            return  # one agent's words to another are not the user's
        if call.config.keeps_answers and call.run.session_id is not None:
            transcript.answer = await _stored_answer(call)
        transcript.start_turn(_request_text(call, call.arguments.get(self._subject)))


def words_of(value: Any, fields: Sequence[str] = _ANSWER_FIELDS) -> str:
    """Of a structured value, only the field that speaks. The others may quote anyone."""
    if isinstance(value, str):
        return value
    held = fields_in(value)
    return next((text for name in fields if isinstance(text := held.get(name), str)), "")


def note_answer(call: Call, answer: Any) -> None:
    if call.config.keeps_answers and _is_outermost(call):
        _keep(call, Answer.of(render(answer, _LONGEST_ANSWER)))


def forget_answer(call: Call) -> None:
    """The user was not shown it, and so cannot have agreed to it."""
    if call.config.keeps_answers and _is_outermost(call):
        _keep(call, None)


def _keep(call: Call, answer: Answer | None) -> None:
    config = call.config
    call.run.transcript.answer = answer
    if call.run.session_id is not None:
        key, until = _key(call), config.clock.time() + config.session_ttl
        config.store.note_lasting_use()
        change = Delete(key) if answer is None else Put(key, json.dumps(answer), until)
        batch_of(call).defer(config.store, [change])


async def _stored_answer(call: Call) -> Answer | None:
    with suppress(StoreError):
        (stored,) = (await batch_of(call).read(call.config.store, [[Get(_key(call))]])).found
        return None if stored is None else Answer(*json.loads(stored))
    return None


def _key(call: Call) -> str:
    return f"answer:{session_key(call.run)}"


def _is_outermost(call: Call) -> bool:
    for outer in call.enclosing():
        is_same = outer.layer == "input" and outer.run.transcript is call.run.transcript
        is_relayed = call.layer == "input" and (is_same or outer.layer == "decision")
        if is_relayed or outer.layer == "tool":
            return False
    return True


def _request_text(call: Call, request: Any) -> str:
    """Of a list of messages only the last counts: the client may have made up the others."""
    if isinstance(request, str):
        return request
    if isinstance(messages := _words_or_messages(request), str):
        return messages
    message = call.config.providers.read_message(messages[-1])[1] if messages else None
    return message.text if message is not None and message.role == "user" else ""


def _words_or_messages(request: Any) -> str | Sequence[Any]:
    if isinstance(request, list | tuple):
        return request
    if isinstance(messages := fields_in(request).get("messages"), list | tuple):
        return messages
    return words_of(request, _REQUEST_FIELDS)
