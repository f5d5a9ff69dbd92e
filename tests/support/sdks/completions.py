"""Chat Completions as it is sent, which several SDKs take."""

import json

from sdks import Answer, halves, joined, sse

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
ABOUT = {"id": "r1", "created": 1, "model": "m"}
RATE_LIMITED = Answer({"error": {"message": "Rate limit reached"}}, 429)
TOO_LONG = Answer({"error": {"message": "This model's maximum context length is 9 tokens."}}, 400)


def message(role, text):
    return {"role": role, "content": text}


def call_of(id_, name, arguments):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def finish_of(calls, ending):
    return {"cut_off": "length", "failed": "error"}.get(ending, "tool_calls" if calls else "stop")


def whole(text, calls=(), ending="whole"):
    said = message("assistant", text)
    if calls:
        said["tool_calls"] = [call_of(id_, name, json.dumps(given)) for id_, name, given in calls]
    choice = {"index": 0, "message": said, "finish_reason": finish_of(calls, ending)}
    return ABOUT | {"object": "chat.completion", "choices": [choice], "usage": USAGE}


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return ABOUT | {"object": "chat.completion.chunk", "choices": [choice]}


def events(pieces, calls=(), ending="whole"):
    sent = [chunk(role="assistant"), *(chunk(content=piece) for piece in pieces)]
    for index, (id_, name, arguments) in enumerate(calls):
        first, second = halves(arguments)
        sent.append(chunk(tool_calls=[call_of(id_, name, first) | {"index": index}]))
        sent.append(chunk(tool_calls=[{"index": index, "function": {"arguments": second}}]))
    sent += [chunk(finish_of(calls, ending)), chunk() | {"choices": [], "usage": USAGE}]
    return sse(sent, end="data: [DONE]\n\n")


def read(response):
    said = response.choices[0].message
    functions = [call.function for call in said.tool_calls or ()]
    return said.content or "", [(each.name, json.loads(each.arguments)) for each in functions]


def read_stream(chunks):
    deltas = [choice.delta for each in chunks for choice in each.choices]
    calls = [call for delta in deltas for call in delta.tool_calls or ()]
    pieces = [(call.index, call.function.name, call.function.arguments) for call in calls]
    return "".join(delta.content or "" for delta in deltas), joined(pieces)


def exchange(response, ids):
    results = [{"role": "tool", "tool_call_id": id_, "content": "sent"} for id_ in ids]
    return [response.choices[0].message], results
