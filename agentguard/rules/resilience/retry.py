"""Trying again after a transient error."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.middleware import Proceed
from agentguard.engine.rule import Rule
from agentguard.errors import CircuitOpenError, ConfigError
from agentguard.options import as_tuple, require_amount, require_count
from agentguard.runtime.failures import (
    describe,
    is_healable,
    is_spent_quota,
    is_transient,
    retry_after,
)

ErrorFilter = (
    type[Exception]
    | tuple[type[Exception], ...]
    | list[type[Exception]]
    | Callable[[Exception], bool]
)


@dataclass(frozen=True, slots=True)
class Retry:
    """How a failed attempt is tried again. When the retries are spent, the last error is raised.

    Args:
        retries: How many more attempts may follow the first.
        on: Which errors deserve a retry, as exception types or a predicate; by default, the
            transient ones. Spent quota, refusals and control flow never do.
        wait: Seconds between attempts, or a tenacity wait strategy. The default is 0.5 s, doubled
            each time, plus up to 0.5 s of jitter.
        max_wait: The longest wait, in seconds. A server whose Retry-After asks for more is not
            tried again.
    """

    retries: int
    _: KW_ONLY
    on: ErrorFilter | None = None
    wait: float | Callable[[Any], float] | None = None
    max_wait: float = 60.0

    def __post_init__(self) -> None:
        require_count("retries", self.retries, 0)
        require_amount("max_wait", self.max_wait, zero=True)
        if self.wait is not None and not callable(self.wait):
            require_amount("wait", self.wait, zero=True)
        error_predicate("Retry's on", self.on, is_transient)


def error_predicate(
    option: str, given: Any, default: Callable[[Exception], bool]
) -> Callable[[Exception], bool]:
    """Read an ``on=`` option. A predicate that crashes says no."""
    if given is None:
        return default
    if callable(given) and not isinstance(given, type):

        def ask(error: Exception) -> bool:
            try:
                return bool(given(error))
            except Exception:
                return False

        return ask
    types = as_tuple(given)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in types):
        raise ConfigError(f"{option} takes exception types or a predicate, not {given!r}")
    return lambda error: isinstance(error, types)


def as_retry(option: Any) -> Retry | None:
    if option is None or option is False:
        return None
    if not isinstance(option, Retry):
        if type(option) is not int:
            raise ConfigError(f"retry must be a whole number or a Retry, not {option!r}")
        option = Retry(option)
    return option if option.retries else None


class Retries(Rule):
    ids = ("retry.wait",)
    needs = "function"

    def __init__(self, target: GuardedFunction) -> None:
        retry = as_retry(target.options.get("retry"))
        self.applies, self._retry = retry is not None, retry or Retry(0)
        default = partial(is_transient, read=target.config.providers.read_error)
        self._deserves = error_predicate("on", self._retry.on, default)

    async def recover(self, call: Call, error: Exception, proceed: Proceed) -> Any:
        failures = 1
        try:
            while (delay := self._wait_before_next(call, error, failures)) is not None:
                await call.sleep(delay)
                call.next_attempt()
                try:
                    return await proceed(call)
                except Exception as again:
                    error, failures = again, failures + 1
            raise error
        finally:
            del error  # its traceback holds this frame

    def _wait_before_next(self, call: Call, error: Exception, failures: int) -> float | None:
        """``None`` if there is to be no next attempt."""
        if not (_may_repeat(call, error) and self._deserves(error)):
            return None
        has_more = failures <= self._retry.retries
        if not has_more or (delay := _delay(call, self._retry, error, failures)) is None:
            for outer in call.enclosing():  # or their retries would multiply with these
                outer.state[Retries] = "spent"
            return None
        if not call.settle(error, "retried"):
            return None
        call.error = error
        return delay


def _may_repeat(call: Call, error: Exception) -> bool:
    return (
        is_healable(error)
        and not (call.progress.has_effects or call.progress.emitted or Retries in call.state)
        and not isinstance(error, CircuitOpenError)
        and not is_spent_quota(error, call.config.providers.read_error)
    )


def _delay(call: Call, retry: Retry, error: Exception, failures: int) -> float | None:
    """Seconds to wait, or ``None`` if waiting is of no use."""
    asked = retry_after(error, call.config.clock.time())
    if asked is not None and asked > retry.max_wait:
        return None
    try:
        delay = max(min(_backoff(retry, error, failures), retry.max_wait), asked or 0.0)
    except Exception as crash:
        call.report("retry.wait", f"the wait strategy raised {describe(crash)}")
        return None
    run = call.run
    return delay if run.elapsed + delay < run.config.allowance.seconds or not delay else None


def _backoff(retry: Retry, error: Exception, failures: int) -> float:
    if retry.wait is not None and not callable(retry.wait):
        return retry.wait
    import tenacity  # a call that never fails never pays for it

    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.attempt_number = failures
    state.set_exception((type(error), error, error.__traceback__))
    strategy = retry.wait or tenacity.wait_exponential(0.5) + tenacity.wait_random(0, 0.5)
    return float(strategy(state))
