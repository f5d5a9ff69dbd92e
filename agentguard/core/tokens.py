"""A count of tokens with no tokenizer."""

from typing import Any

from agentguard.core.rendering import texts_in


def estimate_tokens(value: Any) -> int:
    return sum(len(text.encode("utf-8", "replace")) for text in texts_in(value)) // 4
