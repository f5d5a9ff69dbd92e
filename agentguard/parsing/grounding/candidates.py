"""The values in an answer or a call that the model should have been given, and not have made up."""

import dataclasses
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

from agentguard.parsing.grounding.near_misses import may_be_garbled, skeleton
from agentguard.parsing.grounding.prose import values_in
from agentguard.parsing.grounding.shapes import EMAIL, FILE_NAME, LINK_STARTS, count_digits, kind_of
from agentguard.parsing.grounding.slots import is_stand_in, slots_in
from agentguard.values.patterns import LazyPattern

_MAX_CANDIDATES = 100
_MAX_VALUES = 500
_MAX_DEPTH = 8
_MAX_PROSE = 50_000
_SHORT = 300

_CAMEL_HUMP = LazyPattern(r"(?<=[a-z0-9])(?=[A-Z])|[- ]")
# What a parameter holds, by its name. The first that fits counts.
_ROLES = {
    "template": r".*(?:template|pattern|regex|format|password|secret)s?",
    # The model may choose these, or knows them without being told.
    "own": r"(?:.*_)?(?:idempotency|request|correlation|trace|dedupe?|client_\w+|external|model"
    r"|(?:time_?)?zone|region|locale|language|call)_(?:id|key|token)|nonce|uuid|guid",
    "account": r"(?:.*_)?(?:iban|account|(?:account|card|routing)_(?:number|no))s?"
    r"|.*[账帐卡][号户]",
    "id": r"(?:.*_)?(?:id|uuid|sku|arn|sha|(?:order|ticket|invoice|tracking|flight|serial|phone"
    r"|booking|confirmation|reservation|case|policy|issue|pr|coupon|promo)_(?:number|no|code|ref|key)"
    r"|phone|mobile)s?|.*(?:[单编工机]号|号码|[^\x00-\x7f]id)",
    "party": r"(?:.*_)?(?:recipient|payee|to|order|ticket|invoice|customer|user|assignee)s?",
    "code": r"(?:.*_)?(?:command|cmd|script|code|sql|query|patch|diff|source|expression|args|argv"
    r"|str|string)s?|命令",
    "name": r"(?:.*_)?(?:path|file|filename|dir|directory|folder|name|channel|sheet|src|dst"
    r"|destination)s?|.*(?:路径|文件名?|名称)",
}
_ROLE = LazyPattern("|".join(f"(?P<{role}>{names})" for role, names in _ROLES.items()))
_FILE_FIELD = LazyPattern(r"(?i)path|file|文件|路径")
_CONTENT_FIELD = LazyPattern(r"(?i)content|text|data|内容")
_PROGRAM = LazyPattern(r"(?m)[;{}]$|^\s*(?:def |class |import |#!|#include|[\w.]+ ?= ?\S)|<\?|\{%")
_ID = LazyPattern(
    r"[#+]?[A-Za-z0-9][A-Za-z0-9_:./-]{1,120}|\+?[A-Z0-9]{2,6}(?: [A-Z0-9]{1,8}){1,8}"
)
_ADDRESSES = LazyPattern(r"[^@\n]{0,60}@\S+(?:[,;] ?[^@\n]{1,60}@\S+)*")


@dataclasses.dataclass(frozen=True, slots=True)
class Candidate:
    """A value to look up.

    ``kind`` is ``"id"``, ``"account"``, ``"email"``, ``"link"`` or ``"placeholder"``, or one of two
    that the model is free to make up and that can only be near misses: ``"token"`` (it looks
    somewhat like an id) and ``"text"`` (a file name, a command).
    """

    text: str
    kind: str
    field: str
    """The argument's path, such as ``items[0].sku``. Empty in an answer."""


def candidates_in_answer(answer: str) -> list[Candidate]:
    values = values_in(answer, is_answer=True)
    return [Candidate(text, kind, "") for text, kind in islice(values.items(), _MAX_CANDIDATES)]


def candidates_in_arguments(arguments: Mapping[str, object]) -> list[Candidate]:
    leaves = leaves_of(arguments)
    found: dict[str, Candidate] = {}
    room = _MAX_PROSE
    for path, name, value in leaves:
        role = _role_of(name[:80])
        if role == "template":
            continue
        values = _whole_value(value, role) if len(value) <= _SHORT else None
        if values is None and room > 0 and _is_prose(value, name, role, leaves):
            values = values_in(value[:room], is_answer=False)
            room -= len(value)
        for text, kind in (values or {}).items():
            if text not in found or found[text].kind == "token":
                found[text] = Candidate(text, kind, path)
        if len(value) <= _SHORT and may_be_garbled(value) and _is_copied(value, role, leaves):
            found.setdefault(value, Candidate(value, "text", path))
        if len(found) >= _MAX_CANDIDATES:
            break
    return list(found.values())[:_MAX_CANDIDATES]


