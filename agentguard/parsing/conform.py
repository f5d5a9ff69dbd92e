"""Walking a value beside its shape: repair what has one reading, and name what has none."""

from __future__ import annotations

import dataclasses
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel

from agentguard.parsing.findings import NOTHING, Path, Problem, Repair
from agentguard.parsing.modes import EXACT, STATE, Mode
from agentguard.parsing.scalars import fit_scalar, same
from agentguard.parsing.shape import ANY, Shape
from agentguard.parsing.spelling import fold
from agentguard.parsing.syntax import Unreadable, read_whole
from agentguard.values.patterns import LazyPattern

_MOST_PROBLEMS = 20
_LISTS = (list, tuple, set, frozenset, deque)
_LOOKS_ENCODED = LazyPattern(r"""\s*(?:[\[{［｛]|"\s*[\[{])""")
_MAY_BE_SEVERAL = LazyPattern(r"[,;|\n，；、]|\A\s*+(?:null|none|n/a)?\s*+\Z", re.IGNORECASE)
_NOT_WRAPPERS = {"not", "exclude", "except", "error", "errors", "draft", "thinking", "reasoning"}
_NUMERIC = LazyPattern(r"\s*+[+-]?[\d._]++(?:e[+-]?\d++)?\s*+", re.IGNORECASE)
_NOT_FINITE = LazyPattern(r"\s*[+-]?(?:nan|inf|infinity)\s*", re.IGNORECASE)

RecordRule = Callable[["Walk", Mapping[Any, Any], Shape, Path], Any]


