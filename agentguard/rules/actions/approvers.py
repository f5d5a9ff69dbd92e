"""Asking for approval in place."""

import inspect
import json
import os
import select
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime
from typing import Any

from agentguard.approval_request import ApprovalRequest
from agentguard.engine.call import Call
from agentguard.engine.check import name_of
from agentguard.engine.middleware import drive, resolve
from agentguard.runtime.failures import describe, is_failure
from agentguard.runtime.workers import MAX_ABANDONED, Workers
from agentguard.text import printable

Approver = Callable[[ApprovalRequest], Any]

_WHY = {
    "dangerous": "it is dangerous",
    "critical": "it is critical",
    "untrusted": "the session has read untrusted content",
}


class NotApproved(Exception):
    pass


async def ask(
    call: Call, approver: Approver, request: ApprovalRequest, seconds: float, workers: Workers
) -> str:
    """The name of whoever approved. Anything else, a crash or a time-out included, is a denial."""
    if workers.abandoned >= MAX_ABANDONED:
        raise NotApproved(f"the approver still hangs on {MAX_ABANDONED} earlier requests")
    try:
        verdict = await _verdict(call, approver, request, seconds, workers)
    except TimeoutError:
        raise NotApproved(f"no answer came within {seconds:g} s") from None
    except Exception as error:
        if not is_failure(error):
            raise
        raise NotApproved(f"the approver raised {describe(error)}") from error
    if verdict is True:
        return name_of(approver)
    if isinstance(verdict, str) and verdict.strip():
        return verdict
    raise NotApproved("the approver said no")


async def _verdict(
    call: Call, approver: Approver, request: ApprovalRequest, seconds: float, workers: Workers
) -> Any:
    context = copy_context()
    if not call.is_async:
        job = workers.run(
            lambda: context.run(lambda: drive(resolve(call, approver(request)))), seconds
        )
        if job.abandoned:
            raise TimeoutError
        return job.result()
    import asyncio

    async with asyncio.timeout(seconds) as limit:
        if inspect.iscoroutinefunction(approver):
            verdict = approver(request)
        else:
            verdict = await workers.arun(lambda: context.run(approver, request))
        verdict = await verdict if isinstance(verdict, Awaitable) else verdict
    if limit.expired():  # it swallowed the cancellation, and its answer is late
        raise TimeoutError
    return verdict


def describe_request(request: ApprovalRequest, lead: str | None = None) -> list[str]:
    """Lines that are safe for a terminal, with nothing of the arguments left out."""
    who = request.principal
    lines = [lead or f"{request.tool} needs approval, because {_WHY[request.reason]}."]
    lines += json.dumps(request.arguments, indent=2, ensure_ascii=False).split("\n")
    lines.append(f"Session: {request.session_id}")
    if who is not None:
        lines.append(f"For: {who.id}" + (f" of {who.tenant}" if who.tenant else ""))
    if request.covers != 1:
        calls = "all later calls" if request.covers == "session" else f"{request.covers} calls"
        lines.append(f"A yes allows {calls} of this tool in the session, with any arguments.")
    return list(map(printable, lines))


class TerminalApprover:
    """An approver that asks on the terminal, one request at a time. Only y or yes approves.

    Pass it as ``Guard(approver=TerminalApprover())``. ``name`` is recorded as who approved; by
    default, the user who is logged in.
    """

    def __init__(self, name: str | None = None) -> None:
        self._name = name
        self._turn = threading.Lock()

    def __call__(self, request: ApprovalRequest) -> str | None:
        with self._turn:
            if _seconds_left(request) <= 0:
                return None
            _discard_typed_ahead()
            print(
                *describe_request(request),
                "Approve? [y/N] ",
                sep="\n",
                end="",
                file=sys.stderr,
                flush=True,
            )
            # A read that outlived its request would take the answer to the next one.
            with suppress(OSError, ValueError):  # not a file that can be waited on
                if (
                    sys.stdin.isatty()
                    and not select.select([sys.stdin], [], [], max(_seconds_left(request), 0))[0]
                ):
                    print("\nNo answer in time: denied.", file=sys.stderr)
                    return None
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                return None
        return self._name or current_user()


def name_of_approver(approver: Approver) -> str:
    """Who is recorded as having said no, which is an answer that carries no name."""
    if isinstance(approver, TerminalApprover):
        return approver._name or current_user()
    return name_of(approver)


def current_user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "terminal"


def _seconds_left(request: ApprovalRequest) -> float:
    return (request.expires_at - datetime.now(UTC)).total_seconds()


def _discard_typed_ahead() -> None:
    """A yes that came too late for one request must not approve the next."""
    if os.name == "posix" and sys.stdin.isatty():
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
