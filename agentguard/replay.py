"""Putting a recorded conversation through a guard's rules, with nothing run or enforced."""

import json
from collections.abc import Mapping
from contextvars import Context
from dataclasses import replace
from functools import lru_cache
from typing import Any

from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.deadlines import timed_out
from agentguard.engine.functions import Functions
from agentguard.engine.middleware import drive
from agentguard.engine.pipeline import Pipeline, run_call
from agentguard.engine.run import Run
from agentguard.engine.watchers import Observer
from agentguard.errors import ContractError
from agentguard.layers.tool import ToolFunction
from agentguard.layers.tool_options import ToolPolicies
from agentguard.layers.unknown_tool import UnknownTool, printable_name
from agentguard.providers.names import valid_name
from agentguard.providers.transcripts import (
    RecordedCall,
    RecordedTurn,
    read_definitions,
    read_transcript,
)
from agentguard.rules.budgets.allowance import RunBudget
from agentguard.rules.contracts.arguments import Arguments
from agentguard.rules.contracts.results import reported_error
from agentguard.rules.contracts.size import size_limit
from agentguard.rules.loops.calls import start_turn
from agentguard.stores.memory import in_memory
from agentguard.toolset import Toolset, tools_of

Contracts = Mapping[str, Arguments]

_ANY_OBJECT = {"type": "object"}


def replay(config: GuardConfig, messages: Any, tools: Any) -> Run:
    turns = read_transcript(config.providers, messages)
    contracts: Contracts | None = None
    if isinstance(tools, Toolset):  # its own contracts, whose validators no schema can express
        contracts = {name: tool.arguments for name, tool in tools_of(tools).items()}
    elif tools is not None:
        contracts = _Defined(read_definitions(config.providers, tools))
    return replay_turns(config, turns, contracts)


def replay_turns(config: GuardConfig, turns: list[RecordedTurn], known: Contracts | None) -> Run:
    # In a context of its own, so that it never becomes the child of a live run.
    return Context().run(lambda: drive(_Replay(config, known).run(turns)))


def contract_of(name: str, schema: Mapping[str, Any] = _ANY_OBJECT) -> Arguments:
    return _from_json(name, json.dumps(schema))


class _Defined(dict[str, Any]):
    """Builds a contract only for a tool that is called."""

    def __getitem__(self, name: str) -> Arguments:
        return contract_of(name, super().__getitem__(name))


class _RecordedTool(ToolFunction):
    """A tool's options and contract, with no function. No rule that needs one is built."""

    RULES = tuple(rule for rule in ToolFunction.RULES if rule.needs is None)

    def __init__(self, config: GuardConfig, name: str, arguments: Arguments, options: Any) -> None:
        super().__init__(config, _never_called, None, {})
        self.arguments, self.options = arguments, options
        self.name = printable_name(name)

    def configure(self) -> None:
        pass


class _Replay:
    def __init__(self, live: GuardConfig, contracts: Contracts | None) -> None:
        # What happened long ago should page no one, so nothing is reported but to the run.
        silent: Any = {"observer": Observer(), "audit": None, "middleware": (), "state": {}}
        store = in_memory(live.clock)
        self._config = replace(live, shadow=("*",), meters=(), store=store, **silent)
        self._contracts, self._policies = contracts, live.shared(ToolPolicies)
        own = live.shared(Functions).of("tool")
        self._options = {tool.name: tool.options for tool in own if tool.pipeline}
        names = [*self._options, *(contracts or ())]
        self._own_names = {valid_name(name): name for name in names if valid_name(name) != name}
        """Of the tools that some APIs know by another name."""
        self._tools: dict[str, _RecordedTool] = {}
        self._unknown = UnknownTool(self._config)

    async def run(self, turns: list[RecordedTurn]) -> Run:
        with Run(self._config) as run:
            run.executor = None
            for turn in turns:
                model_call = Call(self._config, "decision", "model", {}, run)
                if turn.role == "user":
                    start_turn(model_call)
                    continue
                if not turn.continues:
                    await run_call(model_call, _MODEL_CALL.handle)
                run.count(turn.tokens, 0.0)
                for recorded in turn.calls:
                    await self._tool_call(run, recorded)
        return run

    async def _tool_call(self, run: Run, recorded: RecordedCall) -> None:
        name, known = self._own_names.get(recorded.name, recorded.name), self._contracts
        if known is None or name in known or valid_name(name) in known:
            tool = self._tools.get(name) or self._tools.setdefault(name, self._tool(name))
            call = tool.new_call({}, run, False)
            tool.load(call, recorded.arguments)
            call.state[RecordedCall] = recorded
            handle = tool.pipeline_with(_recorded_result).handle
        else:
            call, handle = self._unknown.call_of(name, recorded.arguments, known, run, False)
        call.progress.remedy = "warned"
        try:
            await run_call(call, handle)
        except ContractError:
            if not call.origin.is_unknown:
                raise

    def _tool(self, name: str) -> _RecordedTool:
        options = self._options.get(name) or self._policies.merged([name], {"retry": None})
        if (known := self._contracts) is None:
            contract = contract_of(name)
        else:
            contract = known[name if name in known else valid_name(name)]
        return _RecordedTool(self._config, name, contract, options)


async def _recorded_result(call: Call) -> Any:
    recorded, tool = call.state[RecordedCall], call.origin.target
    await batch_of(call).commit()
    call.start()
    if (timeout := tool.options.get("timeout")) and (recorded.seconds or 0) > timeout:
        call.fault(timed_out(call, timeout))
    if recorded.is_error and call.progress.shadowed_error is None:
        call.fault(reported_error(call, recorded.result, size_limit(tool)))
    return object() if recorded.result is None else recorded.result


async def _never_called(call: Any = None) -> None:
    pass


_MODEL_CALL = Pipeline([RunBudget(None)], _never_called)


@lru_cache(maxsize=512)
def _from_json(name: str, schema: str) -> Arguments:
    return Arguments(name, None, json.loads(schema))
