"""The kinds of value in a policy. Each reads a value as people type it, and has a JSON Schema."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from agentguard.errors import ConfigError
from agentguard.text import suggest

Location = tuple[str | int, ...]

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class BadPolicy(ConfigError):
    """``location`` is the keys that lead to the fault."""

    def __init__(self, message: str, location: Location = ()) -> None:
        super().__init__(message)
        self.location = location


class Field(NamedTuple):
    read: Callable[[Any], Any]
    schema: dict[str, Any]

    def described(self, description: str) -> "Field":
        return Field(self.read, {"description": description, **self.schema})

    def then(self, build: Callable[[Any], Any]) -> "Field":
        return Field(lambda value: build(self.read(value)), self.schema)


def read_at(key: str | int, field: Field, value: Any) -> Any:
    try:
        if value is None:  # taken for "none", a forgotten number would lift a limit
            raise ConfigError("this has no value. Give it one, or remove the line")
        return field.read(value)
    except ConfigError as error:
        raise BadPolicy(str(error), (key, *getattr(error, "location", ()))) from None


def as_switch(value: Any) -> bool | None:
    """YAML 1.2 leaves ``yes`` and ``off`` as text."""
    if isinstance(value, str):
        return _SWITCHES.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def wrong(value: Any, wanted: str) -> ConfigError:
    kinds: dict[type, str] = {dict: "keys and values", list: "a list"}
    return ConfigError(
        f"this must be {wanted}, not {kinds.get(type(value)) or repr(str(value))[:80]}"
    )


def _switch(value: Any) -> bool:
    if (is_on := as_switch(value)) is None:
        raise wrong(value, "true or false")
    return is_on


def number(*, least: int = 0, above: bool = False, whole: bool = False) -> Field:
    bound = f"above {least}" if above else f"of at least {least}"
    wanted = f"a {'whole ' * whole}number {bound}, with no unit or separator"

    def read(value: Any) -> float:
        found, spelling = math.nan, str(value).strip()
        # A count of 1.000 may have been meant as a thousand.
        if not isinstance(value, bool) and not (whole and re.fullmatch(r"\d+\.\d{3}", spelling)):
            with suppress(TypeError, ValueError, OverflowError):
                found = float(value)
        is_in_range = math.isfinite(found) and (found > least if above else found >= least)
        if not is_in_range or (whole and not found.is_integer()):
            raise wrong(value, wanted)
        return int(found) if found.is_integer() else found

    limit = {"exclusiveMinimum" if above else "minimum": least}
    return Field(read, {"type": "integer" if whole else "number", **limit})


def choice(*choices: str, otherwise: Field | None = None) -> Field:
    def read(value: Any) -> Any:
        if (word := str(value).strip().lower()) in choices:
            return word
        if otherwise is not None and word[:1].isdigit():
            return otherwise.read(value)
        raise wrong(value, f"one of {', '.join(choices)}" + ", or a number" * bool(otherwise))

    schema = {"enum": list(choices)}
    return Field(read, {"anyOf": [schema, otherwise.schema]} if otherwise else schema)


def or_switch(field: Field, *, off: Any = None, on: Any = ...) -> Field:
    """``false`` gives ``off``. If there is an ``on``, ``true`` gives that."""

    def read(value: Any) -> Any:
        if (is_on := as_switch(value)) is False:
            return off
        return on if is_on and on is not ... else field.read(value)

    switch = {"const": False} if on is ... else {"type": "boolean"}
    return Field(read, {"anyOf": [field.schema, switch]})


def one_or_more(field: Field, if_empty: str | None = None) -> Field:
    """``if_empty`` is what to write in place of an empty list, where that could be misread."""

    def read(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list):
            return (field.read(value),)
        if if_empty and not value:
            raise ConfigError(f"this list is empty. {if_empty}")
        return tuple(read_at(index, field, item) for index, item in enumerate(value))

    several = {"type": "array", "items": field.schema} | ({"minItems": 1} if if_empty else {})
    return Field(read, {"anyOf": [field.schema, several]})


def mapping(fields: Mapping[str, Field], elsewhere: Mapping[str, str] | None = None) -> Field:
    """``elsewhere`` has advice for the keys that people may look for here."""

    def read(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise wrong(value, f"keys such as {next(iter(fields))}, with their values")
        found = {}
        for written, item in value.items():
            key = re.sub(r"[\s-]+", "_", written.strip().lower())
            if key in found:
                raise BadPolicy("this key is given twice", (written,))
            if key not in fields:
                advice = (elsewhere or {}).get(key) or suggest(key, fields)
                raise BadPolicy(f"there is no such key. {advice}", (written,))
            found[key] = read_at(written, fields[key], item)
        return found

    properties = {key: field.schema for key, field in fields.items()}
    return Field(read, {"type": "object", "properties": properties, "additionalProperties": False})


def _text(value: Any) -> str:
    if isinstance(value, bool | dict | list) or not str(value).strip():
        raise wrong(value, "text")
    return str(value).strip()


def _name(value: Any) -> str:
    if re.search(r"[\s,;，；、]", name := _text(value)):
        raise ConfigError(f"{name!r:.80} is not one name. For several, write a list: [one, other]")
    return name


SWITCH = Field(_switch, {"type": "boolean"})
TEXT = Field(_text, {"type": "string", "minLength": 1})
NAME = Field(_name, {"type": "string", "pattern": r"^[^\s,;]+$"})
