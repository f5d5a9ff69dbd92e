"""What an exception says about its cause, read without importing the client that raised it."""

import errno
import re
from collections.abc import Callable, Iterator
from typing import Any

from agentguard.errors import (
    CircuitOpenError,
    ConfigError,
    ContractError,
    GuardError,
    GuardTimeoutError,
    Refuse,
    ReplyFailed,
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
    "botocore": {"ConnectionError", "HTTPClientError"},
    "pydantic_ai": {
        f"Model{each}Error" for each in ("Connection", "RateLimit", "Server", "Unavailable")
    },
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
_REQUEST_CODE_WORDS = ("invalid", "image", "policy", "mismatch")
_QUOTA_CODES = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_hard_limit_reached",
    "Arrearage",  # Alibaba
    "PrepaidBillOverdue",
    "PostpaidBillOverdue",
    "AllocationQuota.FreeTierOnly",
    "exceeded_current_quota_error",  # Moonshot
)
_QUOTA_PHRASES = (
    "insufficient balance",  # Moonshot, Z.ai
    "余额不足",
    "已欠费",
    "free allocated quota exceeded",  # Alibaba
    "prepayment credits are depleted",  # Gemini
)
_LIMIT_PER_MINUTE = ("error-code#token-limit", "please increase your quota limit")
"""Alibaba sends these with the code that elsewhere means an empty account."""
_MODEL_CLIENTS = ("openai", "anthropic", "google", "mistralai", "cohere")
_OVERFLOW_PHRASES = (
    "prompt is too long",  # Anthropic
    "maximum context length",  # OpenAI, DeepSeek, Mistral, vLLM
    "exceeds the context window",
    "exceeds the available context size",  # llama.cpp
    "greater than the context length",  # LM Studio
    "exceeds the maximum number of tokens",  # Gemini
    "maximum prompt length",  # xAI
    "context window exceeds limit",  # MiniMax
    "range of input length should be",  # Alibaba
    "exceeded model token limit",  # Moonshot
    "input token length too long",
    "prompt exceeds max length",  # Z.ai
    "prompt 超长",
    "more than max tokens allowed",
)
_KINDS_BY_CLASS = {
    "quota": {
        ("anthropic", "EnforcedSpendLimitReachedError"),
        ("pydantic_ai", "ModelQuotaExceededError"),
    },
    "overflow": {
        ("langchain_core", "ContextOverflowError"),
        ("litellm", "ContextWindowExceededError"),
        ("pydantic_ai", "ModelContextWindowExceededError"),
    },
    "request": {
        ("openai", "LengthFinishReasonError"),
        ("openai", "ContentFilterFinishReasonError"),
    },
}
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


ReadError = Callable[[BaseException], str | None]
"""A guard's providers, for an error that only its own API can explain."""


def _no_reading(error: BaseException) -> None:
    return None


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


def is_transient(error: BaseException, read: ReadError = _no_reading) -> bool:
    """Whether the same call could succeed a moment later."""
    if isinstance(error, GuardError) and not isinstance(error, ReplyFailed):
        return isinstance(error, GuardTimeoutError)
    if isinstance(error, ExceptionGroup):
        return all(is_transient(each, read) for each in error.exceptions)
    if (
        is_spent_quota(error, read)
        or is_context_overflow(error, read)
        or _is_bad_certificate(error)
    ):
        return False
    if (advice := _header(error, "x-should-retry")) in ("true", "false"):
        return advice == "true"
    if (kind := _kind(error, read)) is not None:
        return kind == "transient"
    status = status_of(error)
    if status is not None and status >= 400:
        if status == 409:  # a lock time-out to the model providers, a real conflict elsewhere
            return any(package in ("openai", "anthropic") for package, _ in _classes(error))
        return status in (408, 425, 429) or (
            status >= 500 and status not in _PERMANENT_SERVER_STATUSES
        )
    if isinstance(error, ReplyFailed):
        return not any(word in code for code in codes_of(error) for word in _REQUEST_CODE_WORDS)
    # An error in mid-stream has a status of 200 or none, and only its code tells.
    return (
        not _TRANSIENT_CODES.isdisjoint(codes_of(error))
        or any(_peek(each, "is_retryable") is True for each in causes(error))
        or any(map(_is_network_fault, causes(error)))
    )


def is_dependency_fault(error: BaseException, read: ReadError = _no_reading) -> bool:
    """Whether the failure speaks of the dependency's health, and not of this one request."""
    if isinstance(error, Refuse):
        return False
    if isinstance(error, GuardError):
        # A recorded error belongs to a guarded call inside this one, which has its own breaker.
        is_own = not error.recorded
        if not (is_own and isinstance(error, ReplyFailed)):
            return is_own or isinstance(error, GuardTimeoutError)
    if (status := status_of(error)) == 400:
        return False
    if is_transient(error, read) or is_spent_quota(error, read):
        return True
    if status is not None and status >= 400:
        return status >= 500
    if (
        _kind(error, read)
        or isinstance(error, ReplyFailed)
        or _peek(error, "is_retryable") is False
    ):
        return False
    return ("json", "JSONDecodeError") in _lineage(error) or not isinstance(error, _CALLER_MISTAKES)


