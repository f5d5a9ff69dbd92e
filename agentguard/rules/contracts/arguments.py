"""A function's arguments, held to its annotations or to a given type or JSON Schema."""

import dataclasses
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from inspect import Parameter
from typing import Annotated, Any, ClassVar, NamedTuple, NotRequired

from pydantic import ConfigDict
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from agentguard.engine.call import Call
from agentguard.engine.function import GuardedFunction
from agentguard.engine.parameters import Parameters
from agentguard.engine.rule import Rule
from agentguard.errors import ConfigError, UnresolvedAnnotation
from agentguard.options import require_known
from agentguard.parsing.contract import MAX_CHARS, Checked, Contract
from agentguard.parsing.converted import as_json, restored, takes_its_own
from agentguard.parsing.findings import Mismatch, Problem, Repair
from agentguard.parsing.markup.tags import read_only_tags
from agentguard.parsing.modes import ARGUMENT, MODEL, Mode
from agentguard.parsing.placeholders import find_placeholders
from agentguard.parsing.type_contract import TypeContract, contract_for, portable
from agentguard.rules.contracts.reporting import contract_error, report_repairs
from agentguard.values.canonical import canonical
from agentguard.values.rendering import jsonable
from agentguard.values.snapshot import snapshot

_MAPPING = (dict, Mapping)  # asking the abstract class is slow
_CONFIG = ConfigDict(arbitrary_types_allowed=True, populate_by_name=True)


class RawArguments(NamedTuple):
    """What came of reading the arguments that a model wrote, when they were not a plain object."""

    source: Any
    repairs: list[Repair]
    mismatch: Mismatch | None = None


class Converted:
    """In ``call.origin.converted`` when some arguments must not be converted again.

    A middleware further in may still change one, and then it is validated as usual.
    """

    def __init__(
        self,
        call: Call,
        *,
        checked: Checked | None = None,
        names: Iterable[str] | None = None,
        replaces: dict[str, Any] | None = None,
    ) -> None:
        """Give what came of checking the call's arguments, or else those that they replace."""
        self._checked, self._replaces, self._is_input = checked, replaces, call.layer == "input"
        self._snapshots = {
            name: snapshot(call.arguments[name])
            for name in (call.arguments if names is None else names)
        }

    def check(self, arguments: "Arguments", given: dict[str, Any], mode: Mode) -> Checked:
        same = [n for n, was in self._snapshots.items() if n in given and snapshot(given[n]) == was]
        if self._checked is None:
            return self._rebuilt(partial(arguments.check, mode=mode), given, same)
        if len(same) == len(given) == len(self._snapshots):
            return self._checked
        (values, repairs), (known, _) = arguments.check(given, mode), self._checked
        return values | {name: known[name] for name in same if name in known}, repairs

    def _rebuilt(
        self, check: Callable[[Any], Checked], given: dict[str, Any], converted: list[str]
    ) -> Checked:
        """The ``converted`` arguments keep their values, and only get their types."""
        form, replaced = as_json if self._is_input else canonical, self._replaces or {}
        try:
            (values, repairs), strict = check(given), False
        except Mismatch:
            # A validator may refuse its own output. The replaced arguments then give the types.
            (values, repairs), strict = check(replaced), True
            has_same_names = given.keys() == values.keys() or given.keys() == replaced.keys()
            if not has_same_names or takes_its_own(check, values, canonical):
                raise
        kept = (name for name in converted if name in values)
        return values | {
            n: restored(values[n], given[n], form, strict=strict) for n in kept
        }, repairs


