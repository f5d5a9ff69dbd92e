import json
from functools import cache

import openai
from openai.types.responses import FunctionToolParam, ResponseInputParam
from pydantic import TypeAdapter

from sdks import Answer, halves, joined, sse, validated
from sdks.completions import RATE_LIMITED, message  # noqa: F401

TITLE, FORMAT, PROVIDER = "OpenAI Responses", "responses", "openai"
TOO_LONG = Answer({"error": {"message": "Too long.", "code": "context_length_exceeded"}}, 400)
_ENDINGS = {
    "whole": {"status": "completed"},
    "cut_off": {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
    "failed": {"status": "failed", "error": {"code": "server_error", "message": "Try again."}},
}


def connect(url):
    client = openai.OpenAI(base_url=url, api_key="dummy", max_retries=0)

    def ask(messages, stream=False, tools=openai.NOT_GIVEN):
        return client.responses.create(model="m", input=messages, stream=stream, tools=tools)

    return ask


def whole(text, calls=(), ending="whole"):
    block = {"type": "output_text", "text": text, "annotations": []}
    said = {"type": "message", "id": "m1", "role": "assistant", "status": "completed"}
    output = [said | {"content": [block]}] if text else []
    output += [
        {"type": "function_call", "call_id": id_, "name": name, "arguments": json.dumps(given)}
        for id_, name, given in calls
    ]
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    about = {"id": "r1", "object": "response", "model": "m", "created_at": 1}
    return about | {"output": output, "usage": usage} | _ENDINGS[ending]


def events(pieces, calls=(), ending="whole"):
    response = whole("".join(pieces), calls, ending)
    opening = response | {"output": [], "usage": None, "status": "in_progress"}
    sent = [("created", {"response": opening})]
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item.setdefault("id", f"fc{index}")}
        if item["type"] == "message":
            empty, kind, deltas = {"content": []}, "output_text", pieces
            at["content_index"] = 0
        else:
            empty, kind = {"arguments": ""}, "function_call_arguments"
            deltas = halves(json.loads(item["arguments"]))
        sent.append(("output_item.added", {"output_index": index, "item": item | empty}))
        if item["type"] == "message":
            part = {"type": "output_text", "text": "", "annotations": []}
            sent.append(("content_part.added", at | {"part": part}))
        sent += [(f"{kind}.delta", at | {"delta": each}) for each in deltas]
        sent.append(("output_item.done", {"output_index": index, "item": item}))
    sent.append((response["status"], {"response": response}))
    numbered = enumerate(sent)
    typed = [data | {"type": f"response.{k}", "sequence_number": n} for n, (k, data) in numbered]
    return sse(typed, named=True)


def read(response):
    calls = [item for item in response.output if item.type == "function_call"]
    return response.output_text, [(call.name, json.loads(call.arguments)) for call in calls]


def read_stream(events):
    text, pieces = "", []
    for event in events:
        if event.type == "response.output_text.delta":
            text += event.delta
        elif event.type == "response.output_item.added" and event.item.type == "function_call":
            pieces.append((event.output_index, event.item.name, ""))
        elif event.type == "response.function_call_arguments.delta":
            pieces.append((event.output_index, "", event.delta))
    assert read(events[-1].response)[1] == joined(pieces)
    return text, joined(pieces)


def exchange(response, ids):
    results = [{"type": "function_call_output", "call_id": id_, "output": "sent"} for id_ in ids]
    return response.output, results


@cache
def _request():
    return TypeAdapter(tuple[ResponseInputParam, list[FunctionToolParam]])


def validate(body):
    validated(_request(), (body["input"], body.get("tools", [])))
