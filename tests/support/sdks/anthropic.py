from functools import cache

import anthropic
from anthropic.types import MessageParam, ToolParam
from pydantic import TypeAdapter

from sdks import Answer, halves, joined, sse, validated
from sdks.completions import message

TITLE, FORMAT, PROVIDER = "Anthropic", "anthropic", "anthropic"
IMPOSSIBLE = {"Failed"}


def _error(kind, said):
    return {"type": "error", "error": {"type": kind, "message": said}}


RATE_LIMITED = Answer(_error("rate_limit_error", "Slow down."), 429)
TOO_LONG = Answer(_error("invalid_request_error", "prompt is too long: 99 tokens > 9"), 400)


def connect(url):
    client = anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0)

    def ask(messages, **more):
        return client.messages.create(model="m", max_tokens=99, messages=messages, **more)

    return ask


def whole(text, calls=(), ending="whole"):
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": i, "name": n, "input": given} for i, n, given in calls]
    finish = "max_tokens" if ending == "cut_off" else "tool_use" if calls else "end_turn"
    usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 5}
    about = {"id": "r1", "type": "message", "role": "assistant", "model": "m"}
    return about | {"content": blocks, "stop_reason": finish, "usage": usage}


def events(pieces, calls=(), ending="whole"):
    reply = whole("".join(pieces), calls, ending)
    opening = {"content": [], "stop_reason": None, "usage": reply["usage"] | {"output_tokens": 1}}
    sent = [{"type": "message_start", "message": reply | opening}]
    for index, block in enumerate(reply["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces]
        else:
            parts = halves(block["input"])
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        sent.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        sent += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        sent.append({"type": "content_block_stop", "index": index})
    if ending == "failed":
        return sse([*sent, _error("overloaded_error", "Overloaded")], named=True)
    closing = {"delta": {"stop_reason": reply["stop_reason"]}, "usage": {"output_tokens": 5}}
    return sse([*sent, {"type": "message_delta", **closing}, {"type": "message_stop"}], named=True)


def read(response):
    text = "".join(block.text for block in response.content if block.type == "text")
    return text, [(b.name, b.input) for b in response.content if b.type == "tool_use"]


def read_stream(events):
    text, pieces = "", []
    for event in events:
        if event.type == "content_block_start" and event.content_block.type == "tool_use":
            pieces.append((event.index, event.content_block.name, ""))
        elif event.type == "content_block_delta" and event.delta.type == "text_delta":
            text += event.delta.text
        elif event.type == "content_block_delta":
            pieces.append((event.index, "", event.delta.partial_json))
    return text, joined(pieces)


def exchange(response, ids):
    results = [{"type": "tool_result", "tool_use_id": id_, "content": "sent"} for id_ in ids]
    return [message("assistant", response.content)], [message("user", results)]


@cache
def _request():
    return TypeAdapter(tuple[list[MessageParam], list[ToolParam]])


def validate(body):
    validated(_request(), (body["messages"], body.get("tools", [])))
