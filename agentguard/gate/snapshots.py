"""Comparing the state before a case with the state after it."""

from collections.abc import Iterator
from typing import Any

from agentguard.text import clip


def differences(before: Any, after: Any, tolerance: float, path: str = "") -> Iterator[str]:
    """A number may move by ``tolerance``. Both sides are JSON data."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            place = f"{path}.{key}".lstrip(".")
            if key in before and key in after:
                yield from differences(before[key], after[key], tolerance, place)
            else:
                yield f"{place} was {'removed' if key in before else 'added'}"
    elif isinstance(before, list) and isinstance(after, list):
        if len(before) != len(after):
            yield f"{path or 'the state'} went from {len(before)} items to {len(after)}"
            return
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from differences(old, new, tolerance, f"{path}[{index}]")
    elif before != after and not (
        {type(before), type(after)} <= {int, float} and abs(after - before) <= tolerance
    ):
        yield f"{path or 'the state'} went from {clip(repr(before), 60)} to {clip(repr(after), 60)}"
