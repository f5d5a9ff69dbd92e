"""Fitting a decision's messages to the guard's window."""

from operator import is_not
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.middleware import Middleware, Proceed
from agentguard.rules.window.fitting import SUMMARIZING, Fitting
from agentguard.rules.window.window import Window
from agentguard.runtime.failures import is_context_overflow


def window_stage(window: Window, param: str) -> Middleware:
    async def stage(call: Call, proceed: Proceed) -> Any:
        messages = call.arguments.get(param)
        if not isinstance(messages, list | tuple) or SUMMARIZING.get():
            return await proceed(call)
        fitting = Fitting(window, messages, call, call.is_async)
        try:
            fitted = await fitting.fit()
            if len(fitted) != len(messages) or any(map(is_not, fitted, messages)):
                call.arguments = {**call.arguments, param: fitted}
            try:
                return await proceed(call)
            except Exception as error:
                if not is_context_overflow(error) or call.emitted or call.has_effects:
                    raise
                if (shorter := await fitting.shrink()) is None or not call.settle(error, "retried"):
                    raise
            call.arguments = {**call.arguments, param: shorter}
            call.next_attempt()
            return await proceed(call)
        finally:
            if call.attempt == 1:  # a later one may have carried feedback
                fitting.learn(call.reported_prompt)
            fitting.save()

    return stage
