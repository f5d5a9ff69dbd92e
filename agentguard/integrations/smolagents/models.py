"""The decision layer, around an agent's model."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from smolagents import ChatMessage, ChatMessageStreamDelta, CodeAgent, FinalAnswerTool, MessageRole
from smolagents.models import agglomerate_stream_deltas, get_tool_json_schema

from agentguard import ConfigError, GuardError
from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply
from agentguard.integrations.smolagents.actions import Code, ToolCalls
from agentguard.integrations.smolagents.answers import Answers
from agentguard.integrations.smolagents.errors import carrying
from agentguard.integrations.smolagents.internals import is_step
from agentguard.integrations.smolagents.messages import (
    as_delta,
    guard_message,
    reply_of,
    text_message,
)

Generate = Callable[..., ChatMessage]


class GuardedModel:
    def __init__(self, adapter: Adapter, answers: Answers, agent: Any) -> None:
        self._adapter, self._answers, self._agent = adapter, answers, agent
        self._model = getattr(agent.model, "_agentguard_unguarded", agent.model)

    def as_model(self) -> Any:
        """A copy of the model, which keeps its class. Other agents may share the original."""
        model = copy.copy(self._model)
        model._agentguard_unguarded = self._model
        model.generate = partial(self._generate, self._model.generate)
        if hasattr(model, "generate_stream"):
            model.generate_stream = self._stream
        return model

    def _stream(self, *args: Any, **options: Any) -> Iterator[ChatMessageStreamDelta]:
        """The agent acts on all that is streamed, so a reply goes out only once it is accepted."""

        def gather(*args: Any, **options: Any) -> ChatMessage:
            return agglomerate_stream_deltas(list(self._model.generate_stream(*args, **options)))

        yield as_delta(self._generate(gather, *args, **options))

    def _generate(
        self, generate: Generate, messages: list[Any], *args: Any, **options: Any
    ) -> ChatMessage:
        def reply_to(history: list[Any]) -> FrameworkReply:
            natives = FrameworkMessage.to_native(history, text_message)
            return reply_of(generate(natives, *args, **options))

        self._answers.passed = None
        with carrying(GuardError, ConfigError):
            if not is_step(options):
                return self._text(reply_to, messages, is_plan="stop_sequences" in options)
            if isinstance(self._agent, CodeAgent):
                code = Code(self._agent, is_json="response_format" in options)
                return self._step(reply_to, messages, code)
            return self._step(reply_to, messages, ToolCalls(self._agent))

    def _text(
        self, reply_to: Callable[..., FrameworkReply], messages: list[Any], is_plan: bool
    ) -> ChatMessage:
        """A plan, or the answer of an agent that is out of steps."""

        async def send(history: list[Any]) -> FrameworkReply:
            return replace(reply_to(history), answer="" if is_plan else None)

        reply = self._ask(send, messages, tools=list)
        return replace(_message_of(reply), content=reply.text)

    def _step(
        self, reply_to: Callable[..., FrameworkReply], messages: list[Any], form: Code | ToolCalls
    ) -> ChatMessage:
        async def send(history: list[Any]) -> FrameworkReply:
            form.read(reply := reply_to(history))
            # An answer is shown to the guard as text, so that a false one is asked for again.
            if (answer := self._answer_in(reply, form)) is not None:
                return replace(reply, text=answer, tool_calls=[])
            return replace(reply, answer="")

        reply = self._ask(send, messages, tools=self._offered)
        message = _message_of(reply)
        form.read(written := reply_of(message))
        if _is_answer(reply):  # it goes back into its call
            reply.add_call(*form.call_for(reply.text))
            reply.text = Adapter.run_sync(self._adapter.screen(written.text, is_async=False))
        if (said := self._answer_in(reply, form)) is not None:  # now, before it is streamed
            self._answers.passed = answer = str(self._answers.checked(said))
            reply.changed = (reply.text, answer) != (written.text, self._answer_in(written, form))
            reply.tool_calls.clear()
            reply.add_call(*form.call_for(answer))
        if not reply.changed:
            return message
        if not reply.tool_calls:
            return replace(message, content=reply.text)
        return form.write(reply, message)

    def _ask(self, send: Any, messages: list[Any], tools: Any) -> FrameworkReply:
        is_for_user = not self._answers.are_reports
        asking = self._adapter.ask(
            send,
            list(map(guard_message, messages)),
            model=getattr(self._model, "model_id", None),
            tools=tools,
            answers=lambda reply: is_for_user and _is_answer(reply),
            is_async=False,
        )
        reply = Adapter.run_sync(asking)
        self._answers.passed = reply.text if reply.text and _is_answer(reply) else None
        return reply

    def _answer_in(self, reply: FrameworkReply, form: Code | ToolCalls) -> str | None:
        """What a ``final_answer`` tool of the user's own will give is known only when it runs."""
        is_plain = type(self._agent.tools.get("final_answer")) is FinalAnswerTool
        if is_plain and len(reply.tool_calls) == 1:
            return form.answer_in(reply.tool_calls[0].name, reply.tool_calls[0].arguments)
        return None

    def _offered(self) -> list[Any]:
        tools = self._agent.tools | self._agent.managed_agents
        return [get_tool_json_schema(tool) for tool in tools.values()]


def _is_answer(reply: FrameworkReply) -> bool:
    """``send`` gives an empty ``answer`` to a reply whose text is only a thought or a plan."""
    return reply.answer is None and not reply.tool_calls


def _message_of(reply: FrameworkReply) -> ChatMessage:
    """There is none if a middleware answered for the model."""
    return reply.native or ChatMessage(MessageRole.ASSISTANT)
