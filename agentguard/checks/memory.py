"""Checks for the tools that write to an agent's long-term memory, and read from it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agentguard.checks.permissions import then
from agentguard.checks.text import Response
from agentguard.checks.words import Objection
from agentguard.engine.call import CALL, Call
from agentguard.engine.check import BuiltIn, Check
from agentguard.engine.verdicts import Fail, Replace
from agentguard.errors import ConfigError
from agentguard.options import callables, names, require_choice, require_type


def has_tags(*tags: str, field: str = "tags", action: Objection = "block") -> Check:
    """For ``before``: the argument ``field``, or that field of an argument, needs all ``tags``."""
    if not names("has_tags", tags):
        raise ConfigError("has_tags needs at least one tag")
    require_choice("has_tags: action", action, ("block", "warn"))

    def check(value: Any) -> Any:
        holders = (
            [value.arguments, *value.arguments.values()] if isinstance(value, Call) else [value]
        )
        given = next((found for each in holders if (found := _get(each, field)) is not None), ())
        missing = [tag for tag in tags if not _has(given, [tag])]
        return not missing or Fail(f"{field} must include {', '.join(missing)}", action=action)

    return BuiltIn("has_tags", check)


def no_duplicate(param: str, exists: Callable[[Any], Any], *, action: Objection = "block") -> Check:
    """For ``before``: refuse the call if ``exists(value)`` is true of the argument ``param``."""
    callables("no_duplicate: exists", [exists])
    duplicate = Fail("this is already in memory", action=action)

    def check(_: Any) -> Any:
        return then(exists(_arguments("no_duplicate")[param]), lambda found: not found or duplicate)

    return BuiltIn("no_duplicate", check, arguments=[param])


def reads_back(param: str, read: Callable[[Any], Any], *, action: Objection = "block") -> Check:
    """For ``checks``: ``read(the tool's result)`` must equal the argument ``param``."""
    callables("reads_back: read", [read])
    differs = Fail("what was read back is not what was written", kind="technical", action=action)

    def check(result: Any) -> Any:
        written = _arguments("reads_back")[param]
        return then(read(result), lambda stored: bool(stored == written) or differs)

    return BuiltIn("reads_back", check, arguments=[param])


def relevant(
    *,
    min_score: float | None = None,
    tags_param: str | None = None,
    score_field: str = "score",
    tags_field: str = "tags",
    action: Response = "block",
) -> Check:
    """For a search's ``checks``: each entry must score well and have the tags that were asked for.

    Args:
        min_score: The lowest score that passes.
        tags_param: The tool's parameter that holds the tags that were asked for.
        score_field: The field of an entry that holds its score.
        tags_field: The field of an entry that holds its tags.
        action: ``"block"``, ``"warn"``, or ``"redact"``, which leaves out the entries that fail.
    """
    require_choice("relevant: action", action, ("block", "warn", "redact"))
    require_type("relevant: min_score", min_score, int | float | None, "a number")
    if min_score is None and tags_param is None:
        raise ConfigError("relevant needs min_score, tags_param or both")

    def fits(entry: Any, asked: Any) -> bool:
        score = _get(entry, score_field)
        scored = min_score is None or (score is not None and score >= min_score)
        return scored and _has(_get(entry, tags_field), asked)

    def check(entries: Any) -> Any:
        if not isinstance(entries, list | tuple):
            raise TypeError("a retrieval returns a list")
        asked = _arguments("relevant")[tags_param] if tags_param else None
        kept = [entry for entry in entries if fits(entry, asked)]
        if len(kept) == len(entries):
            return True
        message = (
            f"{len(entries) - len(kept)} of the entries lack the tags asked for, or score too low"
        )
        return Replace(kept, message) if action == "redact" else Fail(message, action=action)

    return BuiltIn("relevant", check, arguments=[tags_param] if tags_param else [])


def _get(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _has(tags: Any, wanted: Any) -> bool:
    """Tags are a list of names, or a mapping whose values must match too."""
    if isinstance(wanted, Mapping):
        return all(_get(tags, key) == value for key, value in wanted.items())
    present: Iterable[Any] = [tags] if isinstance(tags, str) else tags or ()
    return all(tag in present for tag in ([wanted] if isinstance(wanted, str) else wanted or ()))


def _arguments(check: str) -> dict[str, Any]:
    if (call := CALL.get()) is None:
        raise ConfigError(f"{check} reads a call's arguments, so it belongs on a tool")
    return call.arguments
