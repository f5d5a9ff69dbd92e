"""What each case's trajectory and writes looked like when it was last accepted."""

import json
import os
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agentguard.errors import ConfigError
from agentguard.gate.baseline_writes import StoredWrite
from agentguard.gate.results import Attempt
from agentguard.testing.trajectory import ToolCall
from agentguard.values.files import read_text

VERSION = 2
MAX_CHARS = 50_000_000


class _Header(BaseModel):
    version: int = 1


class Baseline(_Header):
    models: list[str] = []
    cases: dict[str, list[list[str]]]
    """Each projection that was seen of a case, the commonest first."""
    writes: dict[str, dict[str, StoredWrite]] = {}
    """By case and tool. A case that is missing was accepted by version 1, which kept none."""

    @classmethod
    def read(cls, path: Path) -> "Baseline | None":
        if not path.exists():
            return None
        text = read_text(path, MAX_CHARS)
        try:
            data = json.loads(text)  # pydantic's parser refuses half an emoji, which write() keeps
            if _Header.model_validate(data).version > VERSION:
                raise ConfigError(f"{path} was written by a later version of agentguard")
            return cls.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            why = ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
        except (ValueError, RecursionError) as error:
            why = f"not valid JSON: {error}" if text.strip() else "the file is empty"
        raise ConfigError(f"{path} is not a baseline ({why}). Restore or delete it.")

    def over(self, stored: "Baseline") -> "Baseline":
        """With the stored entries, in their places, of the cases that were not run."""
        cases, writes = stored.cases | self.cases, stored.writes | self.writes
        has_others = bool(stored.cases.keys() - self.cases.keys())
        return Baseline(
            version=self.version,
            models=sorted({*self.models, *(stored.models if has_others else ())}),
            cases=cases,
            writes={name: writes[name] for name in cases if name in writes},
        )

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
