"""A tool whose calls and results come from a recording."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.check import Check, built_ins, name_of
from agentguard.engine.config import GuardConfig
from agentguard.engine.deadlines import timed_out
from agentguard.engine.pipeline import run_call
from agentguard.engine.run import Run
from agentguard.history.records import CallRecord
from agentguard.layers.tool import ToolFunction
from agentguard.layers.unknown_tool import printable_name
from agentguard.parsing.grounding.echoes import is_failure_text
from agentguard.providers.transcripts import RecordedCall
from agentguard.rules.actions.reads import RememberCalls, RememberIds
from agentguard.rules.checks import Before
from agentguard.rules.contracts.arguments import Arguments
from agentguard.rules.contracts.results import Results, reported_error
from agentguard.rules.contracts.size import size_limit

_ANY_OBJECT = {"type": "object"}
_NEED_A_PRINCIPAL = ("same_tenant", "has_scopes")


class RecordedTool(ToolFunction):
    """A tool's options and contract, with no function. No rule that needs one is built."""

    RULES = tuple(rule for rule in ToolFunction.RULES if rule.needs is None)

    def __init__(
        self,
        config: GuardConfig,
        name: str,
        arguments: Arguments,
        options: Any,
        description: str,
        *,
        is_declared: bool,
    ) -> None:
        super().__init__(config, never_called, None, {})
        self.arguments, self.options, self._description = arguments, options, description
        self.name, self.returns = printable_name(name), _any_result()
        self.read_options(is_declared=is_declared)

    def configure(self) -> None:
        pass

    def description(self) -> str:
        return self._description

    def require_arguments(self, option: str, wanted: Iterable[str]) -> None:
        """A recording may have calls and no definitions."""

    async def replay(self, run: Run, recorded: RecordedCall) -> None:
        call = self.new_call({}, run, False)
        self.load(call, recorded.arguments)
        call.state[RecordedCall], call.progress.remedy = recorded, "warned"
        await run_call(call, self.pipeline_with(_recorded_result).handle)
        if call.progress.record is not None:
            _read_result(call.progress.record, recorded)


class CheckedTool(RecordedTool):
    """Its ``before`` checks run too."""

    RULES = tuple(
        rule
        for rule in ToolFunction.RULES
        if rule.needs is None or rule in (Before, RememberCalls, RememberIds)
    )
    _skipped: tuple[Check, ...] = ()

    def checks(self, option: str) -> tuple[Check, ...]:
        checks = super().checks(option)
        self._skipped = tuple(filter(_cannot_be_replayed, checks))
        return tuple(check for check in checks if check not in self._skipped)

    async def replay(self, run: Run, recorded: RecordedCall) -> None:
        await super().replay(run, recorded)
        skipped, self._skipped = self._skipped, ()
        for check in skipped:
            message = f"the check {name_of(check)} needs a principal, which a recording lacks"
            self.new_call({}, run, False).report("check.skipped", message)


def contract_of(name: str, schema: Mapping[str, Any] = _ANY_OBJECT) -> Arguments:
    return _from_json(name, json.dumps(schema))


async def never_called(call: Any = None) -> None:
    pass


def _cannot_be_replayed(check: Check) -> bool:
    return any(each.__name__ in _NEED_A_PRINCIPAL for each in built_ins([check]))


async def _recorded_result(call: Call) -> Any:
    recorded, tool = call.state[RecordedCall], call.origin.target
    await batch_of(call).commit()
    call.start()
    if (timeout := tool.options.get("timeout")) and (recorded.seconds or 0) > timeout:
        call.fault(timed_out(call, timeout))
    if recorded.is_error and call.progress.shadowed_error is None:
        call.fault(reported_error(call, recorded.result, size_limit(tool)))
    # "Error: ..." is how a recording shows that a tool raised.
    call.progress.is_error = recorded.is_error or is_failure_text(recorded.result or "")
    return object() if recorded.result is None else recorded.result


def _read_result(record: CallRecord, recorded: RecordedCall) -> None:
    """A check reads the data that the tool returned, and the model was shown it as JSON."""
    record.text, record.result = recorded.result, recorded.result if record.ok else None
    if record.result is not None:
        with suppress(ValueError):
            record.result = from_json(record.result)
    record.is_data = True


@lru_cache(maxsize=1)
def _any_result() -> Results:
    return Results(Any, "a recorded result", "tool.result", "")


@lru_cache(maxsize=512)
def _from_json(name: str, schema: str) -> Arguments:
    return Arguments(name, None, json.loads(schema))
