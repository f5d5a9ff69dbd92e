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
from agentguard.history.checking import CHECKING, Checking, Incomplete, StoreNeeded
from agentguard.history.history import stored_records
from agentguard.options import require_choice, require_type
from agentguard.runtime.failures import describe, is_failure
from agentguard.stores.base import Operation
from agentguard.violation import Kind

_ERRORS: dict[str, type[GuardError]] = {
    "technical": ContractError,
    "business": PolicyError,
    "security": SecurityError,
}


@dataclass(frozen=True, slots=True)
class Fail:
    """What a check returns to say that the value is not acceptable.

    Args:
        message: What is wrong. The model is told this.
        kind: A ``"technical"`` failure may be asked for again or get a fallback, a ``"business"``
            one is refused, and a ``"security"`` one ends the run.
        action: With ``"warn"``, the failure is only recorded.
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
    """What a check returns to have another value used instead.

    Args:
        value: The new value, which is not validated again. In ``before``, the new arguments.
        message: The message of the violation that records the change.
    """

    value: Any
    message: str = "a check rewrote the value"


class UnlessStored(NamedTuple):
    """A built-in's verdict: a failure, unless these operations hold when the call is to run."""

    operations: Sequence[Operation]
    failure: Fail
    give_back: Sequence[Operation] = ()
    """What takes them back, if the call then does not run."""


async def run_checks(call: Call, checks: Sequence[Check], value: Any) -> Any:
    """Put ``value`` through ``checks`` in order, and return it as they left it."""
    checking = Checking(is_async=call.is_async) if checks else None
    for check in checks:
        try:
            verdict = await _verdict_of(call, check, value, checking)
        except Incomplete as lack:
            how = f"could not be completed: {lack}. {lack.advice}".rstrip()
            _crashed(call, check, how, lack, f", because {lack}")
            continue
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


async def _verdict_of(call: Call, check: Check, value: Any, checking: Any) -> Any:
    token = CHECKING.set(checking)
    try:
        while True:
            try:
                if call.is_async and _only_reads(check):
                    whole = call.arguments if value is call else value
                    verdict = await offloaded(call, whole, check, value)
                else:
                    verdict = check(value)
                if verdict is None or verdict is True:
                    return verdict
                return await resolve(call, verdict)
            except StoreNeeded as needed:
                place = needed.store, needed.key
            checking.stored[place] = await place[0].off_loop(partial(stored_records, *place))
    finally:
        try:  # noqa: SIM105 - suppress() is slow for this path
            CHECKING.reset(token)
        except ValueError:  # the garbage collector closed it, in some other context
            pass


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
        claim = batch_of(call).claim(call.config.store, verdict.operations, needed_for)
        if verdict.give_back:
            claim.give_back = lambda _: [verdict.give_back]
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


def _crashed(
    call: Call, check: Check, how: str, cause: Exception | None = None, why: str = ""
) -> None:
    message = f"the check {name_of(check)} {how}"
    if any(isinstance(layer, FailOpen) for layer in layers_of(check)):
        call.report("check.crashed", message)
        return
    feedback = f"A required check could not be completed{why}, so this was refused."
    error = call.make_error(PolicyError, "check.crashed", message, feedback)
    error.__cause__ = cause
    if call.config.enforces(rule_of(check)):
        call.refuse(error)
    else:  # no verdict of this check could have refused the call, so the lack of one does not
        call.would_refuse(error)
