"""A contract given as a JSON Schema, validated by jsonschema-rs."""

import copy
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from agentguard.errors import ConfigError
from agentguard.parsing.contract import Checked, Contract
from agentguard.parsing.findings import NOTHING, Mismatch, Problem
from agentguard.parsing.modes import EXACT, Mode
from agentguard.parsing.schema_shape import SchemaOutline
from agentguard.text import clip, suggest
from agentguard.values.rendering import jsonable

_MASK = "\x00"


class SchemaContract(Contract):
    """With ``closed``, top-level keys must be declared unless the schema says that any may come."""

    def __init__(self, schema: Mapping[str, Any], place: str, *, closed: bool = False) -> None:
        import jsonschema_rs  # slow to import

        self._schema = copy.deepcopy(dict(schema))
        try:
            self._validator = jsonschema_rs.validator_for(
                self._schema, retriever=_never_fetch, mask=_MASK, validate_formats=False
            )
        except Exception as error:
            reason = (
                getattr(error, "message", str(error)).splitlines()[0].replace(_MASK, "the value")
            )
            at = "/".join(map(str, getattr(error, "instance_path", ())))
            raise ConfigError(
                f"{place} is not a valid JSON Schema{f' at {at}' if at else ''}: {reason}"
            ) from error
        outline = SchemaOutline(self._schema)
        super().__init__(outline.shape)

        parts = outline.every_branch(self._schema)
        opens = ("additionalProperties", "unevaluatedProperties")
        self._closed = (
            closed
            and any("properties" in part or "patternProperties" in part for part in parts)
            and all(part.get(keyword, False) is False for part in parts for keyword in opens)
        )
        self._declared = {
            name: None
            for part in parts
            for keyword in ("properties", "required")
            for name in part.get(keyword, ())
        }
        self._patterns = [each for part in parts for each in part.get("patternProperties", ())]

    def check(self, value: Any, mode: Mode) -> Checked:
        if mode.from_model:
            return super().check(value, mode)
        try:
            self._validator.is_valid(value)
        except ValueError:
            # It holds models or dates. Judge its JSON form, and leave the program its own value.
            super().check(jsonable(value), EXACT)
            return value, ()
        checked, repairs = super().check(value, mode)
        return checked if repairs else value, repairs

    def validate(self, value: Any, mode: Mode) -> Checked:
        problems = self._undeclared(value) if self._closed and isinstance(value, dict) else []
        try:
            if not problems and self._validator.is_valid(value):
                return value, ()
            if any(part.forks > 1 for part in self.shape.everything()):
                # Listing its errors would take exponential time.
                raise Mismatch(problems or [Problem((), "it breaks a constraint of the schema")])
            problems += map(_problem, islice(self._validator.iter_errors(value), 20))
        except ValueError:
            plain = jsonable(value)
            if not self._validator.is_valid(plain) or problems:
                problems += map(_problem, islice(self._validator.iter_errors(plain), 20))
            else:
                return plain, ()
        raise Mismatch(problems)

    def json_schema(self) -> dict[str, Any]:
        return copy.deepcopy(self._schema)

    def _undeclared(self, value: dict[str, Any]) -> list[Problem]:
        unknown = (
            key
            for key in value
            if key not in self._declared and not any(_matches(p, key) for p in self._patterns)
        )
        return [
            Problem((key,), f"unknown key. {suggest(str(key), self._declared)}")
            for key in islice(unknown, 10)
        ]


def _matches(pattern: str, key: str) -> bool:
    try:
        return re.search(pattern, key) is not None
    except re.error:  # valid for the schema's own engine, which has the last word
        return True


def _never_fetch(uri: str) -> Any:
    raise ValueError("a $ref must point inside the schema; nothing is fetched")


def _problem(error: Any) -> Problem:
    complaint = clip(error.message.replace(_MASK + " ", "").replace(_MASK, "the value"), 300)
    got = NOTHING if isinstance(error.instance, dict) else error.instance
    return Problem(tuple(error.instance_path), complaint, got)
