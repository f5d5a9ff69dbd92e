"""The events of a streamed reply, whichever API they came from, and their sum."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any, NamedTuple

from agentguard.providers.endings import ending_of
from agentguard.providers.fields import as_json
from agentguard.providers.replies import Reply, RequestedCall
from agentguard.providers.usage import Tokens
from agentguard.text import is_blank


class CallPiece(NamedTuple):
    """The part of a tool call that one event of a stream brings."""

    which: Hashable
    """Any value that is the same for each piece of one call, such as its index."""
    name: str = ""
    """The tool's name, if this piece has it."""
    arguments: str = ""
    """More of the arguments' JSON text."""
    id: str | None = None
    """The call's id, if this piece has it."""


@dataclass(slots=True)
class Event:
    """One item of a streamed reply, whichever API it came from.

    ``provider``, ``finish``, ``error``, ``usage``, ``prompt_tokens``, ``model``, ``id``,
    ``has_other_output`` and ``has_other_calls`` mean what they do in ``Reply``.
    """

    provider: str
    text: str = ""
    """What it adds to the reply's text."""
    reasoning: str = ""
    """What it adds to the model's reasoning."""
    calls: Sequence[CallPiece] = ()
    """What it adds to the reply's tool calls."""
    finish: Any = None
    error: Any = None
    tokens: Tokens | None = None
    """The tokens that are billed. If several events have them, they are running totals."""
    usage: Any = None
    prompt_tokens: int | None = None
    model: Any = None
    id: Any = None
    has_other_output: bool = False
    has_other_calls: bool = False
    block: Hashable = None
    """Which of the reply's blocks this belongs to, in an API that has them."""
    opens_aside: bool = False
    """Whether that block is not the answer: a provider's own tool, or commentary."""
    repeats_text: bool = False
    """Whether it may hold text that earlier events brought."""
    unfollowable: bool = False
    """It holds the text in a way that a check could not keep up with."""
    adds_tokens: bool = False
    """Whether ``tokens`` come on top of those before, and are no running totals."""


def whole_pieces(calls: Sequence[RequestedCall]) -> list[CallPiece]:
    """For an API that streams each call in one event."""
    return [CallPiece(object(), call.name, as_json(call.arguments), call.id) for call in calls]


class StreamedReply:
    """Adds a stream up. Keeps the text only if it is asked to, and the calls always."""

    def __init__(self, *, keep: bool) -> None:
        self.reply = Reply()
        self.has_content = False
        self.has_final_usage = False
        self._keep = keep
        self._texts: list[tuple[Hashable, str]] = []
        self._thoughts: list[str] = []
        self._asides: set[Hashable] = set()
        self._calls: list[list[CallPiece]] = []
        self._open: dict[Hashable, list[CallPiece]] = {}

    def add(self, item: Any, event: Event | None) -> str:
        """Returns what the model wrote in this item, reasoning and arguments included."""
        if event is None:
            self.has_content = self.has_content or not isinstance(item, str)
            event = Event("", item if isinstance(item, str) else "")
        else:
            self._note_facts(event)
        if event.opens_aside:
            self._asides.add(event.block)
        written = event.reasoning + event.text
        for piece in event.calls:
            written += piece.arguments
            if event.block not in self._asides:
                self._add_piece(piece)
        if not self.has_content:
            has_output = event.has_other_output or bool(event.calls)
            self.has_content = has_output or not is_blank(event.text)
        if self._keep:
            self._texts.append((event.block, event.text))
            self._thoughts.append(event.reasoning)
        return written

    def whole(self) -> Reply:
        reply = self.reply
        reply.text = "".join(text for _, text in self._texts)
        reply.reasoning = "".join(self._thoughts)
        if self._asides:
            reply.answer = "".join(text for at, text in self._texts if at not in self._asides)
        reply.tool_calls = [
            RequestedCall(
                next((piece.name for piece in pieces if piece.name), ""),
                "".join(piece.arguments for piece in pieces),
                pieces[0].id,
            )
            for pieces in self._calls
        ]
        return reply

    def _add_piece(self, piece: CallPiece) -> None:
        pieces = self._open.get(piece.which)
        # Some servers give every call the index 0.
        if pieces is None or (piece.name and piece.id and piece.id != pieces[0].id):
            pieces = self._open[piece.which] = []
            self._calls.append(pieces)
        pieces.append(piece)

    def _note_facts(self, event: Event) -> None:
        reply = self.reply
        reply.provider, reply.model = (
            reply.provider or event.provider or None,
            event.model or reply.model,
        )
        reply.id, reply.error = reply.id or event.id, event.error or reply.error
        reply.has_other_output = reply.has_other_output or event.has_other_output
        reply.has_other_calls = reply.has_other_calls or event.has_other_calls
        # A refusal or an error is often followed by an ordinary closing event.
        if ending_of(event.finish) and reply.ending in (None, "whole"):
            reply.finish = event.finish
        if event.tokens is not None:
            join = add if event.adds_tokens else max
            reply.tokens = Tokens(*map(join, reply.tokens, event.tokens))
            # Anthropic tells of the cache in its first event, and of searches in its last.
            reply.usage = (reply.usage or {}) | _stated(event.usage)
            reply.prompt_tokens = event.prompt_tokens or reply.prompt_tokens
            self.has_final_usage = reply.finish is not None


def _stated(usage: Any) -> dict[str, Any]:
    fields = usage if isinstance(usage, dict) else getattr(usage, "__dict__", {})
    extra = getattr(usage, "__pydantic_extra__", None) or {}
    return {name: value for name, value in (fields | extra).items() if value}
