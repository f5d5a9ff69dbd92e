"""Leaving a failing dependency alone for a while."""

import math
import threading
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.middleware import Proceed
from agentguard.errors import CircuitOpenError, ConfigError
from agentguard.options import require_amount, require_count
from agentguard.rules.resilience.retry import ErrorFilter, error_predicate
from agentguard.runtime.failures import is_dependency_fault, is_healable


@dataclass(frozen=True, slots=True)
class Breaker:
    """Stops calling a function that keeps failing: calls raise ``CircuitOpenError`` for a while.

    This is only the setting. Each guarded function has a circuit of its own.

    Args:
        failures: How many faults in a row open the circuit.
        cooldown: Seconds until one call is let through, to see whether it works again.
        on: Which errors count, as exception types or a predicate. By default the dependency's
            faults do, and the caller's mistakes do not.
    """

    failures: int = 5
    cooldown: float = 60.0
    _: KW_ONLY
    on: ErrorFilter | None = None

    def __post_init__(self) -> None:
        require_count("failures", self.failures)
        require_amount("cooldown", self.cooldown, zero=True)
        error_predicate("Breaker's on", self.on, is_dependency_fault)


def as_breaker(option: Any) -> Breaker | None:
    if option is None or isinstance(option, Breaker):
        return option
    if not isinstance(option, bool):
        raise ConfigError(f"breaker must be True or a Breaker, not {option!r}")
    return Breaker() if option else None


class Circuit:
    """A breaker's state. A permit is the epoch at which a call was let in.

    Each change of state starts a new epoch, so the result of a call that began before the circuit
    opened cannot close it, nor that of an expired probe undo a later one's.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.failures = 0
        self.closed = True
        self._since, self._is_probing = 0.0, False
        """When the cool-down or the probe began. Its end depends on the setting of the moment."""
        self._handed_back: int | None = None
        self._latest_reset: str | None = None
        self._lock = threading.Lock()

    def follow_reset(self, latest: str | None) -> None:
        """Close if a person has reset the shared circuit, which this one stands in for."""
        if latest != self._latest_reset:
            with self._lock:
                self._latest_reset, self.failures, self.closed = latest, 0, True
                self.epoch += 1

    def take_probe(self, now: float, cooldown: float, expiry: float) -> int | None:
        """A permit while the circuit is open: one at a time, and again if it never reports."""
        with self._lock:
            if not self.closed:
                if self._handed_back != self.epoch and now < self.blocked_until(cooldown, expiry):
                    return None
                self._since, self._is_probing = now, True
                self.epoch += 1
            return self.epoch

    def blocked_until(self, cooldown: float, expiry: float) -> float:
        return self._since + (expiry if self._is_probing else cooldown)

    def succeeded(self, permit: int) -> bool:
        """Returns whether this closed the circuit."""
        with self._lock:
            if permit != self.epoch:
                return False
            self.failures = 0
            if self.closed:
                return False
            self.closed = True
            self.epoch += 1
            return True

    def failed(self, permit: int, now: float, breaker: Breaker) -> bool:
        """Returns whether this opened the circuit."""
        with self._lock:
            if permit != self.epoch:
                return False
            self.failures += 1
            if self.closed and self.failures < breaker.failures:
                return False
            self.closed = False
            self._since, self._is_probing = now, False
            self.epoch += 1
            return True

    def hand_back(self, permit: int) -> None:
        """The call showed nothing about the dependency, so if it was the probe, another may go."""
        if permit == self.epoch:  # with no lock, as a finaliser may call this
            self._handed_back = permit


class LocalBreaker:
    def __init__(self, breaker: Breaker, circuit: Circuit, timeout: float | None) -> None:
        self._breaker, self._circuit, self._is_fault = breaker, circuit, fault_test(breaker)
        self._waits = breaker.cooldown, probe_seconds(breaker, timeout)

    async def around(self, call: Call, proceed: Proceed) -> Any:
        circuit, config, executor = self._circuit, call.config, call.run.executor
        if executor is not None:
            circuit = executor.own(circuit, Circuit)
        permit: int | None = circuit.epoch
        if not circuit.closed:
            permit = circuit.take_probe(config.clock.now(), *self._waits)
            if permit is not None:
                config.observer.breaker_changed(call.name, "half_open")
        if permit is None:
            call.fault(open_error(call, circuit.blocked_until(*self._waits) - config.clock.now()))
            return await proceed(call)
        try:
            result = await proceed(call)
        except BaseException as error:
            if not self._is_fault(call, error):
                circuit.hand_back(permit)
            elif circuit.failed(permit, config.clock.now(), self._breaker):
                report_opened(call)
            raise
        if circuit.failures and circuit.succeeded(permit):
            config.observer.breaker_changed(call.name, "closed")
        return result


def fault_test(breaker: Breaker) -> Callable[[Call, Any], bool]:
    def is_fault(call: Call, error: Any) -> bool:
        default = partial(is_dependency_fault, read=call.config.providers.read_error)
        return is_healable(error) and error_predicate("on", breaker.on, default)(error)

    return is_fault


def probe_seconds(breaker: Breaker, timeout: float | None) -> float:
    """How long a probe has to report, before another may go."""
    return max(breaker.cooldown, timeout or 0.0) or 60.0


def report_opened(call: Call) -> None:
    call.config.observer.breaker_changed(call.name, "open")
    call.report("breaker.opened", f"{call.name} keeps failing, so it is paused")


def open_error(call: Call, remaining: float) -> CircuitOpenError:
    message = f"{call.name} is unavailable after repeated failures"
    feedback = f"{message}, and was not run. Do not call it for {math.ceil(max(remaining, 1))} s."
    return call.make_error(CircuitOpenError, "breaker.open", message, feedback)
