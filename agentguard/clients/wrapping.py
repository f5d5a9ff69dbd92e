"""Telling one provider's client from another's, with no SDK imported."""

from typing import Any

from agentguard.clients import gemini, stainless
from agentguard.engine.config import GuardConfig
from agentguard.errors import ConfigError
from agentguard.layers.decision import DecisionOptions
from agentguard.runtime.signals import lineage


def wrap_client(config: GuardConfig, client: Any, options: DecisionOptions) -> Any:
    classes = lineage(type(client))  # type: ignore[arg-type]
    if "__agentguard_wrapped__" in getattr(client, "__dict__", ()):
        raise ConfigError(
            "This client is wrapped already. Wrap the original, with all the options."
        )
    if not classes.isdisjoint(stainless.CLIENTS):
        return stainless.wrapped(config, client, options)
    if gemini.CLIENT in classes and hasattr(client, "aio"):
        return gemini.wrapped(config, client, options)
    raise ConfigError(
        f"guard.wrap takes a client of openai, anthropic or google-genai, not {client!r:.80}. For "
        "any other, put @guard.decision on a function that calls it."
    )
