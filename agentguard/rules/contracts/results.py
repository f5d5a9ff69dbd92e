"""What a function returns, held to its annotation or to a given type or JSON Schema."""

import collections.abc
import typing
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.rule import Rule
from agentguard.errors import ContractError
from agentguard.parsing.contract import Contract
from agentguard.parsing.converted import as_json, restored
from agentguard.parsing.findings import Mismatch
from agentguard.parsing.modes import RESULT
from agentguard.parsing.type_contract import NoSchema, contract_for
from agentguard.rules.contracts.reporting import contract_error, report_repairs
from agentguard.rules.contracts.size import size_limit
from agentguard.text import clip
from agentguard.values.canonical import NotData, canonical
from agentguard.values.rendering import jsonable, render
from agentguard.values.snapshot import snapshot

_ERROR_FLAGS = ("is_error", "isError")
_STREAMS = (
    collections.abc.Iterator,
    collections.abc.Iterable,
    collections.abc.Generator,
    collections.abc.AsyncIterator,
    collections.abc.AsyncIterable,
    collections.abc.AsyncGenerator,
)


class Results:
    def __init__(self, spec: Any, place: str, rule: str, lead: str) -> None:
        self._rule, self._lead = rule, lead
        self._contract: Contract | None = None
        self._none_allowed = True
        # pydantic trusts an instance of the very class, so it need not even be asked.
        is_model = isinstance(spec, type) and issubclass(spec, BaseModel)
        trusted = is_model and spec.model_config.get("revalidate_instances", "never") == "never"
        self._trusted = spec if trusted or any(spec is each for each in (str, int, bool)) else None
        self.beyond_doubt = None if self._trusted and _possible_flags(spec) else self._trusted
        """The type, if any, whose every instance is valid and reports no error."""
        if spec is not Any:
            try:
                self._contract = contract_for(spec, place)
            except NoSchema:
                self._none_allowed = type(None) in typing.get_args(spec) and (
                    typing.get_origin(spec) in (typing.Union, type(int | str))
                )

    def check(self, call: Call, value: Any) -> Any:
        if type(value) is self._trusted:
            return value
        contract = self._contract
        if contract is None:
            if value is None and not self._none_allowed:
                call.fault(call.make_error(ContractError, self._rule, f"{self._lead}: got null"))
            return value
        try:
            checked, repairs = contract.check(value, RESULT)
        except Mismatch as mismatch:
            error = contract_error(call, self._rule, contract, mismatch, self._lead)
        else:
            if repairs:
                report_repairs(call, self._rule, contract, repairs)
            return checked if not call.config.shadow or call.config.enforces(self._rule) else value
        call.fault(error)
        return value

    def typed(self, data: Any) -> Any:
        """JSON data in the result's type, if it has one. Raises ``Mismatch``."""
        return data if self._contract is None else self._contract.check(data, RESULT)[0]

    def keep(self, value: Any) -> dict[str, Any]:
        """A result as JSON data, from which ``restore`` gives it back."""
        if self._contract is not None and self._contract.shape.kind != "any":
            with suppress(NotData, Mismatch, RecursionError):
                data = canonical(value)
                if snapshot(self._contract.check(data, RESULT)[0]) == snapshot(value):
                    return {"data": data, "exact": True}
        data = jsonable(value)  # as the model saw it, with no secrets
        return {"data": data, "exact": False, "plain": snapshot(data) == snapshot(value)}

    def restore(self, call: Call, kept: dict[str, Any]) -> Any:
        if kept["exact"] and self._contract is not None:
            with suppress(Mismatch):
                result = self._contract.check(kept["data"], RESULT)[0]
                is_converted = call.origin.has_converted_results
                return restored(result, kept["data"], canonical) if is_converted else result
        elif kept["exact"] or kept["plain"] or call.origin.from_model:
            return kept["data"]
        raise ValueError("a program would be handed something other than what it was promised")


class ResultContract(Rule):
    ids = ("tool.result",)
    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        self._results: Results = target.returns

    def accept(self, call: Call, result: Any) -> Any:
        is_plain = type(result) is self._results.beyond_doubt
        call.progress.is_error = has_failed = not is_plain and reports_error(result)
        if is_plain or has_failed:
            return result
        checked = self._results.check(call, result)
        return restored(checked, result, as_json) if call.origin.has_converted_results else checked


class ReportedError(Rule):
    """It comes after the checks, since an error's text goes to the model too."""

    needs = "present"

    def __init__(self, target: GuardedFunction) -> None:
        self._limit = size_limit(target)

    def accept(self, call: Call, result: Any) -> Any:
        if call.progress.is_error:
            call.progress.returned = False
            call.fault(reported_error(call, result, self._limit))
        return result


def item_type(annotation: Any) -> Any:
    """What a generator yields, by its return annotation."""
    parts = typing.get_args(annotation)
    return parts[0] if parts and typing.get_origin(annotation) in _STREAMS else Any


def reports_error(value: Any) -> bool:
    """Whether a result says that it is a failure, as an MCP result does."""
    if isinstance(value, dict):
        return value.get("is_error") is True or value.get("isError") is True
    kind: type = type(value)
    flags = _possible_flags(kind)
    return bool(flags) and any(getattr(value, flag, None) is True for flag in flags)


def reported_error(call: Call, value: Any, limit: int) -> ContractError:
    message = f"{call.name} reported an error"
    feedback = f"{message}: {clip(render(value, limit), limit)}"
    return call.make_error(ContractError, "tool.error", message, feedback)


@lru_cache(maxsize=512)
def _possible_flags(kind: type) -> tuple[str, ...]:
    """Asking a pydantic model for an attribute that it lacks costs more than the whole guard."""
    if issubclass(kind, BaseModel) and kind.model_config.get("extra") != "allow":
        return tuple(f for f in _ERROR_FLAGS if f in kind.model_fields or hasattr(kind, f))
    return () if kind.__module__ == "builtins" else _ERROR_FLAGS
