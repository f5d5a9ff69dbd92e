"""The ids, addresses, links and placeholders in running text, leaving out examples and code."""

import re

from agentguard.parsing.grounding.finding import ALNUM
from agentguard.parsing.grounding.shapes import count_digits, kind_of
from agentguard.parsing.grounding.slots import slots_in
from agentguard.values.patterns import LazyPattern

_LONGEST = 50_000
_MAX_WORDS = 400
_CONTEXT = 120
_IN_WORDS = bytes(code if chr(code) in ALNUM or chr(code) in "_-@.+" else 32 for code in range(256))
_DIGIT_OR_AT = LazyPattern(r"[0-9@][\w@.+-]*", re.ASCII)

_CODE = LazyPattern(r"```(?s:.*?)(?:```|\Z)|`[^`\n]*`")
_LONE_VALUE = LazyPattern(r"`(?:[\w@.+#-]+|https?://[^\s{<]+)`")
_LINK = LazyPattern(
    r"(?:https?://|www\.|(?<![\w@./-])(?:[a-z0-9-]{1,63}\.){1,4}(?:com|org|net|io|cn)/)"
    r"[A-Za-z0-9][A-Za-z0-9._~:/?#@!$&+,;=%(){}<-]*",
    re.ASCII,
)
_LINK_SIGN = LazyPattern(r"://|www\.|\.(?:com|org|net|io|cn)/")
_NUMBERED_OPTION = LazyPattern(r"[A-Za-z]+[-_]\d")
_LOCAL = LazyPattern(r"https?://(?:localhost|127\.0\.0\.1|0\.0\.0\.0)\b")
_SPACED_ACCOUNT = LazyPattern(
    r"(?:[A-Z]{2}\d\d|\d{4})(?: (?:\d{4}|[A-Z0-9]{4})){2,7}(?: \d{1,3})?\b"
)
_EXAMPLE = LazyPattern(
    r"(?:e\.g\b|eg[.:]|such as|example(?![.@]\w)|instance,|for instance|format|sample|suggest"
    r"|(?<!would )(?<!'d )(?<!’d )(?<!you )\blike\b(?! to)|(?:start|begin)(?:s|ning|ing)? with"
    r"|例如|比如|譬如|例：|示例|样例|举例|形如|格式|类似|[如像](?![果有需下何您你未已无])|假设)"
    r"(?:(?![.!?] )[^\n。！？)）])*(?:[:：]\s*(?:\n[-*\d][^\n]*)*\n?[^\n]*)?\Z"
)
_EXAMPLE_AFTER = LazyPattern(
    r"[\s\"'`*”’),，]*(?:for example|is (?:just |only )?an example|这样|这种|之类)"
)
_LABEL = LazyPattern(
    r"(?:\b(?:ids?|(?:order|booking|reservation|confirmation|tracking|reference|ticket|case|invoice"
    r"|account|card|flight|phone|serial|policy|transaction|claim|receipt|customer|item|voucher)"
    r"[ _](?:number|no\.?|code|ref)|order|booking|reservation|confirmation|reference|ref\.?|ticket"
    r"|invoice|account|iban|sku|commit|transaction|flight)|_id"
    r"|(?<![a-z])id|[单编账帐卡票班水约工机证订]号|号码|[认证件惠换]码|订单|工单|账户|电话|航班)"
    r"(?: is| was|[是为])?[\s:：#*`\"'“（(]{0,8}\Z"
)
_UNIT_AFTER = LazyPattern(
    r"\s?(?:[元万亿个件条次人份台%]|美元|(?:items|units|times|dollars|USD|EUR)\b)"
)
_DRAFT = LazyPattern(
    r"(?i)template|draft|placeholder|replace|subject:|fill in|模板|草稿|替换|占位|范文"
)


def values_in(text: str, *, is_answer: bool) -> dict[str, str]:
    """Each value's kind, by the value."""
    text = text[:_LONGEST]
    if "`" in text:
        text = _CODE.sub(lambda code: code[0] if _LONE_VALUE.fullmatch(code[0]) else " ", text)
    values: dict[str, str] = {}
    is_draft = None
    for slot in slots_in(text):
        if is_draft is None:
            # An answer may well offer a form to fill in. What is sent to someone has to be filled.
            is_draft = _DRAFT.search(text) is not None if is_answer else False
        if is_draft or len(values) >= _MAX_WORDS:
            break
        if text[slot.start() - 1 : slot.start()] != "`" and not _is_example(text, *slot.span()):
            values[slot[0]] = "placeholder"
    if ("/" in text or "www." in text) and _LINK_SIGN.search(text):
        text = _LINK.sub(lambda link: _take_link(link, values), text)
    _take_words(text, values)
    return values


def _take_link(found: re.Match[str], values: dict[str, str]) -> str:
    link = found[0]
    # A link with a slot in it shows a format.
    if len(values) < _MAX_WORDS and "{" not in link and not _LOCAL.match(link):
        link = link.partition("<")[0].rstrip(".,;:!?(")
        if link.count(")") > link.count("("):
            link = link[: link.rindex(")")].rstrip(".,;:!?)")
        if "." in link and not _is_example(found.string, *found.span()):
            values[link] = "link"
    return " "


def _take_words(text: str, values: dict[str, str]) -> None:
    # Of the same length as the text, with a space for all that cannot be in a value.
    spaced = text.encode("ascii", "replace").translate(_IN_WORDS).decode()
    done, room = 0, _MAX_WORDS
    for found in _DIGIT_OR_AT.finditer(spaced):
        at, end = found.span()
        start = spaced.rfind(" ", 0, at) + 1
        if end - start < 4 or start < done:
            continue
        if (room := room - 1) < 0:
            return
        word = spaced[start:end].strip("._-+")
        if len(word) == 4 and (account := _SPACED_ACCOUNT.match(text, start)):
            word, done = account[0], account.end()
            kind = "account" if word[0].isalpha() and count_digits(word) > 9 else "token"
            end = done
        elif word in values or not (kind := kind_of(word) or ""):
            continue
        if text[start - 1 : start] in ("/", "\\", "$", "€", "£", "¥", "￥", "=", "…"):
            continue
        if kind == "token":
            if (len(word) < 5 and text[start - 1 : start] != "#") or _NUMBERED_OPTION.fullmatch(
                word
            ):
                continue
            if _is_labelled(text, start, end) and (word.isupper() or count_digits(word) > 2):
                kind = "id"
            elif count_digits(word) < 3 or (word.isdigit() and len(word) < 9):
                continue
        if not _is_example(text, start, end):
            values[word] = kind


def _is_labelled(text: str, start: int, end: int) -> bool:
    """As in "your booking code is K7PQ2M"."""
    before = text[max(0, start - 32) : start].lower()
    return _LABEL.search(before) is not None and not _UNIT_AFTER.match(text, end)


def _is_example(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - _CONTEXT) : start].lower()
    return bool(_EXAMPLE.search(before) or _EXAMPLE_AFTER.match(text, end))
