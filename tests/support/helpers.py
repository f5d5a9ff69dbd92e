import contextvars
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

import agentguard as ag


def seen(run):
    return [(violation.rule, violation.action) for violation in run.violations]


def said(run):
    return [(each.rule, each.action, each.message) for each in run.violations]


def raised(error_type, function, *args, **kwargs):
    with pytest.raises(error_type) as caught:
        function(*args, **kwargs)
    return caught.value


def misuse(function, *args, **kwargs):
    return str(raised(ag.ConfigError, function, *args, **kwargs))


def told(error):
    """An error's rule and kind, its message for people and its feedback for the model."""
    return error.violation.rule, error.violation.kind, str(error), error.feedback


def within(guard, function, *args, session="s", principal=None):
    """Call in a run of its own. Gives the result or the exception, and the run."""
    with guard.run(session, principal=principal) as run:
        try:
            return function(*args), run
        except Exception as error:
            return error, run


class StoreProxy:
    """Counts a guard's requests to its store, fails them, or runs something just before one."""

    def __init__(self, guard):
        self.down, self.requests, self.before_next = False, 0, []
        self._transact, guard._store.transact = guard._store.transact, self._pass_on

    def _pass_on(self, transactions, now):
        self.requests += 1
        if self.down:
            raise ag.StoreError("cut")
        if self.before_next and (action := self.before_next.pop(0)):
            waiting, self.before_next = self.before_next, []
            action()
            self.before_next = waiting
        return self._transact(transactions, now)


def foreign(package, name, base=Exception, **attributes):
    """An exception like one of a package that is not imported."""
    error = type(name, (base,), {"__module__": f"{package}.inner.errors"})()
    vars(error).update(attributes)
    return error


def interrupt():
    return foreign("langgraph", "GraphBubbleUp")


def elsewhere(function, *args):
    """As another worker would, outside the call that is under way."""
    return contextvars.Context().run(function, *args)


def reading(guard, body, **options):
    return guard.tool(lambda: body(), name="t", effect="read", **options)


def fail(tool, times=1, error=ConnectionError):
    for _ in range(times):
        with pytest.raises(error):
            tool()


def logged_details(caplog):
    return [record.agentguard.get("detail") for record in caplog.records]


class Script:
    """Returns or raises each outcome in turn, repeating the last."""

    def __init__(self, *outcomes):
        self.outcomes = outcomes
        self.calls = []

    def __call__(self, *args):
        outcome = self.outcomes[min(len(self.calls), len(self.outcomes) - 1)]
        self.calls.append(args)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    @property
    def count(self):
        return len(self.calls)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_python(*arguments, cwd=None):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI", "ANTHROPIC"))}
    environment |= {"COLUMNS": "400", "PYTHONUTF8": "1"}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run_page(page, tmp_path):
    """Run a page's Python blocks as one program."""
    (tmp_path / "page.py").write_text("\n".join(blocks_of(page, "python")), "utf-8")
    run_python("page.py", cwd=tmp_path)


def agentguard(*arguments, cwd=None, **variables):
    """Run the command. Gives the finished process."""
    command = [sys.executable, "-m", "agentguard", *map(str, arguments)]
    environment = os.environ | {"COLUMNS": "400", "PYTHONUTF8": "1"} | variables
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, cwd=cwd)


@contextmanager
def serving(app):
    """An ASGI application under uvicorn, on loopback. Gives its URL."""
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = server.force_exit = True
            thread.join(5)


def causes(stage):
    return " | ".join(failure["cause"] for failure in stage["failures"])
