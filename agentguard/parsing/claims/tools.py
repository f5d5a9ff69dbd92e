"""What a tool does, as far as its name, description and wordings tell."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from agentguard.parsing.claims.actions import (
    CHINESE,
    DONE,
    LIGHT_VERBS,
    NOUNS,
    VERBS,
    any_of,
)
from agentguard.parsing.claims.claim import words
from agentguard.parsing.claims.topics import topics_in
from agentguard.values.patterns import LazyPattern


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    wordings: tuple[str, ...] = ()
    """Phrases that mean "this tool's action was done", such as "refund is on its way"."""
    is_read: bool = False


class Abilities(NamedTuple):
    kinds: frozenset[str]  # empty if the tool may do anything
    topics: frozenset[str]
    name: tuple[str, ...]
    sets_status: bool = False
    is_all_purpose: bool = False


_MAX_DESCRIPTION = 1000
_CHINESE_WORD = any_of(" ".join([*CHINESE, *(noun for noun in NOUNS if not noun.isascii())]))
_NAME_WORD = LazyPattern(f"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|{_CHINESE_WORD}")
_WORD = LazyPattern(f"[a-z']+|[.,;\n]|{_CHINESE_WORD}")
_DENIAL = LazyPattern(r"(?:\bnot\b|n't\b|\bnever\b|\bwithout\b|不会|不能|不可)[^.,;\n。，；]*")

_ALL_PURPOSE = words(
    "bash sh shell terminal powershell cmd command exec eval python code script sql http curl"
    " graphql browser computer click kubectl git cli subagent delegate workflow manage"
)
_ALL_PURPOSE_TEXT = LazyPattern(
    r"(?:shell|bash|terminal|arbitrary) command|sql (?:query|statement)|http request|sub-?agent"
    r"|任意|执行.{0,8}(?:命令|代码|脚本|sql)|子代理|子智能体"
)
_READS = words(
    "get list search find read fetch lookup look view show describe retrieve calculate think"
    " count grep glob ls"
)
_CHINESE_READS = ("查", "获取", "搜索", "读取", "列出", "检索", "计算")
_AGENTS = words("agent assistant")
_PEOPLE = words("human person representative support staff operator")
_LIGHT = words(LIGHT_VERBS)
# Verbs that take their meaning from their object: create_booking books, send_money pays.
_GENERAL = words("create add submit send start save post schedule")
_BEFORE_VERB = words(". , ; \n and or to then also will it can that which tool automatically")


@lru_cache(maxsize=2048)
def abilities(tool: Tool) -> Abilities:
    name = [word.lower() for word in _NAME_WORD.findall(tool.name[:200])]
    description = _DENIAL.sub("", tool.description[:_MAX_DESCRIPTION].lower())
    topics = topics_in(f"{' '.join(name)} {tool.name.lower()}") or topics_in(description)
    kinds = _named_kinds(name)
    if _is_all_purpose(name, description, kinds):
        return Abilities(frozenset(), topics, tuple(name), is_all_purpose=True)
    kinds |= _described_kinds(description, kinds)
    for wording in tool.wordings:
        kinds |= kinds_in(wording)
    text = f"{tool.name} {description}".lower()
    sets_status = "update" in kinds and any(word in text for word in ("status", "state", "状态"))
    return Abilities(frozenset(kinds), topics, tuple(name), sets_status)


def is_named_as_read(name: str) -> bool:
    """As get_order is, and get_or_create_user is not."""
    parts = [word.lower() for word in _NAME_WORD.findall(name[:200])]
    if name.startswith(_CHINESE_READS):
        return "并" not in name
    if not parts or not {"and", "or"}.isdisjoint(parts):
        return False
    first = next((word for word in parts if word in _READS or word in VERBS), None)
    return first in _READS


def kinds_in(wording: str) -> set[str]:
    """The kinds of action that a phrase names, by its verbs or else by its nouns."""
    found = _WORD.findall(wording.lower())
    verbs = {kind for word in found if (kind := DONE.get(word) or CHINESE.get(word))}
    return verbs or {NOUNS[word] for word in found if word in NOUNS}


def _is_all_purpose(name: list[str], description: str, kinds: set[str]) -> bool:
    if _PEOPLE.isdisjoint(name) and not _AGENTS.isdisjoint(name) and kinds <= {"hand_over", "pay"}:
        return True
    if name[-1:] == ["request"] and set(name) <= words("send make api web post request"):
        return True
    if not _ALL_PURPOSE.isdisjoint(name):
        # send_verification_code is not all-purpose, and send_http_request is.
        return not kinds or not {"http", "sql", "command", "shell", "graphql"}.isdisjoint(name)
    return not kinds and _ALL_PURPOSE_TEXT.search(description) is not None


def _named_kinds(name: list[str]) -> set[str]:
    verbs = [word for word in name if word in VERBS or word in CHINESE or word in _LIGHT]
    if not verbs:
        return set()
    # In order_cancel and email_send, the word that cannot be a noun is the verb.
    verb = next((word for word in verbs if word not in NOUNS and word != "file"), verbs[0])
    if verbs[0] == name[0] and verb != name[-1]:
        verb = verbs[0]
    kind = VERBS.get(verb) or CHINESE.get(verb)
    if verb == "transfer" and "to" in name and not (_PEOPLE | _AGENTS).isdisjoint(name):
        return {"hand_over"}
    kinds = {kind} if kind else set()
    if verb == "transfer":
        kinds |= {"move", "assign"}
    if kind is None or kind in _GENERAL:
        objects = {NOUNS.get(word) or CHINESE.get(word, "") for word in name if word != verb}
        objects.discard("")
        if "draft" in name or "草稿" in name:
            objects.clear()
        kinds = objects if kind == "send" and "pay" in objects else kinds | objects
    joined = (name[at + 1] for at, word in enumerate(name[:-1]) if word in ("and", "or"))
    return kinds | {VERBS[word] for word in joined if word in VERBS}


def _described_kinds(description: str, named: set[str]) -> set[str]:
    kinds = set()
    found = _WORD.findall(description)
    for at, word in enumerate(found):
        if word in CHINESE:
            # In 取消预订, the second word is the first one's object.
            if not (at and found[at - 1] in CHINESE and found[at - 1] + word in description):
                kinds.add(CHINESE[word])
        elif at == 0 or found[at - 1] in _BEFORE_VERB:
            stem = word if word in VERBS or word in _LIGHT else word.removesuffix("s")
            if stem in VERBS or stem in _LIGHT:
                kinds |= _named_kinds([stem, *(w for w in found[at + 1 : at + 4] if w in NOUNS)])
        elif named and word in DONE and found[at - 1] == "be":
            kinds.add(DONE[word])  # "guests will be notified"
    return kinds