class Arguments:
    def __init__(self, name: str, parameters: Parameters | None, spec: Any = None) -> None:
        self._parameters = parameters
        self.defaults: dict[str, Any] = {}
        self._extras: Contract | None = None
        place = f"{name}: args"
        if spec is None and parameters is not None:
            self.contract: Contract = _from_annotations(parameters)
            if parameters.star_kwargs:
                values = parameters.annotation(parameters.star_kwargs)
                self._extras = TypeContract(dict[str, values], place)  # type: ignore[valid-type]
        else:
            self.contract = contract_for(spec, place, closed=True)
        self.contract.tool_name = name
        self._is_schema = isinstance(spec, Mapping)
        self._from_annotations = spec is None

        if not self.contract.shape.takes("record", "map", "any"):
            raise ConfigError(f"{place} must describe an object, with a key for each argument")
        for record in self.contract.shape.alternatives:
            if record.kind == "record" and not self._is_schema and record.extra == "ignore":
                record.extra = "allow" if self._extras else "forbid"
                record.open_ended = True
        if parameters is not None:
            self.defaults = {
                key: parameter.default
                for key, parameter in parameters.declared.items()
                if parameter.default is not Parameter.empty
                and not isinstance(parameter.default, FieldInfo)
            }
            if spec is not None and self.contract.shape.kind == "record":
                _require_agreement(parameters, [field.name for field in self.contract.shape.fields])

    def read(self, source: Any) -> tuple[dict[str, Any], RawArguments | None]:
        """What a model wrote, as a dict. A fault is held until the contract's turn."""
        is_text = isinstance(source, str)
        if source is None or (is_text and not source.strip()):
            return {}, None
        try:
            data, repairs = self._decode(source) if is_text else (source, ())
            if not isinstance(data, _MAPPING):
                data, reshaped = self.contract.reshape(data)
                repairs = [*repairs, *reshaped]
                if not isinstance(data, _MAPPING):
                    raise Mismatch([Problem((), "expected an object", data)])
            if self._parameters and self._parameters.injected:
                self._refuse_injected(data)  # here too, where shadow mode cannot excuse it
        except Mismatch as mismatch:
            return {}, RawArguments(source, [], mismatch.with_traceback(None))
        return dict(data), RawArguments(source, list(repairs)) if repairs else None

    def check(self, arguments: dict[str, Any], mode: Mode) -> Checked:
        """The validated arguments with their defaults filled in."""
        value, repairs = self.contract.check(arguments, mode)
        if type(value) is not dict:
            value = _as_dict(value)
        if self._extras is not None:
            value, repairs = self._with_extras(arguments, value, repairs, mode)
        if mode.from_model and self._parameters and self._parameters.injected:
            self._refuse_injected(value)
        return self.with_defaults(value), repairs

    def check_for(self, call: Call) -> Checked:
        origin = call.origin
        mode = MODEL if origin.from_model else ARGUMENT
        converted: Converted | None = origin.converted
        if converted is None:
            return self.check(call.arguments, mode)
        return converted.check(self, call.arguments, mode)

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        for key, default in self.defaults.items():
            if key not in arguments:
                arguments = {**arguments, key: default}
        return arguments

    def quick_test(self) -> Callable[[Any], bool] | None:
        """Passes a program's arguments if they lack nothing but defaults, and need no building."""
        is_enough = self._from_annotations and self.contract.screen_suffices
        return self.contract.screen(ARGUMENT) if is_enough else None

    def json_schema(self) -> dict[str, Any]:
        schema = self.contract.json_schema()
        if self._is_schema:
            return schema
        if schema.keys() == {"$defs", "allOf"}:  # how pydantic 2.8 writes the reference below
            schema |= schema.pop("allOf")[0]
        if "$ref" in schema:  # a recursive model; providers want an object at the top
            schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
        schema.pop("title", None)
        for key, described in schema.setdefault("properties", {}).items():
            described.pop("title", None)
            if self._from_annotations and key in self.defaults:
                described["default"] = jsonable(self.defaults[key])
        schema.setdefault("additionalProperties", self._extras is not None)
        return schema

    def _decode(self, text: str) -> Checked:
        if text[0] != "{" and len(text) <= MAX_CHARS:
            tagged = read_only_tags(text, self._schema_if_any)
            if tagged is not None and not find_placeholders(text, tagged, True):
                return tagged, [Repair("argument_tags")]
        return self.contract.decode(text)

    def _schema_if_any(self) -> dict[str, Any]:
        try:
            return self.json_schema()
        except ConfigError:  # such a tool can still be dispatched
            return {}

    def _refuse_injected(self, arguments: Mapping[str, Any]) -> None:
        if self._parameters and (forged := self._parameters.injected.intersection(arguments)):
            raise Mismatch([Problem((min(forged),), "unknown key")])

    def _with_extras(self, given: Any, value: Any, repairs: Any, mode: Mode) -> Checked:
        assert self._extras is not None
        shape = self.contract.shape
        rest = {
            key: item
            for key, item in given.items()
            if key not in shape.by_key
            and not (mode.from_model and shape.spellings.respelt(str(key)))
        }
        if any(
            repair.kind in ("wrapper_key", "envelope") and not repair.path for repair in repairs
        ):
            raise Mismatch.of("send the arguments themselves, with no wrapper around them")
        extras, more = self._extras.check(rest, mode)
        return {**value, **extras}, [*repairs, *more]


