"""A local model server that follows a script, for real clients to talk to."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from agentguard.providers.chat import tokens_of
from agentguard.providers.events import StreamedReply
from agentguard.providers.registry import BUILT_IN
from agentguard.providers.usage import Usage
from agentguard.testing.formats import BY_PATH, Json, ScriptedTurn, error_body
from agentguard.testing.recording import Raw, Recording
from agentguard.testing.script import Fault, Say
from agentguard.testing.streams import EVENTS_BY_PATH

Line = Say | Fault | str
Script = Callable[[Json], Line] | Iterable[Line] | Recording


class ScriptedServer:
    """A local server that stands in for a model. Use it in ``with``.

    It speaks Chat Completions, Responses and Anthropic Messages, streamed or not.

    Args:
        script: The lines to give in order, a function from a request's body to a line, or a
            ``Recording``. A line is text, a ``Say`` or a ``Fault``.
        max_calls: After this many requests, or the end of the script, each request gets a 400.

    Attributes:
        url: The ``base_url`` for the client, once the block is entered.
        requests: The body of each request that came in.
        usage: The calls and tokens of the replies.
    """

    def __init__(self, script: Script, *, max_calls: int = 10_000) -> None:
        self.requests: list[Json] = []
        self.usage = Usage()
        self._script = _in_order(script) if isinstance(script, Iterable) else script
        self._max_calls = max_calls
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, handler: "_Handler", endpoint: str, request: Json) -> None:
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
        line = self._line(handler, request, number)
        if isinstance(line, Raw):
            self._count(*_tokens_in(line))
            handler.send_body(line.status, line.body.encode(), {"Content-Type": line.content_type})
            return
        if isinstance(line, Fault):
            handler.send_json(line.status, error_body(line), line.headers)
            return
        say = Say(line) if isinstance(line, str) else line
        self._closing.wait(say.delay)
        said = json.dumps([say.text, say.calls], ensure_ascii=False)
        usage = say.usage or (len(json.dumps(request, ensure_ascii=False)) // 4, len(said) // 4)
        self._count(*usage)
        turn = ScriptedTurn(say, number, request.get("model", "scripted"), usage)
        if not request.get("stream"):
            handler.send_json(200, BY_PATH[endpoint](turn), {})
            return
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.send_header("Connection", "close")
        handler.end_headers()
        for count, event in enumerate(EVENTS_BY_PATH[endpoint](turn, request)):
            if count == say.stall_after:
                self._closing.wait()
            name = f"event: {event['type']}\n" if "type" in event else ""
            handler.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if endpoint == "completions":
            handler.wfile.write(b"data: [DONE]\n\n")

    def _count(self, input_tokens: int, output_tokens: int) -> None:
        with self._lock:
            self.usage.model_calls += 1
            self.usage.input_tokens += input_tokens
            self.usage.output_tokens += output_tokens

    def _line(self, handler: "_Handler", request: Json, number: int) -> Line | Raw:
        if number > self._max_calls:
            return Fault(400, message=f"the script allows {self._max_calls} calls")
        try:
            if isinstance(self._script, Recording):
                return self._script.answer(handler.path, request, dict(handler.headers))
            return self._script(request)
        except Exception as error:
            return Fault(400, message=f"the script raised {error!r}")


def _in_order(lines: Iterable[Line]) -> Callable[[Json], Line]:
    remaining = iter(lines)
    return lambda _: next(remaining, Fault(400, message="the script has no more lines"))


def _tokens_in(reply: Raw) -> tuple[int, int]:
    streamed = StreamedReply(keep=False)
    with suppress(ValueError, AttributeError):
        if not reply.content_type.startswith("text/event-stream"):
            return tokens_of(json.loads(reply.body).get("usage"))[:2]
        for line in reply.body.split("\n"):
            if line.startswith("data:") and "{" in line:
                streamed.add(
                    event := json.loads(line.removeprefix("data:")), BUILT_IN.read_event(event)
                )
    return streamed.reply.tokens[:2]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    answer: Callable[["_Handler", str, Json], None]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # a client that timed out has hung up
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        endpoint = self.path.partition("?")[0].rpartition("/")[2]
        try:
            request = json.loads(body)
        except ValueError:
            request = None
        if endpoint not in BY_PATH:
            self.send_json(404, error_body(Fault(404, message="no such endpoint")), {})
        elif not isinstance(request, dict):
            self.send_json(400, error_body(Fault(400, message="expected a JSON object")), {})
        else:
            self.server.answer(self, endpoint, request)

    def send_json(self, status: int, body: Json, headers: Mapping[str, str]) -> None:
        self.send_body(status, json.dumps(body).encode(), headers)

    def send_body(self, status: int, payload: bytes, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        standard = {"Content-Type": "application/json", "Content-Length": str(len(payload))}
        for name, value in (standard | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, format: str, *args: Any) -> None:
        pass
