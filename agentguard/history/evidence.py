"""All that a run's model was given, in which a value or a claim can be looked up."""

import threading
from collections.abc import Iterable, Iterator, Sequence

from agentguard.history.prompts import Prompt, Reading, ShownResult
from agentguard.history.records import CallRecord
from agentguard.history.transcript import Transcript
from agentguard.parsing.grounding.candidates import leaves_of
from agentguard.parsing.grounding.echoes import is_failure_text, without_echoes
from agentguard.parsing.grounding.given import Given
from agentguard.providers.registry import Providers
from agentguard.values.rendering import render

_LONGEST_INPUT = 1_000_000
_MOST_REMEMBERED = 50_000
_SHORT = 200


class Evidence:
    """Requests, tool results and prompts. Each is read once, and only when a rule first asks."""

    def __init__(self, providers: Providers) -> None:
        self.given = Given()
        self.size_read = 0
        """How much of ``CallLog.added`` has been read."""
        self._providers = providers
        self._latest_call = 0
        self._reading: Reading | None = None
        self._seen: set[int] = set()
        self._has_gaps = False
        self._lock = threading.RLock()

    def read_calls(self, transcript: Transcript) -> None:
        """And the requests."""
        with self._lock:
            while transcript.inputs:
                self.add([render(transcript.inputs.popleft(), _LONGEST_INPUT)])
            if (size := transcript.calls.added) == self.size_read:
                return
            for record in transcript.calls.since(self._latest_call):
                self._has_gaps = self._has_gaps or record.is_gap
                self.add(_vouched_by(record))
                self._latest_call = record.number
            self.size_read = size

    def read_prompts(self, transcript: Transcript) -> None:
        for prompt in tuple(transcript.prompts):
            self.read(prompt)

    def read(self, prompt: Prompt, *, anew: bool = False) -> Reading:
        """``anew`` finds what a program has changed in place since the messages were first read."""
        with self._lock:
            if prompt.reading is not None and not anew:
                return prompt.reading
            if anew or self._reading is None or not self._reading.can_take(prompt):
                self._reading = Reading(self._providers)
            self.add(self._reading.texts_of(prompt))
            return self._reading

    def is_all_of(self, prompt: Prompt | None) -> bool:
        """Whether the model that was sent ``prompt`` had nothing that is not here."""
        if prompt is None or not prompt.is_whole:
            return False
        return not (self._has_gaps or self.read(prompt).has_media)

    def results_in(self, prompt: Prompt | None) -> Sequence[ShownResult]:
        return () if prompt is None else self.read(prompt).results

    def add(self, texts: Iterable[str]) -> None:
        with self._lock:
            if len(self._seen) > _MOST_REMEMBERED or not self.given.is_whole:
                self._seen.clear()
            short = []  # each text costs a look-up the same, however short it is
            for text in texts:
                if (mark := hash(text)) not in self._seen:
                    self._seen.add(mark)
                    if len(text) < _SHORT:
                        short.append(text)
                    else:
                        self.given.add(text)
            self.given.add("\n".join(short))


def evidence_of(transcript: Transcript, providers: Providers) -> Evidence:
    with transcript.lock:
        evidence: Evidence = transcript.evidence or Evidence(providers)
        transcript.evidence = evidence
    return evidence


def _vouched_by(record: CallRecord) -> Iterator[str]:
    text, arguments = record.shown(), record.arguments or {}
    yield without_echoes(text, arguments, not record.ok or is_failure_text(text))
    if record.took_effect:  # whatever a write has named exists now
        yield "\n".join(value for _, _, value in leaves_of(arguments))
