"""Whether what happened in a session bears a claim out."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from agentguard.parsing.claims.actions import ACTIONS, VERBS
from agentguard.parsing.claims.claim import Claim, words
from agentguard.parsing.claims.tools import Abilities, Tool, abilities, kinds_in
from agentguard.parsing.claims.topics import EDITS, topics_in
from agentguard.values.patterns import LazyPattern

__all__ = ["Tool", "is_about_a_request", "is_backed"]

# Any write may be "a request submitted" or "a change made".
_VAGUE = words("submit")
_STATUSES = words("cancel ship refund return approve close start stop delete post pay")
# A record that exists was once created, booked or paid for, whether or not it says so.
_IMPLIED = words("create add book order schedule pay save assign update share")
# A message that a read shows was once sent.
_MESSAGE_KINDS = words("send post invite")
_MESSAGE_FIELDS = ("sender", "subject", "author", "recipient")
_WHOLE = words("info information details data profile settings")
_RECEIPT = LazyPattern(
    "confirmation|receipt|invitation|invite|notif|instructions|label|link|确认|收据|通知|凭证|链接"
)
_REVIEW = LazyPattern(r"(?i)\b(?:for|to) (?:\w+ ){0,3}(?:approv|review)|审核|审批|复核")
_DENIED_BEFORE = LazyPattern(r"(?:\bnot|n't|\bnever|\bbe)(?: yet| been)*[ _]$|[未没待不可][有被]?$")
_DENIED_AFTER = LazyPattern(r"""\w{0,8}["']?\s?[:=]\s?(?:false|null|none|0\b(?!\.))""")


def is_backed(
    claim: Claim,
    *,
    succeeded: Sequence[Tool],
    known: Sequence[Tool],
    shown: Callable[[], Iterable[str]],
) -> bool:
    """Whether a write did what ``claim`` says, or a read showed it.

    ``succeeded`` are the writes that succeeded, and ``known`` all of the agent's tools. ``shown``
    gives the texts of tool results, and is called only if no write fits.
    """
    writes = [tool for tool in succeeded if not tool.is_read]
    kinds = kinds_in(claim.action) if claim.is_wording else {claim.action}
    if claim.is_wording and any(claim.action in tool.wordings for tool in writes):
        return True
    if any(not abilities(tool).kinds for tool in writes):
        return True
    topics = topics_in(claim.about)
    for kind in kinds:
        fitting = [tool for tool in writes if _fits(tool, kind, claim, topics)]
        if fitting and not _is_for_another_tool(kind, claim, fitting, known):
            return True
    if claim.action in EDITS and not topics and not claim.is_wording:
        # "I removed the duplicates", from an agent with no tool for that, is about its own text.
        tools = (tool for tool in known if not tool.is_read)
        if not any(_fits(tool, claim.action, claim, topics) for tool in tools):
            return True
    return claim.voice != "own" and _was_shown(claim, kinds, shown())


def is_about_a_request(claim: Claim) -> bool:
    """As in "I have sent it for approval", which a call that waits for approval bears out."""
    is_passed_on = claim.action in ("send", "hand_over") and _REVIEW.search(claim.sentence)
    return claim.action in _VAGUE or bool(is_passed_on)


def _fits(tool: Tool, kind: str, claim: Claim, topics: frozenset[str]) -> bool:
    does = abilities(tool)
    if not does.kinds or kind in does.kinds or kind in _VAGUE or kind not in ACTIONS:
        return True
    if not does.kinds.isdisjoint(ACTIONS[kind].backed_by.split()):
        return True
    if does.sets_status and kind in _STATUSES:
        return True
    if kind in ("pay", "refund", "book", "delete") and "update" in does.kinds:
        # Changing a booking settles the difference, and editing a file removes lines from it.
        return kind == "delete" or not does.topics.isdisjoint(("booking", "order", "subscription"))
    if kind == "send":
        if not does.kinds.isdisjoint(("pay", "refund")) and "message" not in topics:
            return True  # "I sent her the difference"
        # Services send their own confirmations: "a receipt has been sent to you".
        return claim.voice != "own" and _RECEIPT.search(claim.about) is not None
    return False


def _is_for_another_tool(
    kind: str, claim: Claim, fitting: list[Tool], known: Sequence[Tool]
) -> bool:
    """Whether the claim's object is what an unused tool is named for, and no used one."""
    used = [abilities(tool) for tool in fitting]
    unused = [abilities(tool) for tool in known if not tool.is_read and tool not in fitting]
    return _is_other_topic(kind, claim, used, unused) or _is_other_field(claim, fitting, unused)


def _is_other_topic(
    kind: str, claim: Claim, used: list[Abilities], unused: list[Abilities]
) -> bool:
    """As in "I created the event", after create_file and without create_event."""
    topics = topics_in(claim.about)
    if any(not does.topics or does.topics & topics for does in used):
        return False
    named = topics_in(claim.thing)
    return any(
        does.topics & named and any(VERBS.get(word) == kind for word in does.name)
        for does in unused
    )


def _is_other_field(claim: Claim, fitting: list[Tool], unused: list[Abilities]) -> bool:
    """As in "I changed your phone", after set_user_email and without set_user_phone."""
    noun = claim.thing.rpartition(" ")[2].removesuffix("s")
    if len(noun) < 3 or any(noun in f"{t.name} {t.description}".lower() for t in fitting):
        return False
    names = [abilities(tool).name for tool in fitting]
    if any(len(name) < 3 or name[-1] in _WHOLE or name[-1] in claim.about for name in names):
        return False
    return any(
        all(name[:-1] == other.name[:-1] for name in names) and other.name[-1].startswith(noun)
        for other in unused
    )


def _was_shown(claim: Claim, kinds: set[str], texts: Iterable[str]) -> bool:
    is_implied = claim.voice == "state" and claim.action in _IMPLIED
    signs = [sign for kind in kinds for sign in _signs(kind)]
    if claim.voice == "state" and claim.action in _MESSAGE_KINDS:
        signs += _MESSAGE_FIELDS
    if claim.is_wording:
        signs.append(" ".join(claim.action.lower().split()))
    for text in texts:
        lower = text.lower()
        if (is_implied and lower.strip()) or any(_says(lower, sign) for sign in signs):
            return True
    return False


@lru_cache(maxsize=64)
def _signs(kind: str) -> list[str]:
    action = ACTIONS.get(kind)
    return f"{action.done} {action.chinese} {action.shown_as}".split() if action else []


def _says(text: str, sign: str) -> bool:
    """Whether ``text`` has the word, and not as in "not shipped" or ``"shipped": false``."""
    at = text.find(sign)
    while at >= 0:
        before, end = text[max(0, at - 20) : at], at + len(sign)
        is_part = sign.isascii() and before[-1:].isascii() and before[-1:].isalpha()
        if not (is_part or _DENIED_BEFORE.search(before) or _DENIED_AFTER.match(text, end)):
            return True
        at = text.find(sign, end)
    return False
