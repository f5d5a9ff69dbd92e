"""Chat Completions as plain data, and real clients of three APIs on a scripted server."""

import json
from contextlib import contextmanager

from helpers import Script

from agentguard.testing import ScriptedServer

HELLO = [{"role": "user", "content": "hi"}]
APIS = ("chat", "responses", "anthropic")


def completion(text, finish="stop", calls=(), **choice):
    made = [
        {"id": id_, "type": "function", "function": {"name": "look", "arguments": arguments}}
        for id_, arguments in calls
    ]
    message = {"role": "assistant", "content": text, "tool_calls": made}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return {"choices": [{"message": message, "finish_reason": finish, **choice}], "usage": usage}


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def chunks(*texts, finish="stop"):
    return [*(chunk(content=text) for text in texts), *([chunk(finish)] if finish else [])]


def deltas(events, key="content"):
    return "".join(event["choices"][0]["delta"].get(key) or "" for event in events)


def deciding(guard, *replies, spec=None, **options):
    """A decision that gives each reply in turn, and streams a list. ``sent`` has its requests."""
    script = Script(*replies)

    def think(messages):
        reply = script(messages)
        return iter(reply) if isinstance(reply, list) else reply

    guarded = guard.decision(spec, **options)(think) if spec else guard.decision(**options)(think)
    guarded.sent = script.calls
    return guarded


@contextmanager
def real_client(api, *script):
    """Gives ``ask(messages, stream=False)``."""
    import anthropic
    import openai

    make = anthropic.Anthropic if api == "anthropic" else openai.OpenAI
    with (
        ScriptedServer(script) as server,
        make(base_url=server.url, api_key="unused", max_retries=0) as client,
    ):

        def ask(messages, stream=False):
            if api == "chat":
                return client.chat.completions.create(model="m", messages=messages, stream=stream)
            if api == "responses":
                return client.responses.create(model="m", input=messages, stream=stream)
            return client.messages.create(model="m", messages=messages, max_tokens=9, stream=stream)

        yield ask


def added_up(api, events):
    """The response, by the SDK's own code for following a stream where that is public."""
    import openai
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.lib.streaming.responses import ResponseStreamState

    if api == "anthropic":
        return _added_up_message(events)
    if api == "responses":
        state = ResponseStreamState(input_tools=openai.NOT_GIVEN, text_format=openai.NOT_GIVEN)
        for event in events:
            state.handle_event(event)
        texts = [each.delta for each in events if each.type == "response.output_text.delta"]
        assert "".join(texts) == events[-1].response.output_text
        return events[-1].response
    state = ChatCompletionStreamState()
    for event in events:
        state.handle_chunk(event)
    return state.get_final_completion()


def _added_up_message(events):
    message, arguments = events[0].message.model_copy(update={"content": []}), {}
    for event in events:
        if event.type == "content_block_start":
            assert event.index == len(message.content)
            message.content.append(event.content_block.model_copy())
        elif event.type == "content_block_delta" and event.delta.type == "text_delta":
            message.content[event.index].text += event.delta.text
        elif event.type == "content_block_delta":
            arguments[event.index] = arguments.get(event.index, "") + event.delta.partial_json
        elif event.type == "content_block_stop" and event.index in arguments:
            message.content[event.index].input = json.loads(arguments[event.index])
        elif event.type == "message_delta":
            message.stop_reason = event.delta.stop_reason
    return message


def contents(api, response):
    """Its text, and each call's name and arguments, read as a user's loop would."""
    if api == "anthropic":
        calls = [(b.name, b.input) for b in response.content if b.type == "tool_use"]
        assert response.stop_reason == ("tool_use" if calls else "end_turn")
        return "".join(block.text for block in response.content if block.type == "text"), calls
    if api == "responses":
        calls = [item for item in response.output if item.type == "function_call"]
        return response.output_text, [(call.name, json.loads(call.arguments)) for call in calls]
    choice = response.choices[0]
    calls = [call.function for call in choice.message.tool_calls or ()]
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    return choice.message.content or "", [(call.name, json.loads(call.arguments)) for call in calls]


def answer_of(api, guard, text, *, stream, **options):
    with real_client(api, text) as ask:
        response = guard.decision(**options)(ask)(HELLO, stream)
        return contents(api, added_up(api, list(response)) if stream else response)
