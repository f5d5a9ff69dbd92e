"""A tool call that a model left in its text, made a real one where there is no doubt of it."""

from collections import deque
from functools import cache, partial
from io import StringIO
from typing import Any, NamedTuple

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.errors import ContractError
from agentguard.parsing.markup.calls import CallHoldback, find_calls, is_copied
from agentguard.parsing.markup.reasoning import split_reasoning
from agentguard.providers.events import StreamedReply
from agentguard.providers.replies import RequestedCall
from agentguard.rules.contracts.call_ids import new_call_id
from agentguard.rules.contracts.offered import offered_tools, others_words
from agentguard.rules.contracts.opt_in import note, repaired, usable_reply
from agentguard.rules.contracts.stream_checks import Piece

RULE = "decision.text_call"

_MESSAGE = "The reply's text holds a tool call."
_ADVICE = (
    "No tool was run. If you want to call a tool, make a real call to one that was offered, and "
    "write nothing after it. If you only meant to show one, put it in a code block."
)
_JUDGED = "judged markup"
"""In ``call.state``, what a decision inside this one has judged, and with more in view."""


class WrittenCalls(NamedTuple):
    prose: str
    calls: list[RequestedCall]
    doubt: str | None


def written_calls(call: Call, text: str, shown: str | None = None) -> WrittenCalls | None:
    """Markup inside reasoning is only a thought. ``shown`` is what earlier stages have left."""
    answer = split_reasoning(text)[1]
    if (found := find_calls(answer, partial(offered_tools, call))) is None:
        return None
    markup, doubt, shown = answer[found.start :], found.doubt, text if shown is None else shown
    if call.turns_up(RULE):
        if call.parent is not None:
            call.parent.state[_JUDGED] = markup
        if call.state.get(_JUDGED) == markup:
            return None
    if doubt is None and not shown.endswith(markup):
        doubt = "it is mixed with reasoning"
    if doubt is None and call.turns_up(RULE):
        if (sources := others_words(call, call.state[TextCalls])) is None:
            doubt = "the conversation is not among the arguments, so it could have been copied"
        elif is_copied(found, answer, sources):
            doubt = "it is copied from a user's message or a tool's result"
    calls = [RequestedCall(name, arguments, new_call_id()) for name, arguments in found.calls]
    return WrittenCalls(shown.removesuffix(markup), calls, doubt)


def note_text_call(call: Call, text: str) -> None:
    """For a stream that was not held back."""
    if (written := written_calls(call, text)) is None:
        return
    if not call.turns_up(RULE):
        note(call, RULE, _MESSAGE)
    else:
        call.report(RULE, _MESSAGE, "warned" if written.doubt else "repaired")


class TextCalls(Rule):
    ids = (RULE,)

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = target.returns is None

    def prepare(self, call: Call) -> None:
        call.state[TextCalls] = call.arguments  # before any is trimmed, or quotes a reply

    def accept(self, call: Call, response: Any) -> Any:
        reply = usable_reply(call, response)
        if reply is None or (written := written_calls(call, reply.text)) is None:
            return response
        if not call.turns_up(RULE):
            note(call, RULE, _MESSAGE)
        elif isinstance(response, str):
            _leave(call, f"{call.name} returns only text, and not the provider's response")
        elif reply.tool_calls:
            _leave(call, "the reply makes real calls too")
        elif written.doubt is None:
            lifted = reply.copy()
            lifted.text, lifted.tool_calls = written.prose, written.calls
            return repaired(call, RULE, _MESSAGE, response, lifted)
        elif call.progress.remedy == "retried" and not call.progress.has_effects:
            call.reply, message = reply.text, _doubted(written.doubt)
            call.fault(call.make_error(ContractError, RULE, message, f"{message} {_ADVICE}"))
        else:
            _leave(call, written.doubt)
        return response


class HeldCalls:
    """A stage of a stream. It holds back what may be markup, until the end shows what it is."""

    def __init__(self, call: Call, streamed: StreamedReply, raw: StringIO) -> None:
        """``raw`` has the stream's text as it came."""
        self._call, self._streamed, self._raw = call, streamed, raw
        self._holdback = CallHoldback(cache(partial(offered_tools, call)))
        self._held: deque[Piece] = deque()
        self._texts: list[str] = []
        self._released = 0
        self._has_calls = False
        self.lifted: list[RequestedCall] = []

    async def push(self, pieces: list[Piece], last: bool) -> list[Piece]:
        texts = [piece.text for piece in pieces]
        self._texts += texts
        self._held += pieces
        self._has_calls = self._has_calls or any(p.event and p.event.calls for p in pieces)
        if last and (
            written := written_calls(self._call, self._raw.getvalue(), "".join(self._texts))
        ):
            self._lift(written)
        free, ready = self._holdback.push("".join(texts)), []
        while self._held:
            size = len(self._held[0].text)
            if self._released + size > free and not (last or self._has_calls):
                break
            self._released += size
            ready.append(self._held.popleft())
        return ready

    def with_calls(self, items: list[Any]) -> list[Any]:
        """The stream's last items, bringing the calls that were in its text."""
        return self._call.config.providers.with_calls(items, self.lifted) if self.lifted else items

    def _lift(self, written: WrittenCalls) -> None:
        if doubt := written.doubt or self._obstacle(written):
            _leave(self._call, doubt)
            return
        self._call.report(RULE, _MESSAGE, "repaired")
        self.lifted, room = written.calls, max(len(written.prose) - self._released, 0)
        for piece in self._held:
            piece.text, room = piece.text[:room], max(room - len(piece.text), 0)

    def _obstacle(self, written: WrittenCalls) -> str | None:
        if self._has_calls:
            return "the reply makes real calls too"
        if not all(piece.event for piece in self._held):
            return f"{self._call.name} yields text, and not the provider's events"
        if self._streamed.reply.ending not in ("whole", "unknown"):
            return "the stream did not end well"
        try:
            items = [piece.item for piece in self._held if piece.reasoning is None]
            self._call.config.providers.with_calls(items, written.calls)
        except NotImplementedError:
            return "the stream's events could not be rewritten"
        return None


def _doubted(doubt: str) -> str:
    return f"{_MESSAGE} It was not made a real one, as {doubt}."


def _leave(call: Call, doubt: str) -> None:
    call.report(RULE, _doubted(doubt))
