"""From a file to a ``Suite``, or to an error that says where the file is wrong."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import AliasChoices, BaseModel, TypeAdapter, ValidationError

from agentguard.errors import ConfigError
from agentguard.gate.cases import Case
from agentguard.gate.spreadsheets.table import Table, is_spreadsheet
from agentguard.gate.suite import Suite
from agentguard.text import clip, nearest, suggest
from agentguard.values.documents import Document, Location

T = TypeVar("T")

_MOST_PROBLEMS = 10
_SERVICE = "<service>"


def load_suite(path: Path) -> Suite:
    return load_suite_and_notes(path)[0]


def load_suite_and_notes(path: Path) -> tuple[Suite, list[str]]:
    """The notes say what a spreadsheet of cases holds that is ignored, or could be read wrongly."""
    if is_spreadsheet(path):
        raise ConfigError(
            f"{path}: a spreadsheet holds only cases. Check a suite file that has a target: and "
            f"the line cases: {path.name}"
        )
    document = Document(path)
    if not isinstance(document.data, dict):
        hint = " A list of cases goes under cases:, beside a target:." * isinstance(
            document.data, list
        )
        raise ConfigError(
            f"{path}: {_contents(document.data)}, but a suite is a mapping with a target and "
            f"cases.{hint}"
        )
    # Keys that start with x- are there to hold YAML anchors.
    data = {key: value for key, value in document.data.items() if not key.startswith("x-")}
    if isinstance(target := data.get("target"), str):
        data["target"] = known = os.path.expandvars(target)
        # A variable that is not set is for the environment stage to report.
        target = {"url": target} if re.match(r"https?://|.*\$\{", known) else known
    if isinstance(target, dict):
        data[_SERVICE], data["target"] = target, None
    start: Location = ("cases",)
    cases_file: Document | Table = document
    if isinstance(data.get("cases"), str):
        if not (name := data.pop("cases")).strip():
            raise ConfigError(f"{document.place(start)}: the path of the cases file is empty")
        cases_path = path.parent / name.replace("\\", "/")
        cases_file = Table(cases_path) if is_spreadsheet(cases_path) else Document(cases_path)
    suite = _validated(Suite, data, document, ())
    if cases_file is not document:
        cases, start = _listed_cases(cases_file)
        suite.cases = _validated(list[Case], cases, cases_file, start)
    _require_sense(suite, document, cases_file, start)
    return suite, cases_file.notes if isinstance(cases_file, Table) else []


def _listed_cases(file: Document | Table) -> tuple[Any, Location]:
    """What a cases file lists, and where in the file that is."""
    if isinstance(file, Table):
        if file.problems:
            raise _listing(file.problems)
        return file.data, ()
    if isinstance(file.data, dict) and file.data.keys() == {"cases"}:
        return file.data["cases"] or [], ("cases",)
    if not (isinstance(file.data, list) and file.data):
        why = "a cases file is a list of cases"
        if file.path.suffix.lower() == ".txt":
            why += ". If it is a table, end its name with .tsv or .csv"
        if file.data in (None, [], {}):
            why = "a suite with no cases does not pass"
        raise ConfigError(f"{file.path}: {_contents(file.data)}, but {why}")
    return file.data, ()


def _contents(data: Any) -> str:
    if data is None:
        return "the file is empty, or holds only comments or null"
    if data in ([], {}):
        return "the file is empty, or lists nothing"
    if isinstance(data, list | dict):
        return f"the file holds a {'list' if isinstance(data, list) else 'mapping'}"
    return f"the file holds only the value {clip(repr(data), 60)}"


def _validated(kind: type[T], data: Any, document: Document | Table, start: Location) -> T:
    try:
        return TypeAdapter(kind).validate_python(data)
    except ValidationError as invalid:
        # An unknown key comes first: it is often why another one is missing.
        errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        lines = [
            f"{document.place((*start, *_in_file(error['loc'])))}: {_complaint(kind, error)}"
            for error in errors
        ]
        raise _listing(lines) from None


def _listing(problems: list[str]) -> ConfigError:
    more = [f"and {len(problems) - _MOST_PROBLEMS} more"] * (len(problems) > _MOST_PROBLEMS)
    return ConfigError("\n".join(problems[:_MOST_PROBLEMS] + more))


def _in_file(location: Location) -> Location:
    return tuple("target" if key == _SERVICE else key for key in location)


def _complaint(kind: Any, error: Any) -> str:
    *parents, key = error["loc"] or [""]
    given = error["input"]
    if error["type"] == "extra_forbidden":
        keys = _keys(_model_at(kind, parents))
        if key in keys:
            return "this repeats another key under a second name"
        return f"unknown key {key!r}. {suggest(str(key), nearest(str(key), keys, 1) or keys)}"
    if error["type"] == "missing":
        return "this key is required"
    if error["type"] == "value_error":
        return str(error["ctx"]["error"]).splitlines()[0]
    said = "Input should be a mapping" if error["type"] == "model_type" else error["msg"]
    hint = ""
    if error["type"] == "string_type":
        hint = ". Put the text in quotes"
    elif error["type"] == "literal_error":
        choices = error["ctx"]["expected"].split("'")[1::2]
        hint = "".join(f". Did you mean {each}?" for each in nearest(str(given), choices, 1))
    return f"{said.replace('Input should', 'it should')}, not {clip(repr(given), 60)}{hint}"


def _model_at(kind: Any, location: list[Any]) -> Any:
    model = _model_in(kind)
    for key in location:
        for name, field in model.model_fields.items():
            if key in (name, field.alias):
                model = _model_in(field.annotation)
    return model


def _model_in(annotation: Any) -> Any:
    if (
        isinstance(annotation, type)
        and not get_args(annotation)
        and issubclass(annotation, BaseModel)
    ):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _keys(model: Any) -> list[str]:
    keys: list[Any] = []
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        keys += alias.choices if isinstance(alias, AliasChoices) else [] if alias else [name]
    return keys


def _require_sense(
    suite: Suite, document: Document, cases_file: Document | Table, start: Location
) -> None:
    if suite.target is None and suite.service is None:
        raise ConfigError(f"{document.path}: there is no target. Write target: module:function.")
    if not suite.cases:
        raise ConfigError(f"{cases_file.place(start)}: a suite with no cases does not pass")
    taken: Counter[str] = Counter()
    for index, case in enumerate(suite.cases):
        place = (*start, index)
        taken[case.title] += 1
        if taken[case.title] > 1:
            if case.name or case.id:
                raise ConfigError(f"{cases_file.place(place)}: two cases are named {case.title!r}")
            case.name = f"{case.title} ({taken[case.title]})"
        if suite.similarity is None and any(each.similar_to for each in (case, *case.script[1])):
            raise ConfigError(f"{cases_file.place(place)}: similar_to needs the suite's similarity")
    if problems := [f"{cases_file.place((*start, n))}: {why}" for n, why in suite.problems()]:
        raise _listing(problems)
    mentions: list[tuple[Location, str | None]] = [
        *((("drift", "cases"), name) for name in suite.drift.cases),
        *((("load", "cases"), name) for name in suite.load.cases),
        *((("chaos", index, "case"), each.case) for index, each in enumerate(suite.chaos or ())),
    ]
    for location, name in mentions:
        if name is not None and not suite.named([name]):
            message = f"there is no case {name!r}. {suggest(name, taken)}"
            raise ConfigError(f"{document.place(location)}: {message}")
