"""The policies that have been published for a guard, in the store.

Every change is a new revision, which holds the whole document and the disabled tools. A small head
entry names the latest, and is all that a worker reads while nothing changes.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from agentguard.clock import Clock
from agentguard.errors import AlreadyDone, ConfigError
from agentguard.layers.tool_options import matches, overrides_of
from agentguard.options import require_type
from agentguard.policy.document import Policy, parse_policy, policy_from
from agentguard.rules.actions.approval import may_need_approval
from agentguard.rules.actions.outbox import Outbox, read_each, require_author
from agentguard.stores.base import Delete, Expect, Get, Operation, Put, digest
from agentguard.stores.client import StoreClient
from agentguard.stores.events import EventAction, RecordEvents, new_event

KEPT = 200
"""How many revisions the store keeps."""
_STILL_OFF = ", but it stays off "
_CENTURY = 36_500 * 86_400
_NEVER = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Revision:
    number: int = 0
    text: str | None = None
    """The document as it was written. ``None`` if there is none, and only tools are disabled."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """The same as JSON data, so that a worker needs no YAML parser."""
    disabled: tuple[str, ...] = ()
    """Names or globs."""
    gated: tuple[str, ...] = ()
    """Those for which it or an earlier one asked for approval, so that requests may be left."""
    version: str = ""
    """What violations carry while it is in force."""
    summary: str = ""
    by: str = ""
    reason: str | None = None
    at: datetime = _NEVER

    @classmethod
    def read(cls, entry: str) -> "Revision":
        # A later release may store more.
        known = {k: v for k, v in json.loads(entry).items() if k in cls.__dataclass_fields__}
        known |= {"at": datetime.fromisoformat(known["at"]), "disabled": (*known["disabled"],)}
        known["gated"] = (*known.get("gated", ()),)
        return cls(**known)

    @property
    def policy(self) -> Policy:
        return policy_from(self.data)

    def disables(self, tool: str) -> bool:
        return any(matches(pattern, [tool]) for pattern in self.disabled)

    def stays_off(self, tool: str) -> bool:
        """By this revision's disabled tools, or by its document."""
        return self.disables(tool) or _disables(self.policy, tool)

    def __str__(self) -> str:
        return f"revision {self.number}, by {self.by} at {self.at:%Y-%m-%d %H:%M:%S} UTC"


def head_key(guard: str) -> str:
    return f"policy:{digest(guard)}"


def revision_key(guard: str, number: int) -> str:
    return f"{head_key(guard)}:{number}"


def number_in(head: str | None) -> int:
    return int(head.partition(" ")[0]) if head else 0


