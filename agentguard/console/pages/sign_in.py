"""Signing in with a token, and out again."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from agentguard.console.access import NAME_COOKIE, SESSION_COOKIE, SESSION_SECONDS, local_path
from agentguard.console.rendering import LONGEST_NAME, render
from agentguard.console.visits import checked_name, form_of, posted, set_cookie, visitor_of
from agentguard.errors import ConfigError


async def ask(request: Request) -> Response:
    back = local_path(request.query_params.get("back"))
    if visitor_of(request) is not None:
        return RedirectResponse(back, 303)
    return render("sign_in.html", back=back, name="", mistake=None)


async def sign_in(request: Request) -> Response:
    form = await form_of(request)
    back, name = local_path(form.get("back")), form.get("by", "")
    try:
        session = request.app.state.access.sign_in(
            form.get("token", "").strip(), checked_name(name)
        )
        if session is None:
            raise ConfigError("That is not this console's token.")
    except ConfigError as error:
        return render("sign_in.html", 401, back=back, name=name[:LONGEST_NAME], mistake=str(error))
    response = RedirectResponse(back, 303)
    set_cookie(request, response, SESSION_COOKIE, session, SESSION_SECONDS)
    return response


async def sign_out(request: Request) -> Response:
    visit = await posted(request)
    response = RedirectResponse(local_path(visit.form.get("back")), 303)
    response.delete_cookie(SESSION_COOKIE)
    response.delete_cookie(NAME_COOKIE)
    return response


ROUTES = [
    Route("/sign-in", ask),
    Route("/sign-in", sign_in, methods=["POST"]),
    Route("/sign-out", sign_out, methods=["POST"]),
]
