"""Which key of a case a column's heading names."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

from pydantic import AliasChoices

from agentguard.gate.cases import Case
from agentguard.text import nearest

HEADER_ROWS = 30
"""The header is among this many rows at the top, not counting empty ones."""
MESSAGE_KEYS = frozenset({"input", "turns", "messages"})

_OTHER_NAMES = {
    "input": "question prompt query user_input user_message user_question "
    "问题 提问 输入 用户问题 用户输入 测试问题 测试输入",
    "name": "case_name test_name 名称 用例名称 用例名 用例标题",
    "id": "case_id test_id 编号 用例编号 用例id",
    "description": "描述 用例描述",
    "tags": "标签",
    "priority": "优先级",
    "expected_keywords": "期望关键词 预期关键词 期望关键字 预期关键字",
    "forbidden_keywords": "禁止关键词 禁用关键词 禁止关键字 禁用词",
    "expected_tool_calls": "期望工具 预期工具 期望工具调用 预期工具调用",
    "rubric": "评分标准 评判标准",
}
_FOR_PEOPLE = re.compile(
    r"^(#|x[-_ ])|(\b|_)(notes?|comments?|remarks?)\W*$|备注|说明|^(no|row)\W*$"
)
_SOUNDS_LIKE_A_CHECK = re.compile(
    r"^(expect|forbid|assert|must|should|ideal|golden|groundtruth|(not)?contains?$|regex|pattern"
    r"|keywords?$|(correct|reference|right)?answers?$|reference$|tools?(calls?)?$)"
    r"|期望|预期|期待|答案|关键[词字]|禁止|必须|不得|不应|应包含"
)
_AN_ANSWER = re.compile("^(?!assert).*(answer|output|result|response|reply)")
ANSWER_KEYS = (
    "expected_text (the whole answer), expected_words (words that it must have) or rubric (a "
    "sentence for a judge)"
)
_TO_IGNORE = "If it is only for people to read, start its heading with #."


def _plain(heading: str) -> str:
    return unicodedata.normalize("NFKC", heading[:100]).casefold().strip()


def _squashed(heading: str) -> str:
    return re.sub(r"[\W_]", "", _plain(heading))


def _own_names() -> dict[str, str]:
    names = {}
    for key, field in Case.model_fields.items():
        alias = field.validation_alias
        for name in alias.choices if isinstance(alias, AliasChoices) else [key]:
            names[_squashed(str(name))] = key
    return names


_KEYS = _own_names()
_NAMES = {_squashed(n): key for key, names in _OTHER_NAMES.items() for n in names.split()} | _KEYS


def key_of(heading: str) -> str | None:
    return None if is_for_people(heading) else _NAMES.get(_squashed(heading))


def is_for_people(heading: str) -> bool:
    return bool(_FOR_PEOPLE.search(_plain(heading)))


@lru_cache(maxsize=1024)
def objection_to(heading: str) -> str | None:
    """Why a heading that names no key is too much like one for its column to be ignored."""
    if is_for_people(heading) or key_of(heading):
        return None
    squashed = _squashed(heading)
    is_check = _SOUNDS_LIKE_A_CHECK.search(squashed)
    if is_check and (_AN_ANSWER.search(squashed) or not heading.isascii()):
        keys = ANSWER_KEYS
    elif key := _nearly(heading):
        return f"{heading!r} nearly matches the key {key}. Rename the column. {_TO_IGNORE}"
    elif is_check:
        keys = " or ".join(nearest(heading, Case.model_fields)) or ANSWER_KEYS
    else:
        return None
    return f"{heading!r} looks like a check, but is no key. Rename it to {keys}. {_TO_IGNORE}"


def _nearly(heading: str) -> str | None:
    squashed = _squashed(heading)
    if close := get_close_matches(squashed, _KEYS, 1, cutoff=0.8):
        return _KEYS[close[0]]
    # Letters that changed places, or a key with more after it: "Timeout (ms)", "input 2".
    lead = _squashed(re.split(r"[(\[/\d]", _plain(heading))[0])
    return next(
        (key for name, key in _KEYS.items() if name == lead or sorted(name) == sorted(squashed)),
        None,
    )


def likeness_to_header(texts: Iterable[str]) -> tuple[bool, int, int]:
    """Whether a row names a message's column, and how many keys it names or nearly names."""
    short = [text for text in texts if len(text) <= 60][:200]
    keys = {key for text in short if (key := key_of(text))}
    nearly = sum(bool(objection_to(text)) for text in short)
    return bool(keys & MESSAGE_KEYS), len(keys), nearly
