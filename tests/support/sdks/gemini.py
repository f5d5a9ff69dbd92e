import json

from google import genai
from google.genai import types

from sdks import Answer, sse

TITLE, FORMAT, PROVIDER = "Gemini", "gemini", "gcp.gemini"
HAS_IDS = False
_FINISHES = {"whole": "STOP", "cut_off": "MAX_TOKENS", "failed": "OTHER"}
_USAGE = {"promptTokenCount": 8, "toolUsePromptTokenCount": 2}
_USAGE |= {"candidatesTokenCount": 3, "thoughtsTokenCount": 2}


def _error(code, status, said, **more):
    return {"error": {"code": code, "status": status, "message": said, **more}}


_WAIT = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}
_QUOTA = "You exceeded your current quota, please check your plan and billing details."
_LONG = "The input token count (99) exceeds the maximum number of tokens allowed (9)."
RATE_LIMITED = Answer(_error(429, "RESOURCE_EXHAUSTED", _QUOTA, details=[_WAIT]), 429)
SENDS_RETRY_AFTER = False
TOO_LONG = Answer(_error(400, "INVALID_ARGUMENT", _LONG), 400)


def connect(url):
    options = {"base_url": url, "retry_options": {"attempts": 1}}
    client = genai.Client(api_key="dummy", vertexai=False, http_options=options)

    def ask(messages, stream=False, tools=None):
        models = client.models
        call = models.generate_content_stream if stream else models.generate_content
        config = {"tools": tools, "automatic_function_calling": {"disable": True}}
        return call(model="m", contents=messages, config=config)

    return ask


def message(role, text):
    return types.UserContent(text) if role == "user" else types.ModelContent(text)


def _response(parts, **more):
    candidate = {"content": {"role": "model", "parts": parts}, **more}
    return {"candidates": [candidate], "modelVersion": "m", "responseId": "r1"}


def whole(text, calls=(), ending="whole"):
    parts = [{"text": "Let me see.", "thought": True}, *([{"text": text}] if text else [])]
    parts += [{"functionCall": {"name": name, "args": given}} for _, name, given in calls]
    return _response(parts, finishReason=_FINISHES[ending]) | {"usageMetadata": _USAGE}


def events(pieces, calls=(), ending="whole"):
    so_far = {"usageMetadata": {"promptTokenCount": 8}}
    sent = [_response([{"text": piece}]) | so_far for piece in pieces]
    if ending == "failed":
        return sse([*sent, _error(503, "UNAVAILABLE", "The model is overloaded.")])
    return sse([*sent, whole("", calls, ending)])


def read(response):
    text = "".join(part.text or "" for part in response.parts or () if not part.thought)
    return text, [(call.name, call.args) for call in response.function_calls or ()]


def read_stream(chunks):
    texts, calls = zip(*map(read, chunks), strict=True)
    return "".join(texts), [call for some in calls for call in some]


def exchange(response, ids):
    result = types.Part.from_function_response(name="get_order", response={"output": "sent"})
    return [response.candidates[0].content], [types.UserContent([result for _ in ids])]


def validate(body):
    for content in body["contents"]:
        assert types.Content.model_validate_json(json.dumps(content)).role in ("user", "model")
    for tool in body.get("tools", ()):
        types.Tool.model_validate(tool)
