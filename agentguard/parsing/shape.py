"""The outline of a contract: as much of a type or a JSON Schema as repairs need to know."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from agentguard.parsing.spelling import Spellings
from agentguard.text import clip

ShapeKind = Literal[
    "any",
    "null",
    "boolean",
    "integer",
    "number",
    "decimal",
    "string",
    "date",
    "datetime",
    "time",
    "encoded",  # text in a format that the validator knows: a UUID, a URL, a duration
    "choice",
    "array",
    "map",
    "record",
    "union",
    "instance",
    "custom",  # a user's validator sees the value first, and may accept more than `inner`
]

RELATIVE_TIME = "agentguard.relative_time"
"""The key under which a ``RelativeTime`` leaves itself in a schema's metadata."""

# How a number, a date and a time are written when there is nothing to repair.
PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:[Zz]|[+-][0-9]{2}:[0-9]{2})?"
ISO_FORMS = {"date": _ISO_DATE, "time": _ISO_TIME, "datetime": f"{_ISO_DATE}[Tt]{_ISO_TIME}"}

_EXPECTED = {
    "any": "a value",
    "null": "null",
    "boolean": "true or false",
    "integer": "an integer",
    "number": "a number",
    "decimal": "a number",
    "string": "text",
    "date": "a date as YYYY-MM-DD",
    "datetime": "a date and time as YYYY-MM-DDTHH:MM:SS",
    "time": "a time as HH:MM:SS",
    "encoded": "text",
    "array": "a list",
    "map": "an object",
    "record": "an object",
}


@dataclass(eq=False, repr=False)
class Field:
    """One named part of a record."""

    name: str
    """The attribute of an instance."""
    keys: tuple[str, ...]
    """The keys that the validator accepts for it, the preferred one first."""
    shape: Shape
    required: bool


@dataclass(eq=False, repr=False)
class Shape:
    """What a value must be. It may contain itself."""

    kind: ShapeKind
    inner: Shape | None = None
    """An array's items, a map's values, a record's extra values, or what a validator wraps."""
    prefix: tuple[Shape, ...] = ()
    options: tuple[Shape, ...] = ()
    choices: tuple[Any, ...] = ()
    fields: list[Field] = field(default_factory=list)
    extra: Literal["ignore", "allow", "forbid"] = "ignore"
    cls: Any = None
    unvalidated: bool = False
    """Instances of ``cls`` are built without validation, as a plain dataclass is; or, for a
    date, the validator takes any text."""
    open_ended: bool = False
    """Its keys may all be unknown ones, as a function's ``**kwargs`` may."""
    from_attributes: bool = False
    rebuildable: bool = True
    """An instance's attributes, under their keys, make valid input again."""
    tagged: bool = False
    """The validator picks a union's option by a key, without trying each."""
    relative: Any = None
    """The ``RelativeTime`` of a date or a datetime."""
    lazy: bool = False
    """An iterator may stand in for the array."""
    infinite: bool = False
    """The number's type allows NaN and infinity in so many words."""

    @cached_property
    def by_key(self) -> dict[str, Field]:
        return {key: field for field in self.fields for key in field.keys}

    @cached_property
    def spellings(self) -> Spellings[Field]:
        return Spellings({field.name: field for field in self.fields} | self.by_key)

    @cached_property
    def alternatives(self) -> tuple[Shape, ...]:
        """The shapes that a value may have here, with unions and validators opened up."""
        found = list(self._reachable(through_containers=False))
        return tuple(shape for shape in found if shape.kind not in ("union", "custom"))

    @cached_property
    def expected(self) -> str:
        if self.kind in ("union", "custom"):
            null_last = sorted(self.alternatives, key=lambda shape: shape.kind == "null")
            return " or ".join(dict.fromkeys(shape.expected for shape in null_last))
        if self.kind == "choice":
            return clip("one of " + ", ".join(map(repr, self.choices)), 300)
        if self.kind == "instance":
            return f"a {getattr(self.cls, '__name__', self.cls)}"
        return _EXPECTED[self.kind]

    @cached_property
    def forks(self) -> int:
        """How many of a union's objects lead back to it. Trying each in turn is exponential."""
        objects = (option for option in self.options if option.takes("record", "map"))
        return sum(self in option.everything() for option in objects)

    @property
    def screened_options(self) -> list[Shape]:
        """A union's options that a screen may pass. A plain dict would take any misspelt record."""
        has_record = self.takes("record")
        return [each for each in self.options if not (has_record and each.kind in ("map", "any"))]

    def takes(self, *kinds: ShapeKind) -> bool:
        return any(shape.kind in kinds for shape in self.alternatives)

    def everything(self) -> Iterator[Shape]:
        return self._reachable(through_containers=True)

    def _reachable(self, *, through_containers: bool) -> Iterator[Shape]:
        pending, seen = [self], {self}
        for shape in pending:
            yield shape
            if through_containers or shape.kind in ("union", "custom"):
                fields = (field.shape for field in shape.fields)
                for part in (shape.inner, *shape.options, *shape.prefix, *fields):
                    if part is not None and part not in seen:
                        seen.add(part)
                        pending.append(part)


ANY = Shape("any")
NULL = Shape("null")
