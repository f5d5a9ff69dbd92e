"""A model client behind the decision layer."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Any

from autogen_core.models import ChatCompletionClient, CreateResult, LLMMessage

from agentguard import ConfigError, GuardError
from agentguard.integrations import Adapter, FrameworkMessage, FrameworkReply
from agentguard.integrations.autogen import messages as translate
from agentguard.integrations.autogen.internals import model_of
from agentguard.integrations.autogen.invocations import Invocation

Create = Callable[[list[LLMMessage]], Awaitable[CreateResult]]


class GuardedClient:
    """Stands in for one agent's client, which others may go on using as it is."""

    def __init__(self, client: ChatCompletionClient, *, answers: bool) -> None:
        self._client, self._answers = client, answers
        self._model = model_of(client)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_client"), name)

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        reply = await self._ask(
            lambda sent: self._client.create(sent, **options), messages, options
        )
        return await self._result(reply)

    def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        return Adapter.stream(lambda emit: self._stream(emit, messages, options))

    async def _stream(
        self, emit: Callable[[Any], None], messages: Sequence[LLMMessage], options: dict[str, Any]
    ) -> None:
        adapter = Invocation.current().adapter
        preview = adapter.preview()
        shows_checked = adapter.filters_streams and (
            self._is_answer(options) or not adapter.output_checks
        )

        async def create(sent: list[LLMMessage]) -> CreateResult:
            nonlocal preview
            preview, result, is_reasoning = adapter.preview(), None, False
            async for chunk in self._client.create_stream(sent, **options):
                if isinstance(chunk, CreateResult):
                    result = chunk
                elif not adapter.filters_streams:
                    emit(chunk)
                elif is_reasoning or chunk.startswith("<think>"):
                    is_reasoning = not chunk.endswith("</think>")
                elif shows_checked and (text := preview.push(chunk)):
                    emit(text)
            if result is None:
                raise RuntimeError("The model's stream ended without a result")
            return result

        reply = await self._ask(create, messages, options)
        if shows_checked and (rest := preview.rest(reply)):
            emit(rest)
        emit(await self._result(reply))

    async def _ask(
        self, create: Create, messages: Sequence[LLMMessage], options: dict[str, Any]
    ) -> FrameworkReply:
        async def send(history: list[Any]) -> FrameworkReply:
            result = await create(FrameworkMessage.to_native(history, translate.message_of))
            return translate.reply_of(result, self._model)

        offered = () if options.get("tool_choice") == "none" else options.get("tools", ())
        invocation, history = Invocation.current(), list(translate.history_of(messages))
        try:
            return await invocation.adapter.ask(
                send,
                history,
                model=self._model,
                tools=lambda: [getattr(tool, "schema", tool) for tool in offered],
                answers=self._is_answer(options),
            )
        except (GuardError, ConfigError) as error:
            invocation.fail(error)  # the caller may be a team's manager
            raise

    async def _result(self, reply: FrameworkReply) -> CreateResult:
        result = translate.result_of(reply)
        if result.thought and not reply.tool_calls:
            thought = await Invocation.current().adapter.screen(result.thought)
            return result.model_copy(update={"thought": thought})
        return result

    def _is_answer(self, options: dict[str, Any]) -> bool:
        """A structured answer is judged once it is parsed."""
        return self._answers and Invocation.current().faces_user and not options.get("json_output")
