"""A real PostgreSQL server on a free loopback port, with its data in a temporary folder."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

USER, PASSWORD = "guard", "s3cret-pw"


class PostgresServer:
    def __init__(self, programs, folder, durable):
        self._programs, self._data, self._durable = programs, folder / "data", durable
        self._log, self._numbers, self._process = folder / "log", itertools.count(), None
        self._as_user = {"cwd": folder}
        if os.geteuid() == 0:  # it refuses to run as root
            account = pwd.getpwnam("nobody")
            self._as_user |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            os.chown(folder, account.pw_uid, account.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        options = f"--username {USER} --auth scram-sha-256 --encoding UTF8 --locale C --no-sync"
        command = [programs / "initdb", *options.split(), "--pwfile", folder / "password"]
        subprocess.run([*command, self._data], check=True, capture_output=True, **self._as_user)

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"audit_{next(self._numbers)}"
        execute(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        import psycopg

        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories="]
        settings += [] if self._durable else ["fsync=off"]
        command = [self._programs / "postgres", "-D", self._data, *(f"--{s}" for s in settings)]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_user)
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError):
                execute(self.url(), "SELECT 1")
                return
            time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start: {self._log.read_text()}")

    def stop(self):
        """Ends every session at once, as an administrator's fast shutdown does."""
        if self._process is not None:
            self._process.send_signal(signal.SIGINT)
            self._process.wait()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def paused(self):
        """Connections stay open, and new ones are accepted, but nothing answers."""
        import psutil

        server = psutil.Process(self._process.pid)
        server.suspend()
        sessions = server.children()
        try:
            for each in sessions:
                with suppress(psutil.NoSuchProcess):
                    each.suspend()
            yield
        finally:
            for each in (*sessions, server):
                with suppress(psutil.NoSuchProcess):
                    each.resume()


def execute(url, statement, parameters=None):
    """Returns the rows, if there are any."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def postgres_server(*, durable=False):
    """Skips the test where PostgreSQL is not installed. If ``durable``, commits reach the disk."""
    pytest.importorskip("psycopg")
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    if (initdb := shutil.which("initdb") or next(iter(debians), None)) is None:
        pytest.skip("PostgreSQL is not installed")
    # Not pytest's folder, which no other user may enter.
    with tempfile.TemporaryDirectory(prefix="agentguard-postgres-") as folder:
        server = PostgresServer(Path(initdb).resolve().parent, Path(folder), durable)
        try:
            server.start()
            yield server
        finally:
            server.stop()
