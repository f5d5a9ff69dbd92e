"""What a model does in a step, in the form that each kind of agent has it written.

The guard must see an action as a call and not as text, or a check would redact its arguments.
"""

import ast
import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from smolagents import ChatMessage, CodeAgent, ToolCallingAgent
from smolagents.models import ChatMessageToolCall, ChatMessageToolCallFunction, parse_json_if_needed

from agentguard.integrations import FrameworkReply

CODE = "python_interpreter"


class ToolCalls:
    """A ``ToolCallingAgent``'s actions."""

    def __init__(self, agent: ToolCallingAgent) -> None:
        self._agent = agent

    def read(self, reply: FrameworkReply) -> None:
        """A model with no tool calls of its own writes one as JSON, after ``Action:``."""
        if not reply.tool_calls and (found := re.search(r"Action:\s*(```\w*\s*)?{", reply.text)):
            with suppress(ValueError):  # smolagents tells the model
                action = replace(reply.native, content=reply.text[found.start() :])
                for call in self._agent.model.parse_tool_calls(action).tool_calls:
                    reply.add_call(call.function.name, call.function.arguments)
                reply.text = reply.text[: found.start()]

    def answer_in(self, name: str, arguments: Any) -> str | None:
        match name, parse_json_if_needed(arguments):
            case "final_answer", {"answer": str(answer), **others}:
                return None if others or answer in self._agent.state else answer
        return None

    def call_for(self, answer: str) -> tuple[str, Any]:
        return "final_answer", {"answer": answer}

    def write(self, reply: FrameworkReply, message: ChatMessage) -> ChatMessage:
        calls = [
            ChatMessageToolCall(
                ChatMessageToolCallFunction(call.arguments, call.name),
                call.id or uuid4().hex,
                "function",
            )
            for call in reply.tool_calls
        ]
        return replace(message, content=reply.text or None, tool_calls=calls)


class Code:
    """A ``CodeAgent``'s actions."""

    def __init__(self, agent: CodeAgent, *, is_json: bool) -> None:
        self._opening, self._closing = agent.code_block_tags
        self._is_json = is_json

    def read(self, reply: FrameworkReply) -> None:
        if self._is_json:
            match parse_json_if_needed(reply.text):
                case {"code": str(code), **others}:
                    reply.text = str(others.get("thought", ""))
                    reply.add_call(CODE, {"code": code})
            return
        # The closing tag is a stop sequence, so it may be missing. Markdown is the second choice.
        for block in (rf"{self._opening}(.*?)(?:{self._closing}|\Z)", r"```py(?:thon)?(.*?)\n```"):
            if blocks := re.findall(block, reply.text, flags=re.DOTALL):
                reply.text = re.sub(block, "", reply.text, flags=re.DOTALL)
                reply.add_call(CODE, {"code": "\n\n".join(map(str.strip, blocks))})
                return

    def answer_in(self, name: str, arguments: Any) -> str | None:
        """Only code that does nothing else tells its answer before it has run."""
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            match ast.parse(self._code_for(name, arguments)).body:
                case [ast.Expr(ast.Call(ast.Name("final_answer"), given, named))]:
                    match [*given, *(each.value for each in named if each.arg == "answer")]:
                        case [ast.Constant(str(answer))]:
                            return answer
        return None

    def call_for(self, answer: str) -> tuple[str, Any]:
        return CODE, {"code": f"final_answer({answer!r})"}

    def write(self, reply: FrameworkReply, message: ChatMessage) -> ChatMessage:
        code = "\n".join(self._code_for(call.name, call.arguments) for call in reply.tool_calls)
        if self._is_json:
            text = json.dumps({"thought": reply.text, "code": code}, ensure_ascii=False)
        else:
            text = f"{reply.text}{self._opening}\n{code}\n{self._closing}"
        return replace(message, content=text, tool_calls=None)

    def _code_for(self, name: str, arguments: Any) -> str:
        """The guard may have found a call in the text, of a model that was trained to write so."""
        match name, parse_json_if_needed(arguments):
            case "python_interpreter", {"code": str(code)}:
                return code
            case _, data:
                return f"print({name}(**{data!r}))"
