"""A model's reasoning, taken out of the text that a user would be shown."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.check import Check, layers_of
from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.engine.spans import SpanCheck
from agentguard.engine.verdicts import run_checks
from agentguard.parsing.markup.reasoning import ReasoningFilter, split_reasoning
from agentguard.rules.contracts.endings import refuse_empty
from agentguard.rules.contracts.opt_in import note, repaired, usable_reply
from agentguard.rules.contracts.stream_checks import Piece

RULE = "decision.reasoning"

_MESSAGE = "The reply's text holds the model's reasoning."


def note_reasoning(call: Call, text: str) -> None:
    """For a stream that was not filtered."""
    if split_reasoning(text)[1] is text:
        return
    if call.config.turns_up(RULE):
        call.report(RULE, _MESSAGE, "repaired")
    else:
        note(call, RULE, _MESSAGE)


class InlineReasoning(Rule):
    """A typed decision needs no such rule: its parser skips reasoning."""

    ids = (RULE,)

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = target.returns is None
        self._checks = _finding_spans(target.checks("checks"))

    async def accept(self, call: Call, response: Any) -> Any:
        if (reply := usable_reply(call, response)) is None:
            return response
        reasoning, answer = split_reasoning(reply.text)
        if answer is reply.text:
            return response
        without = reply.copy()
        without.text = answer
        if (changed := repaired(call, RULE, _MESSAGE, response, without)) is not response:
            await run_checks(call, self._checks, reasoning)
        return changed


class StreamedReasoning:
    """Filters one stream's text, and learns whether the model leaves out the opening tag."""

    def __init__(self, config: GuardConfig, model: str) -> None:
        self._model = model
        self._starting_inside: set[str] = config.shared(set, RULE)
        self._filter = ReasoningFilter(may_start_inside=model in self._starting_inside)

    @property
    def leaked(self) -> bool:
        return self._filter.leaked

    def push(self, text: str) -> str:
        answer = self._filter.push(text)
        if self._filter.leaked:
            self._starting_inside.add(self._model)
        return answer

    def finish(self) -> str:
        rest = self._filter.finish()
        if not self._filter.found:
            self._starting_inside.discard(self._model)  # so that its answers stream again
        return rest


class WithoutReasoning:
    """A stage of a stream. It filters the text up to the first call, or to the end."""

    def __init__(self, call: Call, checks: Sequence[Check]) -> None:
        self._call, self._checks = call, _finding_spans(checks)
        self._filter = StreamedReasoning(call.config, model_of(call))
        self._latest: Piece | None = None
        self._texts: list[str] = []
        self._waiting: list[Piece] = []
        """Events that repeat the text, and so must come after all of it."""
        self._is_over = self._has_output = False

    async def push(self, pieces: list[Piece], last: bool) -> list[Piece]:
        ready: list[Piece] = []
        for piece in pieces:
            event, has_text = piece.event, bool(piece.text)
            closes = event is not None and (event.calls or event.finish or event.has_other_output)
            if self._is_over or not (has_text or self._latest):
                ready.append(piece)
            elif has_text:
                self._texts.append(piece.text)
                self._latest, piece.text = piece, self._filter.push(piece.text)
                piece.text += await self._rest() if closes else ""
                ready += [*self._take_waiting(), piece]
            elif closes:
                ready += [*await self._last_piece(), *self._take_waiting(), piece]
            elif self._waiting or (event is not None and event.repeats_text):
                self._waiting.append(piece)
            else:
                ready.append(piece)
            if piece.text.strip() or (
                event is not None and (event.calls or event.has_other_output)
            ):
                self._has_output = True
        if last:
            ready += [*await self._last_piece(), *self._take_waiting()]
            is_all_reasoning = not self._has_output and "".join(self._texts).strip()
            if is_all_reasoning:
                refuse_empty(self._call)
        return ready

    def _take_waiting(self) -> list[Piece]:
        waiting, self._waiting = self._waiting, []
        return waiting

    async def _last_piece(self) -> list[Piece]:
        """One more event like the latest with text, for what the filter still held."""
        if (latest := self._latest) is None or not (rest := await self._rest()):
            return []
        self._has_output = True
        return [Piece(latest.item, latest.event and replace(latest.event, text=""), rest)]

    async def _rest(self) -> str:
        if self._is_over:
            return ""
        self._is_over, rest, text = True, self._filter.finish(), "".join(self._texts)
        reasoning, answer = split_reasoning(text)
        if answer is not text:
            if self._filter.leaked:
                self._call.report(RULE, f"{_MESSAGE} It had no opening tag, and has gone out.")
            else:
                self._call.report(RULE, _MESSAGE, "repaired")
                await run_checks(self._call, self._checks, reasoning)
        return rest


def model_of(call: Call) -> str:
    """What tells one model from another before it has replied."""
    return f"{call.name} {call.arguments.get('model')}"


def _finding_spans(checks: Sequence[Check]) -> list[Check]:
    """The others judge an answer as a whole, which reasoning is not."""
    return [c for c in checks if any(isinstance(layer, SpanCheck) for layer in layers_of(c))]
