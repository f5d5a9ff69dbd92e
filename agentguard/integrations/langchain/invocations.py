"""Which run a hook belongs to. Context variables do not travel from one node to the next."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.config import get_config

from agentguard.bridge.bridge import Bridge
from agentguard.core.errors import GuardError


class Invocation:
    """One ``invoke`` or ``stream`` of one graph."""

    def __init__(self, bridge: Bridge, configurable: dict[str, Any]) -> None:
        self.request = bridge.request(configurable.get("thread_id"))
        self.has_checkpointer = configurable.get("__pregel_checkpointer") is not None
        self.refusal: GuardError | None = None
        self.nodes: dict[str, Any] = {}
        """The tool nodes under way that run several calls at once, by their task's id."""

    @contextmanager
    def visit(self) -> Iterator[None]:
        """No hook is told that a graph failed or paused, so the run is closed on the way out."""
        try:
            if self.refusal is not None:
                raise self.refusal
            with self.request.visit() as run:
                run.raise_if_ended()
                yield
        except BaseException as error:
            self.request.close(error)
            self.refusal = None  # its traceback holds the graph, which must be free to go
            raise


class Invocations:
    """LangGraph makes a ``stream_writer`` for each invocation, and drops it when that is over."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._open: dict[int, dict[str, Invocation]] = {}
        self._lock = threading.RLock()

    def of(self, runtime: Any) -> Invocation:
        try:
            configurable = get_config().get("configurable", {})
        except RuntimeError:
            configurable = {}
        if "__pregel_task_id" not in configurable:  # a ToolNode that is invoked with no graph
            invocation = Invocation(self._bridge, configurable)
            weakref.finalize(invocation, invocation.request.close)
            return invocation
        writer = runtime.stream_writer
        graph = configurable["checkpoint_ns"].rpartition("|")[0]  # a subgraph may share the writer
        with self._lock:
            if (graphs := self._open.get(id(writer))) is None:
                graphs = self._open[id(writer)] = {}
                weakref.finalize(writer, self._forget, id(writer))
            if graph not in graphs:
                graphs[graph] = Invocation(self._bridge, configurable)
            return graphs[graph]

    def _forget(self, key: int) -> None:
        for invocation in self._open.pop(key).values():
            invocation.request.close()
