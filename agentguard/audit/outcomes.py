"""Which runs are ``degraded``: those that ended well after a fault that nothing healed.

The log stores them as ``ok``, and this is worked out from their steps, which are kept whatever the
sample. So it also holds for what an earlier release wrote, or is still writing.
"""

from typing import Literal, get_args

RunOutcome = Literal["ok", "degraded", "waiting", "stopped", "failed", "interrupted", "unfinished"]
RUN_OUTCOMES: tuple[RunOutcome, ...] = get_args(RunOutcome)

# A refusal is a fault only if something was broken. One by a business rule is the guard at work.
_OUTAGES = """'breaker.open', 'tool.timeout', 'decision.timeout', 'check.crashed', 'once.unknown',
    'store.unavailable', 'audit.unavailable', 'service.unavailable'"""
_BAD_CALLS = "'tool.arguments', 'tool.unknown'"

_IS_FAULT = f"""fault.outcome <> 'ok' AND CASE fault.outcome
    WHEN 'refused' THEN fault.error IN ({_OUTAGES}, {_BAD_CALLS})
    ELSE fault.outcome IN ('failed', 'unknown', 'degraded') END"""

IS_TOOL_FAILURE = """fault.outcome <> 'ok' AND fault.layer = 'tool'
    AND (fault.outcome IN ('failed', 'unknown', 'degraded') OR fault.error = 'breaker.open')"""
"""A condition on ``fault``: a tool's call failed, needed a fallback or met an open breaker."""

# Either the model corrected its call, or the step around this one was retried and passed.
# Outside the sample a corrected call is not kept, so there a bad call is taken for corrected.
_IS_HEALED = f"""CASE
    WHEN fault.error IN ({_BAD_CALLS}) AND fault.outcome = 'refused' THEN EXISTS (
        SELECT 1 FROM steps AS later
        WHERE later.trace_id = fault.trace_id AND later.run = fault.run AND later.layer = 'tool'
        AND (later.name = fault.name OR fault.error = 'tool.unknown')
        AND (later.started + 0, later.id) > (fault.started, fault.id)
        AND coalesce(later.error, '') NOT IN ({_BAD_CALLS})
    ) OR NOT (SELECT own.whole FROM runs AS own WHERE own.id = fault.run)
    WHEN fault.parent IS NULL THEN 1 = 0
    ELSE fault.outcome <> 'unknown'
        AND fault.parent IN (SELECT id FROM steps WHERE attempts > 1 AND outcome = 'ok')
    END"""


def with_faults(steps: str = "1 = 1") -> str:
    """A query for the ids of runs with an unhealed fault, of their own or in a run inside them.

    ``steps`` is a condition on ``fault``, which saves looking at steps that cannot matter.
    """
    return f"""WITH RECURSIVE faulty (id) AS (
        SELECT fault.run FROM steps AS fault WHERE {steps} AND {_IS_FAULT} AND NOT {_IS_HEALED}
        UNION
        SELECT child.parent FROM faulty JOIN runs AS child ON child.id = faulty.id
        WHERE child.parent IS NOT NULL
    ) SELECT id FROM faulty"""


def shown_outcome(steps: str) -> str:
    """An expression for the outcome of a row of ``runs``."""
    is_degraded = f"runs.outcome = 'ok' AND runs.id IN ({with_faults(steps)})"
    return f"CASE WHEN {is_degraded} THEN 'degraded' ELSE runs.outcome END"
