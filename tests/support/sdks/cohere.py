import json
from functools import cache

import cohere
from pydantic import TypeAdapter

from sdks import Answer, halves, joined, sse
from sdks.completions import call_of

TITLE, FORMAT, PROVIDER = "Cohere", "cohere", "cohere"
RATE_LIMITED = Answer({"message": "You are limited to 20 API calls / minute."}, 429)
_LONG = "too many tokens: total number of tokens in the prompt cannot exceed 9 - received 99."
TOO_LONG = Answer({"message": _LONG}, 400)
_USAGE = {
    "billed_units": {"input_tokens": 10, "output_tokens": 5},
    "tokens": {"input_tokens": 70, "output_tokens": 7},
}


def connect(url):
    client = cohere.ClientV2(api_key="dummy", base_url=url, log_warning_experimental_features=False)

    def ask(messages, stream=False, **more):
        call = client.chat_stream if stream else client.chat
        return call(model="m", messages=messages, request_options={"max_retries": 0}, **more)

    return ask


def message(role, text):
    kind = cohere.UserChatMessageV2 if role == "user" else cohere.AssistantChatMessageV2
    return kind(content=text)


def _finish(calls, ending):
    words = {"cut_off": "MAX_TOKENS", "failed": "ERROR"}
    return words.get(ending, "TOOL_CALL" if calls else "COMPLETE")


def whole(text, calls=(), ending="whole"):
    said = {"role": "assistant"}
    if text:
        said["content"] = [{"type": "text", "text": text}]
    if calls:
        said["tool_plan"] = "Let me see."
        said["tool_calls"] = [call_of(id_, name, json.dumps(given)) for id_, name, given in calls]
    return {"id": "r1", "finish_reason": _finish(calls, ending), "message": said, "usage": _USAGE}


def _event(kind, index=0, **said):
    return {"type": kind, "index": index, "delta": {"message": said}}


def events(pieces, calls=(), ending="whole"):
    sent = [{"type": "message-start", "id": "r1", "delta": {"message": {"role": "assistant"}}}]
    sent.append(_event("content-start", content={"type": "text", "text": ""}))
    sent += [_event("content-delta", content={"text": piece}) for piece in pieces]
    sent.append({"type": "content-end", "index": 0})
    for index, (id_, name, arguments) in enumerate(calls):
        parts = [{"function": {"arguments": part}} for part in halves(arguments)]
        sent.append(_event("tool-call-start", index, tool_calls=call_of(id_, name, "")))
        sent += [_event("tool-call-delta", index, tool_calls=part) for part in parts]
        sent.append({"type": "tool-call-end", "index": index})
    closing = {"finish_reason": _finish(calls, ending), "usage": _USAGE}
    return sse([*sent, {"type": "message-end", "delta": closing}], named=True)


def read(response):
    functions = [call.function for call in response.message.tool_calls or ()]
    text = "".join(block.text for block in response.message.content or ())
    return text, [(each.name, json.loads(each.arguments)) for each in functions]


def read_stream(events):
    text, pieces = "", []
    for event in events:
        if event.type == "content-delta":
            text += event.delta.message.content.text
        elif event.type in ("tool-call-start", "tool-call-delta"):
            function = event.delta.message.tool_calls.function
            pieces.append((event.index, getattr(function, "name", ""), function.arguments))
    return text, joined(pieces)


def exchange(response, ids):
    results = [cohere.ToolChatMessageV2(tool_call_id=id_, content="sent") for id_ in ids]
    return [response.message], results


@cache
def _request():
    return TypeAdapter(tuple[list[cohere.ChatMessageV2], list[cohere.ToolV2]])


def validate(body):
    _request().validate_python((body["messages"], body.get("tools", [])))