def leaves_of(arguments: Mapping[str, object]) -> list[tuple[str, str, str]]:
    """The path, the parameter's name and the text of each string and whole number."""
    leaves: list[tuple[str, str, str]] = []
    room = _MAX_VALUES

    def visit(value: object, path: str, name: str, depth: int) -> None:
        nonlocal room
        room -= 1
        if isinstance(value, str):
            leaves.append((path, name, str.__str__(value)))
        elif type(value) is int:
            if 9 < value < 10**30:
                leaves.append((path, name, str(value)))
        elif value is None or depth >= _MAX_DEPTH or room <= 0:
            return
        elif isinstance(value, (list, tuple, set, frozenset)):
            for index, item in enumerate(value):
                if room <= 0:
                    break
                visit(item, f"{path}[{index}]", name, depth + 1)
        else:
            for key, item in _fields(value).items():
                if room <= 0:
                    break
                visit(item, f"{path}.{key}" if path else str(key), str(key), depth + 1)

    visit(arguments, "", "", 0)
    return leaves


def _fields(value: object) -> Mapping[str, object]:
    if isinstance(value, (dict, Mapping)):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    # Of a pydantic model, only what the caller set: a default is not the model's doing.
    if isinstance(names := getattr(value, "__pydantic_fields_set__", None), set):
        held = vars(value) | (getattr(value, "__pydantic_extra__", None) or {})
        return {name: item for name, item in held.items() if name in names}
    return {}


@lru_cache(maxsize=1024)
def _role_of(name: str) -> str | None:
    found = _ROLE.fullmatch(_CAMEL_HUMP.sub("_", name).lower())
    return found.lastgroup if found else None


def _whole_value(value: str, role: str | None) -> dict[str, str] | None:
    """What a short argument is as a whole, or ``None`` if it has to be read as text."""
    is_reference = role in ("id", "account", "party")
    if is_reference and not value[-1:].isdigit() and is_stand_in(value):
        return {value: "placeholder"}
    if value.isalpha():
        return {value: "id"} if role == "id" and value.isupper() and len(value) > 4 else {}
    if value.startswith(LINK_STARTS) and " " not in value:
        return {value: "link"}
    if role == "code":
        # A script of several lines may well be writing a template.
        slots = () if "\n" in value else slots_in(value)
        return {slot[0]: "placeholder" for slot in slots if slot[0][0] not in "[{"}
    if "@" in value and role != "name" and (is_reference or _ADDRESSES.fullmatch(value)):
        return dict.fromkeys(EMAIL.findall(value), "email")
    if not _ID.fullmatch(value):
        return None
    if not value[-1].isdigit() and next(slots_in(value), None):
        return {value: "placeholder"}
    if role == "id" or role == "account":
        if count_digits(value) > (role == "account") or (role == "id" and "_" in value):
            return {value: role}
        return {}
    kind = kind_of(value.lstrip("#"))
    if kind is None or (kind == "token" and count_digits(value) < 3):
        return {}
    if role == "party":
        return {value: "id" if kind == "token" else kind}
    if value.isdigit():
        return {}
    return {value: "token" if role in ("own", "name") else kind}


def _is_prose(value: str, name: str, role: str | None, leaves: list[tuple[str, str, str]]) -> bool:
    """As a message is, and as code or a file's content is not."""
    if role == "code" or ("\n" in value and _PROGRAM.search(value[:2000])):
        return False
    return not (
        _CONTENT_FIELD.search(name) and any(_FILE_FIELD.search(other) for _, other, _ in leaves)
    )


def _is_copied(value: str, role: str | None, leaves: list[tuple[str, str, str]]) -> bool:
    """Whether the value has to match its source to the letter. Spaces in a sentence need not."""
    if role is None and "&" not in value and not FILE_NAME.fullmatch(value):
        return False
    # A call that has both spellings is putting one right, as a rename does.
    bones = skeleton(value)
    return not any(
        other != value
        and len(other) <= _SHORT
        and other[-1:] == value[-1:]
        and skeleton(other) == bones
        for _, _, other in leaves[:20]
    )
