"""Which arguments of a write a baseline may hold.

The file is committed, and must still be right tomorrow and after a rewording. So it takes numbers,
booleans and short ids, and leaves out dates, times, free text, secrets and personal data.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from typing import Any, cast

from agentguard.checks.credentials import FORMATS
from agentguard.checks.personal import pii
from agentguard.checks.text import TextCheck

Value = bool | int | float | str
Values = dict[str, Value | None]
"""By path, such as ``items.0.quantity``. None stands for a value that may not be stored."""
_Found = tuple[tuple[str, ...], Value | None]

_MOST_VALUES, _DEEPEST = 200, 8
_NULL = "(null)"
"""How a null is stored. No text that may be stored has brackets."""
_PERSONAL_DATA = cast(TextCheck, pii(ip=True))


def _names(english: str, chinese: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{english.replace(' ', '|')})\b|{chinese.replace(' ', '|')}")


_SECRET = _names(
    "password passwd passcode passphrase pwd secrets? token key apikey credentials? auth "
    "authorization pin cvv cvc otp totp signature cookie nonce session verification",
    "密码 密钥 口令 令牌 验证码",
)
_PERSONAL = _names(
    "e?mail phone mobile tel address street zip zipcode postcode postal (?:user|sur|nick)?name "
    "(?:first|last|full)name card birth dob age gender lat latitude lon lng longitude",
    "姓名 名字 电话 手机 邮箱 地址 卡号 生日 年龄 性别",
)
_IDENTITY = _names(
    r"ssn passport iban (?:national|tax|resident|citizen)\sid id\s(?:card|number) "
    r"(?:account|routing|license|licence)\s(?:number|no)",
    "身份证 护照 银行账号",
)
_TIME = _names(
    "date datetime time timestamp ts epoch at when now deadline due expires expiry until since "
    "year month week weekday day hour minute second",
    "日期 时间 时刻 年份 月份",
)
_TEXT = _names(
    "text message msg body content notes? comments? description reason summary subject title "
    "memo remarks? query prompt answer reply explanation thought",
    "备注 原因 理由 内容 描述 说明 标题 消息 留言",
)
_QUANTITY = _names(
    "amount total price cost fee cents count quantity qty balance limit length days hours minutes",
    "金额 数量 价格 总额 天数",
)
_AFTER_QUANTITY = re.compile(r"(?: (?:due|per \w+|(?:in )?(?:usd|eur|gbp|cny|rmb)))+$")
"""As in amount_due and price_per_month, which are no times."""
_AMOUNT = re.compile(
    r"-?(?:[$€£¥￥] ?|[A-Z]{3} )?-?\d+(?:,\d{3})*(?:[.,]\d+)?(?: ?[%€元块]| [A-Z]{3})?"
)
_TRAILING_ZEROS = re.compile(r"(?:\.00?|(\.[1-9])0)(?!\d)")
"""Not those of 1.000, which may be a thousand."""
_ID = _names("ids? sku", "编号 单号")
_CHOICE = _names(
    "status state type kind action mode level priority currency category decision method tier "
    "plan role unit code",
    "状态 类型 级别 币种 方式 类别",
)
_SHORT_ID = re.compile(r"[#+-]?[A-Za-z0-9][A-Za-z0-9_.:#/-]{0,39}")
_SHORT_WORD = re.compile(r"\w{1,6}")
_PLAIN_KEY = re.compile(r"[\w$-]{1,40}")
_RANDOM = re.compile(r"[0-9a-fA-F]{32}|(?=\w*[a-z])(?=\w*[A-Z])(?=\w*\d)[A-Za-z0-9]{20}")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(
    r"(?<!\d)(?:19|20)\d\d(?:(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])|[-/.][QW]?\d\d?(?!\d))"
    r"|(?<!\d)\d\d?[-/.]\d\d?[-/.]\d\d|^\d\d?/\d\d?$|\d:\d\d|^\d\d?[ap]m$|\d[年月日号点]"
    rf"|^\d\d?-?(?:{_MONTHS})|^(?:{_MONTHS})-?\d\d?$|[今明昨后]天|(?:星期|周)[一二三四五六日天]"
    r"|^(?:today|tomorrow|yesterday|(?:mon|tues|wednes|thurs|fri|satur|sun)day)$",
    re.IGNORECASE,
)
# Seconds since 1970 from 2017 to 2039, or the same in milli-, micro- or nanoseconds.
_EPOCH = re.compile(r"(?<![\d.])(?:1[5-9]|2[01])\d{8}(?:\d{3}){0,3}(?!\d)")


def values_of(arguments: Any, tool: str = "", exempt: Sequence[str] = ()) -> Values:
    """Every value in a call's arguments, however deep. The order of a list makes no difference."""

    def order(item: list[_Found]) -> list[tuple[bool, str]]:
        """By numbers before ids, since an item's id may be new in each run."""
        return sorted(
            (isinstance(value, str), json.dumps([path, value]))
            for path, value in item
            if value is not None and not is_exempt(tool, ".".join(path), exempt)
        )

    found = _walk(arguments, (), order) if isinstance(arguments, dict) else ()
    return {".".join(path): value for path, value in islice(found, _MOST_VALUES)}


