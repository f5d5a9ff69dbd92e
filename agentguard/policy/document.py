"""What a policy may say. docs/reference/policy-file.md describes it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentguard.errors import ConfigError
from agentguard.layers.overrides import MEASURES, Limit
from agentguard.layers.rule_ids import require_rule_names
from agentguard.layers.tool_options import ToolOptions, validate
from agentguard.options import needing_extra
from agentguard.policy.fields import (
    NAME,
    SWITCH,
    TEXT,
    BadPolicy,
    Field,
    as_switch,
    choice,
    mapping,
    number,
    one_or_more,
    or_switch,
    read_at,
    wrong,
)
from agentguard.rules.actions.approval import LEVELS
from agentguard.stores.base import digest

MAX_CHARS = 200_000


@dataclass(frozen=True)
class Policy:
    data: Mapping[str, Any] = field(default_factory=dict)
    """As it was written, which is how it is published."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """As it was understood. A key is there only if the document has it."""

    def version(self, number: int | None = None) -> str:
        """``number`` is its revision's, if it is published."""
        label = self.settings.get("version")
        if number is None:
            return label or f"policy@{digest(self.settings)[:8]}"
        return f"{label or 'policy'}@{number}"

    def stated(self) -> dict[str, Any]:
        """Each setting's value, under a name such as ``tools.refund.risk``."""
        return dict(_stated(self.settings, ""))


def read_policy_file(path: Path) -> str:
    from agentguard.values.files import read_text

    return read_text(path, MAX_CHARS)


def parse_policy(text: str, name: str = "the policy") -> Policy:
    """From YAML or JSON. An error names the line."""
    with needing_extra("policy", "Reading a policy"):
        from agentguard.values.documents import Document

    if len(text) > MAX_CHARS:
        raise ConfigError(f"{name}: over the limit of {MAX_CHARS:,} characters")
    document = Document(Path(name), text)
    try:
        return policy_from(document.data)
    except BadPolicy as error:
        raise ConfigError(f"{document.place(error.location)}: {error}") from None


def policy_from(data: Any) -> Policy:
    if not isinstance(data, dict):
        # An empty file is more often a failed copy than a wish to lift every limit.
        raise BadPolicy("a policy has keys such as budget and tools. For an empty one, write {}")
    return Policy(data, _POLICY.read(data))


def json_schema() -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "agentguard policy", **_POLICY.schema}


def _stated(settings: Mapping[str, Any], start: str) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key == "budget":
            for measure, most, per, scope in value:
                whose = "" if scope == "global" else f" and {scope}"
                yield f"{start}budget.{measure} per {per}{whose}", most
        elif key == "tools":
            for pattern, options in value.items():
                yield from _stated(options, f"tools.{pattern}.")
        elif key not in ("version", "$schema"):
            yield start + key, value


def _limits(budget: dict[str, Any]) -> list[Limit]:
    terms = {key: budget[key] for key in ("per", "scope") if key in budget}
    if terms.get("per", "run") == "run" and terms.get("scope", "global") != "global":
        raise BadPolicy("a scope needs a period, such as per: day", ("scope",))
    if not (limits := [Limit(each, budget[each], **terms) for each in MEASURES if each in budget]):
        raise ConfigError(f"a budget needs a limit: one of {', '.join(MEASURES)}")
    return limits


def _all_limits(budgets: tuple[list[Limit], ...]) -> tuple[Limit, ...]:
    seen: dict[Any, Limit] = {}
    for index, limits in enumerate(budgets):
        for limit in limits:
            if seen.setdefault(limit.subject, limit) is not limit:
                raise BadPolicy(f"{limit.measure} per {limit.per} is limited twice", (index,))
    return tuple(seen.values())


def _budget(*measures: str) -> Field:
    amounts = {each: _AMOUNT if each in ("cost", "seconds") else _COUNT for each in measures}
    fields = {each: or_switch(amount) for each, amount in amounts.items()} | {
        "per": choice("run", "session", "minute", "hour", "day", otherwise=_AMOUNT),
        "scope": choice("global", "tenant", "principal"),
    }
    elsewhere = dict.fromkeys(MEASURES, "A tool spends none. Put it in the budget at the top.")
    elsewhere["weight"] = (
        "It is a function, so it stays in the code. A policy can change the limit."
    )
    lift = "To lift a limit, name it, as in tool_calls: false"
    return one_or_more(mapping(fields, elsewhere).then(_limits), lift).then(_all_limits)


