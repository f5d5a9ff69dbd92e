"""A contract given as a Python type, validated by pydantic."""

import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

import typing_extensions
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaError, SchemaValidator, to_json

from agentguard.errors import ConfigError, UnresolvedAnnotation
from agentguard.parsing.contract import Checked, Contract
from agentguard.parsing.findings import NOTHING, Mismatch, Problem
from agentguard.parsing.modes import Mode
from agentguard.parsing.schema_contract import SchemaContract
from agentguard.parsing.type_shape import TypeOutline
from agentguard.runtime.failures import is_failure
from agentguard.text import clip


class NoSchema(ConfigError):
    """pydantic has no way to validate the type."""


_ERRORS: dict[str | None, type[ConfigError]] = {
    "schema-for-unknown-type": NoSchema,
    "class-not-fully-defined": UnresolvedAnnotation,
}
# pydantic does not export the class in which it wraps an iterator.
_WRAPPED_ITERATOR = type(SchemaValidator({"type": "generator"}).validate_python(()))
_COPIED = frozenset({dict, list, set, tuple, _WRAPPED_ITERATOR})
"""What validation makes anew, even of a value that it has no need to change."""


class TypeContract(Contract):
    def __init__(self, annotation: Any, place: str) -> None:
        self._place = place
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(portable(annotation))
            if not getattr(self._adapter, "pydantic_complete", True):
                self._adapter.rebuild()  # unlike a use of it, this names what is undefined
            self._validate = self._adapter.validator.validate_python
        except (PydanticUserError, SchemaError, NameError, TypeError) as error:
            error_type = _ERRORS.get(getattr(error, "code", None), ConfigError)
            error_type = UnresolvedAnnotation if isinstance(error, NameError) else error_type
            reason = str(error).split("\n")[0].partition(" Set `")[0]
            raise error_type(f"{place} cannot be a contract: {reason}") from error
        outline = TypeOutline(self._adapter.core_schema)
        super().__init__(outline.shape)
        self.screen_suffices = outline.plain
        self._strict = outline.strict
        self._converts = outline.converts
        self.has_validators = outline.has_validators

    def validate(self, value: Any, mode: Mode) -> Checked:
        try:
            if not mode.from_model:
                built = self._validate(value)
                return self._as_given(value, built, mode) if type(built) in _COPIED else built, ()
            if self._strict:
                return self._adapter.validator.validate_json(to_json(value)), ()
            return self._validate(value), ()
        except ValidationError as error:
            raise Mismatch([_problem(e) for e in error.errors(include_url=False)[:20]]) from None
        except Exception as error:
            if not is_failure(error):
                raise
            raise Mismatch.of(f"a validator raised {type(error).__name__}") from error

    def json_schema(self) -> dict[str, Any]:
        try:
            return self._adapter.json_schema()
        except PydanticUserError as error:
            raise ConfigError(
                f"{self._place} cannot be described to a model: {str(error).splitlines()[0]}. "
                "Name a parameter that the model does not fill in ignore=."
            ) from error

    def _as_given(self, given: Any, built: Any, mode: Mode) -> Any:
        """The program's own containers, wherever validation only copied them.

        A function that appends to its caller's list must still be handed that list.
        """
        kind: Any = type(built)
        if built is given or kind is _WRAPPED_ITERATOR:
            return given
        if kind is tuple:
            return given if _same_items(given, built) else built
        if kind not in _COPIED or not issubclass(type(given), kind):
            return built
        if not self._converts and _equal(given, built):
            return given
        if kind is dict:
            kept = {
                key: self._as_given(given[key], item, mode) if key in given else item
                for key, item in built.items()
            }
            if not kept.keys() <= given.keys():
                return kept
            if all(
                item is given[key] or _same_leaf(item, given[key]) for key, item in kept.items()
            ):
                return given if mode.extras_pass or len(kept) == len(given) else kept
            return {**given, **kept} if mode.extras_pass else kept
        if kind is list and len(given) == len(built):
            if not _COPIED.isdisjoint(map(type, built)):
                built = [self._as_given(a, b, mode) for a, b in zip(given, built, strict=True)]
            return given if _same_items(given, built) else built
        return built


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except Exception:  # an array has no single truth
        return False


def _same_leaf(one: Any, other: Any) -> bool:
    return type(one) is type(other) and type(one) in (str, int, float) and one == other


def _same_items(given: Any, built: Any) -> bool:
    return (
        isinstance(given, type(built))
        and len(given) == len(built)
        and all(a is b or _same_leaf(a, b) for a, b in zip(given, built, strict=True))
    )


def _problem(error: Any) -> Problem:
    complaint = clip(error["msg"].removeprefix("Value error, "), 300)
    complaint = complaint.replace("Input should", "should")
    whole = error["type"] == "missing" or isinstance(error["input"], dict)
    return Problem(error["loc"], complaint, NOTHING if whole else error["input"])


def portable(annotation: Any, done: dict[Any, Any] | None = None) -> Any:
    """Before Python 3.12 pydantic refuses ``typing.TypedDict``, so swap in the backport."""
    if sys.version_info >= (3, 12):
        return annotation
    done = {} if done is None else done
    if typing.is_typeddict(annotation):
        if annotation not in done:
            twin = done[annotation] = typing_extensions.TypedDict(annotation.__name__, {})  # type: ignore[operator]
            try:
                hints = typing.get_type_hints(
                    annotation, None, {annotation.__name__: annotation}, True
                )
            except NameError as error:
                message = f"{annotation.__name__} refers to an undefined {error.name}"
                raise NameError(message) from error
            twin.__annotations__ = {name: portable(hint, done) for name, hint in hints.items()}
            for name in (
                "__required_keys__",
                "__optional_keys__",
                "__doc__",
                "__pydantic_config__",
            ):
                if hasattr(annotation, name):
                    setattr(twin, name, getattr(annotation, name))
        return done[annotation]
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None or origin is typing.Literal:
        return annotation
    swapped = tuple(portable(part, done) for part in parts)
    if all(new is old for new, old in zip(swapped, parts, strict=True)):
        return annotation
    origin = typing.Union if origin is types.UnionType else origin
    return origin[swapped if len(swapped) > 1 else swapped[0]]


def contract_for(spec: Any, place: str, *, closed: bool = False) -> Contract:
    """``spec`` is a type or a JSON Schema."""
    if isinstance(spec, Mapping):
        return SchemaContract(spec, place, closed=closed)
    if isinstance(spec, str | int | float | list | tuple):
        raise ConfigError(f"{place} must be a type or a JSON Schema, not {type(spec).__name__}")
    return TypeContract(spec, place)
