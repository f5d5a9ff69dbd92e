"""The parts of CrewAI that are not public, and the way that its objects are given hooks."""

import asyncio
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from crewai import Agent, Crew
from crewai.llms.base_llm import BaseLLM
from crewai.tools import BaseTool

from agentguard import ConfigError
from agentguard.integrations import Adapter, require_internals

if TYPE_CHECKING:
    _Agent = Agent
    _Crew = Crew
    _Model = BaseLLM
else:
    _Agent = _Crew = _Model = object

T = TypeVar("T")

_ADAPTER = "_agentguard_adapter"
_NEEDED: dict[type, tuple[str, ...]] = {
    Crew: ("_create_manager_agent",),
    Agent: (
        "create_agent_executor",
        "_prepare_kickoff",
        "_check_execution_error",
        "_finalize_task_execution",
        "_build_output_from_result",
    ),
    BaseLLM: (
        "_track_token_usage_internal",
        "_emit_call_completed_event",
        "_emit_stream_chunk_event",
    ),
    BaseTool: ("_run", "_validate_kwargs", "_claim_usage"),
}


def check() -> None:
    for kind, names in _NEEDED.items():
        require_internals("crewai", kind, *names)


def mix_in(target: T, mixin: type, adapter: Adapter, **state: Any) -> T:
    """Changes ``target`` alone. Methods set on the instance would break copies and checkpoints."""
    model: Any = target
    if not isinstance(target, mixin):
        base: type = type(target)
        object.__setattr__(target, "__class__", _subclass(mixin, base))
    private = {**(model.__pydantic_private__ or {}), **state, _ADAPTER: adapter}
    object.__setattr__(target, "__pydantic_private__", private)
    return target


def adapter_or_none(target: Any) -> Adapter | None:
    adapter: Adapter | None = (getattr(target, "__pydantic_private__", None) or {}).get(_ADAPTER)
    return adapter


def adapter_of(target: Any) -> Adapter:
    if (adapter := adapter_or_none(target)) is None:
        raise ConfigError(f"This {type(target).__name__} was rebuilt, and must be guarded again")
    return adapter


def function_of(tool: BaseTool) -> Callable[..., Any]:
    return getattr(tool, "func", None) or tool._run


def validated(tool: BaseTool, arguments: dict[str, Any]) -> dict[str, Any]:
    return tool._validate_kwargs(arguments)


def run_validated(tool: BaseTool, arguments: dict[str, Any]) -> Any:
    value = tool._claim_usage() or tool._run(**arguments)
    return asyncio.run(value) if asyncio.iscoroutine(value) else value


class ToolProxy:
    """Stands in for a tool, whose class and settings CrewAI reads."""

    __slots__ = ()

    def run(self: Any, /, **written: Any) -> Any:
        return self.__pydantic_private__["_guarded"].run(written)

    _run = run

    def format_output_for_agent(self: Any, raw_result: Any) -> Any:
        return self.__pydantic_private__["_guarded"].format(raw_result)


# Each of these classes passes CrewAI's private methods on to ``_guard_*`` methods of a subclass.


class CrewHooks(_Crew):
    __slots__ = ()

    def _create_manager_agent(self: Any) -> None:
        super()._create_manager_agent()
        self._guard_members()


class AgentHooks(_Agent):
    __slots__ = ()

    def _prepare_kickoff(self: Any, *args: Any, **kwargs: Any) -> Any:
        prepared = super()._prepare_kickoff(*args, **kwargs)
        self._guard_executor(prepared[0])
        return prepared

    def _check_execution_error(self: Any, e: Exception, task: Any) -> None:
        self._guard_failure(partial(super()._check_execution_error, e, task))

    def _finalize_task_execution(self: Any, task: Any, result: Any) -> Any:
        checked = self._guard_answer(result)
        final = super()._finalize_task_execution(task, checked)
        return final if final is checked else self._guard_answer(final)  # ``result_as_answer``

    def _build_output_from_result(self: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        checked = result | {"output": self._guard_answer(result.get("output"))}
        return super()._build_output_from_result(checked, *args, **kwargs)


class ModelHooks(_Model):
    __slots__ = ()

    def _track_token_usage_internal(self: Any, usage_data: dict[str, Any]) -> None:
        super()._track_token_usage_internal(usage_data)
        self._guard_usage(usage_data)

    def _emit_call_completed_event(self: Any, *args: Any, **facts: Any) -> None:
        self._guard_finish(facts.get("finish_reason"))
        super()._emit_call_completed_event(*args, **facts)

    def _emit_stream_chunk_event(self: Any, chunk: str, *args: Any, **facts: Any) -> None:
        emit = super()._emit_stream_chunk_event
        if facts.get("tool_call"):
            emit(chunk, *args, **facts)
        else:
            self._guard_text(chunk, lambda text: emit(text, *args, **facts))


@lru_cache(maxsize=256)
def _subclass(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {"__module__": base.__module__, "__slots__": ()})
