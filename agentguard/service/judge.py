"""From a question to its verdict, through the guard's own pipelines."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.check import Check
from agentguard.engine.functions import Functions
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import in_thread, is_large, offloaded
from agentguard.engine.pipeline import Pipeline, run_call
from agentguard.engine.run import Run
from agentguard.engine.sessions import arguments_as_data
from agentguard.engine.verdicts import run_checks
from agentguard.errors import ApprovalRequired, ConfigError, GuardError
from agentguard.guard import Guard
from agentguard.layers.decision import DecisionFunction
from agentguard.layers.input import InputFunction
from agentguard.layers.output import OutputFunction
from agentguard.options import callables
from agentguard.parsing.contract import Contract
from agentguard.parsing.converted import as_json, restored
from agentguard.parsing.findings import Mismatch
from agentguard.parsing.modes import RESULT
from agentguard.parsing.type_contract import contract_for
from agentguard.providers.replies import Reply
from agentguard.providers.usage import Tokens
from agentguard.rules.actions.approval import ApprovalSettings
from agentguard.rules.budgets.allowance import RunBudget
from agentguard.rules.budgets.usage import count_reply, count_usage, reply_of
from agentguard.rules.contracts.arguments import Converted
from agentguard.rules.contracts.replies import accept_reply
from agentguard.rules.contracts.reporting import report_repairs
from agentguard.rules.grounding.answers import judge_reply
from agentguard.service import protocol
from agentguard.service.protocol import Question, Verdict
from agentguard.service.runs import stored_run
from agentguard.service.tools import (
    claim_and_start,
    finish_reported,
    keep_converted,
    permitting,
    tool_named,
)
from agentguard.values.rendering import jsonable
from agentguard.violation import Layer

_LEASE_SECONDS = 30.0


class Judge:
    def __init__(self, guard: Guard, input_checks: Any, output_checks: Any) -> None:
        self._config = config = guard._config
        self._own_checks = {
            "input": callables("input_checks", input_checks),
            "output": callables("output_checks", output_checks),
        }
        self._declared = [*config.shared(Functions).of("input", "decision", "output")]
        self._own_tools = [*config.shared(Functions).of("tool")]  # the guard holds them weakly
        approval = config.settings[ApprovalSettings]
        self._lease = _LEASE_SECONDS + approval.timeout * bool(approval.approver)
        self._tool = lru_cache(1_000)(partial(tool_named, config))
        self._model = DecisionFunction(config, model, None, {})
        self._text_function = lru_cache(100)(self._build_text_function)
        self._contract = lru_cache(100)(self._build_contract)
        # So that a check which needs tools' results gets them.
        self._text_function("output", None, typed=True)

    async def verdict(self, question: Question, traceparent: str | None) -> Verdict:
        config, verdict = self._config, Verdict(allowed=False)
        try:
            async with stored_run(config, question, traceparent, self._lease) as (run, run_id):
                verdict = await self._judged(run, question)
                verdict.run_id, verdict.trace_id = run_id, run.trace_id
                verdict.violations = list(run.violations)
        except GuardError as error:  # of the run itself, such as a session id that is too long
            verdict = _refusal(error, ended=True)
        return verdict

    async def _judged(self, run: Run, question: Question) -> Verdict:
        prepare = partial(self._prepared, run, question)
        call, handle = await in_thread(prepare) if is_large(question) else prepare()
        try:
            value = await run_call(call, handle)
        except GuardError as error:
            verdict = _refusal(run.error or error, ended=run.ended)
            verdict.feedback = "\n\n".join([verdict.feedback or "", *call.progress.notes])
            verdict.notes = list(call.progress.notes)
            return verdict
        if call.progress.is_pending and call.layer == "tool":
            value = await offloaded(call, call.arguments, arguments_as_data, call)
        if call.progress.shortened and call.progress.rendered is not None:
            value = call.progress.rendered[1]
        repeated = call.progress.outcome == "repeated"
        return Verdict(
            allowed=not repeated,
            value=await offloaded(call, value, jsonable, value),
            converted=self._converts_input(question),
            already_done=repeated,
            feedback="\n\n".join(call.progress.notes) or None,
            notes=list(call.progress.notes),
        )

    def _prepared(self, run: Run, question: Question) -> tuple[Call, Proceed]:
        match question:
            case protocol.InputQuestion():
                target = self._text_function("input", question.name)
                call = target.new_call({"message": question.message}, run, True)
                call.name = "user_message"
                if question.converted:
                    call.origin.converted = Converted(call, replaces=call.arguments)
                return call, (target.pipeline or target.build()).handle
            case protocol.OutputQuestion():
                call = Call(run.config, "output", "answer", {"value": question.answer}, run, True)
                is_built = question.converted and self._build_answer(call, question.name)
                target = self._text_function("output", question.name, typed=not is_built)
                return call, (target.pipeline or target.build()).handle
            case protocol.ModelCallQuestion():
                call = self._model.new_call({"model": question.model}, run, True)
                return call, permitting(self._model).handle
            case protocol.DecisionQuestion():
                call = Call(run.config, "decision", "reply", {"model": question.model}, run, True)
                return call, self._decision(question)
        assert isinstance(question, protocol.ToolCallQuestion | protocol.ToolResultQuestion)
        tool = self._tool(question.name)
        call = tool.new_call({}, run, True)
        if isinstance(question, protocol.ToolResultQuestion):
            call.arguments, call.origin.from_model = question.arguments, True
            call.origin.has_converted_results = question.converted
            return call, partial(finish_reported, tool, question)
        tool.load(call, question.arguments)
        call.origin.has_converted_results = True  # a first result was stored as it was reported
        call.origin.function = (
            tool.function
        )  # so that unreadable text is refused in shadow mode too
        if question.converted:
            keep_converted(tool, call, question.unconverted)
        return call, permitting(tool).handle

    def _build_answer(self, call: Call, name: str | None) -> bool:
        """Give a converted answer its type here, if the output layer would convert it again."""
        if (contract := self._contract("output", name)) is None:
            return False
        try:
            built, repairs = contract.check(sent := call.arguments["value"], RESULT)
            answer = restored(built, sent, as_json)
        except Mismatch:  # the output layer refuses it
            return False
        if answer is built:
            return False
        report_repairs(call, "output.contract", contract, repairs)
        call.arguments = {"value": answer}
        return True

    def _converts_input(self, question: Question) -> bool:
        if not isinstance(question, protocol.InputQuestion):
            return False
        contract = self._contract("input", question.name)
        return contract is not None and contract.has_validators

    def _build_contract(self, layer: Layer, name: str | None) -> Contract | None:
        if (annotation := self._annotation(layer, name)) is not Any:
            with suppress(ConfigError):  # pydantic has no schema for it, and so no validator
                return contract_for(annotation, f"{name}: the annotation")
        return None

    def _annotation(self, layer: Layer, name: str | None) -> Any:
        named = self._named(layer, name)
        if layer == "input":
            return named.parameters.annotation(named.subject) if named and named.subject else Any
        has_type = named and not named.kind.is_generator
        return named.parameters.annotation("return") if has_type else Any

    def _decision(self, question: protocol.DecisionQuestion) -> Proceed:
        reply, usage, contract = question.reply, question.usage, None
        checks = self._checks("decision", question.name)
        read = self._config.providers.read_reply(reply)
        if read and max(read.tokens) > protocol.MOST_TOKENS:
            raise ConfigError(f"reply.usage: more than {protocol.MOST_TOKENS:,} tokens")
        if (target := self._named("decision", question.name)) and target.pipeline is None:
            target.build()
        if target is not None and target.returns is not None:
            contract, checks = target.returns, target.value_checks
            if (value := question.value) is not None:
                reply = value if isinstance(value, str) else json.dumps(value)

        async def judged(call: Call) -> Any:
            await claim_and_start(call)
            if usage is None:
                count_usage(call, question.reply)
            else:
                tokens = Tokens(usage.input_tokens, usage.output_tokens)
                count_reply(call, Reply(model=question.model, tokens=tokens))
            if reply is None:
                return None
            value = await offloaded(call, reply, accept_reply, call, contract, reply)
            if question.converted and contract is not None and question.value is not None:
                value = restored(value, question.value, as_json)
            read = reply_of(call, reply)
            await judge_reply(call, read, None if read and contract is None else value)
            return await run_checks(call, checks, value)

        return Pipeline([] if question.counted else [RunBudget(None)], judged).handle

    def _build_text_function(
        self, layer: Layer, name: str | None, *, typed: bool = True
    ) -> InputFunction | OutputFunction:
        checks, annotation = self._checks(layer, name), self._annotation(layer, name)
        target: InputFunction | OutputFunction
        if layer == "input":
            limit = min(
                (each.options["max_chars"] for each in self._targets(layer, name)), default=100_000
            )
            target = InputFunction(
                self._config, _taking(annotation), {"max_chars": limit, "checks": checks}
            )
        else:
            giving = _giving(annotation if typed else Any)
            target = OutputFunction(self._config, giving, {"checks": checks})
        target.build()
        return target

    def _checks(self, layer: Layer, name: str | None) -> Sequence[Check]:
        declared = (check for target in self._targets(layer, name) for check in target.own_checks)
        return [*{id(c): c for c in (*self._own_checks.get(layer, ()), *declared)}.values()]

    def _named(self, layer: Layer, name: str | None) -> Any:
        """The one function of that name. Only then is it known whose type applies."""
        targets = [
            target for target in self._declared if (target.layer, target.name) == (layer, name)
        ]
        return targets[0] if len(targets) == 1 else None

    def _targets(self, layer: Layer, name: str | None) -> list[Any]:
        targets = [target for target in self._declared if target.layer == layer]
        return [target for target in targets if target.name == name] or targets


async def model(model: str | None) -> None:
    """Gives a question about a model call its name."""


def _taking(annotation: Any) -> Any:
    async def user_message(message: Any) -> Any:
        return message

    user_message.__name__, user_message.__annotations__["message"] = "the agent", annotation
    return user_message


def _giving(annotation: Any) -> Any:
    async def answer(value: Any) -> Any:
        return value

    answer.__annotations__["return"] = annotation
    return answer


def _refusal(error: GuardError, *, ended: bool) -> Verdict:
    return Verdict(
        allowed=False,
        feedback=error.feedback,
        error=type(error).__name__,
        ended=ended,
        approval=error.request if isinstance(error, ApprovalRequired) else None,
        violation=error.violation,
    )