class Revisions:
    """Each change raises ``AlreadyDone`` if it would change nothing.

    ``expect`` is the revision that the person was looking at. A rollback that is based on an
    earlier one is refused, since going back twice is not the same as going back once.
    """

    def __init__(
        self, client: StoreClient, clock: Clock, guard: str, record: RecordEvents | None = None
    ) -> None:
        self._client, self._clock, self._guard = client, clock, guard
        self._outbox = Outbox(client, clock, record)

    def current(self) -> Revision | None:
        return self.get(number_in(self._read(head_key(self._guard))[0]))

    def get(self, number: int) -> Revision | None:
        (entry,) = self._read(revision_key(self._guard, number))
        return Revision.read(entry) if entry else None

    def history(self, limit: int = KEPT) -> list[Revision]:
        """The latest first."""
        latest = number_in(self._read(head_key(self._guard))[0])
        numbers = range(latest, max(latest - min(limit, KEPT), 0), -1)
        entries = self._read(*(revision_key(self._guard, each) for each in numbers))
        return [Revision.read(entry) for entry in entries if entry]

    def apply(
        self, text: str, *, by: str, reason: str | None = None, name: str = "the policy"
    ) -> Revision:
        """Publish a document. Tools that were disabled stay so."""
        policy = parse_policy(text, name)
        data = {**policy.data} | _label(policy)

        def change(current: Revision) -> Revision:
            if current.text == text:
                raise AlreadyDone(f"This policy is published already ({current})")
            return replace(current, text=text, data=data, summary=f"Applied {name}")

        return self._publish(change, "policy_applied", None, by, reason)

    def rollback(
        self,
        to: int | None = None,
        *,
        by: str,
        reason: str | None = None,
        expect: int | None = None,
    ) -> Revision:
        """Publish an earlier revision again: by default the previous one, and for 0, nothing."""

        def change(current: Revision) -> Revision:
            if not current.number:
                raise ConfigError(f"No policy has been published for {self._guard}")
            if expect is not None and expect != current.number:
                raise AlreadyDone(
                    f"The policy has changed meanwhile: {current.summary} ({current})"
                )
            number = current.number - 1 if to is None else to
            if (earlier := self.get(number) if number else Revision()) is None:
                raise ConfigError(f"There is no revision {number}. The latest is {current.number}.")
            if (earlier.text, earlier.disabled) == (current.text, current.disabled):
                raise AlreadyDone(f"What revision {number} says is published already ({current})")
            goal = f"revision {number}" if number else "before any was published"
            return replace(earlier, summary=f"Rolled back to {goal}{_switched(current, earlier)}")

        return self._publish(change, "policy_rolled_back", None, by, reason)

    def disable(
        self, tool: str, *, by: str, reason: str | None = None, expect: int | None = None
    ) -> Revision:
        require_type("A tool's name", tool.strip() or None, str, "text that is not empty")

        def change(current: Revision) -> Revision:
            if tool in current.disabled:
                raise AlreadyDone(f"{tool} is disabled already{self._since(f'Disabled {tool}')}")
            self._require_not_undone(expect, f"Disabled {tool}")
            disabled = tuple(sorted((*current.disabled, tool)))
            return replace(current, disabled=disabled, summary=f"Disabled {tool}")

        return self._publish(change, "tool_disabled", tool, by, reason)

    def enable(
        self, tool: str, *, by: str, reason: str | None = None, expect: int | None = None
    ) -> Revision:
        def change(current: Revision) -> Revision:
            others = tuple(each for each in current.disabled if each != tool)
            glob = next((each for each in others if matches(each, [tool])), None)
            if glob and tool not in current.disabled:
                raise ConfigError(f"{tool} is disabled as one of {glob}. Enable that.")
            if tool not in current.disabled and _disables(current.policy, tool):
                raise ConfigError(
                    f"The policy says disabled: true of {tool}. Apply one that does not."
                )
            if tool not in current.disabled:
                raise AlreadyDone(f"{tool} is not disabled{self._since(f'Enabled {tool}')}")
            self._require_not_undone(expect, f"Enabled {tool}")
            summary = f"Enabled {tool}"
            if glob or _disables(current.policy, tool):
                summary += _STILL_OFF + (f"as one of {glob}" if glob else "as the policy says")
            return replace(current, disabled=others, summary=summary)

        return self._publish(change, "tool_enabled", tool, by, reason)

    def _publish(
        self,
        change: Callable[[Revision], Revision],
        action: EventAction,
        tool: str | None,
        by: str,
        reason: str | None,
    ) -> Revision:
        require_author(by, reason)
        guard, head = self._guard, head_key(self._guard)
        while True:
            (seen,) = self._read(head)
            number, now = number_in(seen) + 1, self._clock.time()
            changed = change(current := self.get(number - 1) or Revision())
            changed = replace(changed, gated=_gated(current, changed.policy))
            version = changed.policy.version(number)
            at = datetime.fromtimestamp(now, UTC)
            new = replace(changed, number=number, version=version, by=by, reason=reason, at=at)
            facts = {"revision": number, "summary": new.summary}
            event = new_event(now, guard, action, tool or version, by, reason, **facts)
            entry = json.dumps(asdict(new) | {"at": at.isoformat()})
            operations: list[Operation] = [
                Expect(head, seen),
                # The nonce tells it from one of the same number in a store that lost its data.
                Put(head, f"{number} {os.urandom(4).hex()}", now + _CENTURY),
                Put(revision_key(guard, number), entry, now + _CENTURY),
                Delete(revision_key(guard, number - KEPT)),
            ]
            if self._outbox.commit(operations, [event]):
                return new

    def _since(self, summary: str) -> str:
        done = next((each for each in self.history() if _did(each, summary)), None)
        return f" ({done})" if done else ""

    def _require_not_undone(self, expect: int | None, summary: str) -> None:
        """A form that is sent again must not overrule what someone did after the first time."""
        for each in self.history() if expect is not None else ():
            if each.number > (expect or 0) and _did(each, summary):
                raise AlreadyDone(f"That was done ({each}), and has been undone since")

    def _read(self, *keys: str) -> list[str | None]:
        return read_each(self._client, [Get(key) for key in keys])


def _did(revision: Revision, summary: str) -> bool:
    return revision.summary.partition(_STILL_OFF)[0] == summary


def _label(policy: Policy) -> dict[str, Any]:
    """As text, or JSON would turn ``1.10`` into ``1.1``."""
    label = policy.settings.get("version")
    return {key: label for key in policy.data if key.strip().lower() == "version"}


def _gated(earlier: Revision, policy: Policy) -> tuple[str, ...]:
    tools = policy.settings.get("tools", {}).items()
    gated = (pattern for pattern, options in tools if may_need_approval(options.get("risk")))
    return tuple(sorted({*earlier.gated, *gated}))


def _disables(policy: Policy, tool: str) -> bool:
    overrides = overrides_of("", policy.settings.get("tools", {}))
    said = (each.options.get("disabled") for each in overrides if matches(each.pattern, [tool]))
    return next((each for each in reversed([*said]) if each is not None), False)


def _switched(old: Revision, new: Revision) -> str:
    enabled = [f"enables {each}" for each in old.disabled if each not in new.disabled]
    disabled = [f"disables {each}" for each in new.disabled if each not in old.disabled]
    return f", which {' and '.join(both)}" if (both := enabled + disabled) else ""
