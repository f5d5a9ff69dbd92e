"""One structured line for each violation and each run."""

import re
import sys
from functools import cache
from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.run import Run
from agentguard.violation import Violation

INFO, WARNING, ERROR = 20, 30, 40  # those of logging, which is imported for the first line

_METHODS = {INFO: "info", WARNING: "warning", ERROR: "error"}
_NEEDS_NO_QUOTES = r"[\w.:/@*-]+"


def log_violation(violation: Violation, run: Run, with_message: bool) -> None:
    serious = violation.kind != "technical" and violation.enforced
    log(
        ERROR if serious else WARNING,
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


def log_misuse(call: Call, error: Exception) -> None:
    fields = {"layer": call.layer, "target": call.name, "trace_id": call.run.trace_id}
    log(ERROR, "agentguard.config_error", **fields, detail=str(error))


def log_run(run: Run, error: BaseException | None) -> None:
    if not (("logging" in sys.modules and _logger().isEnabledFor(INFO)) or _structlog()):
        return
    log(
        INFO,
        "agentguard.run",
        guard=run.config.name,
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
        getattr(structlog.get_logger("agentguard"), _METHODS[level])(event, **fields)
    elif _logger().isEnabledFor(level):
        pairs = " ".join(f"{name}={_quoted(value)}" for name, value in fields.items())
        _logger().log(level, "%s %s", event, pairs, extra={"agentguard": fields})


@cache
def _logger() -> Any:
    import logging

    return logging.getLogger("agentguard")


def _structlog() -> Any:
    """structlog if the application set it up. Left to its defaults it would print to stdout."""
    module = sys.modules.get("structlog")
    return module if module is not None and module.is_configured() else None


def _quoted(value: Any) -> str:
    text = str(value)
    if re.fullmatch(_NEEDS_NO_QUOTES, text):
        return text
    import json

    return json.dumps(text, ensure_ascii=not text.isprintable())
