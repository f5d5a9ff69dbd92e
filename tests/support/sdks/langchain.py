from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI

from sdks.completions import RATE_LIMITED, TOO_LONG, events, whole  # noqa: F401
from sdks.openai import validate  # noqa: F401

TITLE, FORMAT, PROVIDER = "LangChain", "openai", "openai"


def connect(url):
    model = ChatOpenAI(model="m", base_url=url, api_key="dummy", max_retries=0, stream_usage=True)

    def ask(messages, stream=False, tools=None):
        bound = model.bind_tools(tools) if tools else model
        return bound.stream(messages) if stream else bound.invoke(messages)

    return ask


def message(role, text):
    return HumanMessage(text) if role == "user" else AIMessage(text)


def read(response):
    return response.text, [(call["name"], call["args"]) for call in response.tool_calls]


def read_stream(chunks):
    return read(chunks[0] + chunks[1:])


def exchange(response, ids):
    return [response], [ToolMessage("sent", tool_call_id=id_) for id_ in ids]
