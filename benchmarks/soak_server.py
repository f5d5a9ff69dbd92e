"""The service that soak.py puts under strain: python soak_server.py STORE FOLDER PORT SEED.

What its tools really did, and how late each request ended, goes to FOLDER/events as JSON Lines.
"""

import asyncio
import gc
import json
import logging
import random
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

import agentguard as ag

store, folder, port, seed = sys.argv[1:]
events = (Path(folder) / "events").open("ab", buffering=0)
logging.getLogger("agentguard").setLevel(logging.ERROR)


def note(kind, *facts):
    events.write(json.dumps([kind, *facts]).encode() + b"\n")


def note_violation(violation):
    if violation.rule in ("undo.skipped", "undo.failed"):
        note("named", violation.session_id)
    elif violation.rule == "store.unavailable":
        note("unavailable")


guard = ag.Guard(
    store=store,
    audit=Path(folder) / "audit.db",
    budget=ag.Budget(tokens=10**12, per="day"),
    on_violation=note_violation,
)


def chunk(number):
    choices = [{"index": 0, "delta": {"content": f"w{number} "}}]
    return {"object": "chat.completion.chunk", "model": "m", "choices": choices}


@guard.decision(breaker=True)
def think(prompt: str):
    for number in range(6):
        time.sleep(0.003)
        yield chunk(number)


@guard.decision(breaker=True)
async def athink(prompt: str):
    for number in range(6):
        await asyncio.sleep(0.003)
        yield chunk(number)


@guard.tool(once=True, budget=ag.Budget(tool_calls=10**9, per="day"))
def pay(order: str) -> str:
    note("paid", "sync", order)
    time.sleep(0.01)
    return "paid"


@guard.tool(once=True, timeout=1, budget=ag.Budget(tool_calls=10**9, per="day"))
async def apay(order: str) -> str:
    note("paid", "async", order)
    await asyncio.sleep(0.01)
    return "paid"


def release(booking, seat):
    note("undone", booking)


async def arelease(booking, seat):
    await asyncio.sleep(0.02)
    note("undone", booking)


@guard.tool(undo=release, once=True)
def hold(booking: str, seat: int) -> None:
    note("held", booking)
    time.sleep(0.005)


@guard.tool(undo=arelease, once=True)
async def ahold(booking: str, seat: int) -> None:
    note("held", booking)
    await asyncio.sleep(0.005)


@guard.tool(effect="read", breaker=True)
def look(order: str) -> str:
    return "found"


@guard.tool(effect="read", breaker=True)
async def alook(order: str) -> str:
    return "found"


tools = guard.toolset([pay, apay, hold, ahold, look, alook])


class Body:
    """In a reference cycle, so that it is the collector that closes an abandoned stream."""

    def __init__(self, stream):
        self.stream, self.itself = stream, self

    def read(self):
        for each in self.stream:
            yield each["choices"][0]["delta"]["content"]

    async def aread(self):
        async for each in self.stream:
            yield each["choices"][0]["delta"]["content"]


async def stream(request):
    async with guard.run():
        is_async = request.query_params["prefix"] == "a"
        return StreamingResponse(
            Body(athink("hi")).aread() if is_async else Body(think("hi")).read()
        )


async def call(request):
    asked = request.query_params
    async with guard.run("customers"):
        name = asked["prefix"] + request.path_params["tool"]
        return Response((await tools.adispatch(name, {"order": asked["order"]})).content)


async def book(request):
    """Every booking fails, by an error or else by its deadline."""
    asked = request.query_params
    with suppress(ConnectionError):
        async with guard.run(asked["id"]), guard.transaction():
            for seat in range(3):
                arguments = {"booking": asked["id"], "seat": seat}
                await tools.adispatch(asked["prefix"] + "hold", arguments)
            raise ConnectionError
    return Response("failed")


async def state(request):
    is_flushed = await asyncio.to_thread(guard.flush)
    for _ in range(3):  # an async stream is closed by a task, after it has been collected
        gc.collect()
        await asyncio.sleep(0.05)
    names = [thread.name for thread in threading.enumerate()]
    return JSONResponse(
        {
            "flushed": is_flushed,
            "threads": sorted(name for name in names if not name.startswith(("AnyIO", "asyncio"))),
            "objects": sum(isinstance(each, ag.Run | ag.Call) for each in gc.get_objects()),
            "megabytes": psutil.Process().memory_info().rss / 1e6,
        }
    )


routes = Starlette(
    routes=[
        Route("/stream", stream),
        Route("/book", book),
        Route("/state", state),
        Route("/call/{tool}", call),
    ]
)


async def with_deadline(scope, receive, send):
    headers = dict(scope["headers"])
    if b"deadline" not in headers:
        return await routes(scope, receive, send)
    seconds, started = float(headers[b"deadline"]), time.monotonic()
    try:
        with suppress(TimeoutError, ag.PolicyError):
            if headers[b"canceller"] == b"anyio":
                with anyio.fail_after(seconds):
                    await routes(scope, receive, send)
            else:
                async with asyncio.timeout(seconds):
                    await routes(scope, receive, send)
    finally:
        # Nothing can cancel a sync generator in mid-step, so it has the store's time-out instead.
        is_sync = scope["path"] == "/stream" and b"prefix=a" not in scope["query_string"]
        note("late", is_sync, time.monotonic() - started - seconds)
    return None


def collect_at_random(choices):
    while True:
        gc.set_threshold(choices.choice([5, 20, 100, 700]), choices.randint(1, 10), 10)
        time.sleep(choices.uniform(0, 0.05))
        gc.collect(choices.choice([0, 1, 1, 2]))


sys.unraisablehook = lambda facts: note("unraisable", repr(facts.exc_value))
gc.freeze()
threading.Thread(target=collect_at_random, args=[random.Random(seed)], daemon=True).start()
uvicorn.run(with_deadline, port=int(port), lifespan="off", interface="asgi3", log_level="critical")