class ArgumentContract(Rule):
    """Puts the validated arguments in place. They are the call's identity for every later rule."""

    ids: ClassVar[tuple[str, ...]] = ("tool.arguments", "tool.schema")
    lead = "Invalid arguments for {}"
    advice = "The tool was not run. Call it again with corrected arguments."

    def __init__(self, target: GuardedFunction) -> None:
        self._arguments: Arguments = target.arguments
        self._is_valid = self._arguments.quick_test()
        self._count = len(self._arguments.contract.shape.fields)

    def prepare(self, call: Call) -> None:
        origin, given, arguments, rule = call.origin, call.arguments, self._arguments, self.ids[0]
        if not (origin.from_model or origin.converted) and self._is_valid and self._is_valid(given):
            if len(given) < self._count and call.config.enforces(rule):
                call.arguments = arguments.with_defaults(given)
            return
        raw: RawArguments | None = origin.raw
        try:
            if raw is not None and raw.mismatch is not None:
                raise Mismatch(raw.mismatch.problems)
            checked, repairs = arguments.check_for(call)
        except Mismatch as mismatch:
            lead = self.lead.format(call.name)
            error = contract_error(call, rule, arguments.contract, mismatch, lead, self.advice)
        else:
            if repairs or raw:
                repairs = [*(raw.repairs if raw else ()), *repairs]
                report_repairs(call, rule, arguments.contract, repairs)
            # Shadow mode leaves a program's arguments alone, but a model's must be built anyhow.
            if origin.from_model or call.config.enforces(rule):
                call.arguments = checked
                if self._is_valid is None:
                    origin.unvalidated = given
            return
        call.refuse(error)
        if raw is not None and raw.mismatch is not None and origin.function is not None:
            raise error  # shadowed, but there is nothing to call the function with


class InputContract(ArgumentContract):
    ids = ("input.contract",)
    lead, advice = "The input to {} is not valid", ""


def _from_annotations(parameters: Parameters) -> TypeContract:
    fields = {name: _field(parameters, name) for name in parameters.declared}
    try:
        return _contract_of(fields, parameters.place)
    except UnresolvedAnnotation:
        raise
    except ConfigError:
        for name, field in fields.items():  # find the one to blame
            _contract_of({name: field}, f"{parameters.place}: the annotation of {name!r}")
        raise


def _contract_of(fields: dict[str, Any], place: str) -> TypeContract:
    record = TypedDict("Arguments", fields)  # type: ignore[misc]
    record.__pydantic_config__ = _CONFIG  # type: ignore[attr-defined]
    return TypeContract(record, place)


def _field(parameters: Parameters, name: str) -> Any:
    annotation, default = parameters.annotation(name), parameters.declared[name].default
    cls = typing.get_origin(annotation) or annotation
    if getattr(cls, "_is_protocol", False) and not getattr(cls, "_is_runtime_protocol", False):
        annotation = Any  # there is no way to test for it
    try:
        annotation = portable(annotation)
    except (NameError, TypeError) as error:
        raise UnresolvedAnnotation(f"{parameters.place}: {error}") from error
    if name == parameters.star_args:
        return NotRequired[tuple[annotation, ...]]  # type: ignore[valid-type]
    if isinstance(default, FieldInfo):
        annotation = Annotated[annotation, default]
        return annotation if default.is_required() else NotRequired[annotation]
    if default is Parameter.empty:
        return annotation
    return NotRequired[typing.Optional[annotation] if default is None else annotation]  # noqa: UP045


def _require_agreement(parameters: Parameters, described: list[str]) -> None:
    if not parameters.star_kwargs:
        require_known(
            f"args= does not fit: {parameters.place}", "parameter", described, parameters.declared
        )
    for name, parameter in parameters.declared.items():
        if parameter.default is Parameter.empty and name not in (*described, parameters.star_args):
            raise ConfigError(
                f"{parameters.place} requires {name!r}, which args= does not describe"
            )


def _as_dict(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value)
