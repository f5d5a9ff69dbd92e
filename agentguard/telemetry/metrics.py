"""Metrics. The number of series is bounded: attributes come from code, or are capped."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.engine.run import Run, Step
from agentguard.runtime.signals import is_control_flow
from agentguard.telemetry.attributes import violation_attributes
from agentguard.violation import Violation

_BREAKER_STATES = {"closed": 0, "half_open": 1, "open": 2}
_UNKNOWN_TOOL = "(unknown)"
_MOST_NAMES = 100
_OTHER_NAME = "(other)"
_SECONDS = [0.01 * 2**power for power in range(15)]
_TOKENS = [4**power for power in range(12)]


class Metrics:
    def __init__(self, provider: Any, guard_name: str) -> None:
        meter = provider.get_meter("agentguard")
        self._agent = {"gen_ai.agent.name": guard_name}
        self._names: dict[str, set[str]] = {}
        self._violations = meter.create_counter("agentguard.violations", "{violation}")
        self._breaker = meter.create_gauge("agentguard.breaker.state")
        self._tokens = _histogram(meter, "gen_ai.client.token.usage", "{token}", _TOKENS)
        self._run_seconds = _histogram(meter, "gen_ai.invoke_agent.duration", "s", _SECONDS)
        self._tool_seconds = _histogram(meter, "gen_ai.execute_tool.duration", "s", _SECONDS)
        self._model_seconds = _histogram(meter, "gen_ai.client.operation.duration", "s", _SECONDS)

    def count_violation(self, violation: Violation, call: Call | None) -> None:
        attributes = self._agent | violation_attributes(violation)
        if call is not None and call.origin.is_unknown:
            attributes["agentguard.target"] = _UNKNOWN_TOOL
        self._violations.add(1, attributes)

    def record_run(self, run: Run, error: BaseException | None) -> None:
        self._run_seconds.record(run.elapsed, self._with_error(error))

    def record_call(
        self, call: Call, step: Step, error: BaseException | None, models: dict[str, str]
    ) -> None:
        attributes = self._with_error(error)
        if call.layer == "tool":
            attributes["gen_ai.tool.name"] = _UNKNOWN_TOOL if call.origin.is_unknown else call.name
            self._tool_seconds.record(step.duration, attributes)
            return
        generation = call.state_of(Generation)
        attributes["gen_ai.operation.name"] = "chat"
        attributes |= {key: self._capped(key, name) for key, name in models.items()}
        self._model_seconds.record(step.duration, attributes)
        for kind, tokens in zip(("input", "output"), generation.tokens, strict=True):
            if tokens:
                self._tokens.record(tokens, attributes | {"gen_ai.token.type": kind})

    def set_breaker(self, target: str, state: str) -> None:
        self._breaker.set(_BREAKER_STATES[state], self._agent | {"agentguard.target": target})

    def _capped(self, key: str, name: str) -> str:
        """A request or a server can name any model."""
        names = self._names.setdefault(key, set())
        if len(names) < _MOST_NAMES:
            names.add(name)
        return name if name in names else _OTHER_NAME

    def _with_error(self, error: BaseException | None) -> dict[str, Any]:
        failed = error is not None and not is_control_flow(error)
        return self._agent | ({"error.type": type(error).__name__} if failed else {})


def _histogram(meter: Any, name: str, unit: str, bounds: list[Any]) -> Any:
    try:
        return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)
    except TypeError:  # OpenTelemetry before 1.30
        return meter.create_histogram(name, unit)
