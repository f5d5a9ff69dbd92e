"""What each case's trajectory looked like when it was last accepted."""

import json
import os
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agentguard.errors import ConfigError
from agentguard.gate.results import Attempt
from agentguard.testing.trajectory import ToolCall
from agentguard.values.files import read_text

VERSION = 1
MAX_CHARS = 50_000_000


class Baseline(BaseModel):
    version: int = VERSION
    models: list[str] = []
    cases: dict[str, list[list[str]]]
    """Each projection that was seen of a case, the commonest first."""

    @classmethod
    def read(cls, path: Path) -> "Baseline | None":
        if not path.exists():
            return None
        text = read_text(path, MAX_CHARS)
        try:
            baseline = cls.model_validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            why = ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
            why = why if text.strip() else "the file is empty"
            raise ConfigError(f"{path} is not a baseline ({why}). Restore or delete it.") from None
        if baseline.version > VERSION:
            raise ConfigError(f"{path} was written by a later version of agentguard")
        return baseline

    def write(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
        text = json.dumps(self.model_dump(), indent=2, ensure_ascii=False) + "\n"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(text, "utf-8", "backslashreplace")
            draft.replace(path)
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}") from None


def projection(attempt: Attempt) -> tuple[str, ...]:
    """Which tools, with which arguments' names, and how it ended. Values may vary freely."""
    calls = map(_signature, attempt.trajectory.tool_calls)
    return *(call for call, _ in groupby(calls)), *(e.status for e in attempt.exchanges[-1:])


def _signature(call: ToolCall) -> str:
    names = sorted(call.arguments) if isinstance(call.arguments, dict) else []
    return f"{call.tool_name}({', '.join(names)})"
