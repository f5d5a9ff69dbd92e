"""The ASGI application: who may ask, how much they may send, and the routes."""

import hmac
import json
from importlib import metadata
from typing import Any

import jiter
from pydantic import ValidationError
from pydantic.json_schema import models_json_schema
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentguard.errors import ConfigError, StoreError
from agentguard.guard import Checks, Guard
from agentguard.options import require_count, require_type
from agentguard.service.judge import Judge
from agentguard.service.protocol import QUESTIONS, Problem, Question, Verdict
from agentguard.stores.base import Get
from agentguard.text import clip, suggest
from agentguard.values.hosts import is_loopback

MAX_BODY_BYTES = 1_000_000
SHORTEST_TOKEN = 8


def create_app(
    guard: Guard,
    *,
    token: str | None = None,
    max_body: int = MAX_BODY_BYTES,
    input_checks: Checks = (),
    output_checks: Checks = (),
) -> Starlette:
    """Make the ASGI application that ``agentguard serve`` runs.

    Args:
        guard: The guard whose rules it applies.
        token: The bearer token that clients must send. With none, it answers only this host.
        max_body: The largest request, in bytes.
        input_checks: Added to the checks of the guard's own input functions.
        output_checks: Added to the checks of the guard's own output functions.
    """
    require_type("create_app's guard", guard, Guard, "a Guard")
    require_count("max_body", max_body)
    if token is not None and not (len(token) >= SHORTEST_TOKEN and token.isascii()):
        raise ConfigError(f"The token needs at least {SHORTEST_TOKEN} characters, all ASCII")
    judge, config = Judge(guard, input_checks, output_checks), guard._config

    async def ask(request: Request) -> Response:
        _require_permission(request, token)
        kind = QUESTIONS[request.url.path.rpartition("/")[2]]
        question = _read(kind, await _body(request, max_body))
        try:
            verdict = await judge.verdict(question, request.headers.get("traceparent"))
        except ConfigError as error:  # such as a once-only write with no session
            raise HTTPException(422, str(error)) from None
        except StoreError as error:
            raise HTTPException(503, f"the store is unavailable ({error})") from None
        return Response(verdict.model_dump_json(), media_type="application/json")

    async def health(request: Request) -> Response:
        try:
            await config.store.atransact([[Get("health")]])
        except StoreError:
            raise HTTPException(503, "the store is unavailable") from None
        return JSONResponse({"status": "ok"})

    async def problem(request: Request, error: Any) -> Response:
        body = json.dumps({"error": error.detail})
        return Response(body, error.status_code, error.headers, "application/json")

    routes = [Route(f"/v1/{name}", ask, methods=["POST"]) for name in QUESTIONS]
    routes += [Route("/health", health), Route("/openapi.json", JSONResponse(_document()))]
    return Starlette(routes=routes, exception_handlers={HTTPException: problem})


def _require_permission(request: Request, token: str | None) -> None:
    if token is not None:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(offered.encode(), token.encode()):
            message = "send the service's token, as Authorization: Bearer TOKEN"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    # A page in a browser on this host is a stranger too.
    elif "origin" in request.headers or (request.client and not is_loopback(request.client.host)):
        raise HTTPException(403, "a service with no token answers only programs on its own host")


async def _body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"the body is over the limit of {limit:,} bytes")
    stated = request.headers.get("content-length", "")
    if stated.isdecimal() and (len(stated) > 18 or int(stated) > limit):
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)


def _read(kind: type[Question], body: bytes) -> Question:
    try:
        data = jiter.from_json(body, allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError as broken:
        raise HTTPException(400, f"the body is not valid JSON: {clip(str(broken), 200)}") from None
    try:
        return kind.model_validate(data, strict=True)
    except ValidationError as invalid:
        complaints = []
        for error in invalid.errors()[:5]:
            place, said = clip(".".join(map(str, error["loc"])), 80), error["msg"]
            if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
                said = f"unknown key. {suggest(place, kind.model_fields)}"
            complaints.append(f"{place or 'the body'}: {said}")
        raise HTTPException(422, "; ".join(complaints)) from None


def _document() -> dict[str, Any]:
    def json_of(model: type) -> dict[str, Any]:
        return {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}

    def problems(meanings: dict[str, str]) -> dict[str, Any]:
        return {s: {"description": m, "content": json_of(Problem)} for s, m in meanings.items()}

    down = {"503": "The store is unavailable"}
    responses = {"200": {"description": "A verdict, yes or no", "content": json_of(Verdict)}}
    responses |= problems(
        {
            "400": "The body is not JSON",
            "401": "The token is missing or wrong",
            "403": "The service has no token, and the client is not local",
            "413": "The body is too large",
            "422": "The question is not valid",
        }
        | down
    )
    header = {"name": "traceparent", "in": "header", "schema": {"type": "string"}}
    paths: dict[str, Any] = {
        f"/v1/{name}": {
            "post": {
                "operationId": name.replace("-", "_"),
                "summary": question.__doc__,
                "parameters": [header],
                "requestBody": {"required": True, "content": json_of(question)},
                "responses": responses,
                "security": [{"token": []}, {}],
            }
        }
        for name, question in QUESTIONS.items()
    }
    healthy = {"200": {"description": "It can answer"}} | problems(down)
    paths["/health"] = {"get": {"operationId": "health", "responses": healthy}}
    models: list[Any] = [*QUESTIONS.values(), Verdict, Problem]
    _, schemas = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/components/schemas/{model}",
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "agentguard", "version": metadata.version("agentguard")},
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
