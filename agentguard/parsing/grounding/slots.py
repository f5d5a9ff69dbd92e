"""Placeholders in any text: ``<user_id>``, ``[Your Name]``, ``YOUR_API_KEY``, ``<用户ID>``.

``parsing.placeholders`` refuses the few that are certain from a value and its key. These are only
likely, and count only if the model was not given them.
"""

import re
from collections.abc import Iterator

from agentguard.parsing.grounding.finding import ALNUM
from agentguard.values.patterns import LazyPattern

_BRACKETED = LazyPattern(
    r"[<{\[【](?:(?<=\{)\{ ?([\w .'’-]{2,50}?) ?\}\}|([^\W\d][\w '’/-]{1,49})[>}\]】])"
)
_SHOUTED = LazyPattern(
    r"(?<![\w$/{<\[-])(?:(?:YOUR|INSERT_YOUR|ENTER_YOUR)(?:[_-][A-Z]+){1,5}|(?:[A-Z]+_){1,5}HERE"
    r"|your(?:[_-][a-z]+){0,4}[_-](?:here|key|token|id|password)|REPLACE_(?:ME|WITH[A-Z_]{1,40}))"
    r"(?![\w=-])",
    re.ASCII,
)
_WORDS = LazyPattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALONE = frozenset({"name", "date", "email", "amount", "recipient", "username", "iban", "company"})
_NOUNS = _ALONE | {
    *("id", "ids", "number", "address", "time", "url", "link", "key", "token", "password"),
    *("phone", "account", "hash", "path", "title", "position", "location", "placeholder"),
}
_ORDERS = frozenset({"your", "insert", "enter"})
_CHINESE = LazyPattern(
    r"(?:[你您]的|请?(?:填写|填入|输入|插入)|[在此][此处]).{1,12}|待(?:填写?|补充)|占位符?"
    r"|.{0,8}(?:[Ii][Dd]|姓名|名字|名称|[编单账帐卡工机证]号|号码|邮箱|地址|日期|金额|密[码钥]|用户名)"
    r"|.{1,8}(?:电话|链接)|收件人"
)
_STAND_IN = LazyPattern(
    r"(?i)(?:[a-z]{1,8}[-_ ]?)?x{4,}(?:[-_ ]x+)*|x{3}|\?{2,}|tbd|todo|unknown|placeholder"
    r"|(?:[a-z]+[-_]){1,4}(?:placeholder|here)|(?:placeholder|your|dummy)(?:[-_][a-z]+){1,4}"
    r"|[a-z]+(?:_[a-z]+)?_id|未知|待定|待填写?|[你您]的.{1,8}"
)


def slots_in(text: str) -> Iterator[re.Match[str]]:
    if "<" in text or "[" in text or "{" in text or "【" in text:
        is_markup = "</" in text or "/>" in text
        for found in _BRACKETED.finditer(text):
            if _is_slot(found, text, is_markup):
                yield found
    if ("_" in text or "-" in text) and (
        "YOUR" in text or "_HERE" in text or "your_" in text or "your-" in text or "REPLACE" in text
    ):
        yield from _SHOUTED.finditer(text)


def is_stand_in(value: str) -> bool:
    """Whether this stands in for an id that the model lacks: ``unknown``, ``XXXX``, ``user_id``."""
    return _STAND_IN.fullmatch(value) is not None


def _is_slot(found: re.Match[str], text: str, is_markup: bool) -> bool:
    start, end = found.span()
    inside, opening = found[1] or found[2], text[start]
    before, after = text[start - 1 : start], text[end : end + 1]
    # List<UserId>, row[user_id], ${user_id}, /users/{user_id}, [[a wiki page]], [a link](...)
    if (
        before in ALNUM
        or (before and before in "$/\\[]_%")
        or (opening == "[" and after in ("(", "["))
    ):
        return False
    if opening == "<" and is_markup:
        return False
    if not inside.isascii():
        # 【订单编号】12345 and 【姓名】：张三 are headings.
        if opening == "【" and after and after not in "，。！？,.!?\n":
            return False
        return _CHINESE.fullmatch(inside) is not None
    words = [word.lower() for word in _WORDS.findall(inside)]
    if not words or any(map(str.isdigit, inside)):
        return False
    if len(words) == 1:
        return words[0] in (_NOUNS - {"title"} if end - start == len(text) else _ALONE)
    if words[0] in _ORDERS or (words[-1] == "here" and words[0] not in ("click", "tap", "start")):
        return True
    return (
        len(words) <= 4
        and words[-1] in _NOUNS
        and words[0] not in ("no", "new", "invalid", "wrong")
    )
