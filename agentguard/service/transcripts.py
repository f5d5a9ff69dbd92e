"""A run's transcript as JSON, from one question to the next."""

import os
from typing import Any

from agentguard.history.records import CallRecord
from agentguard.history.stored import line_of, records_in, with_line
from agentguard.history.transcript import Answer, Transcript
from agentguard.values.rendering import render

_MOST_CHARS = 100_000
_MOST_MESSAGES = 200
_MOST_WRITES = 1_000


class StoredTranscript:
    """Restores ``transcript`` from ``state``, which older versions leave empty."""

    def __init__(self, transcript: Transcript, state: dict[str, Any]) -> None:
        self._transcript, self._lines = transcript, state.get("calls", "")
        self._latest = 0
        for record in records_in(self._lines):
            transcript.calls.add(record)
            self._latest = record.number
        transcript.user_messages += state.get("said", ())
        transcript.inputs.append(state.get("said"))
        transcript.has_dropped_words = state.get("dropped", False)
        transcript.judged = state.get("judged")
        transcript.answer, transcript.answered = (
            each and Answer(*each) for each in state.get("answers", (None, None))
        )
        done = CallRecord("", None, "ok", None, 0)
        done.took_effect = True
        transcript.writes = dict.fromkeys(state.get("writes", ()), done)

    def state(self) -> dict[str, Any]:
        transcript, lines = self._transcript, self._lines
        for record in transcript.calls.since(self._latest):
            record.id = record.id or os.urandom(8).hex()
            lines = with_line(lines, line_of(record, whole=True))
        said = [*transcript.user_messages][-_MOST_MESSAGES:]
        while len(said) > 1 and sum(map(len, said)) > _MOST_CHARS:
            del said[0]
        return {
            "calls": lines,
            "said": said,
            "dropped": transcript.has_dropped_words or len(said) < len(transcript.user_messages),
            "judged": transcript.judged and render(transcript.judged, _MOST_CHARS),
            "answers": [transcript.answer, transcript.answered],
            "writes": [*transcript.writes][-_MOST_WRITES:],
        }