def is_spent_quota(error: BaseException, read: ReadError = _no_reading) -> bool:
    if _kind(error, read) == "quota":
        return True
    if any(code in _QUOTA_CODES or "spend_limit" in code for code in codes_of(error)):
        return not _says(error, _LIMIT_PER_MINUTE)
    # From another client, the balance may be that of a customer whom a tool was to charge.
    if (status := status_of(error)) == 402:
        return any(package in _MODEL_CLIENTS for package, _ in _classes(error))
    return status == 429 and _says(error, _QUOTA_PHRASES)


def is_context_overflow(error: BaseException, read: ReadError = _no_reading) -> bool:
    if _kind(error, read) == "overflow" or "context_length_exceeded" in codes_of(error):
        return True
    status = status_of(error)
    is_in_stream = status in (None, 200) and any(_body(each) for each in causes(error))
    return (status in (400, 413, 422) or is_in_stream) and _says(error, _OVERFLOW_PHRASES)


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
    return _googles_delay(error)


def status_of(error: BaseException) -> int | None:
    """That of the error, or if it wraps another and has none, of that one."""
    for each in causes(error):
        response = _peek(each, "response")
        found = [_peek(h, name) for h in (each, response) for name in ("status_code", "status")]
        if any(package == "google" for package, _ in _lineage(each)):
            found.insert(0, _peek(each, "code"))  # in mid-stream, the response's own is 200
        elif isinstance(response, dict):  # botocore's
            found.append(_field(response.get("ResponseMetadata"), "HTTPStatusCode"))
        elif isinstance(each, ReplyFailed):
            found.append(_field(each.body, "code"))
        for status in found:
            if isinstance(status, int) and 100 <= status <= 599:
                return int(status)
    return None


def codes_of(error: BaseException) -> Iterator[str]:
    """The error codes and types that a provider put in its reply."""
    for each in causes(error):
        body, found = _body(each), [_peek(each, "type")]
        if not any(package == "aiohttp" for package, _ in _lineage(each)):  # it warns about .code
            found.append(_peek(each, "code"))
        for key in ("error", "details", None):
            if isinstance(body, dict):
                found += [body.get("code"), body.get("type"), body.get("error_code")]
                body = body.get(key, body)
        yield from (code for code in found if isinstance(code, str))


def describe(error: BaseException) -> str:
    """Name an exception without its text, which may hold anything."""
    status = status_of(error)
    return type(error).__name__ + (f" (HTTP {status})" if status and status >= 400 else "")


def causes(error: BaseException) -> list[BaseException]:
    """The error, then what it was raised from. The guard's own errors speak for themselves."""
    chain = [error]
    while len(chain) < 8 and not isinstance(last := chain[-1], GuardError | Refuse):
        if last.__cause__ is None:
            break
        chain.append(last.__cause__)
    return chain


def _kind(error: BaseException, read: ReadError) -> str | None:
    """What a provider makes of it, or else what its class says."""
    classes = _classes(error)
    by_class = (kind for kind, known in _KINDS_BY_CLASS.items() if not classes.isdisjoint(known))
    return next(filter(None, map(read, causes(error))), None) or next(by_class, None)


def _classes(error: BaseException) -> set[tuple[str, str]]:
    return {name for each in causes(error) for name in _lineage(each)}


def _says(error: BaseException, phrases: tuple[str, ...]) -> bool:
    said = " ".join(f"{each} {_body(each)}" for each in causes(error)).lower()
    return any(phrase in said for phrase in phrases)


def _body(error: BaseException) -> Any:
    body = _peek(error, "body")
    if body is None and status_of(error) == 429:
        return _json_body(_peek(error, "response"))
    return body


def _field(data: Any, name: str) -> Any:
    return data.get(name) if isinstance(data, dict) else None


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
    for each in causes(error):
        response = _peek(each, "response")
        of_botocore = _field(_field(response, "ResponseMetadata"), "HTTPHeaders")
        for headers in (_peek(response, "headers"), _peek(each, "headers"), of_botocore):
            for key, value in (_peek(headers, "items") or tuple)():
                if str(key).lower() == name:
                    return str(value)
    return None


def _googles_delay(error: BaseException) -> float | None:
    """Google sends no header, and has ``"retryDelay": "7s"`` among the error's details."""
    for each in causes(error):
        details = _field(_field(_peek(each, "details"), "error"), "details")
        for detail in details if isinstance(details, list) else ():
            if re.fullmatch(r"\d+(\.\d+)?s", delay := str(_field(detail, "retryDelay"))):
                return float(delay[:-1])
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
