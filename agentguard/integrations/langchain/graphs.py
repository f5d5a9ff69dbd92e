"""All five layers for a compiled graph of the user's own."""

import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import asdict, replace
from typing import Any, TypeVar, Unpack

from langchain_core.messages import convert_to_messages
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from agentguard import ConfigError, Guard, StoreError, current_run
from agentguard.integrations import Adapter, AdapterOptions
from agentguard.integrations.langchain import messages as translate
from agentguard.integrations.langchain.callbacks import CallsInNodes
from agentguard.integrations.langchain.invocations import GUARDED_GRAPH
from agentguard.integrations.langchain.middleware import GuardMiddleware
from agentguard.integrations.langchain.nodes import Nodes, fields_of, with_fields
from agentguard.integrations.langchain.states import StateSteps

G = TypeVar("G", bound=CompiledStateGraph[Any, Any, Any, Any])

_INPUT_KEYS = ("messages", "question", "input", "query", "request", "message")
_OUTPUT_KEYS = ("messages", "answer", "output", "response")
_END = object()
_FOR_MORE = (
    "Build that node with create_agent(..., middleware=[GuardMiddleware(guard)]), or call the "
    "model in a function with @guard.decision."
)


def guard_graph(
    graph: G,
    guard: Guard,
    *,
    input_key: str | None = None,
    output_key: str | None = None,
    state: Any = None,
    frozen: str | Sequence[str] = (),
    state_checks: Any = (),
    **options: Unpack[AdapterOptions],
) -> G:
    """A guarded copy of ``graph``. One invocation is one run, across hand-offs and subgraphs.

    ``input_key`` and ``output_key`` name the fields of the state that hold the request and the
    answer, if they are not ``messages`` or have no such name as ``question`` and ``answer``. The
    state after each node is held to its annotations, or to the type ``state``; ``frozen`` and
    ``state_checks`` are as in ``guard.state``.
    """
    if not isinstance(graph, CompiledStateGraph):
        raise ConfigError(f"guard_graph takes what StateGraph.compile() gives, not {graph!r:.60}")
    if isinstance(graph, _Guarded):
        raise ConfigError("This graph is guarded already")
    repeating = {name: options.pop(name, None) for name in ("reasks", "retry", "timeout")}  # type: ignore[misc]
    middleware = GuardMiddleware(guard, **options | {"reasks": 0})
    adapter = middleware._adapter
    adapter.report_unused(repeating, "a node makes its own model calls", _FOR_MORE)
    adapter.note_limit(
        "A model that a graph's node calls is counted, budgeted and checked. It is not retried, "
        f"asked again, timed out or fitted to the window. {_FOR_MORE}"
    )
    inputs = _keys(graph, "input_key", input_key, _INPUT_KEYS)
    outputs = _keys(graph, "output_key", output_key, _OUTPUT_KEYS)
    for layer, keys in (("input", inputs), ("output", outputs)):
        if not keys:
            checks = {f"{layer}_checks": options.get(f"{layer}_checks")}
            reason, fix = "no field of the state is known to be theirs", f'Pass {layer}_key="...".'
            adapter.report_unused(checks, reason, fix)
    steps = StateSteps(guard, graph, state, frozen, state_checks)
    copied = Nodes(middleware, outputs).guarded(graph, steps)
    # A class of its own, since LangGraph copies a graph by calling its class with its attributes.
    kind = type(
        type(graph).__name__,
        (_Guarded, type(graph)),
        {"_guarding": (adapter, inputs, {"input_checks": options.get("input_checks")})},
    )
    guarded: G = kind(**{k: v for k, v in vars(copied).items() if k != "__orig_class__"})
    return guarded


def _keys(graph: Any, option: str, given: str | None, usual: tuple[str, ...]) -> list[str]:
    fields = graph.builder.channels
    if given is not None and given not in fields:
        raise ConfigError(f"{option}: the state has no {given!r}. It has {', '.join(fields)}.")
    return [given] if given is not None else [key for key in usual if key in fields]


def _is_readable(key: str, value: Any) -> bool:
    return value is not None if key == "messages" else isinstance(value, str)


