"""What an exception says about its cause, read without importing the client that raised it."""

import errno
from collections.abc import Iterator
from typing import Any

from agentguard.errors import (
    CircuitOpenError,
    ConfigError,
    ContractError,
    GuardError,
    GuardTimeoutError,
    Refuse,
)
from agentguard.runtime.signals import is_control_flow, lineage

_HTTPX = {"TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"}
_TRANSIENT_CLASSES = {
    "builtins": {"ConnectionError", "TimeoutError"},
    "http": {"IncompleteRead", "BadStatusLine"},
    "ssl": {"SSLEOFError", "SSLZeroReturnError"},
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests": {"ConnectionError", "Timeout", "ChunkedEncodingError"},
    "urllib3": {"TimeoutError", "ProtocolError"},
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
    "openai": {"APIConnectionError"},
    "anthropic": {"APIConnectionError"},
    "redis": {"ConnectionError", "TimeoutError"},
}
_TRANSIENT_ERRNOS = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EHOSTDOWN}
_TRANSIENT_CODES = {
    "api_error",
    "overloaded_error",
    "rate_limit_error",
    "rate_limit_exceeded",
    "server_error",
    "timeout_error",
}
_QUOTA_CODES = ("insufficient_quota", "credit_balance_exhausted", "billing_hard_limit_reached")
_OVERFLOW_PHRASES = ("prompt is too long", "maximum context length", "exceeds the context window")
_PERMANENT_SERVER_STATUSES = {501, 505}
_CALLER_MISTAKES = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


def is_failure(error: BaseException) -> bool:
    """False for control flow and for misuse of the library, which no rule may handle."""
    return not (is_control_flow(error) or isinstance(error, ConfigError))


def is_healable(error: BaseException) -> bool:
    """Whether a retry or a fallback may stand in: only for a technical fault."""
    if isinstance(error, ExceptionGroup):
        return all(map(is_healable, error.exceptions))
    if isinstance(error, GuardError):
        return isinstance(error, ContractError | GuardTimeoutError | CircuitOpenError)
    return is_failure(error) and not isinstance(error, Refuse)


def is_transient(error: BaseException) -> bool:
    """Whether the same call could succeed a moment later."""
    if isinstance(error, GuardError):
        return isinstance(error, GuardTimeoutError)
    if isinstance(error, ExceptionGroup):
        return all(map(is_transient, error.exceptions))
    if is_spent_quota(error) or _is_bad_certificate(error):
        return False
    if (advice := _header(error, "x-should-retry")) in ("true", "false"):
        return advice == "true"
    status = status_of(error)
    if status is not None and status >= 400:
        if status == 409:  # a lock time-out to the model providers, a real conflict elsewhere
            return any(package in ("openai", "anthropic") for package, _ in _lineage(error))
        return status in (408, 425, 429) or (
            status >= 500 and status not in _PERMANENT_SERVER_STATUSES
        )
    # An error in mid-stream has a status of 200 or none, and only its code tells.
    return not _TRANSIENT_CODES.isdisjoint(codes_of(error)) or _is_network_fault(error)


def is_dependency_fault(error: BaseException) -> bool:
    """Whether the failure speaks of the dependency's health, and not of this one request."""
    if isinstance(error, Refuse):
        return False
    if isinstance(error, GuardError):
        # A recorded error belongs to a guarded call inside this one, which has its own breaker.
        return isinstance(error, GuardTimeoutError) or not error.recorded
    if is_transient(error) or is_spent_quota(error):
        return True
    if (status := status_of(error)) is not None and status >= 400:
        return status >= 500
    return ("json", "JSONDecodeError") in _lineage(error) or not isinstance(error, _CALLER_MISTAKES)


def is_spent_quota(error: BaseException) -> bool:
    return ("anthropic", "EnforcedSpendLimitReachedError") in _lineage(error) or any(
        code in _QUOTA_CODES or "spend_limit" in code for code in codes_of(error)
    )


def is_context_overflow(error: BaseException) -> bool:
    if "context_length_exceeded" in codes_of(error):
        return True
    said = str(error).lower() if status_of(error) in (400, 413) else ""
    return any(phrase in said for phrase in _OVERFLOW_PHRASES)


def retry_after(error: BaseException, now: float) -> float | None:
    """The seconds that the server asked to wait, if it did. ``now`` is seconds since the epoch."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (text := _header(error, name)) is None:
            continue
        try:
            seconds = float(text) * unit
        except ValueError:
            from email.utils import mktime_tz, parsedate_tz

            if (moment := parsedate_tz(text)) is None:
                continue
            seconds = max(0.0, mktime_tz(moment) - now)
        if seconds >= 0:
            return seconds
    return None


def status_of(error: BaseException) -> int | None:
    for holder in (error, _peek(error, "response")):
        for name in ("status_code", "status"):
            if isinstance(status := _peek(holder, name), int) and 100 <= status <= 599:
                return int(status)
    return None


def codes_of(error: BaseException) -> Iterator[str]:
    """The error codes and types that a provider put in its reply."""
    body = _peek(error, "body")
    if body is None and status_of(error) == 429:
        body = _json_body(_peek(error, "response"))
    found = [_peek(error, "type")]
    if not any(package == "aiohttp" for package, _ in _lineage(error)):  # it warns about .code
        found.append(_peek(error, "code"))
    for key in ("error", "details", None):
        if isinstance(body, dict):
            found += [body.get("code"), body.get("type"), body.get("error_code")]
            body = body.get(key, body)
    return (code for code in found if isinstance(code, str))


def describe(error: BaseException) -> str:
    """Name an exception without its text, which may hold anything."""
    status = status_of(error)
    return type(error).__name__ + (f" (HTTP {status})" if status and status >= 400 else "")


def _is_network_fault(error: BaseException) -> bool:
    classes = _lineage(error)
    if ("urllib", "URLError") in classes and isinstance(reason := _peek(error, "reason"), OSError):
        return _is_network_fault(reason)
    if ("socket", "gaierror") in classes:
        import socket

        return bool(_peek(error, "errno") == socket.EAI_AGAIN)
    if isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS:
        return True
    return any(name in _TRANSIENT_CLASSES.get(package, ()) for package, name in classes)


def _is_bad_certificate(error: BaseException) -> bool:
    """Clients wrap this in their connection error, but waiting does not mend it."""
    cause: BaseException | None = error
    for _ in range(8):
        if cause is None:
            break
        if ("ssl", "SSLCertVerificationError") in _lineage(cause):
            return True
        cause = cause.__cause__ or cause.__context__
    return False


def _header(error: BaseException, name: str) -> str | None:
    for holder in (_peek(error, "response"), error):
        if (items := _peek(_peek(holder, "headers"), "items")) is not None:
            for key, value in items():
                if str(key).lower() == name:
                    return str(value)
    return None


def _json_body(response: Any) -> Any:
    """The body of a response, but only one that has been read already."""
    import json

    content = _peek(response, "_content")
    try:
        return json.loads(content) if isinstance(content, bytes) else None
    except (ValueError, RecursionError):
        return None


def _lineage(error: BaseException) -> frozenset[tuple[str, str]]:
    error_type: type = type(error)
    return lineage(error_type)


def _peek(holder: object, name: str) -> Any:
    try:
        return getattr(holder, name, None)
    except Exception:  # httpx raises from properties that were never set
        return None
