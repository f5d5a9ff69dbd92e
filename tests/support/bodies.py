"""Replies for the scripted server that ``Say`` cannot describe, and real clients to fetch them."""

import json

import anthropic
import openai

from agentguard.testing.recording import Raw

ASKED = [{"role": "user", "content": "Hello"}]
CLAUDE = "claude-sonnet-4-5"
_OPTIONS = {"api_key": "unused", "max_retries": 0, "default_headers": {"Connection": "close"}}


def sent(body):
    """A script that always gives ``body``: a dict as JSON, a list as a stream's events."""
    if isinstance(body, dict):
        return lambda request: Raw(200, "application/json", json.dumps(body))
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in body)
    text = "".join(f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(names, body, strict=True))
    return lambda request: Raw(200, "text/event-stream", text)


def openai_client(server):
    return openai.OpenAI(base_url=server.url, **_OPTIONS)


def anthropic_client(server):
    return anthropic.Anthropic(base_url=server.url, **_OPTIONS)


def completion(usage, /, model="gpt-4o", **in_choice):
    message = {"role": "assistant", "content": "Hi"}
    choice = {"index": 0, "message": message, "finish_reason": "stop", **in_choice}
    return {"id": "c1", "model": model, "choices": [choice], "usage": usage}


def claude_message(**usage):
    return {
        "id": "m1",
        "type": "message",
        "role": "assistant",
        "model": CLAUDE,
        "content": [{"type": "text", "text": "Hi"}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 10, "output_tokens": 5, **usage},
    }


def claude_events(at_start, at_end, text="Hi"):
    opening = claude_message(output_tokens=1, **at_start) | {"content": [], "stop_reason": None}
    usage = {"output_tokens": 5, **at_end}
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def asking(guard, server, api, **request):
    """A decision that asks ``server`` through the real client of ``api``."""

    def think(messages):
        if api == "openai":
            create = openai_client(server).chat.completions.create
        else:
            create = anthropic_client(server).beta.messages.create
        return create(model="m", max_tokens=99, messages=messages, **request)

    return guard.decision(think)
