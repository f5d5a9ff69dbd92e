"""What each API's word for the end of a reply means."""

from enum import Enum
from typing import Any, Literal

Ending = Literal["whole", "paused", "cut_off", "declined", "invalid", "failed", "unknown"]
"""An ``invalid`` reply is the model's fault and is asked for again. A ``failed`` one is retried."""

_WORDS: dict[Ending | None, str] = {
    None: "none null unknown finish_reason_unspecified",
    "whole": "stop end_turn stop_sequence complete completed eos eos_token load unload "
    "tool_calls tool_call tool_use function_call function_calls",
    "paused": "pause_turn compaction queued in_progress",
    "cut_off": "length max_tokens max_output_tokens model_length model_context_window_exceeded "
    "continuation error_limit",
    "declined": "refusal content_filter content_filtered guardrail_intervened sensitive safety "
    "recitation language blocklist prohibited_content spii image_safety image_recitation "
    "image_prohibited_content escalation pup_limited_disabled model_armor jailbreak error_toxic",
    "invalid": "incomplete schema_enforcement_failed malformed_function_call malformed_tool_use "
    "malformed_model_output unexpected_tool_call too_many_tool_calls malformed_response no_image",
    "failed": "failed error cancelled abort aborted timeout server_timeout network_error other "
    "insufficient_system_resource image_other missing_thought_signature",
}
_ENDINGS = {word: ending for ending, words in _WORDS.items() for word in words.split()}


def ending_of(finish: Any) -> Ending | None:
    """``None`` if nothing was said. Some SDKs give the word in an enum, or in capitals."""
    if not finish or not isinstance(finish, (str, Enum)):
        return None
    return _ENDINGS.get(finish.lower() if type(finish) is str else word_of(finish), "unknown")


def word_of(finish: Any) -> str:
    return str(getattr(finish, "value", finish)).lower()
