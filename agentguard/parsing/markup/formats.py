"""Each model family's way to write a tool call, as its chat template has it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from agentguard.parsing.markup.tags import PREFIX, read_tags
from agentguard.parsing.markup.values import INCOMPLETE, MALFORMED, REPEATED, Doubt, read_value
from agentguard.values.patterns import LazyPattern

NAME = r"\w[\w./:-]{0,127}+"
MOST_CALLS = 200

_SPACE = LazyPattern(r"\s*+")
_NAME = LazyPattern(NAME)
_FIRST_NAME = LazyPattern(rf'[\s\[{{]*+"name"\s*+:\s*+"({NAME})"')
_KEYWORD = LazyPattern(r"(\w{1,128}+)\s*+=")
_INVOKE = LazyPattern(rf"<({PREFIX})invoke name=[\"']({NAME})[\"']>")
_KIMI_ID = LazyPattern(r"(?:functions\.)?(.+?)(?::\d+)?")
_HARMONY_HEADER = LazyPattern(
    rf"(?:<\|start\|>assistant)?(?:<\|channel\|>\w++)? ?to=({NAME})"
    r"(?: ?<\|(?:channel|constrain)\|>| ?(?:commentary|analysis|json|code)){0,6} ?<\|message\|>"
)
_END_OF_TURN = LazyPattern(
    r"(?:\s*+(?:<\|(?:im_end|eot_id|eom_id|eot|eom|endoftext|observation)\|>"
    r"|</s>|<｜end▁of▁sentence｜>))*+\s*+\Z"
)
_MORE_MARKUP = LazyPattern(r"[>\]}]")


class Markup:
    """Reads calls from a place in a text, and raises ``Doubt`` at the first thing amiss."""

    def __init__(self, text: str, at: int) -> None:
        self.text, self.at = text, at
        self.format = ""
        self.calls: list[tuple[str, dict[str, Any]]] = []
        """Those that were read to their end. A value from a tag is still ``Tagged``."""
        self.names: list[str] = []
        """Also that of a call which then proved to be broken."""

    def read(self) -> None:
        """As many calls as follow one another."""
        marker = self._marker()
        if marker is None:
            self.format = "llama_json"
            self._unmarked()
        while marker is not None:
            self.format, read = MARKERS[marker]
            before = len(self.calls)
            read(self)
            if len(self.calls) == before:
                raise Doubt("it names no tool")
            marker = self._marker()

    def ends_the_text(self) -> bool:
        return _END_OF_TURN.match(self.text, self.at) is not None

    def hermes(self) -> None:
        """Qwen's XML and GLM have the same tag around them."""
        self._expect("<tool_call>")
        if self._sees("<function="):
            while self._sees("<function="):
                self._function()
        elif self._sees("{", "["):
            self._unmarked()
        else:
            self.format = "glm"
            self._add(self._name(), self._tags())
        self._expect("</tool_call>")

    def function(self) -> None:
        self._function()
        self._take("</tool_call>")  # Qwen often leaves out the opening one

    def deepseek(self) -> None:
        in_section = self._take("<｜tool▁calls▁begin｜>")
        while self._take("<｜tool▁call▁begin｜>"):
            name = self._name()
            self._expect("<｜tool▁sep｜>")
            if name == "function" and not self._sees("{"):  # V3 and R1
                name = self._name()
                self._expect("```json")
                arguments = self._object()
                self._expect("```")
            else:
                arguments = self._object()
            self._expect("<｜tool▁call▁end｜>")
            self._add(name, arguments)
        self._close("<｜tool▁calls▁end｜>", required=in_section)

    def invocations(self, section: str = "") -> None:
        if section:
            self._expect(f"<{section}>")
        while invoke := _INVOKE.match(self.text, self._skip()):
            self.at = invoke.end()
            self.names.append(invoke[2])
            arguments = self._object() if self._sees("{") else self._tags()
            self._expect(f"</{invoke[1]}invoke>")
            self._add(invoke[2], arguments)
        if section:
            self._expect(f"</{section}>")
        self._require(not self._sees("<invoke", "<｜DSML｜invoke"))

    def kimi(self) -> None:
        in_section = self._take("<|tool_calls_section_begin|>")
        while self._take("<|tool_call_begin|>"):
            name = _KIMI_ID.fullmatch(self._name())[1]  # type: ignore[index]
            self.names.append(name)
            self._expect("<|tool_call_argument_begin|>")
            arguments = self._object()
            self._expect("<|tool_call_end|>")
            self._add(name, arguments)
        self._close("<|tool_calls_section_end|>", required=in_section)

    def mistral(self) -> None:
        self._expect("[TOOL_CALLS]")
        if self._sees("[", "{"):
            self._envelopes()
            return
        name = self._name()
        if self._take("[CALL_ID]"):
            self._name()
        self._take("[ARGS]")
        self._add(name, self._object())

    def python_tag(self) -> None:
        self._expect("<|python_tag|>")
        if self._sees("{", "["):
            self._unmarked()
        elif self._sees("<function="):
            self._function()
        else:
            self._python_call(suffix=".call")

    def python_block(self) -> None:
        self._expect("<|python_start|>")
        self._unmarked()
        self._expect("<|python_end|>")

    def harmony(self) -> None:
        header = _HARMONY_HEADER.match(self.text, self.at)
        if header is None:
            raise Doubt(MALFORMED if self.text.find("<|message|>", self.at) >= 0 else INCOMPLETE)
        self.at, name = header.end(), header[1].removeprefix("functions.")
        self.names.append(name)
        self._add(name, self._object())
        if not self._take("<|call|>"):  # a stop token, which most servers drop
            self._take("<|end|>")

    def _function(self) -> None:
        self._expect("<function=")
        name = self._name()
        self._expect(">")
        is_json = self._sees("{")
        self.format = "llama_function" if is_json else "qwen_xml"
        arguments = self._object() if is_json else self._tags()
        self._expect("</function>")
        self._add(name, arguments)

    def _unmarked(self) -> None:
        start = self._skip()
        if self._take("[") and _NAME.match(self.text, self._skip()):
            self.format = "pythonic"
            self._python_call()
            while self._take(",") and not self._sees("]"):
                self._python_call()
            self._expect("]")
            return
        self.at = start
        self._envelopes()
        while (self._take(";") or self._take(",") or self._sees("{")) and not self.ends_the_text():
            self._envelopes()

    def _python_call(self, suffix: str = "") -> None:
        name = self._name().removesuffix(suffix)
        self._expect("(")
        arguments: list[tuple[str, Any]] = []
        while keyword := _KEYWORD.match(self.text, self._skip()):
            self.at = keyword.end()
            arguments.append((keyword[1], self._value(")")))
            if not self._take(","):
                break
        self._expect(")")
        if len(dict(arguments)) < len(arguments):
            raise Doubt(REPEATED)
        self._add(name, dict(arguments))

    def _envelopes(self) -> None:
        """``{"name": ..., "arguments": ...}``, or a list of them."""
        if first := _FIRST_NAME.match(self.text, self.at):
            self.names.append(first[1])
        value = self._value()
        for call in value if isinstance(value, list) else [value]:
            if isinstance(call, dict) and call.keys() - {"type", "id"} == {"function"}:
                call = call["function"]
            if not (isinstance(call, dict) and isinstance(call.get("name"), str)):
                raise Doubt(MALFORMED)
            self.names.append(call["name"])
            keys = call.keys() - {"name", "type", "id"}
            if keys not in (set(), {"arguments"}, {"parameters"}):
                raise Doubt(MALFORMED)
            arguments = call[keys.pop()] if keys else {}
            if isinstance(arguments, str):  # as OpenAI's API writes them
                written = arguments.strip()
                arguments, end = read_value(written, 0)
                if end < len(written):
                    raise Doubt(MALFORMED)
            self._add(call["name"], arguments)

    def _add(self, name: str, arguments: Any) -> None:
        if not isinstance(arguments, dict):
            raise Doubt("its arguments are not an object")
        if len(self.calls) == MOST_CALLS:
            raise Doubt(f"it holds more than {MOST_CALLS} calls")
        self.calls.append((name, arguments))

    def _tags(self) -> dict[str, Any]:
        arguments, self.at = read_tags(self.text, self.at)
        return arguments

    def _object(self) -> Any:
        self._require(self._sees("{"))
        return self._value()

    def _value(self, within: str = ":") -> Any:
        value, self.at = read_value(self.text, self._skip(), within)
        return value

    def _name(self) -> str:
        name = _NAME.match(self.text, self._skip())
        self._require(name is not None)
        assert name is not None
        self.at = name.end()
        self.names.append(name[0])
        return name[0]

    def _marker(self) -> str | None:
        return next((marker for marker in MARKERS if self._sees(marker)), None)

    def _skip(self) -> int:
        self.at = _SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
        return self.at

    def _sees(self, *tokens: str) -> bool:
        return self.text.startswith(tokens, self._skip())

    def _take(self, token: str) -> bool:
        if seen := self._sees(token):
            self.at += len(token)
        return seen

    def _expect(self, token: str) -> None:
        self._require(self._take(token))

    def _close(self, token: str, *, required: bool) -> None:
        self._require(self._take(token) or not required)

    def _require(self, holds: bool) -> None:
        if not holds:
            raise Doubt(MALFORMED if _MORE_MARKUP.search(self.text, self.at) else INCOMPLETE)


