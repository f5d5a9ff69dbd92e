"""Which run a hook belongs to. Context variables do not travel from one node to the next."""

import threading
import weakref
from contextlib import AbstractContextManager
from typing import Any

from langgraph.config import get_config

from agentguard import GuardError, Run
from agentguard.integrations import Adapter
from agentguard.integrations.langchain import internals

GUARDED_GRAPH = "__guarded_graph"
"""In the ``configurable`` of whatever runs inside a graph from ``guard_graph``."""
USE_GUARD_GRAPH = "Write graph = guard_graph(graph, guard) on the compiled graph."


class Invocation:
    """One ``invoke`` or ``stream`` of one graph."""

    def __init__(self, adapter: Adapter, configurable: dict[str, Any]) -> None:
        self.adapter = adapter
        self.request = adapter.request(configurable.get("thread_id"))
        self.is_in_guarded_graph = GUARDED_GRAPH in configurable
        self.has_checkpointer = configurable.get(internals.CHECKPOINTER) is not None
        self.continues_thread = self.has_checkpointer and _step() != 1
        self.refusal: GuardError | None = None
        self.nodes: dict[str, Any] = {}
        """The tool nodes under way that run several calls at once, by their task's id."""

    def visit(self) -> AbstractContextManager[Run]:
        """No hook is told that a graph failed or paused, so an error closes the run."""
        # Not kept once it is raised: its traceback holds the graph, which must be free to go.
        refusal, self.refusal = self.refusal, None
        if refusal is not None:
            self.request.close(refusal)
            raise refusal
        return self.request.visit(close_on_error=True)


def _step() -> Any:
    """A thread counts its steps across invocations, and its first node runs as step 1."""
    return get_config().get("metadata", {}).get("langgraph_step")


class Invocations:
    """LangGraph makes a ``stream_writer`` for each invocation, and drops it when that is over."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._open: dict[int, dict[str, Invocation]] = {}
        self._lock = threading.RLock()
        self._latest_control: object = self

    def of(self, runtime: Any) -> Invocation:
        try:
            configurable = get_config().get("configurable", {})
        except RuntimeError:
            configurable = {}
        if internals.TASK_ID not in configurable:  # a ToolNode that is invoked with no graph
            invocation = Invocation(self._adapter, configurable)
            invocation.request.close_with(invocation)
            return invocation
        writer = runtime.stream_writer
        graph = configurable["checkpoint_ns"].rpartition("|")[0]  # a subgraph may share the writer
        with self._lock:
            if (graphs := self._open.get(id(writer))) is None:
                graphs = self._open[id(writer)] = {}
                weakref.finalize(writer, self._open.pop, id(writer))
            if graph not in graphs:
                if graph:
                    self._note_if_restarted(runtime)
                graphs[graph] = Invocation(self._adapter, configurable)
                graphs[graph].request.close_with(writer)
            return graphs[graph]

    def _note_if_restarted(self, runtime: Any) -> None:
        """For an agent that is a node of another graph. One ``control`` serves all of that."""
        control, earlier = getattr(runtime, "control", None), self._latest_control
        self._latest_control = control
        if control is earlier and not self._adapter.in_run:
            reason = "each time that the graph enters an agent"
            self._adapter.report_budget_restart(reason, USE_GUARD_GRAPH)
