"""The ASGI application: the routes, and what holds for every request."""

from importlib import resources
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentguard.console.access import Access
from agentguard.console.pages import approvals, controls, overview, run, runs, sign_in
from agentguard.console.rendering import render
from agentguard.console.sources import Sources

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form's Origin would be null
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATIC = {"console.css": "text/css", "icon.svg": "image/svg+xml"}
_TITLES = {401: "Signed out", 403: "Not allowed", 404: "Not found", 421: "Wrong address"}


def create_console(sources: Sources, access: Access) -> ASGIApp:
    pages = (overview, runs, run, approvals, controls, sign_in)
    routes = [route for page in pages for route in page.ROUTES]
    routes += [_static(name, kind) for name, kind in _STATIC.items()]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _refused, 500: _crashed})
    app.router.redirect_slashes = False  # it would build a URL from the Host header
    app.state.sources, app.state.access = sources, access

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer: ASGIApp = app
        if scope["type"] == "http":
            try:
                access.require_known_host(Request(scope))
            except HTTPException as refusal:
                # As text, since a page's style sheet would be refused too.
                answer = Response(refusal.detail, refusal.status_code, media_type="text/plain")
        await answer(scope, receive, with_headers)

    return guarded


def _static(name: str, kind: str) -> Route:
    content = (resources.files("agentguard.console") / "static" / name).read_bytes()

    async def endpoint(request: Request) -> Response:
        return Response(content, media_type=kind)

    return Route(f"/static/{name}", endpoint)


async def _refused(request: Request, error: Any) -> Response:
    status = error.status_code
    message = "There is no page at this address." if error.detail == "Not Found" else error.detail
    title = _TITLES.get(status, "That did not work")
    response = render("error.html", status, title=title, message=message)
    response.headers.update(error.headers or {})
    return response


async def _crashed(request: Request, error: Exception) -> Response:
    message = "The console met an error of its own. The details are in its terminal."
    return render("error.html", 500, title="Something went wrong", message=message)