class Walk:
    """One attempt to fit a value. ``trial`` starts another, to keep or to throw away."""

    def __init__(self, mode: Mode, fit_record: RecordRule, *, defer: bool) -> None:
        self.mode = mode
        self.fit_record = fit_record
        self.defer = defer
        """Whether to leave a value alone where a user's validator gets to see it first."""
        self.deferring: str | None = None
        """What the validator that is being deferred to is on: an "object" or a "field"."""
        self.value: Any = None
        self.repairs: list[Repair] = []
        self.problems: list[Problem] = []
        self.work = 0
        """Roughly how many values the validator will look at."""
        self.tool_name: str | None = None
        # Shared by all trials. Without them, nested unions take exponential time.
        self._trials: dict[tuple[int, int, bool], tuple[Any, Walk | None]] = {}
        self._decoded: dict[str, Any] = {}

    def fit(self, value: Any, shape: Shape, path: Path) -> Any:
        kind = shape.kind
        if type(value) is str and kind == "string":
            return value
        if len(self.problems) >= _MOST_PROBLEMS:
            return value
        self.work += 1
        if kind == "any":
            return self._anything(value, path) if self.mode.from_model else value
        if kind == "union":
            return self._union(value, shape, path)
        if kind == "custom":
            return self._custom(value, shape.inner or ANY, path)
        if kind == "instance":
            return value if isinstance(value, shape.cls) else self.misfit(value, shape, path)
        if kind == "array":
            return self._array(value, shape, path)
        if kind in ("map", "record"):
            return self._object(value, shape, path)
        return self._scalar(value, shape, path)

    def trial(self, value: Any, shape: Shape, path: Path) -> Walk:
        walk = self._branch()
        key = id(value), id(shape), self.mode.exact
        if key in self._trials:
            if (done := self._trials[key][1]) is not None:
                return done
            walk.problems.append(Problem(path, f"expected {shape.expected}", value))
            return walk
        self._trials[key] = value, None
        walk.deferring = None
        walk.value = walk.fit(value, shape, path)
        self._trials[key] = value, walk
        if not isinstance(value, dict | list):  # the same scalar object turns up at many paths
            del self._trials[key]
        return walk

    def adopt(self, walk: Walk, times: int = 1) -> Any:
        self.work += walk.work * times
        self.repairs += walk.repairs
        self.problems += walk.problems[:_MOST_PROBLEMS]
        return walk.value

    def may_reshape(self) -> bool:
        return self.mode.from_model and not self.deferring

    def repaired(self, kind: str, path: Path, value: Any) -> Any:
        self.repairs.append(Repair(kind, path))
        return value

    def refuse(
        self, path: Path, complaint: str, got: Any = NOTHING, *, certain: bool = False
    ) -> Any:
        """Note a problem. One that is not ``certain`` is left to a user's validator, if any."""
        if certain or not self.deferring:
            self.problems.append(Problem(path, complaint, got))
        return got

    def misfit(self, value: Any, shape: Shape, path: Path) -> Any:
        return self.refuse(path, f"expected {shape.expected}", value)

    def decoded(self, value: Any) -> Any:
        """The object or list that ``value`` holds as JSON text, or else ``value``."""
        if not isinstance(value, str) or not _LOOKS_ENCODED.match(value):
            return value
        if value not in self._decoded:
            try:
                self._decoded[value] = self.decoded(read_whole(value))
            except Unreadable:
                self._decoded[value] = value
        return self._decoded[value] if isinstance(self._decoded[value], dict | list) else value

    def _branch(self) -> Walk:
        walk = object.__new__(Walk)
        vars(walk).update(vars(self), repairs=[], problems=[], work=0)
        return walk

    def _anything(self, value: Any, path: Path) -> Any:
        if isinstance(value, float):
            if not math.isfinite(value):
                self.refuse(path, "expected a finite number", value, certain=True)
            return float(value)
        if isinstance(value, dict):
            return {key: self._anything(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._anything(item, (*path, index)) for index, item in enumerate(value)]
        return value

    def _scalar(self, value: Any, shape: Shape, path: Path) -> Any:
        if isinstance(value, Enum) or not (value is None or isinstance(value, str | int | float)):
            compound = isinstance(value, (Mapping, Iterator, BaseModel, *_LISTS))
            if compound or shape.kind == "null" or dataclasses.is_dataclass(value):
                return self.misfit(value, shape, path)
            return value  # a date, a Decimal, an enum member: the validator knows them
        fit = fit_scalar(value, shape, self.mode.from_model)
        if fit is None or (fit[1] and self.mode.exact):
            return self.refuse(
                path, f"expected {shape.expected}", value, certain=self._is_lossy(value, shape)
            )
        if self.deferring:
            return value
        return self.repaired(fit[1], path, fit[0]) if fit[1] else fit[0]

    def _is_lossy(self, value: Any, shape: Shape) -> bool:
        """Whether pydantic would get it wrong, should a user's validator let it by."""
        if not shape.takes("integer", "number", "decimal", "date", "datetime", "time"):
            return False
        if isinstance(value, bool) or _NOT_FINITE.fullmatch(str(value)):
            return True
        # A validator on this very field is there to convert such things.
        return self.deferring == "object" and bool(_NUMERIC.fullmatch(str(value)))

    def _custom(self, value: Any, inner: Shape, path: Path) -> Any:
        before = self.deferring
        if self.defer:
            self.deferring = "object" if inner.takes("record") else "field"
        try:
            return self.fit(value, inner, path)
        finally:
            self.deferring = before

    def _union(self, value: Any, shape: Shape, path: Path) -> Any:
        options = [option for option in shape.options if option.kind != "null"]
        nullable = len(options) < len(shape.options)
        if value is None and nullable:
            return None
        if len(options) == 1 and not (nullable and isinstance(value, str)):
            return self.fit(value, options[0], path)
        if self.deferring and len(options) == 1:
            return self.fit(value, options[0], path)
        if self.deferring and not isinstance(value, dict):
            fits = any(not self.trial(value, option, path).problems for option in options)
            lossy = not fits and not isinstance(value, list) and self._is_lossy(value, shape)
            return self.refuse(path, f"expected {shape.expected}", value, certain=lossy)

        walks: list[Walk] = []
        times = 1 if shape.tagged else max(shape.forks, 1)
        # Objects with fields go first: any dict would take a misspelt key, and pydantic would
        # then choose the model all the same.
        for option in sorted(shape.options, key=lambda option: option.kind in ("map", "any")):
            if (
                option.kind in ("map", "any")
                and isinstance(value, dict)
                and any(map(_is_whole, walks))
            ):
                continue
            walk = self.trial(value, option, path)
            if not walk.problems and not walk.repairs:
                return self.adopt(walk, times)
            walks.append(walk)
        fitting = [walk for walk in walks if not walk.problems]
        if not fitting and self.deferring:
            return value
        if not fitting:
            closest = min(walks, key=lambda w: (-len(w.problems[0].path), len(w.problems)))
            if len(closest.problems[0].path) > len(path):
                return self.adopt(closest)
            return self.misfit(value, shape, path)
        least = min(map(_lost, fitting))
        best, *others = (walk for walk in fitting if _lost(walk) == least)
        if all(same(best.value, other.value) for other in others):
            return self.adopt(best, times)
        return self.refuse(path, f"has more than one reading as {shape.expected}", value)

    def _array(self, value: Any, shape: Shape, path: Path) -> Any:
        items = shape.inner or ANY
        if isinstance(value, _LISTS):
            fitted = [
                self.fit(item, shape.prefix[i] if i < len(shape.prefix) else items, (*path, i))
                for i, item in enumerate(value)
            ]
            return value if all(a is b for a, b in zip(fitted, value, strict=True)) else fitted
        if isinstance(value, Iterator):
            if not shape.lazy:  # validating it would use it up
                self.refuse(path, "expected a list", value, certain=True)
            return value
        if not (value is None or isinstance(value, str | int | float | Mapping | BaseModel)):
            return value  # a range, a view of a dict, an array
        if not self.may_reshape():
            return value if shape.lazy and value is not None else self.misfit(value, shape, path)
        if (decoded := self.decoded(value)) is not value:
            return self.repaired("json_in_string", path, self.fit(decoded, shape, path))

        readings = []
        if isinstance(value, dict) and len(value) == 1:
            (inside,) = value.values()
            if isinstance(inside, list) and not changes_meaning(*value):
                walk = self.trial(inside, shape, path)
                readings.append(("wrapper_key", walk, walk.value))
        if not shape.prefix and _is_one_item(value):
            walk = self.trial(value, items, (*path, 0))
            # An item with no key of its own is a wrapper, and was tried as one above.
            if not (readings and Repair("wrapper_key", (*path, 0)) in walk.repairs):
                readings.append(("item_for_list", walk, [walk.value]))
        fitting = [reading for reading in readings if not reading[1].problems]
        if len(fitting) != 1:
            return self.misfit(value, shape, path)
        kind, walk, fitted = fitting[0]
        self.adopt(walk)
        return self.repaired(kind, path, fitted)

    def _object(self, value: Any, shape: Shape, path: Path) -> Any:
        if isinstance(value, Mapping):
            if shape.kind == "record":
                return self.fit_record(self, value, shape, path)
            values = shape.inner or ANY
            fitted = {key: self.fit(item, values, (*path, key)) for key, item in value.items()}
            return unless_same(value, fitted)
        if shape.cls is not None and isinstance(value, shape.cls):
            return self._instance(value, shape, path)
        if shape.from_attributes and type(value).__module__ != "builtins":
            return value
        if self.may_reshape():
            if (decoded := self.decoded(value)) is not value:
                return self.repaired("json_in_string", path, self.fit(decoded, shape, path))
            if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
                return self.repaired("list_for_object", path, self.fit(value[0], shape, path))
        return self.misfit(value, shape, path)

    def _instance(self, value: Any, shape: Shape, path: Path) -> Any:
        if not (self.mode.afresh or shape.unvalidated):
            return value
        walk = self._branch()
        walk.mode = STATE if self.mode.afresh else EXACT
        data, complete = {}, True
        for field in shape.fields:
            if (item := getattr(value, field.name, NOTHING)) is NOTHING:
                complete = False  # an InitVar, or a deleted attribute
                if field.required and isinstance(value, BaseModel):
                    walk.refuse((*path, field.name), "missing", certain=True)
            else:
                data[field.keys[0]] = walk.fit(item, field.shape, (*path, field.name))
        self.adopt(walk)
        return data if self.mode.afresh and complete and shape.rebuildable else value


def unless_same(given: Mapping[Any, Any], fitted: dict[Any, Any]) -> Any:
    """``fitted``, unless it is only a copy: a program may count on getting its own dict."""
    same_items = all(given.get(key, NOTHING) is item for key, item in fitted.items())
    return given if same_items and len(given) == len(fitted) else fitted


def changes_meaning(key: Any) -> bool:
    """A key around a value is a mere wrapper, unless it says that the value is not the answer."""
    return fold(str(key)) in _NOT_WRAPPERS


def _is_one_item(value: Any) -> bool:
    """False where the value may stand for several items, for none, or for a broken list."""
    if isinstance(value, str):
        return not (_MAY_BE_SEVERAL.search(value) or _LOOKS_ENCODED.match(value))
    return value is not None and value != {}


def _is_whole(walk: Walk) -> bool:
    return not walk.problems and not any(_lost(walk))


def _lost(walk: Walk) -> tuple[int, int]:
    """How much a reading throws away or rebuilds. The least is the one that was meant."""
    kinds = [repair.kind for repair in walk.repairs]
    return kinds.count("unknown_key"), kinds.count("item_for_list") + kinds.count("wrapper_key")
