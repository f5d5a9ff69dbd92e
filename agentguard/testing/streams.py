"""A scripted reply as the events of each provider's stream."""

from collections.abc import Iterator

from agentguard.testing.formats import (
    Json,
    ScriptedTurn,
    anthropic_message,
    chat_completion,
    response,
)


def chat_chunks(turn: ScriptedTurn, request: Json) -> Iterator[Json]:
    whole = chat_completion(turn)
    head = {key: whole[key] for key in ("id", "created", "model")} | {
        "object": "chat.completion.chunk"
    }
    deltas: list[Json] = [
        {"role": "assistant"},
        *({"content": t} for t in _pieces(turn, turn.say.text)),
    ]
    for index, (id_, name, arguments) in enumerate(turn.calls):
        function = {"name": name, "arguments": ""}
        deltas.append(
            {"tool_calls": [{"index": index, "id": id_, "type": "function", "function": function}]}
        )
        for piece in _pieces(turn, arguments):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    finish = whole["choices"][0]["finish_reason"]
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
    if (request.get("stream_options") or {}).get("include_usage"):
        yield head | {"choices": [], "usage": whole["usage"]}


def response_events(turn: ScriptedTurn, request: Json) -> Iterator[Json]:
    whole = response(turn)
    begun: Json = whole | {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    events: list[tuple[str, Json]] = [("created", {"response": begun})]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part, at = item["content"][0], at | {"content_index": 0}
            events += [
                ("output_item.added", at | {"item": item | {"content": []}}),
                ("content_part.added", at | {"part": part | {"text": ""}}),
                *(
                    ("output_text.delta", at | {"delta": t, "logprobs": []})
                    for t in _pieces(turn, part["text"])
                ),
                ("output_text.done", at | {"text": part["text"], "logprobs": []}),
                ("content_part.done", at | {"part": part}),
            ]
        else:
            events += [
                ("output_item.added", at | {"item": item | {"arguments": ""}}),
                *(
                    ("function_call_arguments.delta", at | {"delta": t})
                    for t in _pieces(turn, item["arguments"])
                ),
                ("function_call_arguments.done", at | {"arguments": item["arguments"]}),
            ]
        events.append(("output_item.done", at | {"item": item}))
    events.append((whole["status"], {"response": whole}))
    for number, (name, body) in enumerate(events):
        yield {"type": f"response.{name}", "sequence_number": number, **body}


def anthropic_events(turn: ScriptedTurn, request: Json) -> Iterator[Json]:
    whole, arguments = anthropic_message(turn), {id_: text for id_, _, text in turn.calls}
    begun = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | begun}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty: Json = {"text": ""}
            deltas = [{"type": "text_delta", "text": t} for t in _pieces(turn, block["text"])]
        else:
            empty, pieces = {"input": {}}, _pieces(turn, arguments[block["id"]])
            deltas = [{"type": "input_json_delta", "partial_json": t} for t in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": turn.usage[1]}}
    yield {"type": "message_stop"}


def _pieces(turn: ScriptedTurn, text: str | None) -> list[str]:
    size, text = turn.say.chunk_chars, text or ""
    return [text[start : start + size] for start in range(0, len(text), size)]


EVENTS_BY_PATH = {
    "completions": chat_chunks,
    "responses": response_events,
    "messages": anthropic_events,
}