class _Guarded:
    """Every way to run a graph ends in one of these two methods."""

    _guarding: tuple[Adapter, list[str], dict[str, Any]]

    def stream(self: Any, input: Any, config: Any = None, **how: Any) -> Iterator[Any]:
        run, graph = _GraphRun(self, config, is_async=False), super()
        with run:
            with run.request.visit():
                input = Adapter.run_sync(run.start(input))
            try:
                with closing(graph.stream(input, run.settings, **how)) as chunks:  # type: ignore[attr-defined]
                    while True:
                        with run.request.visit():
                            chunk = next(chunks, _END)
                        if chunk is _END:
                            break
                        yield chunk
            except Exception:
                Adapter.run_sync(run.keep_usage())
                raise
            if run.can_resume and self.get_state(run.thread).next:
                Adapter.run_sync(run.keep_usage())

    async def astream(self: Any, input: Any, config: Any = None, **how: Any) -> AsyncIterator[Any]:
        run, graph = _GraphRun(self, config, is_async=True), super()
        with run:
            with run.request.visit():
                input = await run.start(input)
            try:
                async with aclosing(graph.astream(input, run.settings, **how)) as chunks:  # type: ignore[attr-defined]
                    while True:
                        with run.request.visit():
                            chunk = await anext(chunks, _END)
                        if chunk is _END:
                            break
                        yield chunk
            except Exception:
                await run.keep_usage()
                raise
            if run.can_resume and (await self.aget_state(run.thread)).next:
                await run.keep_usage()


class _GraphRun:
    """One invocation. The block closes its run, and each step of the graph visits that."""

    def __init__(self, graph: Any, config: Any, *, is_async: bool) -> None:
        adapter, self._keys, self._checks = graph._guarding
        self._adapter = adapter
        self._is_async, self._calls = is_async, CallsInNodes(adapter)
        given = merge_configs(graph.config, ensure_config(config))
        configurable = given.get("configurable", {})
        thread_id, self._is_inner = configurable.get("thread_id"), GUARDED_GRAPH in configurable
        self.request = adapter.request(thread_id)
        self.thread = {"configurable": {"thread_id": thread_id}}
        is_own = self.request.run is not current_run() and not configurable.get("checkpoint_ns")
        self.can_resume = (
            is_own and thread_id is not None and graph.checkpointer not in (None, False, True)
        )
        self._record = adapter.pause_record("usage", thread_id)
        # Tokens would go out before the output layer has seen them. The node's message comes whole.
        tags = [TAG_NOSTREAM] if adapter.filters_streams else []
        # A guarded graph around this one is told of the same model calls.
        merged = merge_configs(
            given, {"callbacks": [] if self._is_inner else [self._calls], "tags": tags}
        )
        self.settings = {**(config or {}), "callbacks": merged["callbacks"], "tags": merged["tags"]}
        self.settings["configurable"] = {
            **self.settings.get("configurable", {}),
            GUARDED_GRAPH: set(),
        }

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._calls.close()
        self.request.close(error)

    async def start(self, given: Any) -> Any:
        """The input, as the input layer leaves it."""
        if given is not None and not isinstance(given, Command):
            fields = fields_of(given)
            if self._keys and not any(_is_readable(key, fields.get(key)) for key in self._keys):
                reason, fix = f"the input has no text in {self._keys[0]}", 'Pass input_key="...".'
                self._adapter.report_unused(self._checks, reason, fix)
            return await self._checked_fields(given)
        if self.can_resume and (spent := await self._record.load(is_async=self._is_async)):
            for measure, amount in json.loads(spent).items():
                setattr(self.request.run.usage, measure, amount)
        if given is None:
            return None
        if isinstance(given.resume, str) and given.resume.strip():
            given = replace(given, resume=await self._checked(given.resume))
        return replace(given, update=await self._checked_fields(given.update))

    async def keep_usage(self) -> None:
        """For when the graph is resumed. Failing to do so must not hide why it stopped."""
        if self.can_resume:
            spent = json.dumps(asdict(self.request.run.usage))
            with suppress(StoreError):
                await self._record.save(lambda: spent, is_async=self._is_async)

    async def _checked_fields(self, given: Any) -> Any:
        fields, changes = fields_of(given), dict[str, Any]()
        for key in self._keys:
            if _is_readable(key, value := fields.get(key)):
                checked = await (self._checked_messages if key == "messages" else self._checked)(
                    value
                )
                changes |= {} if checked is value else {key: checked}
        return with_fields(given, changes)

    async def _checked(self, value: Any) -> Any:
        starts = not self._is_inner
        checked = await self._adapter.check_input(
            value, starts_turn=starts, is_async=self._is_async
        )
        return value if checked == value else checked

    async def _checked_messages(self, given: Any) -> Any:
        messages = convert_to_messages(given if isinstance(given, list) else [given])
        checked = [
            await translate.checked(
                self._adapter, each, self._is_async, starts_turn=not self._is_inner
            )
            for each in messages
        ]
        return given if checked == messages else checked
