"""Whether a user's message is an unconditional yes, and to what.

A yes admits a call that cannot be undone, so doubt means no: the message has to open with a yes,
and nothing after it may take that back, put it off, ask about it or change it.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from agentguard.parsing.grounding.finding import places, readable
from agentguard.values.patterns import LazyPattern, folded
from agentguard.values.rendering import jsonable

_MAX_CHARS = 1000


def _any(phrases: str) -> str:
    """A pattern for one of these comma-separated phrases, the longest first."""
    each = sorted((phrase.strip() for phrase in phrases.split(",")), key=len, reverse=True)
    return f"(?:{'|'.join(each)})"


# Enough at the start of a longer message.
_YES = _any(
    "yes, yeah, yep, yup, i confirm, confirmed, i agree, i approve, approved, go ahead, go for it,"
    "proceed, do it, let's do it, let's proceed, let's go ahead, please do,"
    "是的, 对的, 确认, 我确认, 确定, 我确定, 同意, 我同意, 没错, 确认无误, 批准"
)
# Often no more than "I hear you", so what follows must agree too.
_OKAY = _any(
    "ok, okay, sure, alright, all right, fine, correct, confirm, agreed, absolutely, definitely,"
    "certainly, of course, y, sounds good, looks good, sounds great, that works, that's correct,"
    "that is correct, that's right, that's fine, lgtm, 👍,"
    "好, 好的, 是, 对, 行, 可以, 可以的, 没问题, 嗯, 当然, 当然可以, 就这样, 就这么办, 继续, 执行"
)
_COURTESY = _any(
    "please, thanks, thank you, thanks a lot, so much, very much, great, perfect, now, and,"
    "请, 谢谢, 多谢, 感谢, 麻烦了, 麻烦你了, 麻烦您了, 吧, 啊, 呀, 哒, 了"
)
_OPENING = LazyPattern(rf"(?:{_COURTESY}|{_OKAY}|[\W_]){{0,16}}?(?<![a-z]){_YES}(?![a-z])")
_GAP = r"[\s.,!;:*_~—–\-。，！；：、～]*+"
_ORDER = _any(
    "cancel it, send it, book it, delete it, pay it, submit it, do that, continue,"
    "取消, 发送, 删除, 提交, 预订, 支付, 退款, 下单, 办理, 帮我, 发, 删, 订"
)
_ONLY_AGREES = LazyPattern(
    rf"{_GAP}(?:{_COURTESY}{_GAP})*+{_OKAY}{_GAP}(?:(?:{_ORDER}|{_OKAY}|{_COURTESY}){_GAP})*+"
)

_HARMLESS = LazyPattern(
    _any(
        "no problem, no worries, no longer need(?:ed)?, that's all, that is all, all right,"
        "let me know (?:once|when) it(?:'s| is) (?:done|\\w+ed), 没问题, 没错, 不错, 无误"
    )
)
_RESERVATIONS = LazyPattern(
    r"[?？]|n't\b|(?<![a-z])"
    + _any(
        "but, however, though, although, except, unless, if, provided, providing, assuming,"
        "as long as, so long as, on condition, only, instead, rather, actually, first, before,"
        "after, once, when, until, later, tomorrow, wait, hold, stop, no, not, nope, never, cannot,"
        "dont, nevermind, without, maybe, perhaps, probably, guess, think, suppose, might, unsure,"
        "also, additionally, plus, make it, make that, make sure, scratch, forget, wrong, kidding,"
        "let me, can you, could you, what, why, how, which, whether, or, yeah right, should,"
        "other, another, different, second thought, second thoughts"
    )
    + r"(?![a-z])|"
    + _any(
        "但, 不, 没, 别, 未, 勿, 否, 先, 等, 再, 如果, 除, 只, 前提, 要是, 的话, 吗, 呢, 么, 嘛,"
        "可是, 好像, 可能, 也许, 大概, 应该, 算了, 稍, 暂, 另外, 还, 顺便, 一下, 之前, 之后, 以后,"
        "考虑, 想想, 看看, 多少, 哪, 错, 明天, 改成, 改为, 改到, 换成"
    )
)


def is_yes(message: str) -> bool:
    """Whether ``message`` agrees, without reservation, to what the agent just proposed."""
    if len(message) > _MAX_CHARS:
        return False
    text = " ".join(folded(message).replace("’", "'").split())
    if _RESERVATIONS.search(_HARMLESS.sub(" ", text)):
        return False
    return bool(_OPENING.match(text) or _ONLY_AGREES.fullmatch(text))


_PLAIN_NUMBER = LazyPattern(r"-?(?:0|[1-9]\d{0,30})(?:\.\d{1,20})?")
# Not the 41 of ORD41, 4.41 or 1,410.
_NUMBER_IN_TEXT = LazyPattern(
    r"(?<![a-z\d])(?<!\d\.)(?:(?<![\w-])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?+(?![a-z\d])"
)
_IDENTIFIER = LazyPattern(r"(?=\S*[\d@_/.#])\S{1,200}|[A-Z]{5,12}")
_DATE = LazyPattern(r"\d{4}-\d\d-\d\d(?:T.*)?")


def values_in(arguments: list[Any]) -> list[str]:
    """Each text and number inside them."""
    return [*dict.fromkeys(_leaves(jsonable(arguments)))]


def identifiers_in(values: list[str]) -> list[str]:
    """Those that an answer would repeat to the letter; or if there are none, the short ones."""
    exact = [each for each in values if _is_identifier(each)]
    return exact or [each for each in values if len(each) <= 40 and not _DATE.fullmatch(each)]


def is_named(value: str, answer: str) -> bool:
    """Letter case does not matter, nor how a number is written: 1200.0 is in "$1,200.00"."""
    text = folded(readable(answer))
    if _PLAIN_NUMBER.fullmatch(value):
        found = _NUMBER_IN_TEXT.findall(text)
        return any(Decimal(each.replace(",", "")) == Decimal(value) for each in found)
    return next(places(text, folded(value).removeprefix("#") or "#", "_-."), None) is not None


def _is_identifier(value: str) -> bool:
    if _DATE.fullmatch(value) or (value.replace("_", "").isalpha() and not value.isupper()):
        return False  # an answer says "May 20" and "no longer needed" in words of its own
    return _IDENTIFIER.fullmatch(value) is not None


def _leaves(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _leaves(item)
    elif not isinstance(data, bool | None) and (text := str(data).strip()):
        yield text.removesuffix(".0") if isinstance(data, float) else text
