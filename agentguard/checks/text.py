"""What the checks on text share: looking inside any value, and acting on what is found."""

from collections.abc import Sequence
from typing import Any, Literal

from agentguard.engine.call import Call
from agentguard.engine.spans import Span, SpanCheck, merged, redact
from agentguard.engine.verdicts import Fail, Replace
from agentguard.options import require_choice, require_type
from agentguard.values.rewriting import map_texts
from agentguard.violation import Kind

# Not in the middle of a word. The n of an escaped newline, or the D of %3D, is no letter of one.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9][0-9A-F]))"

Response = Literal["block", "warn", "redact"]


class TextCheck(SpanCheck):
    """Its messages name what was found, and never quote it."""

    def __init__(self, name: str, action: Response, kind: Kind, param: str | None = None) -> None:
        require_choice(f"{name}: action", action, ("block", "warn", "redact"))
        require_choice(f"{name}: kind", kind, ("technical", "business", "security"))
        require_type(f"{name}: param", param, str | None, "an argument's name")
        super().__init__(
            name, self._judge_value, arguments=[param] if param else [], only_reads=True
        )
        self.redacts, self.only_warns = action == "redact", action == "warn"
        self._kind, self._param = kind, param

    def verdict(self, spans: Sequence[Span], redacted: Any) -> Any:
        strong = sorted({span.label for span in spans if not span.weak})
        found = ", ".join(strong or sorted({span.label for span in spans}))
        if strong and self.redacts:
            return Replace(redacted, f"redacted: {found}")
        action: Any = "block" if strong and not self.only_warns else "warn"
        return Fail(f"found: {found}", kind=self._kind, action=action)

    def find_under(self, key: object, text: str) -> list[Span]:
        """``key`` is the name of the field that holds ``text``, if any."""
        return self.find(text)

    def _judge_value(self, value: Any) -> Any:
        whole = value.arguments if isinstance(value, Call) else value
        param = self._param if isinstance(value, Call) else None
        spans: list[Span] = []
        clean_keys: set[str] = set()  # each row of a table repeats them

        def look(text: str, key: object) -> str:
            may_be_key = key is None and type(text) is str
            if may_be_key and text in clean_keys:
                return text
            if found := self.find_under(key, text):
                spans.extend(found)
                return redact(text, merged(found)) if self.redacts else text
            if may_be_key:
                clean_keys.add(text)
            return text

        redacted = map_texts(whole[param] if param else whole, look)
        return (
            self.verdict(spans, {**whole, param: redacted} if param else redacted)
            if spans
            else None
        )
