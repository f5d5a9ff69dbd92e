import json

import ollama

from sdks import Answer

TITLE, FORMAT, PROVIDER = "Ollama", "ollama", "ollama"
IMPOSSIBLE = {"Failed", "Retry-After"}
HAS_IDS = False
RATE_LIMITED = Answer({"error": "too many concurrent requests"}, 429)
TOO_LONG = Answer({"error": "prompt too long; exceeded max context length by 90 tokens"}, 400)


def connect(url):
    client = ollama.Client(host=url, headers={"Authorization": "Bearer dummy"})
    return lambda messages, **more: client.chat("m", messages, **more)


def message(role, text):
    return ollama.Message(role=role, content=text)


def _part(text, calls=()):
    made = [{"function": {"name": name, "arguments": given}} for _, name, given in calls]
    said = {"role": "assistant", "content": text, "tool_calls": made or None}
    return {"model": "m", "message": said, "done": False}


def whole(text, calls=(), ending="whole"):
    finish = {"done": True, "done_reason": "length" if ending == "cut_off" else "stop"}
    return _part(text, calls) | finish | {"prompt_eval_count": 10, "eval_count": 5}


def events(pieces, calls=(), ending="whole"):
    sent = [*map(_part, pieces), *(_part("", [call]) for call in calls)]
    stopped = {"error": "an error was encountered while running the model"}
    sent.append(stopped if ending == "failed" else whole("", (), ending))
    lines = "".join(f"{json.dumps(each)}\n" for each in sent)
    return Answer(lines.encode(), content_type="application/x-ndjson")


def read(response):
    functions = [call.function for call in response.message.tool_calls or ()]
    return response.message.content, [(each.name, each.arguments) for each in functions]


def read_stream(parts):
    texts, calls = zip(*map(read, parts), strict=True)
    return "".join(texts), [call for some in calls for call in some]


def exchange(response, ids):
    results = [ollama.Message(role="tool", tool_name="get_order", content="sent") for _ in ids]
    return [response.message], results


def validate(body):
    for each in body["messages"]:
        ollama.Message.model_validate(each)
    for each in body["tools"]:
        ollama.Tool.model_validate(each)
