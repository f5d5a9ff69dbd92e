"""``TrialMiddleware``: lets the gate run trials inside a service.

The gate sends the token and an ``Order`` in headers. The reply is then a ``Report``, with the
application's own response inside it.
"""

import asyncio
import hmac
import json
from base64 import b64encode
from collections.abc import Awaitable, Callable, MutableMapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from agentguard.errors import ConfigError
from agentguard.options import require_type
from agentguard.principal import Principal
from agentguard.testing.chaos import Chaos
from agentguard.testing.footprint import Footprint, footprint
from agentguard.testing.playback import Recorded
from agentguard.testing.spending import load_prices
from agentguard.testing.trajectory import Trajectory, Who
from agentguard.testing.trial import Trial

TOKEN_HEADER = "x-agentguard-token"
TRIAL_HEADER = "x-agentguard-trial"
IN_BODY = "first-line"
"""In place of an order that is too long for a header, and is the body's first line."""
PRINCIPAL_KEY = "agentguard.principal"
"""Where an application that authenticates requests itself finds a case's, in the ASGI scope."""
MAX_REPLY_BYTES = 20_000_000
SHORTEST_TOKEN = 8
PRINCIPAL_REFUSED = "TrialMiddleware's allow_principal does not allow this principal"

Message = MutableMapping[str, Any]
Send = Callable[[Message], Awaitable[None]]


class Order(BaseModel):
    faults: list[Chaos] = Field(default=[], max_length=100)
    seed: str = "0"
    test_mode: bool = True
    now: datetime | None = None
    timeout: float = Field(default=30, gt=0)
    recorded: list[Recorded] = []
    principal: Who | None = None
    only_footprint: bool = False
    """Report on the process, and leave the application alone."""

    def trial(self, traceparent: str | None) -> Trial:
        return Trial(
            *self.faults,
            seed=self.seed,
            test_mode=self.test_mode,
            now=self.now,
            recorded=self.recorded,
            traceparent=traceparent,
            principal=self.principal.as_principal() if self.principal else None,
        )


class Report(BaseModel):
    status: int | None = None
    body: str = ""
    """In Base64."""
    crash: str | None = None
    timed_out: bool = False
    trajectory: Trajectory = Trajectory()
    given: list[Any] = []
    """Each tool call's ``given``, which a trajectory's JSON leaves out."""
    footprint: Footprint | None = None
    took_principal: bool = False
    """A middleware from before there were principals ignores the order's, and never says this."""


class TrialMiddleware:
    """ASGI middleware that runs the release gate's requests to a service in a ``Trial``.

    Args:
        app: The ASGI application.
        token: The secret that the gate sends. Other requests pass untouched, and with no token the
            middleware is off.
        allow_principal: Lets whoever holds the token act as a case's ``principal``: as anyone if it
            is true, or as those whom a function accepts.
    """

    def __init__(
        self,
        app: Any,
        token: str | None = None,
        *,
        allow_principal: bool | Callable[[Principal], bool] = False,
    ) -> None:
        if not callable(allow_principal):  # the text "false" from a variable would allow everyone
            require_type("allow_principal", allow_principal, bool, "True, False or a function")
        self._allow_principal = allow_principal
        if token and len(token) < SHORTEST_TOKEN:
            raise ConfigError(f"TrialMiddleware's token needs at least {SHORTEST_TOKEN} characters")
        self._app, self._token = app, token.encode() if token else None

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        headers = dict(scope["headers"]) if self._token and scope["type"] == "http" else {}
        if self._token is None or (offered := headers.get(TOKEN_HEADER.encode())) is None:
            return await self._app(scope, receive, send)  # type: ignore[no-any-return]
        # Served as ordinary traffic, it would really write while its sender took it for a test.
        if not hmac.compare_digest(offered, self._token):
            return await _reply(send, 403, json.dumps({"error": "the trial token is wrong"}))
        written = headers.get(TRIAL_HEADER.encode(), b"{}")
        if written == IN_BODY.encode():
            written, scope, receive = await _first_line_apart(scope, receive)
        try:
            order = Order.model_validate_json(written)
        except ValidationError as error:
            why = f"{TRIAL_HEADER} is not valid: {error.errors()[0]['msg']}"
            return await _reply(send, 400, json.dumps({"error": why}))
        if order.principal is not None:
            if not self._allows(principal := order.principal.as_principal()):
                return await _reply(send, 403, json.dumps({"error": PRINCIPAL_REFUSED}))
            scope = {**scope, PRINCIPAL_KEY: principal}
        if order.only_footprint:
            await asyncio.to_thread(load_prices)
            report = Report(footprint=await asyncio.to_thread(footprint))
        else:
            trial = order.trial(headers.get(b"traceparent", b"").decode("latin-1") or None)
            report = await self._run(trial, order.timeout, scope, receive)
        report.took_principal = order.principal is not None
        return await _reply(send, 200, json.dumps(report.model_dump()), is_report=True)

    def _allows(self, principal: Principal) -> bool:
        allow = self._allow_principal
        # Only True will do: what an async function returns is true whatever it would say.
        return (allow(principal) if callable(allow) else allow) is True

    async def _run(self, trial: Trial, timeout: float, scope: Message, receive: Any) -> Report:
        report, body, answered = Report(), bytearray(), asyncio.Event()

        async def keep(message: Message) -> None:
            report.status = message.get("status", report.status)
            body.extend(message.get("body", b"")[: MAX_REPLY_BYTES + 1 - len(body)])

        async def serve() -> None:
            try:
                await self._app(scope, receive, keep)
            except Exception as error:
                report.crash = f"{type(error).__name__}: {error}"
            finally:
                answered.set()

        with trial:
            task = asyncio.create_task(serve())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait_for(answered.wait(), timeout)
        except TimeoutError:
            report.timed_out = True
        finally:
            report.trajectory, report.body = trial.trajectory, b64encode(body).decode()
            report.given = [call.given for call in report.trajectory.tool_calls]
            if not task.done():
                task.cancel()
            if report.timed_out or trial.has_own_breakers:
                trial.abandon()
        return report


async def _first_line_apart(scope: Message, receive: Any) -> tuple[bytes, Message, Any]:
    body, more = bytearray(), True
    while more and len(body) <= MAX_REPLY_BYTES:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body", False)
    line, _, rest = bytes(body).partition(b"\n")
    headers = [pair for pair in scope["headers"] if pair[0] != b"content-length"]
    headers.append((b"content-length", b"%d" % len(rest)))
    unread = [{"type": "http.request", "body": rest}]

    async def receive_rest() -> Any:
        return unread.pop() if unread else await receive()

    return line, {**scope, "headers": headers}, receive_rest


async def _reply(send: Send, status: int, text: str, *, is_report: bool = False) -> None:
    body = text.encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    headers += [(TRIAL_HEADER.encode(), b"report")] * is_report
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
