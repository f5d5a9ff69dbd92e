from functools import cache

import openai
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolParam
from pydantic import TypeAdapter

from sdks import validated
from sdks.completions import *  # noqa: F403

TITLE, FORMAT, PROVIDER = "OpenAI Chat Completions", "openai", "openai"


def connect(url):
    client = openai.OpenAI(base_url=url, api_key="dummy", max_retries=0)

    def ask(messages, stream=False, tools=openai.NOT_GIVEN):
        create = client.chat.completions.create
        return create(model="m", messages=messages, stream=stream, tools=tools)

    return ask


@cache
def _request():
    return TypeAdapter(tuple[list[ChatCompletionMessageParam], list[ChatCompletionToolParam]])


def validate(body):
    validated(_request(), (body["messages"], body.get("tools", [])))
