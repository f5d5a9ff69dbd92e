"""One structured line for each violation and each run."""

import json
import logging
import re
import sys
from typing import Any

from agentguard.core.run import Run
from agentguard.core.violation import Violation

LOGGER = logging.getLogger("agentguard")

_NEEDS_NO_QUOTES = re.compile(r"[\w.:/@*-]+")


def log_violation(violation: Violation, run: Run, with_message: bool) -> None:
    serious = violation.kind != "technical" and violation.enforced
    log(
        logging.ERROR if serious else logging.WARNING,
        "agentguard.violation",
        rule=violation.rule,
        layer=violation.layer,
        target=violation.target,
        kind=violation.kind,
        action=violation.action,
        enforced=violation.enforced,
        field=violation.field,
        repair=violation.repair,
        detail=violation.message if with_message else None,
        trace_id=violation.trace_id,
        session_id=violation.session_id,
        version=violation.version,
        source=run.source,
    )


def log_run(run: Run, error: BaseException | None) -> None:
    if not (LOGGER.isEnabledFor(logging.INFO) or _structlog()):
        return
    log(
        logging.INFO,
        "agentguard.run",
        guard=run.policy.name,
        trace_id=run.trace_id,
        session_id=run.session_id,
        source=run.source,
        input_tokens=run.usage.input_tokens,
        output_tokens=run.usage.output_tokens,
        model_calls=run.usage.model_calls,
        tool_calls=run.usage.tool_calls,
        violations=len(run.violations),
        elapsed=round(run.elapsed, 6),
        error=type(error).__name__ if error else None,
    )


def log(level: int, event: str, **fields: Any) -> None:
    fields = {name: value for name, value in fields.items() if value is not None}
    if structlog := _structlog():
        method = logging.getLevelName(level).lower()
        getattr(structlog.get_logger("agentguard"), method)(event, **fields)
    elif LOGGER.isEnabledFor(level):
        pairs = " ".join(f"{name}={_quoted(value)}" for name, value in fields.items())
        LOGGER.log(level, "%s %s", event, pairs, extra={"agentguard": fields})


def _structlog() -> Any:
    """structlog if the application set it up. Left to its defaults it would print to stdout."""
    module = sys.modules.get("structlog")
    return module if module is not None and module.is_configured() else None


def _quoted(value: Any) -> str:
    text = str(value)
    if _NEEDS_NO_QUOTES.fullmatch(text):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
