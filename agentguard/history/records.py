"""One tool call, as a history has it."""

from typing import Any

from agentguard.values.rendering import jsonable, render

_LONGEST_TEXT = 1_000_000
_SUCCEEDED = ("ok", "degraded")


class CallRecord:
    """A tool call that has ended.

    Attributes:
        name: The tool's name.
        arguments: The validated arguments.
        ok: Whether the tool ran and returned without an error.
        result: What it returned, or ``None`` if it did not.
        outcome: As in ``run.steps``. A write whose outcome is ``"unknown"`` may have happened.

    A write of an earlier turn has ``None`` for ``arguments`` and ``result``, unless its tool has
    ``remember=True``. The other attributes are for the library's own rules.
    """

    id: str | None = None
    """Set if the record is kept beyond its run."""
    size = result_size = number = 0
    text: str | None = None
    """The result as a model was shown it."""
    is_write = False
    took_effect = False
    """Whether a write may be reported as done. A result that reads "Error: ..." may not."""
    is_gap = False
    """Whether it only stands in the place of what could not be kept."""
    is_data = False
    """Whether its arguments and result came as JSON, and are still to be given their types."""

    def __init__(
        self, name: str, arguments: dict[str, Any] | None, outcome: str, result: Any, at: float
    ) -> None:
        self.name, self.outcome, self.at = name, outcome, at
        self.arguments: Any = arguments
        self.result = result

    def __repr__(self) -> str:
        return f"<CallRecord {self.name} {self.outcome}>"

    @property
    def ok(self) -> bool:
        return self.outcome in _SUCCEEDED

    def shown(self, limit: int = _LONGEST_TEXT) -> str:
        if self.text is not None:
            return self.text
        return "" if self.result is None else render(self.result, limit)

    def as_gap(self) -> "CallRecord":
        gap = CallRecord(self.name, None, self.outcome, None, self.at)
        gap.is_gap, gap.number = True, self.number
        gap.is_write, gap.took_effect = self.is_write, self.took_effect
        return gap

    def as_json(self, room: int) -> dict[str, Any]:
        """With arguments and result if there is any ``room``; as a gap if there is too little."""
        data = {
            "id": self.id,
            "name": self.name,
            "at": self.at,
            "outcome": self.outcome,
            "write": self.is_write,
            "effect": self.took_effect,
            "gap": self.is_gap,
        }
        for part in ("arguments", "result") if room and not self.is_gap else ():
            if (room := room - len(render(value := getattr(self, part), room))) < 0:
                return data | {"gap": True}
            data[part] = jsonable(value)
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "CallRecord":
        arguments, result = data.get("arguments"), data.get("result")
        record = cls(data["name"], arguments, data["outcome"], result, data["at"])
        record.id, record.is_gap, record.is_data = data["id"], data["gap"], arguments is not None
        record.is_write, record.took_effect = data["write"], data["effect"]
        return record
