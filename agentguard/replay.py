"""Putting a recorded conversation through a guard's rules, with nothing run or enforced."""

import json
from collections.abc import Mapping
from contextvars import Context
from dataclasses import replace
from functools import lru_cache
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.config import Observer
from agentguard.engine.middleware import Proceed, compose, drive
from agentguard.engine.run import Run
from agentguard.errors import ContractError
from agentguard.layers.runs import execute
from agentguard.layers.tool_frame import frame, tool_admission
from agentguard.layers.tool_options import DEFAULT_MAX_RESULT_CHARS, ToolOptions
from agentguard.layers.wiring import Wiring
from agentguard.providers.replies import tokens_of
from agentguard.providers.transcripts import (
    RecordedCall,
    RecordedTurn,
    read_definitions,
    read_transcript,
)
from agentguard.rules.budgets.allowance import run_budget
from agentguard.rules.budgets.budget import tool_budget_stage, tool_meters
from agentguard.rules.contracts.arguments import Arguments
from agentguard.rules.contracts.results import reported_error
from agentguard.rules.resilience.timeout import timed_out
from agentguard.stores.memory import in_memory
from agentguard.toolset import Toolset, printable_name, unknown_tool


def replay(wiring: Wiring, messages: Any, tools: Any) -> Run:
    turns = read_transcript(messages)
    if isinstance(tools, Toolset):
        tools = tools.schemas()
    schemas = None if tools is None else read_definitions(tools)
    # In a context of its own, so that it never becomes the child of a live run.
    return Context().run(lambda: drive(_Replay(wiring, schemas).run(turns)))


class _Replay:
    def __init__(self, live: Wiring, schemas: Mapping[str, Mapping[str, Any]] | None) -> None:
        # What happened long ago should page no one, so nothing is reported but to the run.
        self._config = replace(
            live.config,
            shadow=("*",),
            observer=Observer(),
            meters=(),
            store=in_memory(live.config.clock),
            audit=None,
        )
        self._wiring = replace(live, config=self._config, middleware=())
        self._schemas = schemas
        self._options = {target.name: target.options for target in live.tools if target.handler}

    async def run(self, turns: list[RecordedTurn]) -> Run:
        with Run(self._config) as run:
            run.executor = None
            for turn in turns:
                if turn.role == "user":
                    run.loop_history = None
                    continue
                if not turn.continues:
                    await execute(Call(self._config, "decision", "model", {}, run), _MODEL_CALL)
                run.count(tokens_of(turn.usage), 0.0)
                for recorded in turn.calls:
                    await self._tool_call(run, recorded)
        return run

    async def _tool_call(self, run: Run, recorded: RecordedCall) -> None:
        call = Call(self._config, "tool", printable_name(recorded.name), {}, run)
        call.dispatched, call.remedy = True, "warned"
        if self._schemas is None or recorded.name in self._schemas:
            handler = self._known_tool(call, recorded)
        else:
            handler = unknown_tool(self._wiring, call, recorded.arguments, self._schemas)
        try:
            await execute(call, handler)
        except ContractError:
            if not call.unknown:
                raise

    def _known_tool(self, call: Call, recorded: RecordedCall) -> Proceed:
        name, loops = recorded.name, self._wiring.loops
        schema = {"type": "object"} if self._schemas is None else self._schemas[name]
        arguments = _arguments(name, json.dumps(schema))
        call.arguments, call.written = arguments.read(recorded.arguments)
        options: ToolOptions = self._options.get(name) or self._wiring.tool_policies.merged(
            [name], {"retry": None}
        )
        limit = options.get("max_result_chars", DEFAULT_MAX_RESULT_CHARS)
        meters = tool_meters(options.get("budget"), name, per_run_only=True)

        async def recorded_result(call: Call) -> Any:
            if call.batch is not None:
                await call.batch.commit()
            call.start()
            if (timeout := options.get("timeout")) and (recorded.seconds or 0) > timeout:
                call.fault(timed_out(call, timeout))
            if recorded.is_error and call.shadowed_error is None:
                call.fault(reported_error(call, recorded.result, limit))
            return object() if recorded.result is None else recorded.result

        rest = compose([tool_budget_stage(self._config, meters), run_budget], recorded_result)
        return frame(loops, options, tool_admission(call.name, arguments), rest, runs=False)


async def _nothing(call: Call) -> None:
    pass


_MODEL_CALL = compose([run_budget], _nothing)


@lru_cache(maxsize=512)
def _arguments(name: str, schema: str) -> Arguments:
    return Arguments(name, None, json.loads(schema))
