"""What checking a value turns up: repairs that were made, and problems that stop it."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from agentguard.text import clip, encodable
from agentguard.values.rendering import render

Path = tuple[str | int, ...]

NOTHING: Any = object()
_MOST_SHOWN = 8
_JSON_NAMES = {
    str: "text",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


class Repair(NamedTuple):
    kind: str
    path: Path = ()


class Problem(NamedTuple):
    path: Path
    complaint: str
    got: Any = NOTHING

    def worded(self, *, quoting: bool) -> str:
        place = f"{_dotted(self.path)}: " if self.path else ""
        if self.got is NOTHING:
            return place + self.complaint
        got = _JSON_NAMES.get(type(self.got), type(self.got).__name__)
        if quoting and self.got is not None:
            got = clip(render([self.got], 200)[1:-1], 80)
        return f"{place}{self.complaint}, got {got}"


class Mismatch(Exception):
    """A value or text that does not meet its contract."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems

    @classmethod
    def of(cls, complaint: str) -> "Mismatch":
        return cls([Problem((), complaint)])

    def worded(self, *, quoting: bool) -> str:
        """With ``quoting`` it shows the offending values, which only the model should see."""
        lines = [problem.worded(quoting=quoting) for problem in self.problems[:_MOST_SHOWN]]
        if len(self.problems) > _MOST_SHOWN:
            lines.append("and more")
        return encodable("; ".join(dict.fromkeys(lines)))


def masked(path: Path, declared: Collection[str]) -> str | None:
    """A path that holds no data and so can be logged and counted: ``items.*.sku``."""
    return ".".join(str(part) if part in declared else "*" for part in path) or None


def _dotted(path: Path) -> str:
    parts = (f"[{part}]" if type(part) is int else f".{clip(str(part), 40)}" for part in path)
    return clip("".join(parts).removeprefix("."), 200)
