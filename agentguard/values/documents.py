"""A YAML 1.2 or JSON file as plain data, with the place in the file of each part."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from agentguard.errors import ConfigError
from agentguard.values.files import read_json_values, read_text

MAX_CHARS = 5_000_000
MAX_DEPTH = 50
MAX_VALUES = 500_000
"""With every alias expanded."""

Location = tuple[str | int, ...]

_LOOK_ALIKE = re.compile(r"^[ -]*(?:\w+:?)?([：\xa0\u3000])", re.MULTILINE)
_TOO_DEEP = re.compile(rf"(?:[\[{{]\s*){{{MAX_DEPTH + 1}}}")


class _Written:
    """A number that remembers its spelling, since ``007`` or ``9.90`` may be meant as text."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class _Int(_Written, int):
    pass


class _Float(_Written, float):
    pass


class Document:
    """``text`` is the file's content, if it has been read already."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path = path
        self._lines: dict[Location, int] = {}
        self._yaml, self._is_json = YAML(typ="safe", pure=True), False
        if text is None and path.suffix.lower() in (".jsonl", ".ndjson"):
            records = list(read_json_values(path))
            self._lines = {(index,): line for index, (line, _) in enumerate(records)}
            self.data: Any = [record for _, record in records]
            return
        self._text = (read_text(path, MAX_CHARS) if text is None else text).lstrip("\ufeff")
        if _TOO_DEEP.search(self._text):
            raise ConfigError(f"{path}: nested more than {MAX_DEPTH} deep")
        with suppress(ValueError, RecursionError):  # YAML would misread its tabs and some escapes
            self.data = json.loads(
                self._text,
                object_pairs_hook=self._without_repeats,
                parse_float=lambda text: _number(float(text), text),
            )
            self._is_json = True
            return
        self.data = self._read_yaml(self._text)

    def place(self, location: Location) -> str:
        """The file, the line and the keys, such as ``suite.yaml, line 7, cases[0].input``."""
        if not self._lines and self._is_json:
            with suppress(ConfigError):
                self._read_yaml(self._text.replace("\t", " "))
        known = (location[:end] for end in range(len(location), 0, -1))
        line = next((self._lines[each] for each in known if each in self._lines), None)
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in location)
        parts = str(self.path), f"line {line}" if line else "", keys.lstrip(".")
        return ", ".join(filter(None, parts))

    def _without_repeats(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                raise ConfigError(f"{self.path}: the key {key!r:.80} is given twice in one object")
            mapping[key] = value
        return mapping

    def _read_yaml(self, text: str) -> Any:
        try:
            nodes = list(self._yaml.compose_all(text))
            if sum(_expanded_size(node, {}) for node in nodes) > MAX_VALUES:
                raise ConfigError(f"{self.path}: over the limit of {MAX_VALUES:,} values")
            parts = [self._value(node, ()) for node in nodes]
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
            why = getattr(error, "problem", None) or str(error).splitlines()[0]
            why += ". Indent with spaces" * ("'\\t'" in why)
            nearby = text.split("\n")[max(mark.line - 1, 0) : mark.line + 1] if mark else []
            if odd := _LOOK_ALIKE.search("\n".join(nearby)):
                why += f". U+{ord(odd[1]):04X} is not the plain colon or space that YAML needs"
            raise ConfigError(f"{self.path}{where}: not valid YAML or JSON ({why})") from None
        except RecursionError:
            raise ConfigError(f"{self.path}: nested more than {MAX_DEPTH} deep") from None
        if len(parts := [part for part in parts if part is not None]) > 1:
            raise ConfigError(f"{self.path}: it holds {len(parts)} documents; remove the ---")
        return parts[0] if parts else None

    def _value(self, node: Any, location: Location) -> Any:
        self._lines.setdefault(location, node.start_mark.line + 1)
        if len(location) > MAX_DEPTH:
            raise ConfigError(f"{self.path}: nested more than {MAX_DEPTH} deep")
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python" in str(node.tag):
            raise ConfigError(f"{self.place(location)}: text that starts with ! needs quotes")
        if isinstance(node, SequenceNode):
            return [self._value(item, (*location, i)) for i, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, location)
        return self._scalar(node, location)

    def _mapping(self, node: Any, location: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise ConfigError(f"{self.place(location)}: text that starts with {{ needs quotes")
            here = (*location, key.value)
            self._lines[here] = key.start_mark.line + 1
            if str(key.tag).endswith(":merge"):
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(merged := self._value(source, location), dict):
                        raise ConfigError(f"{self.place(here)}: only a mapping can be merged")
                    inherited = merged | inherited
            elif key.value in own:
                raise ConfigError(f"{self.place(here)}: this key is given twice")
            else:
                own[key.value] = self._value(value, here)
        return inherited | own

    def _scalar(self, node: Any, location: Location) -> Any:
        """A date stays as it was written: JSON has none, and nor has what an agent sends."""
        kind = str(node.tag).rpartition(":")[2]
        if kind not in ("null", "bool", "int", "float"):
            return node.value
        try:
            value = self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError):
            raise ConfigError(f"{self.place(location)}: this is no {kind}") from None
        return _number(value, node.value) if kind in ("int", "float") else value


def _expanded_size(node: Any, known: dict[int, int]) -> int:
    """Without expanding anything, so that a bomb of aliases is refused at once."""
    if isinstance(node, ScalarNode):
        return 1
    if id(node) not in known:
        inner = node.value if isinstance(node, SequenceNode) else [v for _, v in node.value]
        known[id(node)] = 1 + sum(_expanded_size(each, known) for each in inner)
    return known[id(node)]


def _number(value: float, spelling: str) -> Any:
    if str(value) == spelling:
        return value
    number = _Int(value) if isinstance(value, int) else _Float(value)
    number.spelling = spelling
    return number