MARKERS: dict[str, tuple[str, Callable[[Markup], None]]] = {
    "<tool_call>": ("hermes", Markup.hermes),
    "<function=": ("qwen_xml", Markup.function),
    "<｜tool▁calls▁begin｜>": ("deepseek", Markup.deepseek),
    "<｜tool▁call▁begin｜>": ("deepseek", Markup.deepseek),
    "<｜DSML｜invoke name=": ("dsml", Markup.invocations),
    "<invoke name=": ("dsml", Markup.invocations),  # when the server drops special tokens
    **{
        f"<{section}>": ("dsml", partial(Markup.invocations, section=section))
        for section in ("｜DSML｜function_calls", "｜DSML｜tool_calls", "function_calls")
    },
    "<|tool_calls_section_begin|>": ("kimi", Markup.kimi),
    "<|tool_call_begin|>": ("kimi", Markup.kimi),
    "[TOOL_CALLS]": ("mistral", Markup.mistral),
    "<|python_tag|>": ("llama_python_tag", Markup.python_tag),
    "<|python_start|>": ("pythonic", Markup.python_block),
    **{
        f"{start}<|channel|>{channel} to=": ("harmony", Markup.harmony)
        for start in ("", "<|start|>assistant")
        for channel in ("commentary", "analysis")
    },
    "<|start|>assistant to=": ("harmony", Markup.harmony),
    "to=functions.": ("harmony", Markup.harmony),  # the prompt ended with the role
}
"""What a call starts with, its format's name, and what reads it."""
