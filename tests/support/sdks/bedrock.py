import json
import os
import struct
from binascii import crc32
from functools import cache

import botocore.session
from botocore.config import Config
from botocore.validate import validate_parameters

from sdks import Answer, halves, joined

TITLE, FORMAT, PROVIDER = "Bedrock Converse", "bedrock", "aws.bedrock"
_USAGE = {"inputTokens": 6, "cacheReadInputTokens": 4, "outputTokens": 5, "totalTokens": 15}


def _error(status, code, said):
    return Answer({"message": said}, status, (("x-amzn-ErrorType", code),))


RATE_LIMITED = _error(429, "ThrottlingException", "Too many tokens, please wait.")
TOO_LONG = _error(400, "ValidationException", "Input is too long for requested model.")


@cache
def _session():
    session = botocore.session.Session()
    for name in ("config_file", "credentials_file"):
        session.set_config_variable(name, os.devnull)
    session.set_credentials("dummy", "dummy")
    return session


def connect(url):
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    client = _session().create_client(
        "bedrock-runtime", region_name="us-east-1", endpoint_url=url, config=config
    )

    def ask(messages, stream=False, tools=None):
        request = {"modelId": "m", "messages": messages}
        if tools:
            request["toolConfig"] = {"tools": tools}
        if stream:
            return iter(client.converse_stream(**request)["stream"])
        return client.converse(**request)

    return ask


def message(role, text):
    return {"role": role, "content": [{"text": text}]}


def _finish(calls, ending):
    words = {"cut_off": "max_tokens", "failed": "malformed_tool_use"}
    return words.get(ending, "tool_use" if calls else "end_turn")


def whole(text, calls=(), ending="whole"):
    blocks = [{"reasoningContent": {"reasoningText": {"text": "Let me see."}}}]
    blocks += [{"text": text}] if text else []
    blocks += [{"toolUse": {"toolUseId": i, "name": n, "input": given}} for i, n, given in calls]
    output = {"message": {"role": "assistant", "content": blocks}}
    return {"output": output, "stopReason": _finish(calls, ending), "usage": _USAGE}


def _frame(name, body, kind="event"):
    """One message of AWS's binary event stream. 7 marks a header that is a string."""
    named = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in named.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", crc32(frame))


def events(pieces, calls=(), ending="whole"):
    sent, at = [("messageStart", {"role": "assistant"})], {"contentBlockIndex": 0}
    sent += [("contentBlockDelta", at | {"delta": {"text": piece}}) for piece in pieces]
    sent.append(("contentBlockStop", at))
    for index, (id_, name, arguments) in enumerate(calls, 1):
        at, start = {"contentBlockIndex": index}, {"toolUse": {"toolUseId": id_, "name": name}}
        deltas = [{"toolUse": {"input": part}} for part in halves(arguments)]
        sent.append(("contentBlockStart", at | {"start": start}))
        sent += [("contentBlockDelta", at | {"delta": delta}) for delta in deltas]
        sent.append(("contentBlockStop", at))
    if ending == "failed":
        sent.append(("modelStreamErrorException", {"message": "Try again."}, "exception"))
    else:
        sent.append(("messageStop", {"stopReason": _finish(calls, ending)}))
        sent.append(("metadata", {"usage": _USAGE, "metrics": {"latencyMs": 1}}))
    body = b"".join(_frame(*each) for each in sent)
    return Answer(body, content_type="application/vnd.amazon.eventstream")


def read(response):
    blocks = response["output"]["message"]["content"]
    calls = [block["toolUse"] for block in blocks if "toolUse" in block]
    return "".join(b.get("text", "") for b in blocks), [(c["name"], c["input"]) for c in calls]


def read_stream(events):
    text, pieces = "", []
    for event in events:
        (body,) = event.values()
        part = body.get("start") or body.get("delta") or {}
        text += part.get("text", "")
        if call := part.get("toolUse"):
            pieces.append((body["contentBlockIndex"], call.get("name"), call.get("input")))
    return text, joined(pieces)


def exchange(response, ids):
    results = [{"toolResult": {"toolUseId": id_, "content": [{"text": "sent"}]}} for id_ in ids]
    return [response["output"]["message"]], [{"role": "user", "content": results}]


@cache
def _request():
    return _session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def validate(body):
    validate_parameters(body | {"modelId": "m"}, _request())
