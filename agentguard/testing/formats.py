"""A scripted reply in the wire format of each provider."""

import json
from typing import Any, NamedTuple

from agentguard.testing.script import Fault, Say

Json = dict[str, Any]


class ScriptedTurn(NamedTuple):
    say: Say
    number: int
    model: str
    usage: tuple[int, int]

    @property
    def calls(self) -> list[tuple[str, str, str]]:
        """Each call's id, name and argument text."""
        return [
            (f"call_{self.number}_{index}", name, _as_text(arguments))
            for index, (name, arguments) in enumerate(self.say.calls)
        ]


def chat_completion(turn: ScriptedTurn) -> Json:
    message: Json = {"role": "assistant", "content": turn.say.text}
    if turn.calls:
        message["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id_, name, arguments in turn.calls
        ]
    finish = "length" if turn.say.truncated else "tool_calls" if turn.calls else "stop"
    return {
        "id": f"chatcmpl-{turn.number}",
        "object": "chat.completion",
        "created": 0,
        "model": turn.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": turn.usage[0],
            "completion_tokens": turn.usage[1],
            "total_tokens": sum(turn.usage),
        },
    }


def response(turn: ScriptedTurn) -> Json:
    output: list[Json] = [
        {"type": "function_call", "id": id_, "call_id": id_, "name": name, "arguments": arguments}
        for id_, name, arguments in turn.calls
    ]
    if turn.say.text is not None:
        text = {"type": "output_text", "text": turn.say.text, "annotations": []}
        message = {"type": "message", "id": f"msg_{turn.number}", "role": "assistant"}
        output.insert(0, {**message, "status": "completed", "content": [text]})
    return {
        "id": f"resp_{turn.number}",
        "object": "response",
        "created_at": 0,
        "model": turn.model,
        "status": "incomplete" if turn.say.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if turn.say.truncated else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": turn.usage[0],
            "output_tokens": turn.usage[1],
            "total_tokens": sum(turn.usage),
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def anthropic_message(turn: ScriptedTurn) -> Json:
    content: list[Json] = [{"type": "text", "text": turn.say.text}] if turn.say.text else []
    content += [
        {"type": "tool_use", "id": id_, "name": name, "input": json.loads(arguments)}
        for id_, name, arguments in turn.calls
    ]
    stop = "max_tokens" if turn.say.truncated else "tool_use" if turn.calls else "end_turn"
    return {
        "id": f"msg_{turn.number}",
        "type": "message",
        "role": "assistant",
        "model": turn.model,
        "content": content,
        "stop_reason": stop,
        "stop_sequence": None,
        "usage": {"input_tokens": turn.usage[0], "output_tokens": turn.usage[1]},
    }


def error_body(fault: Fault) -> Json:
    """One body that both providers' clients can read."""
    error = {"type": fault.code or "scripted", "code": fault.code, "message": fault.message}
    return {"type": "error", "error": error}


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


BY_PATH = {"completions": chat_completion, "responses": response, "messages": anthropic_message}
