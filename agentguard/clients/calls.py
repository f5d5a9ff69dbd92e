"""The decision layer for one API of a wrapped client."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from agentguard.engine.call import Call
from agentguard.engine.config import GuardConfig
from agentguard.engine.middleware import Proceed
from agentguard.engine.progress import Generation
from agentguard.engine.returned_streams import aresult_or_stream, result_or_stream
from agentguard.engine.rule import Rule
from agentguard.errors import ConfigError, ContractError
from agentguard.layers.decision import DecisionFunction, DecisionOptions
from agentguard.parsing.type_contract import contract_for
from agentguard.providers.fields import get
from agentguard.rules.budgets.allowance import RunBudget
from agentguard.rules.budgets.usage import reply_of, rewritten
from agentguard.rules.contracts.replies import RULE as CONTRACT
from agentguard.rules.contracts.replies import accept_reply
from agentguard.rules.window.fitting import SUMMARIZING

ASKING = "asking"
"""In ``run.memory``, the adapters' model calls that are waiting for a reply."""

_SCHEMA_PATHS = (
    ("response_format", "json_schema", "schema"),
    ("text", "format", "schema"),
    ("output_config", "format", "schema"),
    ("output_format", "schema"),
)


class _SharedAttempt(RunBudget):
    """Inside a decorator or an adapter, the first request is the attempt that it has counted."""

    async def around(self, call: Call, proceed: Proceed) -> Any:
        with call.run.lock:
            outer = next(filter(_is_unclaimed, _decisions_around(call)), None)
            if outer is not None:
                outer.state_of(Generation).counted_inside = outer.attempt
        return await (super().around(call, proceed) if outer is None else proceed(call))


def _decisions_around(call: Call) -> list[Call]:
    """An adapter that only hears of a model call, by a callback, is not in the call's context."""
    if call.parent is not None:
        around = [call.parent] if call.parent.layer == "decision" and not SUMMARIZING.get() else []
    else:
        asking, model = tuple(call.run.memory.get(ASKING, ())), call.arguments.get("model")
        around = [each for each in asking if each.arguments["model"] == model]
    return [each for each in around if each.config is call.config]


def _is_unclaimed(outer: Call) -> bool:
    return outer.state_of(Generation).counted_inside != outer.attempt


class _ParsedReply(Rule):
    """For an SDK's ``parse``. What its parser rejects is repaired, or asked for again."""

    def review(self, call: Call, value: Any) -> Any:
        if (parse := getattr(call.origin.function, "parse", None)) is None:
            return value
        reply = reply_of(call, value)
        if reply is None or (problems := _problems(parse, value)) is None:
            return value
        if (schema := _requested_schema(call.arguments)) is not None and not reply.tool_calls:
            data = accept_reply(call, contract_for(schema, "the request's schema"), value)
            if data is value:  # its rule is shadowed
                return value
            mended = reply.copy()
            mended.text = json.dumps(data, ensure_ascii=False)
            if (problems := _problems(parse, repaired := rewritten(call, value, mended))) is None:
                return repaired if call.enforces(CONTRACT) else value
        message = f"The reply is not valid: {problems}"
        feedback = f"{message}. Reply again with only the corrected JSON."
        call.fault(call.make_error(ContractError, CONTRACT, message, feedback, private=True))
        return value


class ClientFunction(DecisionFunction):
    """``signature`` only names the API and its parameter for the conversation."""

    RULES = (
        *(_SharedAttempt if rule is RunBudget else rule for rule in DecisionFunction.RULES),
        _ParsedReply,
    )
    source = "wrap"

    def __init__(
        self,
        config: GuardConfig,
        signature: Callable[..., Any],
        options: DecisionOptions,
        *,
        repairs: bool = True,
    ) -> None:
        if "param" in options:
            raise ConfigError(
                "guard.wrap knows where each API has its messages, and takes no param"
            )
        param = signature.__code__.co_varnames[0]
        super().__init__(config, signature, None, {**options, "param": param})
        self.turned_up = "decision." if repairs else None
        self.build()

    def request(self, send: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """``send(**arguments)`` makes one attempt. For an async API, this gives an awaitable."""
        if self.kind.is_async:
            return self._arequest(send, arguments)
        return result_or_stream(self.enter((), arguments, send))

    async def _arequest(self, send: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        return await aresult_or_stream(self.enter((), arguments, send))


def _problems(parse: Callable[[Any], Any], response: Any) -> str | None:
    try:
        parse(response)
    except ValidationError as error:
        found = error.errors(include_url=False)[:5]
        return "; ".join(f"{'.'.join(map(str, e['loc'])) or 'it'}: {e['msg']}" for e in found)
    except Exception:  # such as a filtered reply, which the SDK goes on to raise in its own way
        return None
    return None


def _requested_schema(request: dict[str, Any]) -> Any:
    for path in _SCHEMA_PATHS:
        found: Any = request
        for name in path:
            found = get(found, name)
        if isinstance(found, dict):
            return found
    return None
