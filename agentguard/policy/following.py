"""A worker's thread, which reads the published policy so that no call has to.

It starts with the process's first guarded call. That call waits for the first reading, since a
worker that has just started must not run a tool that is disabled. So does the first call after a
fork or a freeze, when the thread has not been running.
"""

import os
import threading
import time
import weakref
from contextlib import suppress
from typing import Any

from agentguard.engine.config import GuardConfig
from agentguard.engine.functions import Functions
from agentguard.engine.watchers import PolicyFollower
from agentguard.errors import ConfigError, StoreError
from agentguard.policy.delivery import Delivery
from agentguard.policy.document import Policy
from agentguard.policy.in_force import PolicyInForce, Source
from agentguard.policy.revisions import Revision, head_key, number_in, revision_key
from agentguard.policy.workers import HEARTBEAT_SECONDS, KnownTool, Worker, process_namespace
from agentguard.rules.setup.functions import OfferedNames
from agentguard.runtime.eventloop import on_event_loop
from agentguard.runtime.failures import describe
from agentguard.runtime.workers import Workers
from agentguard.stores.base import Get, Operation, Store
from agentguard.stores.events import LATEST, RecordEvents
from agentguard.telemetry.logs import ERROR, INFO, WARNING, log

POLL_SECONDS = 0.5
FRESH_SECONDS = 2.0
LONGEST_WAIT = 1.0
_EARLIER_TRIED = 20
_MOST_TOOLS = 500


class Follower(PolicyFollower):
    """It has the store itself and not the guard's client, so that its failures fail no call."""

    def __init__(
        self,
        config: GuardConfig,
        store: Store,
        in_force: PolicyInForce,
        record: RecordEvents | None,
    ) -> None:
        self._config, self._send, self._in_force = weakref.ref(config), store.transact, in_force
        self._delivery = Delivery(record) if record is not None else None
        self._threads: dict[int, _Poller] = {}
        """By process, as threads do not survive a fork."""
        self._head: str | None = None
        self._reported: Worker | None = None
        self.refusal: str | None = None
        """Why the latest revision's document is not in force."""
        self.outage: str | None = None

    async def catch_up(self, *, is_async: bool) -> None:
        if (poller := self._threads.get(os.getpid())) is None:
            poller = self._threads.setdefault(os.getpid(), _Poller(self))
        done, deadline = poller.ask()
        if self.outage is not None:
            return
        if is_async and on_event_loop():
            import asyncio

            while not done.is_set() and time.monotonic() < deadline:
                await asyncio.sleep(0.001)
        else:
            done.wait(max(deadline - time.monotonic(), 0))

    def read_once(self) -> None:
        """For a process that only looks at the guard, and is no worker."""
        if not self._threads:
            Workers().run(lambda: self.poll(is_worker=False), 5 * LONGEST_WAIT)

    def poll(self, *, is_worker: bool = True) -> bool:
        """Returns whether there still is a guard."""
        if (config := self._config()) is None:
            return False
        began = config.clock.now()
        try:
            head, event = self._transact(config, Get(head_key(config.name)), Get(LATEST))
            if head != self._head:
                self._follow(config, head)
                self._head = head
        except Exception as error:
            if self.outage is None:
                cause = str(error) if isinstance(error, StoreError) else describe(error)
                self.outage = cause
                facts: Any = {"guard": config.name, "version": config.version, "detail": cause}
                log(WARNING, "agentguard.policy_unavailable", **facts)
            began, event = config.clock.now(), None
        else:
            self.outage = None
        if is_worker:
            self.fresh_until = began + FRESH_SECONDS
            if self._delivery is not None:
                self._delivery.note(config, event)
        return True

    def report(self) -> None:
        """Say what this worker follows, when that changes and at each heartbeat."""
        if (config := self._config()) is None or self.outage is not None:
            return
        worker, last = self._describe(config), self._reported
        is_recent = last is not None and 0 <= worker.seen - last.seen < HEARTBEAT_SECONDS
        if not (is_recent and worker == last):
            with suppress(Exception):  # as on a full store, which can still be read
                self._transact(config, *worker.operations())
                self._reported = worker

    def _follow(self, config: GuardConfig, head: str | None) -> None:
        if (latest := self._revision(config, number_in(head))) is None:
            self._refuse(config, "the store has lost the published policy. Apply it again.")
            return
        try:
            self._in_force.change(config, _source(latest), latest.disabled, latest.gated)
        except ConfigError as error:
            self._refuse(config, f"revision {latest.number}: {error}")
            self._keep_last_good(config, latest)
        else:
            self.refusal = None
            log(INFO, "agentguard.policy", guard=config.name, version=config.version)

    def _keep_last_good(self, config: GuardConfig, latest: Revision) -> None:
        """A worker that has just started has to look for it. Tools are disabled all the same."""
        numbers = range(latest.number - 1, 0, -1)[:_EARLIER_TRIED]
        for number in numbers if self._in_force.published is None else ():
            if (earlier := self._revision(config, number)) is not None:
                with suppress(ConfigError):
                    self._in_force.change(config, _source(earlier), latest.disabled, latest.gated)
                    return
        self._in_force.change(config, self._in_force.published, latest.disabled, latest.gated)

    def _refuse(self, config: GuardConfig, why: str) -> None:
        self.refusal = why
        log(ERROR, "agentguard.policy_refused", guard=config.name, detail=why)

    def _revision(self, config: GuardConfig, number: int) -> Revision | None:
        (entry,) = self._transact(config, Get(revision_key(config.name, number)))
        return Revision.read(entry) if entry else None

    def _transact(self, config: GuardConfig, *operations: Operation) -> list[str | None]:
        return self._send([operations], config.clock.time())[0].found

    def _describe(self, config: GuardConfig) -> Worker:
        import socket

        built = [tool for tool in config.shared(Functions).of("tool") if tool.pipeline]
        tools = {name: KnownTool(name) for name in config.shared(OfferedNames).copy()}
        tools |= {tool.name: _known(tool) for tool in built}
        misfits = (tool.misfit for tool in built)
        file, published = self._in_force.file, self._in_force.published
        restated = {*(published.policy if published else Policy()).stated()}
        return Worker(
            guard=config.name,
            host=socket.gethostname(),
            process=os.getpid(),
            revision=number_in(self._head),
            problem=next(filter(None, (self.refusal, *misfits)), None),
            tools=tuple(tools[name] for name in sorted(tools)[:_MOST_TOOLS]),
            from_file=tuple(e for e in file.policy.stated() if e not in restated) if file else (),
            seen=config.clock.time(),
            namespace=process_namespace(),
        )


