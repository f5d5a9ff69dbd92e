"""What may be streamed of a reply that the output layer has not judged yet."""

from collections.abc import Sequence
from dataclasses import replace

from agentguard.engine.call import Call
from agentguard.engine.check import Check
from agentguard.engine.config import GuardConfig
from agentguard.engine.middleware import drive
from agentguard.engine.run import Run
from agentguard.engine.spans import SpanCheck
from agentguard.engine.verdicts import can_refuse
from agentguard.engine.watchers import Observer
from agentguard.errors import GuardError
from agentguard.providers.replies import Reply
from agentguard.rules.contracts.stream_checks import CheckedStream


class Preview:
    """For one attempt at a reply. It records nothing: the verdict on the whole text does that.

    Text flows as soon as the checks that find spans have decided on it. Any other check that could
    stop or change the answer holds all of it.
    """

    def __init__(self, config: GuardConfig, checks: Sequence[Check]) -> None:
        holding = [check for check in checks if can_refuse(config, check)]
        self._flows = all(isinstance(check, SpanCheck) for check in holding)
        silent = replace(config, observer=Observer())
        call = Call(silent, "output", config.name, {}, Run(silent))
        call.run.executor = None
        self._checked = CheckedStream(call, holding) if self._flows else None
        self._sent: list[str] = []

    def push(self, text: str) -> str:
        """What may go out now."""
        if self._checked is None or not text:
            return ""
        try:
            ready = "".join(drive(self._checked.push(text, None)))
        except GuardError:
            self._checked = None
            return ""
        self._sent.append(ready)
        return ready

    def rest(self, judged: Reply) -> str:
        """What is left to send of the reply as ``Adapter.ask`` returned it."""
        if judged.tool_calls and not self._flows:
            return ""  # a remark on the way, which checks of the whole answer have not seen
        sent = "".join(self._sent)
        return judged.text[len(sent) :] if judged.text.startswith(sent) else ""
