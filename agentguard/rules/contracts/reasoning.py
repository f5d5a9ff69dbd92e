"""A model's reasoning, taken out of the text that a user would be shown."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.check import Check, layers_of
from agentguard.engine.config import GuardConfig
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.engine.spans import SpanCheck
from agentguard.engine.verdicts import run_checks
from agentguard.parsing.markup.reasoning import ReasoningFilter, split_reasoning
from agentguard.rules.budgets.usage import reply_of
from agentguard.rules.contracts.endings import refuse_empty
from agentguard.rules.contracts.opt_in import note, repaired
from agentguard.rules.contracts.stream_checks import Piece

RULE = "decision.reasoning"

_MESSAGE = "The reply's text holds the model's reasoning."


def note_reasoning(call: Call, text: str) -> None:
    """For a stream that was not filtered."""
    if split_reasoning(text)[1] is text:
        return
    if call.turns_up(RULE):
        call.report(RULE, _MESSAGE, "repaired")
    else:
        note(call, RULE, _MESSAGE)


def report_leak(call: Call) -> None:
    call.report(RULE, f"{_MESSAGE} It had no opening tag, and has gone out in the stream.")


class InlineReasoning(Rule):
    """A typed decision needs no such rule: its parser skips reasoning."""

    ids = (RULE,)

    def __init__(self, target: GuardedFunction) -> None:
        self.applies = target.returns is None
        self._checks = _finding_spans(target.checks("checks"))

    async def accept(self, call: Call, response: Any) -> Any:
        if (reply := reply_of(call, response)) is None:
            return response
        reasoning, answer = split_reasoning(reply.text)
        if answer is reply.text or reply.ending in ("cut_off", "invalid", "failed"):
            return response
        without = reply.copy()
        without.text = answer
        if (changed := repaired(call, RULE, _MESSAGE, response, without)) is not response:
            await run_checks(call, self._checks, reasoning)
        return changed


class StreamedReasoning(ReasoningFilter):
    """Remembers that a model leaves out the opening tag, so that its next stream is held back."""

    def __init__(self, config: GuardConfig, model: str) -> None:
        self._model = model
        self._starting_inside: set[str] = config.shared(set, RULE)
        super().__init__(may_start_inside=model in self._starting_inside)

    def finish(self) -> str:
        rest = super().finish()
        if self.leaked:
            self._starting_inside.add(self._model)
        elif not self.found:
            self._starting_inside.discard(self._model)  # so that its answers stream again
        return rest


class WithoutReasoning:
    """A stage of a stream. It filters the text up to the first call, or to the end."""

    def __init__(self, call: Call, checks: Sequence[Check]) -> None:
        self._call, self._checks = call, _finding_spans(checks)
        self._filter = StreamedReasoning(call.config, model_of(call))
        self._waiting: deque[Piece] = deque()
        self._latest: Piece | None = None
        """The latest piece that came with text."""
        self._texts: list[str] = []
        self._answer = ""
        """What the filter has let through, and no piece has taken yet."""
        self._is_over = self._has_output = False

    async def push(self, pieces: list[Piece], last: bool) -> list[Piece]:
        ready: list[Piece] = []
        for piece in pieces:
            event = piece.event
            does_more = event is not None and bool(event.calls or event.has_other_output)
            if self._is_over:
                ready.append(piece)
            else:
                ready += self._filtered(piece)
                if self._latest and (does_more or (event is not None and event.finish)):
                    ready += await self._rest()
            self._has_output = self._has_output or does_more
        if last and not self._is_over:
            ready += await self._rest()
        self._has_output = self._has_output or any(piece.text.strip() for piece in ready)
        if last and self._filter.found and not self._has_output:
            refuse_empty(self._call)
        return ready

    def _filtered(self, piece: Piece) -> list[Piece]:
        """Until reasoning is found, pieces keep their own text. Then they take what there is."""
        waiting, ready = self._waiting, []
        waiting.append(piece)
        if piece.text:
            self._latest = piece
            self._texts.append(piece.text)
            self._answer += self._filter.push(piece.text)
        # The latest text waits for the next, since the filter may have more for it at the end.
        while waiting and not (self._filter.found and waiting[0] is self._latest):
            if self._filter.found and waiting[0].text:
                waiting[0].text, self._answer = self._answer, ""
            elif len(waiting[0].text) <= len(self._answer):
                self._answer = self._answer[len(waiting[0].text) :]
            else:
                break
            ready.append(waiting.popleft())
        return ready

    async def _rest(self) -> list[Piece]:
        self._is_over = True
        self._answer += self._filter.finish()
        if not self._filter.found:
            return list(self._waiting)
        for piece in self._waiting:
            piece.text = self._answer if piece is self._latest else ""
        if self._filter.leaked:
            report_leak(self._call)
        else:
            self._call.report(RULE, _MESSAGE, "repaired")
            await run_checks(self._call, self._checks, split_reasoning("".join(self._texts))[0])
        return list(self._waiting)


def model_of(call: Call) -> str:
    """What tells one model from another before it has replied."""
    return f"{call.name} {call.arguments.get('model')}"


def _finding_spans(checks: Sequence[Check]) -> list[Check]:
    """The others judge an answer as a whole, which reasoning is not."""
    return [c for c in checks if any(isinstance(layer, SpanCheck) for layer in layers_of(c))]
