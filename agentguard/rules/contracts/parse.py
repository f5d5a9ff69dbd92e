"""``parse``: a model's text as a validated value."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar, overload

from agentguard.engine.call import CALL, Call
from agentguard.engine.run import RUN
from agentguard.errors import ConfigError, ContractError
from agentguard.parsing.contract import Contract
from agentguard.parsing.findings import Mismatch
from agentguard.parsing.type_contract import contract_for
from agentguard.rules.contracts.reporting import report_repairs
from agentguard.violation import Violation

T = TypeVar("T")

RULE = "parse.contract"


@overload
def parse(text: str, contract: type[T], /) -> T: ...
@overload
def parse(text: str, contract: Any, /) -> Any: ...
def parse(text: str, contract: Any, /) -> Any:
    """Read a model's text as ``contract``: a type that pydantic supports, or a JSON Schema.

    Drift that has exactly one reading is repaired. Anything else raises ``ContractError``, whose
    ``feedback`` tells the model what to mend. Inside a run, each repair is recorded.
    """
    try:
        reader = _for_class(contract) if isinstance(contract, type) else _for_other(contract)
        if not isinstance(text, str):
            raise Mismatch.of(f"expected text to parse, got {type(text).__name__}")
        value, repairs = reader.read(text)
    except Mismatch as mismatch:
        message, field = mismatch.worded(quoting=False), reader.field_of(mismatch.problems[0].path)
        target = getattr(contract, "__name__", "parse")
        raise ContractError(
            Violation("decision", RULE, target, "technical", "blocked", True, message, field=field),
            mismatch.worded(quoting=True),
        ) from mismatch.__cause__
    if repairs and (run := RUN.get()) is not None:
        call = CALL.get()
        if call is None or call.run is not run:
            call = Call(run.config, "decision", getattr(contract, "__name__", "parse"), {}, run)
        report_repairs(call, RULE, reader, repairs)
    return value


@lru_cache(maxsize=256)
def _for_class(contract: type) -> Contract:
    return contract_for(contract, f"parse: {contract.__name__}")


def _for_other(contract: Any) -> Contract:
    if isinstance(contract, Mapping):
        try:
            return _for_schema(json.dumps(contract))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"parse: the schema is not JSON: {error}") from error
    try:
        hash(contract)
    except TypeError:
        return contract_for(contract, "parse: the contract")
    # int | str equals str | int, and yet pydantic tries them in order.
    return _for_alias(contract, repr(contract))


@lru_cache(maxsize=256)
def _for_schema(text: str) -> Contract:
    return contract_for(json.loads(text), "parse: the contract")


@lru_cache(maxsize=256)
def _for_alias(contract: Any, _spelling: str) -> Contract:
    return contract_for(contract, "parse: the contract")
