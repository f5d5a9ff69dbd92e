import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest
import redis
from helpers import free_port


class RedisServer:
    """A real server on a free loopback port, which writes every change to disk."""

    def __init__(self, folder):
        self.program = shutil.which("redis-server") or shutil.which("valkey-server")
        if self.program is None:
            pytest.skip("redis-server is not installed")
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        options = f"--bind 127.0.0.1 --port {self.port} --appendonly yes --appendfsync always"
        command = [self.program, *options.split(), "--dir", self.folder]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        for _ in range(1000):
            try:
                self.client.dbsize()
                return
            except redis.ConnectionError:
                time.sleep(0.02)
        raise RuntimeError("redis-server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def emptied(self):
        self.client.flushall()
        return self.url

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()


class Relay:
    """The network between a guard and Redis, with faults that come at a chosen moment."""

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._fault, self._sockets = None, []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    @contextmanager
    def holding(self):
        """Requests arrive only when the block ends."""
        over = threading.Event()
        try:
            with self._with(lambda is_request: not is_request or over.wait()):
                yield
        finally:
            over.set()

    @contextmanager
    def delaying_one(self):
        """The next request arrives when the block ends, after those that were sent later."""
        over, requests = threading.Event(), iter([True])
        with self._with(lambda is_request: not (is_request and next(requests, 0)) or over.wait()):
            yield
        over.set()
        time.sleep(0.1)

    def losing_answers(self, after=0):
        answers = iter([True] * after)
        return self._with(lambda is_request: is_request or next(answers, False))

    def hanging_up(self):
        """Requests arrive, and the connection breaks in place of the answer."""

        def fault(is_request):
            if not is_request:
                raise ConnectionError
            return True

        return self._with(fault)

    @contextmanager
    def _with(self, fault):
        self._fault = fault
        try:
            yield
        finally:
            self._fault = None

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += client, server
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink, is_request):
        with suppress(OSError):
            while data := source.recv(65536):
                if (fault := self._fault) is None or fault(is_request):
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
