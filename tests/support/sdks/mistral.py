import json

from mistralai.client import Mistral, models

from sdks import Answer, sse
from sdks import completions as wire
from sdks.completions import RATE_LIMITED, read, whole  # noqa: F401

TITLE, FORMAT, PROVIDER = "Mistral", "mistral", "mistral_ai"
_SAID = "Prompt contains 99 tokens, too large for model with 9 maximum context length"
TOO_LONG = Answer({"object": "error", "message": _SAID, "type": "invalid_request_error"}, 400)


def connect(url):
    client = Mistral(api_key="dummy", server_url=url)

    def ask(messages, stream=False, **more):
        call = client.chat.stream if stream else client.chat.complete
        return call(model="m", messages=messages, **more)

    return ask


def message(role, text):
    return (models.UserMessage if role == "user" else models.AssistantMessage)(content=text)


def events(pieces, calls=(), ending="whole"):
    """Calls come whole, and the usage with the finish."""
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Let me see."}]}
    sent = [wire.chunk(role="assistant", content=[thought])]
    sent += [wire.chunk(content=piece) for piece in pieces]
    made = [wire.call_of(id_, name, json.dumps(given)) for id_, name, given in calls]
    made = [call | {"index": index} for index, call in enumerate(made)]
    closing = wire.chunk(wire.finish_of(calls, ending), content="", tool_calls=made or None)
    return sse([*sent, closing | {"usage": wire.USAGE}], end="data: [DONE]\n\n")


def read_stream(events):
    deltas = [event.data.choices[0].delta for event in events]
    functions = [call.function for delta in deltas for call in delta.tool_calls or ()]
    text = "".join(delta.content for delta in deltas if isinstance(delta.content, str))
    return text, [(each.name, json.loads(each.arguments)) for each in functions]


def exchange(response, ids):
    results = [models.ToolMessage(tool_call_id=id_, content="sent") for id_ in ids]
    return [response.choices[0].message], results


def validate(body):
    models.ChatCompletionRequest.model_validate(body)
