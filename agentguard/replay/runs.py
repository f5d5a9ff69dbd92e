"""Replaying one recorded conversation."""

from collections.abc import Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.functions import Functions
from agentguard.engine.middleware import drive
from agentguard.engine.pipeline import Pipeline, run_call
from agentguard.engine.run import Run
from agentguard.engine.watchers import Observer
from agentguard.errors import ContractError
from agentguard.history.prompts import Prompt
from agentguard.layers.tool_options import ToolPolicies
from agentguard.layers.unknown_tool import UnknownTool
from agentguard.providers.names import valid_name
from agentguard.providers.replies import Reply
from agentguard.providers.transcripts import (
    RecordedCall,
    RecordedTurn,
    read_definitions,
    read_descriptions,
    read_transcript,
)
from agentguard.replay.tools import CheckedTool, RecordedTool, contract_of, never_called
from agentguard.rules.budgets.allowance import RunBudget
from agentguard.rules.contracts.arguments import Arguments
from agentguard.rules.contracts.endings import refuse_empty
from agentguard.rules.contracts.text_calls import TextCalls, note_text_call
from agentguard.rules.grounding.answers import judge_reply
from agentguard.rules.grounding.claims import Wordings
from agentguard.rules.loops.calls import start_turn
from agentguard.stores.memory import in_memory
from agentguard.toolset import Toolset, tools_of

Contracts = Mapping[str, Arguments]


@dataclass
class Recording:
    turns: list[RecordedTurn]
    contracts: Contracts | None = None
    """``None`` if any call is to pass for valid."""
    definitions: Any = field(default_factory=tuple)
    """The tools as the model was offered them."""


def replay(config: GuardConfig, messages: Any, tools: Any, *, checks: bool = False) -> Run:
    recording = Recording(read_transcript(config.providers, messages))
    if isinstance(tools, Toolset):  # its own contracts, whose validators no schema can express
        recording.contracts = {name: tool.arguments for name, tool in tools_of(tools).items()}
    elif tools is not None:
        recording.contracts = _Defined(read_definitions(config.providers, tools))
        recording.definitions = tools
    return replay_recording(config, recording, checks=checks)


def replay_recording(config: GuardConfig, recording: Recording, *, checks: bool = False) -> Run:
    # In a context of its own, so that it never becomes the child of a live run.
    return Context().run(lambda: drive(_Replay(config, recording, checks).run()))


class _Defined(dict[str, Any]):
    """Builds a contract only for a tool that is called."""

    def __getitem__(self, name: str) -> Arguments:
        return contract_of(name, super().__getitem__(name))


class _Replay:
    def __init__(self, live: GuardConfig, recording: Recording, checks: bool) -> None:
        # What happened long ago should page no one, so nothing is reported but to the run.
        silent: Any = {"observer": Observer(), "audit": None, "middleware": (), "state": {}}
        silent |= {"open_runs": [], "follower": None, "unshadowed": ()}
        store = in_memory(live.clock)
        self._config = config = replace(live, shadow=("*",), meters=(), store=store, **silent)
        self._recording, self._checks = recording, checks
        self._policies = live.shared(ToolPolicies)
        self._own = {tool.name: tool for tool in live.shared(Functions).of("tool") if tool.pipeline}
        for tool in self._own.values():
            config.shared(Functions).add(tool)
        config.shared(Wordings).update(live.shared(Wordings))
        names = [*self._own, *(recording.contracts or ())]
        self._own_names = {valid_name(name): name for name in names if valid_name(name) != name}
        """Of the tools that some APIs know by another name."""
        self._descriptions = read_descriptions(live.providers, recording.definitions)
        self._tools: dict[str, RecordedTool] = {}
        self._unknown = UnknownTool(config)

    async def run(self) -> Run:
        turns, sent = self._recording.turns, list[Any]()
        with Run(self._config) as run:
            run.executor = None
            for at, turn in enumerate(turns):
                sent += turn.messages
                call = Call(self._config, "decision", "model", {}, run)
                if turn.role == "user":
                    start_turn(call)
                    run.transcript.start_turn(turn.text)
                    continue
                if not turn.continues:
                    await run_call(call, _MODEL_CALL.handle)
                run.count(turn.tokens, 0.0)
                goes_on = bool(turn.calls) or any(each.continues for each in turns[at + 1 : at + 2])
                await self._reply(call, sent, Reply(turn.text, has_other_calls=goes_on))
                for recorded in turn.calls:
                    await self._tool_call(run, recorded)
        return run

    async def _reply(self, call: Call, sent: list[Any], reply: Reply) -> None:
        """The reply is the last of ``sent``."""
        definitions = self._recording.definitions
        call.arguments = {"tools": definitions} if definitions else {}
        call.state[Prompt] = Prompt(sent[:-1], [definitions], is_whole=len(sent) > 1)
        call.state[TextCalls], call.progress.remedy = {"messages": sent[:-1]}, "retried"
        if not reply.has_other_calls:
            if _is_empty(sent[-1]):
                refuse_empty(call)
            note_text_call(call, reply.text)
        await judge_reply(call, reply)

    async def _tool_call(self, run: Run, recorded: RecordedCall) -> None:
        name, known = self._own_names.get(recorded.name, recorded.name), self._recording.contracts
        if known is None or name in known or valid_name(name) in known:
            tool = self._tools.get(name) or self._tools.setdefault(name, self._tool(name))
            await tool.replay(run, recorded)
            return
        call, handle = self._unknown.call_of(name, recorded.arguments, known, run, False)
        call.progress.remedy = "warned"
        with suppress(ContractError):
            await run_call(call, handle)

    def _tool(self, name: str) -> RecordedTool:
        own, policies = self._own.get(name), self._policies
        if (known := self._recording.contracts) is not None:
            contract = known[name if name in known else valid_name(name)]
        else:  # a check expects its arguments in their types
            contract = own.arguments if own and self._checks else contract_of(name)
        return (CheckedTool if self._checks else RecordedTool)(
            self._config,
            name,
            contract,
            own.options if own else policies.of_unknown(name),
            own.description() if own else self._descriptions.get(name, ""),
            is_declared=own.is_write if own else policies.declares_effect([name], {}),
        )


def _is_empty(message: Any) -> bool:
    """A recording may also leave the content out, or have audio or a refusal in its place."""
    if not isinstance(message, dict) or "content" not in message:
        return False
    return not any(value for key, value in message.items() if key not in ("role", "name", "usage"))


_MODEL_CALL = Pipeline([RunBudget(None)], never_called)
