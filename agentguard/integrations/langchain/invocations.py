"""Which run a hook belongs to. Context variables do not travel from one node to the next."""

import threading
from typing import Any

from langgraph.config import get_config

from agentguard.adapter.adapter import Adapter
from agentguard.adapter.requests import Visit
from agentguard.engine.run import Run
from agentguard.errors import GuardError
from agentguard.runtime.finalizers import on_drop


class Invocation:
    """One ``invoke`` or ``stream`` of one graph."""

    def __init__(self, adapter: Adapter, configurable: dict[str, Any]) -> None:
        self.request = adapter.request(configurable.get("thread_id"))
        self.has_checkpointer = configurable.get("__pregel_checkpointer") is not None
        self.continues_thread = self.has_checkpointer and _step() != 1
        self.refusal: GuardError | None = None
        self.nodes: dict[str, Any] = {}
        """The tool nodes under way that run several calls at once, by their task's id."""

    def visit(self) -> Visit:
        return _ClosingVisit(self)


def _step() -> Any:
    """A thread counts its steps across invocations, and its first node runs as step 1."""
    return get_config().get("metadata", {}).get("langgraph_step")


class _ClosingVisit(Visit):
    """No hook is told that a graph failed or paused, so the run is closed on the way out."""

    __slots__ = ("_invocation",)

    def __init__(self, invocation: Invocation) -> None:
        self._run, self._invocation = invocation.request.run, invocation

    def __enter__(self) -> Run:
        invocation = self._invocation
        # Not kept once it is raised: its traceback holds the graph, which must be free to go.
        refusal, invocation.refusal = invocation.refusal, None
        if refusal is not None:
            invocation.request.close(refusal)
            raise refusal
        return super().__enter__()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        super().__exit__(_type, error, _traceback)
        if error is not None:
            self._invocation.request.close(error)


class Invocations:
    """LangGraph makes a ``stream_writer`` for each invocation, and drops it when that is over."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._open: dict[int, dict[str, Invocation]] = {}
        self._lock = threading.RLock()

    def of(self, runtime: Any) -> Invocation:
        try:
            configurable = get_config().get("configurable", {})
        except RuntimeError:
            configurable = {}
        if "__pregel_task_id" not in configurable:  # a ToolNode that is invoked with no graph
            invocation = Invocation(self._adapter, configurable)
            on_drop(invocation, invocation.request.close)
            return invocation
        writer = runtime.stream_writer
        graph = configurable["checkpoint_ns"].rpartition("|")[0]  # a subgraph may share the writer
        with self._lock:
            if (graphs := self._open.get(id(writer))) is None:
                graphs = self._open[id(writer)] = {}
                on_drop(writer, self._forget, id(writer))
            if graph not in graphs:
                graphs[graph] = Invocation(self._adapter, configurable)
            return graphs[graph]

    def _forget(self, key: int) -> None:
        for invocation in self._open.pop(key).values():
            invocation.request.close()
