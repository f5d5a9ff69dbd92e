"""Running a check, and acting on what it answers."""

import zlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from types import FunctionType
from typing import Any, Literal, NamedTuple

from agentguard.engine.batch import batch_of
from agentguard.engine.call import Call
from agentguard.engine.check import (
    BuiltIn,
    Check,
    FailOpen,
    Wrapper,
    built_ins,
    layers_of,
    name_of,
    rule_of,
)
from agentguard.engine.config import GuardConfig
from agentguard.engine.middleware import resolve
from agentguard.engine.offloading import offloaded
from agentguard.errors import ContractError, GuardError, PolicyError, SecurityError
from agentguard.options import require_choice, require_type
from agentguard.runtime.failures import describe, is_failure
from agentguard.stores.base import Expect
from agentguard.violation import Kind

_ERRORS: dict[str, type[GuardError]] = {
    "technical": ContractError,
    "business": PolicyError,
    "security": SecurityError,
}


@dataclass(frozen=True, slots=True)
class Fail:
    """A check's verdict that the value is not acceptable.

    A ``technical`` failure may be re-asked or degraded, a ``business`` one is refused, and a
    ``security`` one ends the run. With ``action="warn"`` it is only recorded.
    """

    message: str
    _: KW_ONLY
    kind: Kind = "business"
    action: Literal["block", "blocked", "warn", "warned"] = "block"

    def __post_init__(self) -> None:
        require_type("A Fail's message", self.message, str, "a string")
        require_choice("kind", self.kind, _ERRORS)
        require_choice("action", self.action, ("block", "blocked", "warn", "warned"))


@dataclass(frozen=True, slots=True)
class Replace:
    """A check's verdict that ``value`` is to be used instead. In ``before``, the new arguments."""

    value: Any
    message: str = "a check rewrote the value"


class UnlessStored(NamedTuple):
    """A built-in's verdict: a failure, unless the store turns out to have ``key``."""

    key: str
    failure: Fail


async def run_checks(call: Call, checks: Sequence[Check], value: Any) -> Any:
    """Put ``value`` through ``checks`` in order, and return it as they left it."""
    for check in checks:
        try:
            if call.is_async and _only_reads(check):
                whole = call.arguments if value is call else value
                verdict = await offloaded(call, whole, check, value)
            else:
                verdict = check(value)
            if verdict is None or verdict is True:
                continue
            verdict = await resolve(call, verdict)
        except Exception as error:
            if not is_failure(error):
                raise
            call.run.raise_if_ended()
            _crashed(call, check, f"raised {describe(error)}", error)
            continue
        if verdict is None or verdict is True:
            continue
        if (replacement := act_on(call, check, verdict, value)) is not None:
            value = replacement.value
        if isinstance(verdict, UnlessStored) and not call.config.store.shared:
            await batch_of(call).commit(dry=True)  # with no round trip to save, refuse in order
    return value


def can_refuse(config: GuardConfig, check: Check) -> bool:
    """Whether a stream's text must wait for the check's verdict."""
    rule = rule_of(check)
    is_turned_up = isinstance(check, BuiltIn) and config.turns_up(rule)
    return config.enforces(rule) and (is_turned_up or not getattr(check, "only_warns", False))


def _only_reads(check: Check) -> bool:
    while isinstance(check, Wrapper) and not getattr(check, "only_warns", False):
        check = check.__wrapped__
    return isinstance(check, BuiltIn) and check.only_reads


def act_on(call: Call, check: Check, verdict: Any, value: Any) -> Replace | None:
    name = name_of(check)
    rule = rule_of(check)
    if isinstance(verdict, UnlessStored):
        needed_for = name if call.config.enforces(rule) else None
        claim = batch_of(call).claim(call.config.store, [Expect(verdict.key, "")], needed_for)
        claim.ignores_outage = True
        claim.on_conflict = partial(act_on, call, check, verdict.failure, value)
        return None
    if isinstance(verdict, Replace):
        if value is call and not isinstance(verdict.value, dict):
            _crashed(call, check, "replaced the arguments with something other than a dict")
        elif call.report(rule, verdict.message, "repaired", private=True):
            if value is not call:
                return verdict
            call.arguments = verdict.value
        return None
    if verdict is False or isinstance(verdict, str):
        verdict = Fail(verdict or f"the check {name} failed")
    if not isinstance(verdict, Fail):
        _crashed(call, check, f"returned {type(verdict).__name__}, which is not a verdict")
    elif verdict.action.startswith("warn") and not _is_turned_up(call, check, rule):
        call.report(rule, verdict.message, kind=verdict.kind, private=True)
    else:
        error_type = _ERRORS[verdict.kind]
        refusal = call.make_error(
            error_type, rule, verdict.message, kind=verdict.kind, private=True
        )
        refusal.origin = _place(check) if name == "lambda" else None
        if verdict.kind == "technical":
            call.fault(refusal)
        else:
            call.refuse(refusal)
    return None


def _is_turned_up(call: Call, check: Check, rule: str) -> bool:
    """A ready-made check that was not told to warn does so only on weak evidence, which stays."""
    return call.config.turns_up(rule) and all(each.only_warns for each in built_ins([check]))


def _place(check: Check) -> int | None:
    """Where it is written, which is the same in every worker."""
    if not isinstance(check, FunctionType):
        return None
    code = check.__code__
    # Python 3.12 keeps no columns for a lambda that only returns a constant.
    texts = [each for each in code.co_consts if isinstance(each, str)]
    return zlib.crc32(repr((code.co_filename, *code.co_positions(), *texts)).encode())


def _crashed(call: Call, check: Check, how: str, cause: Exception | None = None) -> None:
    message = f"the check {name_of(check)} {how}"
    if any(isinstance(layer, FailOpen) for layer in layers_of(check)):
        call.report("check.crashed", message)
        return
    feedback = "A required check could not be completed, so this was refused."
    error = call.make_error(PolicyError, "check.crashed", message, feedback)
    error.__cause__ = cause
    call.refuse(error)
