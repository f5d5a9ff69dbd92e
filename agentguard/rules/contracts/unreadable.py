"""Saying so when no provider can read a reply, since most of the layer is then off."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from pydantic import BaseModel

from agentguard.engine.call import Call
from agentguard.engine.progress import Generation
from agentguard.options import warn_user
from agentguard.providers.fields import get
from agentguard.values.rendering import texts_in

RULE = "decision.unreadable"

_MOST_FIELDS = 40
_API_NAMES = (
    *(f"{each}_reason" for each in ("finish", "stop", "done", "completion")),
    *(f"{each}_tokens" for each in ("input", "output", "prompt", "completion")),
    *("generated_text", "usage_metadata", "response_metadata", "token_usage"),
)
_API_FIELDS = frozenset({*_API_NAMES, *(name.replace("_", "") for name in _API_NAMES)})
_ENVELOPES = frozenset({"usage", "choices", "candidates", "results", "output", "meta", "raw"})
_ADVICE = (
    "Give the SDK's own response or events, or add a Provider: "
    "see docs/guides/writing-a-provider.md."
)


def note_if_unreadable(call: Call, value: Any) -> None:
    """For what no provider took. A value that the user's function has parsed is no fault."""
    if not call.state_of(Generation).is_passed_on and (_has_api_fields(value) or _is_raw(value)):
        _note(call, value, "its tokens are not counted, and a reply that is cut off would pass")


def note_if_unfollowable(call: Call, item: Any) -> None:
    """For an item of a stream under checks. One of the user's own class is a whole value."""
    has_text = isinstance(item, Mapping) and any(any(texts_in(each)) for each in item.values())
    if has_text or _has_api_fields(item) or _is_raw(item):
        _note(call, item, "checks see each item alone, and miss a match that spans two")


def _note(call: Call, value: Any, consequence: str) -> None:
    if RULE in call.state:
        return
    call.state[RULE] = True
    kind = type(value).__name__
    message = f"No provider can read the {kind} that {call.name} gave, so {consequence}."
    call.report(RULE, message)
    if call.name not in (warned := call.config.shared(set, RULE)):
        warned.add(call.name)
        warn_user(f"{message} {_ADVICE}")


def _has_api_fields(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list):
        return bool(value) and depth < 3 and _has_api_fields(value[0], depth + 1)
    for name in _names(value):
        if (folded := str(name).lower()) in _API_FIELDS:
            return True
        if folded in _ENVELOPES and depth < 3 and _has_api_fields(get(value, name), depth + 1):
            return True
    return False


def _names(value: Any) -> Iterable[Any]:
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", ())
    return islice(fields, _MOST_FIELDS)


def _is_raw(value: Any) -> bool:
    """An HTTP response, its bytes, or a stream that is no iterator, as botocore's are."""
    if isinstance(value, dict):
        return any(_is_stream_class(value.get(key)) for key in ("stream", "body"))
    if isinstance(value, BaseModel):
        return False
    is_http = isinstance(getattr(value, "status_code", None), int)
    return is_http or isinstance(value, (bytes, bytearray)) or _is_stream_class(value)


def _is_stream_class(value: Any) -> bool:
    return type(value).__name__.endswith(("EventStream", "StreamingBody"))
