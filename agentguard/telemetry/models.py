"""Whose model a decision asked, and which."""

from typing import Any
from weakref import WeakKeyDictionary

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.engine.requested_model import requested_model
from agentguard.providers.replies import Reply
from agentguard.runtime.failures import causes
from agentguard.text import clip

UNKNOWN_PROVIDER = "unknown"

_LONGEST_NAME = 256
_BY_PACKAGE = {
    "anthropic": "anthropic",
    "botocore": "aws.bedrock",
    "cohere": "cohere",
    "google.genai": "gcp.gemini",
    "groq": "groq",
    "mistralai": "mistral_ai",
    "ollama": "ollama",
    "openai": "openai",
}
# What frameworks call the providers that the conventions have a name for.
_WELL_KNOWN = {
    "azure": "azure.ai.openai",
    "azure_openai": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock_converse": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google": "gcp.gen_ai",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}


class Models:
    def __init__(self) -> None:
        self._providers: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        """Who has answered each function so far."""

    def describe(self, call: Call, error: BaseException | None) -> dict[str, str]:
        """The attributes that the span and the metrics of a finished decision share."""
        generation = call.state_of(Generation)
        # A reply that a decision inside this one has counted is known here only as it was read.
        reply = generation.reply or Reply()
        names = {
            "gen_ai.provider.name": self._provider(
                call, reply.provider or generation.provider, error
            ),
            "gen_ai.request.model": requested_model(call),
            "gen_ai.response.model": reply.model or generation.model,
        }
        return {key: clip(v, _LONGEST_NAME) for key, v in names.items() if v and isinstance(v, str)}

    def _provider(self, call: Call, named: str | None, error: BaseException | None) -> str | None:
        function = call.origin.target or call  # the service and replay may have no function
        if named:
            named = _WELL_KNOWN.get(named, named)
            # Where several have answered, there is no telling which of them fails later.
            if self._providers.setdefault(function, named) != named:
                self._providers[function] = UNKNOWN_PROVIDER
            return named
        if error is None:
            return None
        return _raised_by(error) or self._providers.get(function, UNKNOWN_PROVIDER)


def _raised_by(error: BaseException) -> str | None:
    modules = (f"{kind.__module__}." for each in causes(error) for kind in type(each).__mro__)
    names = (name for m in modules for at, name in _BY_PACKAGE.items() if m.startswith(f"{at}."))
    return next(names, None)