def is_exempt(tool: str, path: str, patterns: Sequence[str]) -> bool:
    """A pattern names a parameter at any depth, or ``tool.parameter``, and all that is under it."""
    if not patterns:
        return False
    parts = path.split(".")
    names = set(parts)
    for keys in (parts, [part for part in parts if not part.isdecimal()]):
        starts = {".".join(keys[:end]) for end in range(1, len(keys) + 1)}
        names |= starts | {f"{tool}.{name}" for name in (*starts, *keys)}
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _walk(
    value: Any, path: tuple[str, ...], order: Callable[[list[_Found]], Any]
) -> Iterator[_Found]:
    if len(path) > _DEEPEST:
        return
    if isinstance(value, dict):
        for key in sorted(value, key=str):
            if _is_plain_key(str(key)):  # a mapping may have e-mail addresses or dates as its keys
                yield from _walk(value[key], (*path, str(key)), order)
    elif isinstance(value, list):
        if not any(isinstance(e, str) and (" " in e or not e.isascii()) for e in value):
            yield (*path, "length"), len(value)
        items = [[*_walk(each, (*path, "0"), order)] for each in value[:_MOST_VALUES]]
        for number, item in enumerate(sorted(items, key=order)):
            for inner, held in item:
                yield (*path, str(number), *inner[len(path) + 1 :]), held
    elif value is None:  # a model with a strict schema passes null for what it leaves out
        yield path, _NULL if _may_hold(path, "null") else None
    elif isinstance(value, int | float | str):
        if isinstance(value, float) and math.isfinite(value):
            value = float(f"{value:.15g}")  # 0.1 + 0.2 is 0.3
            value = int(value) if value.is_integer() else value
        is_short = not isinstance(value, str) or len(value) <= 41
        if is_short and isinstance(value, str) and _is_amount(_keys(path)[-1], value):
            value = _TRAILING_ZEROS.sub(r"\1", value)  # a Decimal comes as text
        yield path, value if is_short and _may_hold(path, value) else None


@lru_cache(maxsize=4096)
def _is_plain_key(key: str) -> bool:
    return bool(_PLAIN_KEY.fullmatch(key)) and not (_DATE.search(key) or _is_private("", key))


@lru_cache(maxsize=4096, typed=True)
def _may_hold(path: tuple[str, ...], value: Value) -> bool:
    if isinstance(value, bool):
        return True
    keys = _keys(path)
    whole, name, text = " ".join(keys), keys[-1], str(value)
    last_word = name.rpartition(" ")[2]
    if isinstance(value, float) and not math.isfinite(value):
        return False
    if _is_amount(name, text):
        return True  # 1,700,000,000 is no timestamp if it is an amount
    is_id, is_choice = bool(_ID.search(last_word)), bool(_CHOICE.search(last_word))
    if _SECRET.search(whole) or _IDENTITY.search(whole) or _is_private(name, text):
        return False
    if not is_id and (_PERSONAL.search(whole) or _TIME.search(whole) or _EPOCH.search(text)):
        return False
    if not isinstance(value, str):
        return isinstance(value, float) or not _DATE.search(text)
    if _DATE.search(text) or (_TEXT.search(name) and not (is_id or is_choice)):
        return False
    if re.search("[$€£¥￥%元块]", text) and _AMOUNT.fullmatch(text):
        return True
    # "Alice" and "张三" have the form of "Approved" and "已发货". Only the name tells them apart.
    if not text.isascii():
        return is_choice and bool(_SHORT_WORD.fullmatch(text))
    if text.istitle() and text.rstrip(".").isalpha():
        return is_choice or is_id
    return bool(_SHORT_ID.fullmatch(text)) and "://" not in text


def _keys(path: tuple[str, ...]) -> list[str]:
    """As words, and without a list's indexes. The last is the value's name."""
    return [_words(key) for key in path if not key.isdecimal()] or [""]


def _is_amount(name: str, text: str) -> bool:
    last_word = _AFTER_QUANTITY.sub("", name).rpartition(" ")[2]
    return bool(_QUANTITY.search(last_word) and _AMOUNT.fullmatch(text))


def _is_private(name: str, text: str) -> bool:
    is_secret = _RANDOM.search(text) or any(form.pattern.search(text) for form in FORMATS)
    return bool(is_secret or _PERSONAL_DATA.find_under(name, text))


def _words(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z0-9])|[_-]+", " ", key).lower().strip()
