"""The same agents over HTTP, each at /NAME: uvicorn service:app"""

import os

import planted
import shop
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

import agentguard as ag
from agentguard.testing import TrialMiddleware


async def chat(request: Request) -> JSONResponse:
    answer, asked = (
        getattr(planted, request.path_params["name"], shop.healthy),
        await request.json(),
    )
    try:
        content = await run_in_threadpool(
            answer, asked["user_message"], asked["session_id"], asked["history"]
        )
    except ag.GuardError as error:
        status = 400 if error.violation.layer == "input" else 409
        return JSONResponse({"error": f"{error.violation.rule}: {error}"}, status)
    return JSONResponse({"content": content})


routes = [Route("/health", PlainTextResponse("ok")), Route("/{name}", chat, methods=["POST"])]
app = TrialMiddleware(Starlette(routes=routes), token=os.environ.get("TRIAL_TOKEN"))