def _rule(pattern: str) -> str:
    if as_switch(pattern) is not None:
        raise wrong(pattern, "the name of a rule, or a glob")
    require_rule_names("rules", [pattern])
    return pattern


def _retry(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, dict):
        return {"retries": retries} if (retries := _COUNT.read(value)) else None
    if "retries" not in (found := _RETRY.read(value)):
        raise ConfigError("this needs retries, to say how many")
    return dict(found) if found["retries"] else None


def _tools(value: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict):
        raise wrong(value, "tools' names or globs, each with its options")
    tools: dict[str, dict[str, Any]] = {}
    for written, options in value.items():
        if (pattern := read_at(written, NAME, written)) in tools:
            raise BadPolicy("this key is given twice", (written,))
        tools[pattern] = read_at(written, _TOOL, options)
    return tools


def _consistent(options: dict[str, Any]) -> dict[str, Any]:
    """Refuses what no tool could take. The rest shows when a worker tries it on its own tools."""
    plain = {key: value for key, value in options.items() if key in ("risk", "approve_for")}
    plain |= {"effect": options["effect"]} if "effect" in options else {}
    validate(
        "these options do not go together", plain | {"retry": 1 if options.get("retry") else 0}
    )
    return options


_COUNT, _AMOUNT, _WAIT = number(whole=True), number(above=True), number()
_SEVERAL = number(least=1, whole=True)
_STREAK = number(least=2, whole=True)
_RULES = one_or_more(NAME.then(_rule))
_RETRY = mapping({"retries": _COUNT, "wait": _WAIT, "max_wait": _WAIT})
_TOOL_FIELDS = {
    "disabled": SWITCH.described("Refuse every call, in shadow mode too."),
    "effect": choice("read", "idempotent", "write").described("A write is never retried."),
    "risk": choice(*LEVELS).described("A dangerous or critical call waits for approval."),
    "approve_for": choice("session", otherwise=_SEVERAL).described("How many calls a yes allows."),
    "timeout": or_switch(_AMOUNT).described("Seconds for each attempt."),
    "slow": or_switch(_AMOUNT).described("Seconds after which a call is reported as slow."),
    "retry": or_switch(Field(_retry, {"anyOf": [_COUNT.schema, _RETRY.schema]})).described(
        "Further attempts after a transient error."
    ),
    "breaker": or_switch(mapping({"failures": _SEVERAL, "cooldown": _WAIT}), on={}).described(
        "Leave the tool alone for a while when it keeps failing."
    ),
    "budget": _budget("tool_calls", "cost", "seconds").described("Limits on this tool alone."),
    "on_error": choice("continue", "stop").described("Whether a failure ends the run."),
    "once": or_switch(one_or_more(NAME, "Write true or false"), off=False, on=True).described(
        "Run an action once in a session. A list names the arguments that identify it."
    ),
    "untrusted": SWITCH.described("Its results may hold an attacker's text."),
    "remember": SWITCH.described("Keep its calls in the session's history."),
    "claims": one_or_more(TEXT).described("Wordings by which an answer says that it ran."),
    "generated": one_or_more(NAME).described("Arguments whose values the model may make up."),
    "polls": or_switch(_SEVERAL, on=True).described("How often it may repeat with no change."),
    "max_result_chars": _SEVERAL.described("The longest result that a model is shown."),
}
_IN_CODE = "A policy holds only data. Set this in the code, with guard.tool_policy()."
_TOOL = mapping(
    _TOOL_FIELDS,
    dict.fromkeys(ToolOptions.__annotations__, _IN_CODE) | {"enabled": "Write disabled: true."},
).then(_consistent)
_POLICY = mapping(
    {
        "budget": _budget(*MEASURES).described("Limits on the agent. false lifts one."),
        "tools": Field(_tools, {"type": "object", "additionalProperties": _TOOL.schema}).described(
            "Options for tools, by name or glob."
        ),
        "loops": or_switch(
            mapping({"warn": _STREAK, "stop": _STREAK, "same_tool": or_switch(_STREAK)}), on={}
        ).described("The loop guard's thresholds, or false to turn it off."),
        "shadow": or_switch(_RULES, off=(), on=("*",)).described("Rules that only record."),
        "enforce": or_switch(_RULES, off=()).described("Rules that refuse where they would warn."),
        "version": TEXT.described("A label, which goes on every violation."),
        "$schema": TEXT.described("For editors."),
    }
)
