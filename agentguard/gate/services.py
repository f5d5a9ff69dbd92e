"""An HTTP service as the target."""

import json
import os
import re
import time
from base64 import b64decode
from typing import Any
from urllib.parse import urljoin, urlsplit

import aiohttp

from agentguard.errors import ConfigError
from agentguard.gate.exchanges import CHAT_PATHS, Exchange, Prompt
from agentguard.gate.suite import ReplyPaths, Service
from agentguard.testing.asgi import (
    IN_BODY,
    MAX_REPLY_BYTES,
    PRINCIPAL_REFUSED,
    TOKEN_HEADER,
    TRIAL_HEADER,
    Order,
    Report,
)
from agentguard.testing.footprint import Footprint
from agentguard.testing.mode import SOURCE
from agentguard.testing.trajectory import Who
from agentguard.text import clip

_GRACE_SECONDS = 2.0
"""For the middleware to report a time-out itself, with the trajectory so far."""
_NOT_ABOUT_THE_INPUT = (401, 404, 405, 407, 408, 429)
_PLACEHOLDER = re.compile(r"\{(message|session_id|history|messages)\}")


class ServiceTarget:
    def __init__(self, service: Service) -> None:
        self._service = service = Service.model_validate(expanded(service.model_dump()))
        self.url = require_url(service.url)
        self.health = service.health and urljoin(self.url, service.health)
        self.headers = {
            "x-agentguard-source": SOURCE,
            "baggage": f"source={SOURCE}",
        } | service.headers
        for name, value in (self.headers | {"token": service.token or ""}).items():
            if not (name + value).isprintable():
                raise ConfigError(f"target: {name!r} holds a line break or a control character")
        is_chat = service.format == "openai"
        self._paths = CHAT_PATHS if is_chat and service.reply == ReplyPaths() else service.reply
        self._request = (
            {"model": service.model, "messages": "{messages}", "user": "{session_id}"}
            | (service.request or {})
            if is_chat
            else service.request
            or {"session_id": "{session_id}", "user_message": "{message}", "history": "{history}"}
        )
        # A server that closes an idle connection just as it is reused would look like a failure.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
        # No cookies, since they would carry one session's state into the next.
        self._http = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    @property
    def has_token(self) -> bool:
        return bool(self._service.token)

    async def ask(self, prompt: Prompt) -> Exchange:
        exchange, order = Exchange(prompt.message), prompt.order
        said = {"role": "user", "content": prompt.message}
        body = _filled(self._request, prompt._asdict() | {"messages": [*prompt.history, said]})
        started = time.perf_counter()
        try:
            status, payload, report = await self._post(body, order, prompt.traceparent)
        except TimeoutError:
            exchange.time_out(order.timeout)
        except (aiohttp.ClientError, ValueError) as error:
            exchange.fail("crashed", type(error).__name__, why_unreachable(error))
        else:
            if report is not None:
                exchange.trajectory = report.trajectory
                for call, given in zip(report.trajectory.tool_calls, report.given, strict=False):
                    call.given = given
            if report is not None and report.timed_out:
                exchange.time_out(order.timeout)
            else:
                self._read(exchange, status, payload, report and report.crash)
        exchange.latency_ms = round((time.perf_counter() - started) * 1000, 3)
        return exchange

    async def greet(self) -> Report:
        """Raises unless the middleware is there, since without it a test would really write."""
        status, payload, report = await self._post({}, Order(only_footprint=True, timeout=3), None)
        if report is None:
            why = "the token is wrong" if b"trial token" in payload else f"it answered {status}"
            raise ConfigError(f"target has a token, but no TrialMiddleware accepts it: {why}")
        return report

    @property
    def model(self) -> str | None:
        return self._service.model

    async def require_principal(self, who: Who) -> None:
        """Asked before any case runs, since one that ran as someone else might really write."""
        order = Order(only_footprint=True, timeout=3, principal=who)
        status, payload, report = await self._post({}, order, None)
        if PRINCIPAL_REFUSED.encode() in payload and report is None:
            raise ConfigError(
                "the service does not allow it. Give its TrialMiddleware allow_principal=True, "
                "or a function that allows this principal"
            )
        if report is None:
            raise ConfigError(f"no TrialMiddleware accepts it: the service answered {status}")
        if not report.took_principal:
            raise ConfigError("the service's TrialMiddleware is too old: upgrade agentguard there")

    async def footprint(self) -> Footprint | None:
        try:
            return (await self.greet()).footprint if self.has_token else None
        except (ConfigError, aiohttp.ClientError, TimeoutError):
            return None

    async def close(self) -> None:
        await self._http.close()

    async def _post(
        self, body: Any, order: Order, traceparent: str | None
    ) -> tuple[int, bytes, Report | None]:
        headers, seconds, sent = dict(self.headers), order.timeout, json.dumps(body)
        if "content-type" not in map(str.lower, headers):
            headers["content-type"] = "application/json"
        if traceparent is not None:
            headers["traceparent"] = traceparent
        if self._service.token:
            headers[TOKEN_HEADER], seconds = self._service.token, seconds + _GRACE_SECONDS
            headers[TRIAL_HEADER] = written = json.dumps(order.model_dump(mode="json"))
            if order.recorded:
                headers[TRIAL_HEADER], sent = IN_BODY, f"{written}\n{sent}"
            headers["accept-encoding"] = "identity"
        limit = aiohttp.ClientTimeout(total=seconds, ceil_threshold=float("inf"))
        async with self._http.post(
            self.url, data=sent, headers=headers, timeout=limit, allow_redirects=False
        ) as response:
            payload = bytearray()
            async for chunk in response.content.iter_any():
                payload += chunk
                if len(payload) > MAX_REPLY_BYTES:
                    raise ValueError(f"the reply is over {MAX_REPLY_BYTES:,} bytes")
            if response.headers.get(TRIAL_HEADER) != "report":
                return response.status, _as_utf8(payload, response.charset), None
        report = Report.model_validate(json.loads(payload))
        return report.status or 500, b64decode(report.body), report

    def _read(self, exchange: Exchange, status: int, payload: bytes, crash: Any) -> None:
        exchange.http_status, text = status, payload.decode("utf-8-sig", "replace")
        try:
            reply = json.loads(text)
        except (ValueError, RecursionError):
            reply = text
        if crash or not 200 <= status < 300:
            rejected = 400 <= status < 500 and status not in _NOT_ABOUT_THE_INPUT
            why = f"HTTP {status}: {clip(crash or text, 300)}"
            exchange.fail("rejected" if rejected else "crashed", f"HTTP {status}", why)
            exchange.read_calls(reply, self._paths)
            return
        exchange.read(reply if isinstance(reply, dict | list | str) else text, self._paths)


