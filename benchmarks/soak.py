"""A real ASGI service on each store, while clients hang up, deadlines fire and the store fails."""

import argparse
import asyncio
import json
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
from timing import verdict

CLIENTS = 16
STORE_TIME_OUTS = {"memory": 0, "sqlite": 10, "redis": 2}
LONGEST_ANSWER = 30


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def listening(port):
    async with asyncio.timeout(60):
        while True:
            with suppress(OSError):
                return socket.create_connection(("127.0.0.1", port)).close()
            await asyncio.sleep(0.05)


class Memory:
    url = "memory"

    def __init__(self, folder):
        self.folder = folder

    async def start(self): ...

    async def fail(self, number):
        await asyncio.sleep(1)

    def close(self): ...


class Sqlite(Memory):
    async def start(self):
        self.url = f"sqlite:///{self.folder}/guard.db"

    async def fail(self, number):
        with closing(sqlite3.connect(self.folder / "guard.db", timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            await asyncio.sleep(2.5)


class Redis(Memory):
    port = None

    async def start(self):
        self.port = self.port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        options = f"--bind 127.0.0.1 --port {self.port} --appendonly yes --appendfsync always"
        command = [shutil.which("redis-server"), *options.split(), "--dir", self.folder]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        await listening(self.port)

    async def fail(self, number):
        """A pause; a kill; and a kill during a pause, in turn."""
        if number % 3 != 1:
            self.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(3.5)
        if number % 3 == 0:
            self.process.send_signal(signal.SIGCONT)
        else:
            self.close()
            await asyncio.sleep(0.5)
            await self.start()

    def close(self):
        self.process.kill()
        self.process.wait()


async def client(port, choices, until):
    while time.monotonic() < until:
        path = choices.choice(["stream", "stream", "call/pay", "call/look", "book"])
        query = f"prefix={choices.choice(['', 'a'])}&order={choices.randrange(500)}"
        request = (
            f"GET /{path}?{query}&id={choices.getrandbits(64):x} HTTP/1.1\r\nHost: localhost\r\n"
            f"Deadline: {choices.choice([0.01, 0.03, 0.1, 0.3, 1])}\r\nConnection: close\r\n"
            f"Canceller: {choices.choice(['asyncio', 'anyio'])}\r\n\r\n"
        )
        hangs_up = choices.random() < 0.3
        async with asyncio.timeout(LONGEST_ANSWER):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(request.encode())
            with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
                await (reader.readuntil(b"w1 ") if hangs_up else reader.read())


async def strain(port, store, seed, seconds):
    """Always ends with a healthy store."""
    until, choices = time.monotonic() + seconds, random.Random(seed)
    clients = [client(port, random.Random(f"{seed} {n}"), until) for n in range(CLIENTS)]
    serving, faults = asyncio.gather(*clients), 0
    while time.monotonic() < until and not serving.done():
        await asyncio.sleep(choices.uniform(1, 2.5))
        await store.fail(faults)
        faults += 1
    await serving


async def at_rest(port, threads):
    """Idle threads end after a few seconds."""
    async with httpx.AsyncClient(timeout=LONGEST_ANSWER, trust_env=False) as http:
        for _ in range(40):
            state = (await http.get(f"http://127.0.0.1:{port}/state")).json()
            if threads is None or (state["threads"], state["objects"]) == (threads, 0):
                break
            await asyncio.sleep(0.5)
    return state


async def soak(kind, seed, seconds):
    with ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        store = {"memory": Memory, "sqlite": Sqlite, "redis": Redis}[kind](folder)
        await store.start()
        stack.callback(store.close)
        command = [Path(__file__).with_name("soak_server.py"), store.url, folder, port, seed]
        server = stack.enter_context(subprocess.Popen([sys.executable, *map(str, command)]))
        stack.callback(server.kill)
        await listening(port)
        try:
            first = await at_rest(port, None)
            # From its first call on, a guard on a shared store follows the published policy.
            lasting = sorted(first["threads"] + ["agentguard-policy"] * (kind != "memory"))
            # Memory is compared after a first part, which loads modules and grows the heap.
            await strain(port, store, f"{seed} warm", seconds / 4)
            warm = await at_rest(port, None)
            await strain(port, store, seed, seconds * 3 / 4)
            last = await at_rest(port, lasting)
        except (TimeoutError, httpx.TimeoutException):
            return {f"{kind}: every request is answered within {LONGEST_ANSWER} s": False}
        events = [json.loads(line) for line in (folder / "events").read_text().splitlines()]
    return judge(kind, events, lasting, warm, last)


def judge(kind, events, lasting, warm, last):
    def counted(wanted):
        return Counter(tuple(facts) for each, *facts in events if each == wanted)

    late = [facts for each, *facts in events if each == "late"]
    latest, latest_sync = (max(s for sync, s in late if sync is wanted) for wanted in (False, True))
    paid, held, undone, named = map(counted, ("paid", "held", "undone", "named"))
    grown = last["megabytes"] / warm["megabytes"]
    print(
        f"{kind}: {len(late):,} requests, {sum(s > 0 for _, s in late):,} cut short, "
        f"{counted('unavailable').total():,} times without the store. At worst {latest:.2f} s "
        f"late, and {latest_sync:.2f} s in a sync stream. {len(paid):,} payments. Of "
        f"{held.total():,} holds, {undone.total():,} undone and {named.total():,} named. Memory "
        f"{warm['megabytes']:.0f} to {last['megabytes']:.0f} MB, {last['objects']} runs and calls "
        f"left. Threads left: {', '.join(last['threads'])}."
    )
    claims = {
        "no call outlasts its deadline by over a second": latest <= 1,
        "nor a sync stream the store's time-out": latest_sync <= STORE_TIME_OUTS[kind] + 1,
        "no write runs twice": set(paid.values()) == {1} and not undone - held,
        "every write of a failed transaction is undone or named": held
        and not held - undone - named,
        "no finaliser raises": not counted("unraisable"),
        "nothing is left unsent or dropped": last["flushed"],
        "the threads end, but for the policy's": last["threads"] == lasting,
        "no run is kept, and memory grows by under 15%": not last["objects"] and grown < 1.15,
    }
    return {f"{kind}: {claim}": holds for claim, holds in claims.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=[*STORE_TIME_OUTS], help="by default, all")
    parser.add_argument("--seconds", type=float, default=120, help="for each store")
    parser.add_argument("--seed", default="1")
    options, claims = parser.parse_args(), {}
    for kind in options.stores:
        claims |= asyncio.run(soak(kind, options.seed, options.seconds))
    verdict(claims)


if __name__ == "__main__":
    main()
