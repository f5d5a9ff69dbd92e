"""Counting what a model's replies were billed."""

from typing import Any

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.engine.requested_model import requested_model
from agentguard.engine.streaming import is_stream
from agentguard.providers.fields import get, items
from agentguard.providers.replies import Reply
from agentguard.runtime.failures import causes

_HOLDERS_OF_A_REPLY = ("completion", "last_completion", "response")
_BILLED_APART = ("compaction", "advisor_message")


def reply_of(call: Call, response: Any) -> Reply | None:
    """Read once, for all the rules that ask. What is no reply leaves the latest one in place."""
    generation = call.state_of(Generation)
    if generation.response is response:
        return generation.reply
    if (reply := _read(call, response)) is not None:
        generation.response, generation.reply = response, reply
    return reply


def _read(call: Call, response: Any) -> Reply | None:
    return None if is_own_value(call, response) else call.config.providers.read_reply(response)


def is_own_value(call: Call, response: Any) -> bool:
    """An instance of a decision's own class is no reply, whatever its fields are called."""
    return type(response) is getattr(call.origin.target, "own_class", None)


def rewritten(call: Call, response: Any, reply: Reply) -> Any:
    """A copy of ``response`` that holds ``reply``, and that is not counted again."""
    changed = call.config.providers.rewritten(response, reply)
    if call.parent is not None and call.parent.state_of(Generation).counted_reply is response:
        call.parent.state_of(Generation).counted_reply = changed
    return changed


def count_usage(call: Call, response: Any) -> Reply | None:
    """Count a reply's tokens, once, even if it comes up through several guarded functions."""
    if response is None or isinstance(response, str) or is_stream(response):
        return None
    generation = call.state_of(Generation)
    counted, generation.counted_reply = generation.counted_reply, None
    if call.parent is not None and call.parent.layer == "decision":
        call.parent.state_of(Generation).counted_reply = response
    # Always afresh: the function may have changed the response, and returned it again.
    reply = _read(call, response)
    generation.response, generation.reply = response, reply
    generation.is_passed_on = response is counted
    if reply is not None and not generation.is_passed_on:
        generation.reported_prompt = reply.prompt_tokens or reply.tokens.input
        count_reply(call, reply)
    return reply


def count_usage_on(call: Call, error: Exception) -> None:
    """An SDK that refuses a reply, as ``parse`` does one that is cut off, keeps it on its error."""
    generation = call.state_of(Generation)
    for response in (
        vars(each).get(name) for each in causes(error) for name in _HOLDERS_OF_A_REPLY
    ):
        if (reply := call.config.providers.read_reply(response)) and any(reply.tokens):
            if not any(response is each for each in generation.counted_on_errors):
                count_usage(call, response)
                for outer in call.enclosing():
                    if outer.layer == "decision":
                        outer.state_of(Generation).counted_on_errors += (response,)
            break
    generation.counted_inside = 0  # a fallback may use another client


def count_reply(call: Call, reply: Reply) -> None:
    generation, tokens = call.state_of(Generation), reply.tokens
    if generation.counted_inside == call.attempt:
        return
    generation.provider = reply.provider
    if isinstance(reply.model, str):
        generation.model = reply.model
    generation.tokens = generation.tokens[0] + tokens.input, generation.tokens[1] + tokens.output
    generation.cache_read += tokens.cache_read
    generation.cache_write += tokens.cache_write
    call.run.charge(call, generation.model or requested_model(call), tokens, None, reply)


def billed_apart(usage: Any) -> list[Any]:
    """The usage of each request that Anthropic made by itself, on the way to the reply."""
    return [each for each in items(usage, "iterations") if get(each, "type") in _BILLED_APART]