def expanded(value: Any) -> Any:
    """With each ``${NAME}`` taken from the environment."""
    if isinstance(value, dict):
        return {key: expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(expanded, value))
    if not isinstance(value, str):
        return value
    try:
        return re.sub(r"\$\{(\w+)\}", lambda found: os.environ[found[1]], value)
    except KeyError as error:
        raise ConfigError(f"the variable {error.args[0]} is not set") from None


def require_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ConfigError("the URL must start with http:// or https://, and name a host")


def why_unreachable(error: Exception) -> str:
    """Without the URL, which may hold a key."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot connect to {error.host}:{error.port} ({error.strerror})"
    return str(error) if type(error) is ValueError else type(error).__name__


def _as_utf8(payload: bytearray, charset: str | None) -> bytes:
    try:
        return payload.decode(charset or "utf-8", "replace").encode()
    except LookupError:
        return bytes(payload)


def _filled(template: Any, values: dict[str, Any]) -> Any:
    """A placeholder on its own keeps its type. What a user wrote is never searched for more."""
    if isinstance(template, dict):
        return {key: _filled(item, values) for key, item in template.items() if item is not None}
    if isinstance(template, list):
        return [_filled(item, values) for item in template]
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template):
        return values[whole[1]]
    return _PLACEHOLDER.sub(lambda found: str(values[found[1]]), template)
