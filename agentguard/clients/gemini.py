"""The client of google-genai.

One ``generate_content`` may ask the model many times, with the SDK running functions in between. So
the copy guards the two private methods that each make one request.
"""

import copy
from functools import partial
from typing import Any

from agentguard.clients.calls import ClientFunction
from agentguard.engine.config import GuardConfig
from agentguard.engine.findings import Findings
from agentguard.errors import ConfigError
from agentguard.layers.decision import DecisionOptions

CLIENT = ("google", "Client")

_METHODS = ("_generate_content", "_generate_content_stream")
_DEFAULT_ATTEMPTS = 5
_LIMIT = (
    "A wrapped google-genai client guards generate_content and chats. It does not see "
    "interactions, batches or live sessions: put @guard.decision where you read their replies."
)


def generate_content(contents: Any = None, **request: Any) -> None: ...
async def async_generate_content(contents: Any = None, **request: Any) -> None: ...


def wrapped(config: GuardConfig, client: Any, options: DecisionOptions) -> Any:
    config.shared(Findings).limits[_LIMIT] = None
    try:
        retry = client._api_client._http_options.retry_options
        retries = (retry.attempts or _DEFAULT_ATTEMPTS) - 1 if retry else 0
        options = {"retry": retries or None, **options}
        guarded = _copy_of(client, ClientFunction(config, generate_content, options), retries)
        function = ClientFunction(config, async_generate_content, options)
        guarded._aio = _copy_of(client._aio, function, retries)
        # A client closes its connections when it is dropped, and the copy shares the original's.
        for part in (guarded, guarded.models, guarded.aio.models):
            part.__agentguard_wrapped__ = client
        guarded.close = lambda: None
    except AttributeError as error:
        raise ConfigError(
            "This version of google-genai makes its requests in a way that guard.wrap does not "
            f"know ({error}). Put @guard.decision on a function that calls the original client."
        ) from error
    return guarded


def _copy_of(client: Any, function: ClientFunction, retries: int) -> Any:
    guarded = copy.copy(client)
    guarded._models = models = copy.copy(client._models)
    for name in _METHODS:
        send = getattr(client._models, name)
        setattr(
            models, name, partial(_request, function, partial(_once, send) if retries else send)
        )
    return guarded


def _request(function: ClientFunction, send: Any, **request: Any) -> Any:
    return function.request(send, request)


def _once(send: Any, *, config: Any = None, **request: Any) -> Any:
    """With the client's own retries switched off."""
    from google.genai import types

    config = types.GenerateContentConfig.model_validate(config or {}).model_copy()
    config.http_options = copy.copy(config.http_options) or types.HttpOptions()
    config.http_options.retry_options = types.HttpRetryOptions(attempts=1)
    return send(config=config, **request)
