"""The same conversation in each provider's format, as dicts."""

import json
from typing import NamedTuple

import agentguard as ag
from agentguard.providers import CallResult, Message, Provider, RequestedCall
from agentguard.providers.registry import Providers


class Use(NamedTuple):
    id: str
    name: str = "look"
    arguments: object = None
    result: str = "found"
    failed: bool = False

    @property
    def data(self):
        return {"n": 1} if self.arguments is None else self.arguments


class Chat:
    """Each method gives a list of messages."""

    name = "openai"

    def user(self, text):
        return [{"role": "user", "content": text}]

    def assistant(self, text):
        return [{"role": "assistant", "content": text}]

    def calls(self, *uses):
        made = [
            {
                "id": use.id,
                "type": "function",
                "function": {"name": use.name, "arguments": json.dumps(use.data)},
            }
            for use in uses
        ]
        return [{"role": "assistant", "content": None, "tool_calls": made}]

    def results(self, *uses):
        return [{"role": "tool", "tool_call_id": u.id, "content": u.result} for u in uses]

    def step(self, *uses):
        return self.calls(*uses) + self.results(*uses)


class Responses(Chat):
    name = "responses"

    def calls(self, *uses):
        made = [
            {
                "type": "function_call",
                "call_id": use.id,
                "name": use.name,
                "arguments": json.dumps(use.data),
            }
            for use in uses
        ]
        return [{"type": "reasoning", "summary": []}, *made]

    def results(self, *uses):
        return [{"type": "function_call_output", "call_id": u.id, "output": u.result} for u in uses]


class Anthropic(Chat):
    name = "anthropic"

    def calls(self, *uses):
        made = [{"type": "tool_use", "id": u.id, "name": u.name, "input": u.data} for u in uses]
        return [{"role": "assistant", "content": made}]

    def results(self, *uses):
        made = [
            {"type": "tool_result", "tool_use_id": u.id, "content": u.result, "is_error": u.failed}
            for u in uses
        ]
        return [{"role": "user", "content": made}]


class Bedrock(Chat):
    name = "bedrock"

    def user(self, text):
        return [{"role": "user", "content": [{"text": text}]}]

    def assistant(self, text):
        return [{"role": "assistant", "content": [{"text": text}]}]

    def calls(self, *uses):
        made = [{"toolUse": {"toolUseId": u.id, "name": u.name, "input": u.data}} for u in uses]
        return [{"role": "assistant", "content": made}]

    def results(self, *uses):
        made = [
            {
                "toolUseId": use.id,
                "content": [{"text": use.result}],
                "status": "error" if use.failed else "success",
            }
            for use in uses
        ]
        return [{"role": "user", "content": [{"toolResult": each} for each in made]}]


class Gemini(Chat):
    name = "gemini"

    def user(self, text):
        return [{"role": "user", "parts": [{"text": text}]}]

    def assistant(self, text):
        return [{"role": "model", "parts": [{"text": text}]}]

    def calls(self, *uses):
        made = [{"functionCall": {"name": u.name, "args": u.data}} for u in uses]
        return [{"role": "model", "parts": made}]

    def results(self, *uses):
        made = [
            {"name": u.name, "response": {"error" if u.failed else "output": u.result}}
            for u in uses
        ]
        return [{"role": "user", "parts": [{"functionResponse": each} for each in made]}]


class Ollama(Chat):
    name = "ollama"

    def calls(self, *uses):
        made = [{"function": {"name": u.name, "arguments": u.data}} for u in uses]
        return [{"role": "assistant", "content": "", "tool_calls": made}]

    def results(self, *uses):
        return [{"role": "tool", "tool_name": u.name, "content": u.result} for u in uses]


class LangChain(Chat):
    name = "langchain"

    def user(self, text):
        return [{"type": "human", "content": text}]

    def assistant(self, text):
        return [{"type": "ai", "content": text}]

    def calls(self, *uses):
        made = [{"id": u.id, "name": u.name, "args": u.data} for u in uses]
        return [{"type": "ai", "content": "", "tool_calls": made}]

    def results(self, *uses):
        return [
            {
                "type": "tool",
                "tool_call_id": use.id,
                "content": use.result,
                "status": "error" if use.failed else "success",
            }
            for use in uses
        ]


class Own(Chat):
    name = "own"

    def user(self, text):
        return [{"who": "user", "says": text}]

    def assistant(self, text):
        return [{"who": "assistant", "says": text}]

    def calls(self, *uses):
        return [{"who": "assistant", "asks": [[u.name, u.data, u.id] for u in uses]}]

    def results(self, *uses):
        return [{"who": "tool", "to": u.id, "gives": u.result} for u in uses]


class ReadsOwn(Provider):
    """A user's provider, which shares no field with a built-in one."""

    name = "own"
    has_strict_names = True

    def read_message(self, message):
        if not isinstance(message, dict) or "who" not in message:
            return None
        if "to" in message:
            return Message("tool", results=[CallResult(message["to"], message["gives"])])
        calls = [RequestedCall(*each) for each in message.get("asks", ())]
        return Message(message["who"], message.get("says", ""), calls)

    def text_message(self, role, text, like):
        return {"who": role, "says": text}

    def describe_tools(self, tools):
        return [{"verb": name, "takes": schema} for name, _, schema in tools]

    def read_tools(self, definition):
        return {definition["verb"]: definition["takes"]} if "verb" in definition else None


class WritesOwn(ReadsOwn):
    def write_call_ids(self, message, ids):
        for call, id_ in zip(message["asks"], ids, strict=True):
            call[2] = id_

    def write_results(self, messages, results):
        return [{"who": "tool", "to": each.id, "gives": each.content} for each in results]


FORMATS = {
    each.name: each()
    for each in (Chat, Responses, Anthropic, Bedrock, Gemini, Ollama, LangChain, Own)
}
WITH_IDS = [name for name in FORMATS if name not in ("gemini", "ollama")]
_PROVIDERS = Providers([WritesOwn()])


def guard_with(**options):
    return ag.Guard("test", providers=[WritesOwn()], **options)


def read(messages):
    return [_PROVIDERS.read_message(message)[1] for message in messages]


def outline(messages):
    """The calls and results in order, as ``?id`` and ``!id``, and each text."""
    return [
        part
        for message in read(messages)
        for part in (
            *(f"!{result.id}" for result in message.results),
            *[message.text] * bool(message.text),
            *(f"?{call.id}" for call in message.calls),
        )
    ]


def alternates(messages):
    sides = [message.role == "assistant" for message in read(messages)]
    return sides == [bool(n % 2) for n in range(len(sides))]
