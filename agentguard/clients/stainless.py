"""The clients of openai and anthropic, which one generator writes.

Each of their methods, ``parse`` and the stream helpers too, ends in ``client.request``. The copy
has one of its own.
"""

import inspect
from collections.abc import Callable
from typing import Any

from agentguard.clients.calls import ClientFunction
from agentguard.engine.config import GuardConfig
from agentguard.engine.findings import Findings
from agentguard.errors import ConfigError
from agentguard.layers.decision import DecisionOptions

CLIENTS = {
    (package, name)
    for package in ("openai", "anthropic")
    for name in ("SyncAPIClient", "AsyncAPIClient")
}

_RAW = "X-Stainless-Raw-Response"
_LIMIT = (
    "A wrapped client guards chat completions, responses and messages. It does not see batches, "
    "background responses or realtime sessions: put @guard.decision where you read their replies."
)


def chat_completion(messages: Any = None, **request: Any) -> None: ...
def response(input: Any = None, **request: Any) -> None: ...
def message(messages: Any = None, **request: Any) -> None: ...
async def async_chat_completion(messages: Any = None, **request: Any) -> None: ...
async def async_response(input: Any = None, **request: Any) -> None: ...
async def async_message(messages: Any = None, **request: Any) -> None: ...


_APIS = {
    "/chat/completions": (chat_completion, async_chat_completion),
    "/responses": (response, async_response),
    "/v1/messages": (message, async_message),
}


def wrapped(config: GuardConfig, client: Any, options: DecisionOptions) -> Any:
    config.shared(Findings).limits[_LIMIT] = None
    return _Wrapper(config, client, options).guarded(client.copy())


class _Wrapper:
    """It serves the copy, and each copy that ``with_options`` makes of that."""

    def __init__(self, config: GuardConfig, client: Any, options: DecisionOptions) -> None:
        self._config, self._options = config, options
        self._is_async = inspect.iscoroutinefunction(type(client).request)
        self._functions: dict[tuple[str, int, bool], ClientFunction] = {}
        self._original = client  # when it is dropped, it closes the connections that copies share
        main = "/chat/completions" if hasattr(client, "chat") else "/v1/messages"
        self._function(main, client.max_retries, repairs=True)  # so that a bad option shows now

    def guarded(self, client: Any) -> Any:
        unguarded, copy = client.request, client.copy

        def request(cast_to: Any, options: Any, **how: Any) -> Any:
            path, body = str(options.url).partition("?")[0], options.json_data
            if path not in _APIS or options.method != "post" or not isinstance(body, dict):
                return unguarded(cast_to, options, **how)
            if body.get("background") and not body.get("stream"):  # it has no reply yet
                return unguarded(cast_to, options, **how)
            repairs = not (body.get("stream") and body.get("n") not in (None, 1))
            function = self._function(path, client.max_retries, repairs=repairs)
            kind = _AsyncRequest if self._is_async else _Request
            return kind(lambda each: unguarded(cast_to, each, **how), options).through(function)

        def guarded_copy(**changes: Any) -> Any:
            return self.guarded(copy(**changes))

        vars(client).update(request=request, copy=guarded_copy, with_options=guarded_copy)
        client.__agentguard_wrapped__ = True
        return client

    def _function(self, path: str, retries: int, *, repairs: bool) -> ClientFunction:
        if (key := (path, retries, repairs)) not in self._functions:
            options: DecisionOptions = {"retry": retries or None, **self._options}
            signature = _APIS[path][self._is_async]
            self._functions[key] = ClientFunction(self._config, signature, options, repairs=repairs)
        return self._functions[key]


class _Request:
    """One call of an SDK's method. Calling it makes one attempt, for a reply or a stream."""

    def __init__(self, send: Callable[[Any], Any], options: Any) -> None:
        if not {"json_data", "max_retries", "post_parser"} <= vars(options).keys():
            raise ConfigError(
                "This version of the SDK makes its requests in a way that guard.wrap does not "
                "know. Put @guard.decision on a function that calls the original client."
            )
        self._send, self._options = send, options
        self.parse = options.post_parser if callable(options.post_parser) else None
        self._wants_raw = _RAW in (options.headers or ())
        self._raw: Any = None

    def __call__(self, **body: Any) -> Any:
        answer = self._sent(body)
        return self._unwrapped(answer) if self._wants_raw else answer

    def through(self, function: ClientFunction) -> Any:
        return self._as_asked(function.request(self, dict(self._options.json_data)))

    def _sent(self, body: dict[str, Any]) -> Any:
        changes = {"json_data": body, "max_retries": 0}
        if self.parse is not None:  # it gets the reply after the guard has
            changes["post_parser"] = _unparsed
        return self._send(self._options.model_copy(update=changes))

    def _unwrapped(self, raw: Any) -> Any:
        self._raw = raw
        return raw.parse()

    def _as_asked(self, reply: Any) -> Any:
        """``with_raw_response`` gets the last attempt's response, which parses to the reply."""
        value = reply if self.parse is None else self.parse(reply)
        if not self._wants_raw:
            return value
        if self._raw is None:
            raise ConfigError("A fallback or a middleware cannot answer for with_raw_response")

        async def parse_later() -> Any:
            return value

        self._raw.parse = (
            parse_later if inspect.iscoroutinefunction(self._raw.parse) else lambda: value
        )
        return self._raw


class _AsyncRequest(_Request):
    async def __call__(self, **body: Any) -> Any:
        answer = await self._sent(body)
        if not self._wants_raw:
            return answer
        return await value if inspect.isawaitable(value := self._unwrapped(answer)) else value

    async def through(self, function: ClientFunction) -> Any:
        return self._as_asked(await function.request(self, dict(self._options.json_data)))


def _unparsed(reply: Any) -> Any:
    return reply
