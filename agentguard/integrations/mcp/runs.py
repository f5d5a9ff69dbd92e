"""Which run a server's call belongs to. The protocol marks no start or end of a user's request."""

import contextvars
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.context import ServerRequestContext
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agentguard import Principal
from agentguard.integrations import Adapter, Request

SessionOf = Callable[[ServerRequestContext[Any, Any]], str | None]


class Caller(NamedTuple):
    principal: Principal | None
    session: str | None
    trace: int


class Runs:
    """One for each caller, until it has been idle for long enough or room is needed."""

    def __init__(
        self, adapter: Adapter, session: SessionOf | None, idle: float, limit: int
    ) -> None:
        self._adapter, self._session_of = adapter, session
        self._idle, self._limit = idle, limit
        self._local_session = uuid.uuid4().hex
        self._open: OrderedDict[Caller, tuple[Request, float]] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def visit(self, context: ServerRequestContext[Any, Any] | None) -> Iterator[None]:
        is_local = context is None or context.request is None
        if is_local and self._adapter.in_run:
            yield
            return
        principal, traceparent = _principal(), _traceparent(context)
        caller = Caller(principal, self._session(context, principal), _trace_id(traceparent))
        if not any(caller):  # strangers must not end each other's runs
            with self._begin(caller, None):
                yield
            return
        with self._request(caller, traceparent).visit():
            yield

    def _session(self, context: Any, principal: Principal | None) -> str | None:
        if context is not None and self._session_of and (chosen := self._session_of(context)):
            return chosen
        if context is None or context.request is None:  # stdio has one client
            return self._local_session
        # Not the header, which a stateless server takes on trust.
        issued: str | None = context.session._connection.session_id
        return issued or (principal.id if principal else None)

    def _request(self, caller: Caller, traceparent: str | None) -> Request:
        now = self._adapter.clock.now()
        with self._lock:
            while self._open and now - next(iter(self._open.values()))[1] >= self._idle:
                self._close_oldest()
            request = self._open[caller][0] if caller in self._open else None
            if request is None:
                request = self._begin(caller, traceparent)
                request.close_with(self)
                if len(self._open) >= self._limit:
                    self._close_oldest()
            if not request.ended:  # or a caller that keeps trying would be shut out for good
                self._open[caller] = request, now
                self._open.move_to_end(caller)
            return request

    def _begin(self, caller: Caller, traceparent: str | None) -> Request:
        # In a context of its own, since it outlives whatever is current now.
        return contextvars.Context().run(
            self._adapter.request,
            caller.session,
            principal=caller.principal,
            traceparent=traceparent,
        )

    def _close_oldest(self) -> None:
        request, _ = self._open.popitem(last=False)[1]
        request.close()


def _principal() -> Principal | None:
    if (token := get_access_token()) is None:
        return None
    return Principal(token.subject or token.client_id, scopes=tuple(token.scopes))


def _traceparent(context: Any) -> str | None:
    if context is None:
        return None
    headers = getattr(context.request, "headers", {})
    given = (context.meta or {}).get("traceparent") or headers.get("traceparent")
    return given if isinstance(given, str) else None


def _trace_id(traceparent: str | None) -> int:
    """0 if there is none, or if it is malformed."""
    carried = TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})
    return trace.get_current_span(carried).get_span_context().trace_id
