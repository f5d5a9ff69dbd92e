"""What the gate found."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from agentguard.gate.exchanges import Exchange
from agentguard.testing.trajectory import Failure, Trajectory, joined, total

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Finding:
    """Why a stage failed, and where to look."""

    cause: str
    case: str | None = None
    session_id: str | None = None
    trace_id: str | None = None


@dataclass(frozen=True)
class Verdict:
    """What the judge made of one rubric."""

    rubric: str
    outcome: Literal["pass", "fail", "error"]
    """``error`` is no verdict: the judge failed, or was unclear."""
    reason: str
    source: Literal["asked", "repeated", "recorded"] = "asked"
    """Only one that was asked has tokens and a cost."""
    tokens: int = 0
    cost: float | None = 0.0
    turn: int = 1


@dataclass
class Attempt:
    """One run of one case."""

    case: str
    session_id: str
    trace_id: str
    exchanges: list[Exchange] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    needs_review: bool = False
    verdicts: list[Verdict] = field(default_factory=list)

    @property
    def trajectory(self) -> Trajectory:
        return joined([exchange.trajectory for exchange in self.exchanges])

    @property
    def latency_ms(self) -> float:
        return round(sum(exchange.latency_ms for exchange in self.exchanges), 3)

    @property
    def tokens(self) -> int:
        return sum(exchange.tokens for exchange in self.exchanges)

    @property
    def cost(self) -> float | None:
        """The agent's. ``None`` if it is not known."""
        return self.trajectory.cost

    @property
    def judge_tokens(self) -> int:
        return sum(verdict.tokens for verdict in self.verdicts)

    @property
    def judge_cost(self) -> float | None:
        """0 if the judge was not asked, and ``None`` if it was and the cost is not known."""
        return total([verdict.cost for verdict in self.verdicts])

    @property
    def timed_out(self) -> bool:
        return any(exchange.status == "timed_out" for exchange in self.exchanges)

    @property
    def cause(self) -> str:
        return "; ".join(failure.message for failure in self.failures)

    def finding(self, cause: str | None = None) -> Finding:
        return Finding(cause or self.cause, self.case, self.session_id, self.trace_id)

    def as_data(self) -> dict[str, Any]:
        shown = ("message", "content", "status", "error", "references", "latency_ms")
        return {
            "session_id": self.session_id,
            "trace_id": self.trace_id,
            "latency_ms": self.latency_ms,
            "failures": [failure._asdict() for failure in self.failures],
            "notes": self.notes,
            "turns": [{name: getattr(each, name) for name in shown} for each in self.exchanges],
            **self.trajectory.model_dump(),
            "verdicts": [asdict(verdict) for verdict in self.verdicts],
            "judge_tokens": self.judge_tokens,
            "judge_cost": self.judge_cost,
        }


@dataclass
class Stage:
    name: str
    summary: str = ""
    """One line. For a stage that was skipped, the reason."""
    failures: list[Finding] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ran: bool = True
    seconds: float = 0.0

    @classmethod
    def skipped(cls, name: str, reason: str) -> "Stage":
        return cls(name, reason, ran=False)

    @property
    def status(self) -> Status:
        return "failed" if self.failures else "passed" if self.ran else "skipped"

    def as_data(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "status": self.status,
            "summary" if self.ran else "reason": self.summary,
            "seconds": self.seconds,
            "failures": [asdict(finding) for finding in self.failures],
            "notes": self.notes,
            **self.details,
        }


@dataclass
class Report:
    suite: str
    profile: str
    started_at: str
    stages: list[Stage] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        failed = {stage.name for stage in self.stages if stage.failures}
        return 2 if "environment" in failed else int(bool(failed))

    @property
    def status(self) -> Status:
        return "failed" if self.exit_code else "passed"

    def as_data(self) -> dict[str, Any]:
        return {
            "version": 1,
            "suite": self.suite,
            "profile": self.profile,
            "started_at": self.started_at,
            "status": self.status,
            "stages": [stage.as_data() for stage in self.stages],
        }
