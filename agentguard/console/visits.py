"""One request: who makes it, what they sent, and how a page or an action answers."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import parse_qsl, quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response

from agentguard.console.access import (
    NAME_COOKIE,
    NOTICE_COOKIE,
    Access,
    Visitor,
    local_path,
    same,
)
from agentguard.console.rendering import LONGEST_NAME, LONGEST_REASON, link, render
from agentguard.console.sources import Sources
from agentguard.console.untrusted import has_hidden
from agentguard.errors import AlreadyDone, ConfigError, StoreError
from agentguard.text import clip, is_blank

T = TypeVar("T")
Endpoint = Callable[[Request], Awaitable[Response]]

MAX_BODY_BYTES = 32_768
_LONGEST_QUERY = 200
_LONGEST_NOTICE = 600  # a cookie holds 4,096 bytes
_YEAR = 365 * 86_400


class Notice(NamedTuple):
    tone: str
    text: str


@dataclass(frozen=True)
class Page(Generic[T]):
    """A part of a long list."""

    items: Sequence[T]
    key: str
    number: int
    count: int
    first: int
    last: int
    total: int


@dataclass(frozen=True)
class Visit:
    request: Request
    visitor: Visitor
    sources: Sources
    form: dict[str, str] = field(default_factory=dict)

    def query(self, key: str) -> str:
        value = self.request.query_params.get(key, "").strip()
        return value.replace("\0", "")[:_LONGEST_QUERY]

    def path(self, key: str) -> str:
        return str(self.request.path_params[key]).replace("\0", "\ufffd")[:_LONGEST_QUERY]

    @property
    def guard(self) -> str | None:
        return self.sources.guard or self.query("guard") or None

    @property
    def here(self) -> str:
        return _address_of(self.request)

    def link_with(self, **changes: object) -> str:
        return link(quote(self.request.scope["path"]), **{**self.request.query_params, **changes})

    def page_of(self, items: Sequence[T], size: int, key: str = "page") -> Page[T]:
        count, asked = max(math.ceil(len(items) / size), 1), self.query(key)
        number = min(max(int(asked), 1), count) if asked.isdecimal() else 1
        start = (number - 1) * size
        part = items[start : start + size]
        return Page(part, key, number, count, start + 1, start + len(part), len(items))

    def show(self, template: str, status: int = 200, /, **facts: Any) -> Response:
        cookie = self.request.cookies.get(NOTICE_COOKIE)
        notice = cookie and _access(self.request).open_notice(cookie)
        facts |= {"visit": self, "now": self.sources.clock.time()}
        response = render(template, status, notice=notice and Notice(*notice), **facts)
        if cookie:
            response.delete_cookie(NOTICE_COOKIE)
        return response

    def sent(self, key: str) -> str:
        """A hidden field."""
        try:
            return unquote(self.form[key], errors="surrogatepass")
        except (KeyError, UnicodeError):
            raise ConfigError("The form was incomplete. Load the page again.") from None

    def sent_number(self, key: str) -> int:
        if not (text := self.sent(key)).isdecimal() or len(text) > 15:
            raise ConfigError("The form was incomplete. Load the page again.")
        return int(text)

    @property
    def by(self) -> str:
        return self.visitor.name or checked_name(self.form.get("by", ""))

    @property
    def reason(self) -> str | None:
        reason = " ".join(self.form.get("reason", "").replace("\0", "").split())
        if len(reason) > LONGEST_REASON:
            raise ConfigError(f"A reason can have at most {LONGEST_REASON} characters.")
        return reason or None


def page(view: Callable[[Visit], Response]) -> Endpoint:
    """The view runs in a thread, as the store and the log block."""

    async def endpoint(request: Request) -> Response:
        if (visitor := visitor_of(request)) is None:
            return RedirectResponse(link("/sign-in", back=_address_of(request)), 303)
        return await run_in_threadpool(view, Visit(request, visitor, request.app.state.sources))

    return endpoint


def action(act: Callable[[Visit], str]) -> Endpoint:
    """``act`` returns what to tell the person, who is then sent back to the page."""

    async def endpoint(request: Request) -> Response:
        visit = await posted(request)
        if not visit.visitor.can_act:
            raise HTTPException(403, "Your token is read-only, so nothing was changed.")
        notice, name = await run_in_threadpool(_attempt, act, visit)
        response = RedirectResponse(local_path(visit.form.get("back")), 303)
        sealed = _access(request).seal_notice([notice.tone, clip(notice.text, _LONGEST_NOTICE)])
        set_cookie(request, response, NOTICE_COOKIE, sealed, 60)
        if name and not visit.visitor.name:
            set_cookie(request, response, NAME_COOKIE, quote(name, safe=""), _YEAR)
        return response

    return endpoint


def _attempt(act: Callable[[Visit], str], visit: Visit) -> tuple[Notice, str]:
    name = ""
    try:
        name = visit.by
        return Notice("good", act(visit)), name
    except AlreadyDone as error:
        return Notice("warn", f"Nothing was changed: {_sentence(error)}"), name
    except ConfigError as error:
        return Notice("bad", f"That did not work. {_sentence(error)}"), name
    except StoreError as error:
        advice = "It may or may not have been done, so look again when the store is back."
        return Notice("bad", f"The store did not answer. {advice} ({error})"), name


def _sentence(error: Exception) -> str:
    return str(error).rstrip(".") + "." * (not str(error).endswith("?"))


async def posted(request: Request) -> Visit:
    """A form from one of the console's own pages."""
    form = await form_of(request)
    if (visitor := visitor_of(request)) is None:
        raise HTTPException(401, "You are signed out, so nothing was changed. Sign in again.")
    if not same(form.get("form_token", ""), visitor.form_token):
        raise HTTPException(403, "That page was out of date, so nothing was done. Load it again.")
    return Visit(request, visitor, request.app.state.sources, form)


async def form_of(request: Request) -> dict[str, str]:
    _access(request).require_same_origin(request)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, "That form was too large, so nothing was done.")
        return dict(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=20))
    except (ClientDisconnect, ValueError):
        raise HTTPException(400, "That form could not be read, so nothing was done.") from None


def visitor_of(request: Request) -> Visitor | None:
    try:
        name = checked_name(unquote(request.cookies.get(NAME_COOKIE, "")))
    except ConfigError:
        name = ""
    return _access(request).visitor(request, name)


def checked_name(given: str) -> str:
    name = " ".join(given.split())
    if is_blank(name):
        raise ConfigError("Give your name, so that the log can say who did this.")
    if len(name) > LONGEST_NAME or has_hidden(name):
        raise ConfigError(f"A name can have at most {LONGEST_NAME} characters, all visible.")
    return name


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    # Behind a proxy that ends TLS, only the browser's Origin tells that it is in use.
    is_secure = request.scope["scheme"] == "https"
    is_secure |= request.headers.get("origin", "").startswith("https://")
    # Lax, so that a link to a run in a chat or an alert opens without signing in again.
    response.set_cookie(name, value, seconds, secure=is_secure, httponly=True, samesite="lax")


def attachment(text: str, name: str) -> Response:
    """``name`` must hold nothing that a user or a model wrote."""
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text.encode("utf-8", "replace"), 200, headers, "application/octet-stream")


def _access(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def _address_of(request: Request) -> str:
    return local_path(link(quote(request.scope["path"]), **dict(request.query_params)))
