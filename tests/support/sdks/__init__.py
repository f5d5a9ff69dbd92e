"""A module for each provider's SDK: what its server sends, and how its users call and read it.

Nothing here uses the guard's readers, so that the tests compare two accounts of one reply.

``whole(text, calls, ending)`` and ``events(pieces, calls, ending)`` make a reply, billed at 10
tokens in and 5 out. ``ending`` is ``whole``, ``cut_off`` or ``failed``. A call is an id, a name and
its arguments. ``read`` and ``read_stream`` give the text and each call's name and arguments.
``exchange(reply, ids)`` gives the history's items for a reply and for results with those ids.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Answer(NamedTuple):
    body: object
    status: int = 200
    headers: tuple = ()
    content_type: str = "application/json"


def sse(events, *, named=False, end=""):
    lines = (
        (f"event: {e['type']}\n" if named else "") + f"data: {json.dumps(e)}\n\n" for e in events
    )
    return Answer(("".join(lines) + end).encode(), content_type="text/event-stream")


def halves(arguments):
    text = json.dumps(arguments)
    return text[:5], text[5:]


def joined(pieces):
    """Calls from the index, name and piece of arguments that each event had."""
    calls = {}
    for index, name, arguments in pieces:
        known = calls.get(index, ("", ""))
        calls[index] = known[0] + (name or ""), known[1] + (arguments or "")
    return [(name, json.loads(arguments)) for name, arguments in calls.values()]


def validated(adapter, data):
    """pydantic checks an ``Iterable`` only as it is read, and these SDKs' types have many."""

    def read(value):
        if isinstance(value, dict):
            return {key: read(each) for key, each in value.items()}
        is_many = isinstance(value, list) or hasattr(value, "__next__")
        return [read(each) for each in value] if is_many else value

    return read(adapter.validate_python(data))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        answer = server.answers.pop(0) if len(server.answers) > 1 else server.answers[0]
        body, status, headers, kind = answer if isinstance(answer, Answer) else Answer(answer)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (("Content-Type", kind), ("Content-Length", len(body)), *headers):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Loopback(ThreadingHTTPServer):
    def says(self, *answers):
        """Each in turn, and then the last again."""
        self.answers, self.requests = list(answers), []


@contextmanager
def loopback():
    with Loopback(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