class _Poller:
    """The thread of one process."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._wake = follower, threading.Event()
        self._has_started = threading.Lock()
        self._next = threading.Event()
        """Set when the next reading to begin is over."""
        self._busy_since: float | None = None

    def ask(self) -> tuple[threading.Event, float]:
        """What to wait for, and until when. No one waits behind a reading that hangs."""
        done, since = self._next, self._busy_since
        if self._has_started.acquire(blocking=False):
            with suppress(RuntimeError):  # the process is exiting
                threading.Thread(target=self._serve, name="agentguard-policy", daemon=True).start()
        self._wake.set()
        return done, (time.monotonic() if since is None else since) + LONGEST_WAIT

    def _serve(self) -> None:
        follower, has_guard = self._follower, True
        while has_guard:
            self._wake.clear()
            self._busy_since = time.monotonic()
            done, self._next = self._next, threading.Event()
            has_guard = follower.poll()
            done.set()
            follower.report()
            self._busy_since = None
            if follower.outage is None:
                self._wake.wait(POLL_SECONDS)
            else:  # or each call during an outage would have the store tried once more
                time.sleep(POLL_SECONDS)


def _source(revision: Revision) -> Source:
    name = f"published revision {revision.number}"
    return Source(name, revision.policy, revision.version, is_published=True)


def _known(tool: Any) -> KnownTool:
    risk = tool.options.get("risk")
    risk = "varies" if callable(risk) else risk
    return KnownTool(tool.name, tool.effect, risk, bool(tool.options.get("disabled")))
