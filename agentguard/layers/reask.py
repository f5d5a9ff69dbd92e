"""Asking a model again, with what was wrong with its last reply."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.middleware import Middleware, Proceed
from agentguard.engine.parameters import Parameters
from agentguard.errors import ConfigError, ContractError
from agentguard.layers.flows import Accept
from agentguard.providers.messages import with_feedback


def reask_stage(
    accept: Accept, reasks: int, parameters: Parameters, param: str | None
) -> Middleware:
    async def stage(call: Call, proceed: Proceed) -> Any:
        asked, remedy, left = call.arguments, call.remedy, reasks
        try:
            while True:
                response = await proceed(call)
                call.remedy = "retried" if left else remedy
                try:
                    return await accept(call, response)
                except ContractError as error:
                    if not left or param is None or call.has_effects:
                        raise
                    prompt = asked.get(param, parameters.default(param))
                    if not isinstance(prompt, str | list | tuple):
                        raise ConfigError(
                            f"{call.name} cannot be asked again: {param} is neither text nor a "
                            "list of messages. Name another with param=, or set reasks=0."
                        ) from error
                    call.settle(error, "retried")
                    call.error = error
                    # Built on the original each time, so only the latest failure is carried.
                    again = with_feedback(prompt, call.reply or "", error.feedback)
                    call.arguments = {**asked, param: again}
                left -= 1
                call.next_attempt()
        finally:
            call.arguments, call.remedy = asked, remedy

    return stage
