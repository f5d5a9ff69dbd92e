"""Limits proposed from what real traffic did."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from agentguard.audit.figures import percentile
from agentguard.audit.reader import AuditLog, Filter

FEWEST_SAMPLES = 20

# A limit below these would only catch noise.
_LEAST = {"timeout": 1, "seconds": 5, "max_result_chars": 1_000, "max_chars": 1_000}
_ROUND_NUMBERS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)


@dataclass
class Proposal:
    guard: str
    layer: str
    """``run`` for a budget."""
    target: str
    option: str
    proposed: float | None
    """``None`` with too few samples."""
    samples: int
    p50: float
    p99: float
    max: float
    stopped_share: float | None
    """Of the guard's past runs, those that went over it."""


Key = tuple[str, str, str, str]


def propose(log: AuditLog, wanted: Filter, quantile: float, margin: float) -> list[Proposal]:
    """Each is ``margin`` times the ``quantile`` of what was seen, rounded up."""
    seen: dict[Key, list[tuple[float, str]]] = defaultdict(list)
    runs: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for key, value, run in _observations(log, wanted, runs):
        seen[key].append((value, run))
    proposals = []
    for key, samples in sorted(seen.items()):
        guard, layer, _, option = key
        ordered = sorted(value for value, _ in samples)
        if not ordered[-1]:
            continue
        limit = share = None
        if len(ordered) >= FEWEST_SAMPLES:
            limit = _rounded_up(max(percentile(ordered, quantile) * margin, _LEAST.get(option, 1)))
            limit = limit if option in ("timeout", "seconds") else math.ceil(limit)
            stopped = {run for value, run in samples if value > limit}
            share = len(stopped) / len(runs[guard, layer == "run"])
        spread = [round(percentile(ordered, each), 3) for each in (0.5, 0.99, 1.0)]
        proposals.append(
            Proposal(*key, limit, len(ordered), spread[0], spread[1], spread[2], share)
        )
    return proposals


def _observations(
    log: AuditLog, wanted: Filter, runs: dict[tuple[str, bool], set[str]]
) -> Iterator[tuple[Key, float, str]]:
    """Also fills in each guard's ``runs``: all that finished, and those whose steps were kept."""
    condition, parameters = log.matching(wanted)
    for run in log.query(f"SELECT * FROM runs WHERE {condition}", parameters, streamed=True):
        if run["whole"]:
            runs[run["guard"], False].add(run["id"])
        if run["duration"] is None:
            continue
        runs[run["guard"], True].add(run["id"])
        spent = run | {
            "tokens": run["input_tokens"] + run["output_tokens"],
            "seconds": run["duration"],
        }
        for option in ("tokens", "model_calls", "tool_calls", "seconds"):
            yield (run["guard"], "run", "budget", option), spent[option], run["id"]
    for step in log.query(
        "SELECT guard, run, layer, name, steps.duration, size, attempts, steps.outcome "
        f"FROM steps JOIN runs ON runs.id = run WHERE whole AND {condition} "
        "AND approved_by IS NULL",
        parameters,
        streamed=True,
    ):
        place = step["guard"], step["layer"], step["name"]
        # A time-out is for one attempt, and a call that was refused or waits took no time.
        ran_once = step["attempts"] == 1 and step["outcome"] in (
            "ok",
            "degraded",
            "failed",
            "unknown",
        )
        if ran_once and step["layer"] in ("tool", "decision"):
            yield (*place, "timeout"), step["duration"], step["run"]
        if step["size"] is not None:
            option = "max_chars" if step["layer"] == "input" else "max_result_chars"
            yield (*place, option), step["size"], step["run"]


def _rounded_up(value: float) -> float:
    unit = 10 ** math.floor(math.log10(value))
    rounded: float = next(unit * each for each in _ROUND_NUMBERS if unit * each >= value)
    return int(rounded) if rounded == int(rounded) else rounded
