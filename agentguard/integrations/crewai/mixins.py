"""Giving one of CrewAI's objects more behaviour, whichever subclass it is of."""

from functools import lru_cache
from typing import Any, TypeVar

from agentguard import ConfigError
from agentguard.integrations import Adapter

T = TypeVar("T")

_ADAPTER = "_agentguard_adapter"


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


@lru_cache(maxsize=256)
def _subclass(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {"__module__": base.__module__, "__slots__": ()})
