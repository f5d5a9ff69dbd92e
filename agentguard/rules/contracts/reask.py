"""Holding a model's reply to its contract and checks, and asking again with what was wrong."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.offloading import offloaded
from agentguard.engine.rule import Rule
from agentguard.engine.sources import EndedStream
from agentguard.engine.verdicts import run_checks
from agentguard.errors import ConfigError, ContractError
from agentguard.options import require_count
from agentguard.rules.contracts import endings, unreadable
from agentguard.rules.contracts.feedback import can_carry_feedback, prompt_parameter, with_feedback
from agentguard.rules.contracts.replies import accept_reply

DEFAULT_REASKS = 2


class ReplyContract(Rule):
    """It stands above retry and the breaker, as a malformed reply is no fault of the provider's."""

    ids = ("decision.contract", "decision.tool_call", unreadable.RULE, *endings.IDS)
    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        options, self._parameters, self._target = target.options, target.parameters, target
        self._contract, self._checks = target.returns, target.checks("checks")
        reasks, param = options.get("reasks", DEFAULT_REASKS), prompt_parameter(target)
        require_count("reasks", reasks, 0)
        if param is not None:
            self._parameters.subject(param)
        if param is None and reasks and (self._contract is not None or "reasks" in options):
            raise ConfigError(
                f"{target.name} has no messages or prompt parameter to carry feedback, so it cannot"
                ' be asked again. Name one with param="...", or set reasks=0.'
            )
        self._param, self._reasks = str(param), reasks if param else 0

    async def around(self, call: Call, proceed: Proceed) -> Any:
        asked, remedy, left = call.arguments, call.progress.remedy, self._reasks
        try:
            while True:
                response = await proceed(call)
                call.progress.remedy = "retried" if left else remedy
                try:
                    return await self._accepted(call, response)
                except ContractError as error:
                    if not left or call.progress.has_effects or call.progress.emitted:
                        raise
                    # Built on the original each time, so only the latest failure is carried.
                    call.arguments = {**asked, self._param: self._again(call, asked, error)}
                left -= 1
                call.next_attempt()
        finally:
            call.arguments, call.progress.remedy = asked, remedy

    async def around_fallback(self, call: Call, proceed: Proceed) -> Any:
        return await self._accepted(call, await proceed(call))

    async def _accepted(self, call: Call, response: Any) -> Any:
        if isinstance(response, EndedStream):
            await self._target.review.apply(call, response)
            return await response.release(call)
        response = await self._target.accept.apply(call, response)
        value = await offloaded(call, response, accept_reply, call, self._contract, response)
        return await run_checks(call, self._checks, await self._target.review.apply(call, value))

    def _again(self, call: Call, asked: dict[str, Any], error: ContractError) -> Any:
        prompt = asked.get(self._param, self._parameters.default(self._param))
        if not can_carry_feedback(call.config.providers, prompt):
            raise ConfigError(
                f"{call.name} cannot be asked again: {self._param} is neither text nor a list of "
                "messages. Name another with param=, or set reasks=0."
            ) from error
        call.settle(error, "retried")
        call.error = error
        return with_feedback(call.config.providers, prompt, call.reply or "", error.feedback)
