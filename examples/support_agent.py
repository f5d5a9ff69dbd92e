"""A support agent on the real ``openai`` client, run without the guard and then with it.

By default it talks to a scripted local server that misbehaves as production does. Set
OPENAI_BASE_URL (with OPENAI_API_KEY and OPENAI_MODEL) to use a real endpoint instead.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from json import dumps, loads
from typing import Any

from openai import OpenAI
from openai.types.chat import ChatCompletion
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.display import show_comparison, show_trace
from support.scenes import REQUESTS, scripted_model
from support.shop import Shop

import agentguard as ag
from agentguard.testing import ScriptedServer

MODEL = os.environ.get("OPENAI_MODEL", "gpt-4o-mini")
SYSTEM = {"role": "system", "content": "You are a shop's support agent. Use the tools."}

Agent = Callable[[str], str]


@dataclass
class Conversation:
    question: str
    messages: list[Any]
    answer: str | None = None


def plain_agent(client: OpenAI, shop: Shop) -> Agent:
    """The agent as it works in a demo."""
    functions: dict[str, Callable[..., Any]] = {"get_order": shop.get_order, "refund": shop.refund}
    schemas = ag.Guard().toolset(functions.values()).schemas()

    def answer(question: str) -> str:
        messages: list[Any] = [SYSTEM, {"role": "user", "content": question}]
        for _ in range(25):
            response = client.chat.completions.create(model=MODEL, messages=messages, tools=schemas)
            if not (reply := response.choices[0].message).tool_calls:
                return reply.content or ""
            messages.append(reply)
            for call in reply.tool_calls:
                assert call.type == "function"
                content = dumps(functions[call.function.name](**loads(call.function.arguments)))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
        raise RuntimeError("no answer after 25 model calls")

    return answer


def guarded_agent(client: OpenAI, shop: Shop, guard: ag.Guard) -> Agent:
    """The same agent under all five layers."""

    get_order = guard.tool(
        shop.get_order,
        effect="read",
        timeout=0.5,
        retry=1,
        breaker=True,
        fallback=shop.cached_order,
    )
    tools = guard.toolset([get_order, shop.refund])

    @guard.decision(retry=2, timeout=60)
    def think(messages: list[Any]) -> ChatCompletion:
        return client.chat.completions.create(model=MODEL, messages=messages, tools=tools.schemas())

    @guard.state(frozen=["question"])
    def take_turn(state: Conversation) -> Conversation:
        reply = think(state.messages).choices[0].message
        state.messages.append(reply)
        for call in reply.tool_calls or []:
            assert call.type == "function"
            content = tools.dispatch(call.function.name, call.function.arguments).content
            state.messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
        state.answer = None if reply.tool_calls else reply.content
        return state

    @guard.input(max_chars=8000)
    @guard.output(fallback=lambda question: "Sorry, I cannot help right now. Please try again.")
    def answer(question: str) -> str:
        state = Conversation(question, [SYSTEM, {"role": "user", "content": question}])
        while state.answer is None:
            state = take_turn(state)
        return state.answer

    return answer


@contextmanager
def model_client() -> Iterator[OpenAI]:
    # max_retries=0: the guard retries, and two layers of retries would multiply.
    if os.environ.get("OPENAI_BASE_URL"):
        yield OpenAI(api_key=os.environ.get("OPENAI_API_KEY", "unset"), max_retries=0)
    else:
        with ScriptedServer(scripted_model()) as server:
            yield OpenAI(base_url=server.url, api_key="unused", max_retries=0)


def outcome_of(agent: Agent, question: str) -> str:
    try:
        return agent(question)
    except ag.GuardError as error:
        return f"STOPPED by {type(error).__name__}: {error}"
    except Exception as error:
        return f"CRASHED with {type(error).__name__}"


def main() -> None:
    logging.getLogger("agentguard").setLevel(logging.CRITICAL)  # the table shows the same
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    guard = ag.Guard(
        "support",
        budget=ag.Budget(model_calls=25),
        enforce=["grounding.*"],
        tracer_provider=tracing,
    )

    with model_client() as client:
        plain = plain_agent(client, Shop())
        without = [outcome_of(plain, request.question) for request in REQUESTS]
    with model_client() as client:
        guarded, outcomes, runs = guarded_agent(client, Shop(), guard), [], []
        for number, request in enumerate(REQUESTS):
            with guard.run(f"session-{number}") as run:
                outcomes.append(outcome_of(guarded, request.question))
            runs.append(run)

    show_comparison(REQUESTS, without, outcomes, runs)
    eventful = max(runs, key=lambda run: len({violation.rule for violation in run.violations}))
    show_trace(spans.get_finished_spans(), eventful.trace_id)


if __name__ == "__main__":
    main()
