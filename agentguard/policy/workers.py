"""What running workers say of themselves in the store, for the people who change their policy."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from agentguard.policy.revisions import Revision, head_key, number_in, revision_key
from agentguard.stores.base import Get, Operation, Put, digest
from agentguard.stores.client import StoreClient

HEARTBEAT_SECONDS = 10
_REMEMBERED_SECONDS = 30 * 86_400


@dataclass(frozen=True)
class KnownTool:
    name: str
    effect: str | None = None
    """``None`` for a framework's tool that has not been called."""
    risk: str | None = None
    disabled: bool = False


@dataclass(frozen=True)
class Worker:
    """A process that has made a guarded call, and was running in the last 30 s."""

    guard: str
    host: str
    process: int
    revision: int
    """The latest that it has read, or 0."""
    problem: str | None
    """Why it does not follow that revision in full."""
    tools: tuple[KnownTool, ...]
    from_file: tuple[str, ...]
    """The settings that its policy file makes, and the published policy does not."""
    seen: float = field(compare=False)
    namespace: str | None = None
    """Where ``process`` names this worker: see ``process_namespace``."""

    @classmethod
    def read(cls, entry: str) -> "Worker":
        data = _known(cls, json.loads(entry))
        tools = tuple(KnownTool(**_known(KnownTool, each)) for each in data["tools"])
        data |= {"tools": tools, "from_file": tuple(data["from_file"])}
        return cls(**data)

    @property
    def key(self) -> str:
        return f"worker:{digest(self.guard)}:{digest(self.host, self.process)}"

    @property
    def has_ended(self) -> bool:
        """Known only to a reader beside it. A worker says nothing at exit, which could delay it."""
        if self.namespace is None or self.namespace != process_namespace():
            return False
        try:
            os.kill(self.process, 0)  # sends no signal
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False

    def operations(self) -> list[Operation]:
        """The second entry outlasts the worker, so that an idle guard is still known."""
        entry = json.dumps(asdict(self))
        return [
            Put(self.key, entry, self.seen + 3 * HEARTBEAT_SECONDS),
            Put(_guard_key(self.guard), entry, self.seen + _REMEMBERED_SECONDS),
        ]


def process_namespace() -> str | None:
    """The same for processes that see each other's ids, or ``None`` on any system but Linux.

    A host's name would not do, since containers can share one.
    """
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return digest(boot, os.readlink("/proc/self/ns/pid"))
    except OSError:
        return None


def workers(client: StoreClient, guard: str | None = None) -> list[Worker]:
    prefix = "worker:" if guard is None else f"worker:{digest(guard)}:"
    found = (Worker.read(entry) for _, entry in client.find(prefix, ("{",)))
    running = (worker for worker in found if not worker.has_ended)
    return sorted(running, key=lambda worker: (worker.guard, worker.host, worker.process))


def now_of(client: StoreClient, running: list[Worker]) -> list[Worker]:
    """The same workers, read again without a search of the store."""
    entries = client.transact([[Get(each.key) for each in running]])[0].found
    found = (Worker.read(entry) for entry in entries if entry)
    return [worker for worker in found if not worker.has_ended]


def known_guards(client: StoreClient) -> list[str]:
    """Those that have had a worker in the last 30 days."""
    return sorted(Worker.read(entry).guard for _, entry in client.find("guard:", ("{",)))


def known_tools(client: StoreClient, guard: str) -> list[KnownTool]:
    last, head = client.transact([[Get(_guard_key(guard)), Get(head_key(guard))]])[0].found
    each = [*([Worker.read(last)] if last else []), *workers(client, guard)]
    reported = (tool for worker in each for tool in _tools_at(client, worker, number_in(head)))
    # One that is called on some worker says more than one that is only offered on another.
    tools = sorted(reported, key=lambda tool: bool(tool.effect))
    return sorted({tool.name: tool for tool in tools}.values(), key=lambda tool: tool.name)


def _tools_at(client: StoreClient, worker: Worker, latest: int) -> Sequence[KnownTool]:
    """A worker that lags, or has stopped, still calls a tool disabled after it was enabled."""
    if worker.revision == latest or not any(tool.disabled for tool in worker.tools):
        return worker.tools
    reads = [Get(revision_key(worker.guard, number)) for number in (worker.revision, latest)]
    then, now = (Revision.read(e) if e else Revision() for e in client.transact([reads])[0].found)
    return [
        replace(tool, disabled=now.stays_off(tool.name))
        if tool.disabled and then.stays_off(tool.name)
        else tool
        for tool in worker.tools
    ]


def _guard_key(guard: str) -> str:
    return f"guard:{digest(guard)}"


def _known(kind: Any, data: dict[str, Any]) -> dict[str, Any]:
    """A later release may say more."""
    return {key: value for key, value in data.items() if key in kind.__dataclass_fields__}
