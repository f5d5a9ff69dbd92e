"""What the checks on text share: looking inside any value, and acting on what is found."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from agentguard.core.call import Call
from agentguard.core.options import require_choice, require_type
from agentguard.core.rendering import texts_in
from agentguard.core.verdicts import BuiltIn, Fail, Replace
from agentguard.core.violation import Kind

Response = Literal["block", "warn", "redact"]


class Span(NamedTuple):
    start: int
    end: int
    label: str


class TextCheck(BuiltIn):
    """A check that finds spans. Its messages name what was found, and never quote it."""

    def __init__(
        self,
        name: str,
        find: Callable[[str], Iterable[Span]],
        action: Response,
        kind: Kind,
        param: str | None,
    ) -> None:
        require_choice(f"{name}: action", action, ("block", "warn", "redact"))
        require_choice(f"{name}: kind", kind, ("technical", "business", "security"))
        require_type(f"{name}: param", param, str | None, "an argument's name")
        super().__init__(name, self._judge_value, arguments=[param] if param else [])
        self.find, self.action = find, action
        self._kind, self._param = kind, param

    def _judge_value(self, value: Any) -> Any:
        whole = value.arguments if isinstance(value, Call) else value
        param = self._param if isinstance(value, Call) else None
        subject = whole[param] if param else whole
        labels = sorted({span.label for text in texts_in(subject) for span in self.find(text)})
        if not labels:
            return None
        found = ", ".join(labels)
        if self.action != "redact":
            return Fail(
                f"{param or 'the text'} holds: {found}", kind=self._kind, action=self.action
            )
        redacted = map_texts(subject, lambda text: redact(text, self.find(text)))
        return Replace({**whole, param: redacted} if param else redacted, f"redacted: {found}")


def redact(text: str, spans: Iterable[Span]) -> str:
    """Spans that overlap become one marker, so that no part of either is left."""
    pieces, done = [], 0
    for start, end, label in sorted(spans, key=lambda span: (span.start, -span.end)):
        if start >= done:
            pieces += [text[done:start], f"[{label.upper().replace(' ', '_')}]"]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of ``value`` with each string changed. What needs no change is shared, not copied."""
    if isinstance(value, str):
        return value if (changed := change(value)) == value else changed
    if isinstance(value, Mapping):
        pairs = [(map_texts(key, change), map_texts(item, change)) for key, item in value.items()]
        if all(
            new[0] is old[0] and new[1] is old[1]
            for new, old in zip(pairs, value.items(), strict=True)
        ):
            return value
        mapping: dict[Any, Any] = {}
        for index, (key, item) in enumerate(pairs):
            mapping[f"{key}#{index}" if key in mapping else key] = item  # two keys, one marker
        return mapping
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [map_texts(item, change) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, BaseModel):
        update = {name: new for name, old in value if (new := map_texts(old, change)) is not old}
        return value.model_copy(update=update) if update else value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        twin = value
        for field in dataclasses.fields(value):
            old = getattr(value, field.name, None)
            if (new := map_texts(old, change)) is not old:
                twin = copy.copy(value) if twin is value else twin
                object.__setattr__(twin, field.name, new)
        return twin
    return value
