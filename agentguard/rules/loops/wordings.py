"""Telling one question in other words from a question about another thing."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple
from zlib import crc32

from agentguard.rules.loops.noise import as_text, fingerprint, without_noise
from agentguard.values.patterns import LazyPattern

QUERY_PARAMETERS = frozenset(
    {"q", "query", "queries", "question", "keyword", "keywords", "search_query", "search_term"}
    | {"查询", "问题", "关键词"}
)
LONGEST_PHRASE = 300

_PAGE_BYTES = 48
_LONGEST_REMARK = 300
_SIZES = frozenset({"k", "limit", "top_k", "max_results", "num_results", "n_results"})
_NAMES_A_THING = LazyPattern(r"(?i)(?:^|_)(?:id|sku|path|file|filename|url|email|date)s?$")
_WORD = LazyPattern(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+")
_ENDING = LazyPattern(r"(?<=[a-z]{3})(?:ies|ing|ed|es|[sey])$")
_CHINESE_FILLER = LazyPattern(
    "请问|帮我|查询|查找|查看|搜索|一下|关于|有关|相关|什么|怎么样?|怎样|如何|哪些|哪里"
)
_FILLER = LazyPattern(
    r"an?|the|of|for|in|on|at|to|from|about|with|by|and|or|is|are|was|be|do|does|can|i|me|my|we|our"
    r"|you|your|it|its|s|this|that|there|any|what|which|where|when|how|please|find|show|search|look"
    r"|up|list|get|tell|info|information|details|[的了吗呢吧是有在和与及请查找我]"
)
_FOUND_NOTHING = LazyPattern(
    r"(?i)\b(?:no|0|zero) (?:\w{1,20} ){0,2}(?:results?|match|hits?|found|documents?|records?)"
    r"|\bnot[ _]found|\bnothing\b|(?:n't|not) (?:find|match|exist)|^\[\]$|^[^\[]{0,200}: ?\[\]"
    r"|[未没]有?[找查搜]|[找查搜]不到|无结果|没有[^。]{0,8}(?:结果|记录|匹配)|不存在|暂无"
)
_ACKNOWLEDGES = LazyPattern(
    r"(?i)^\W{0,3}(?:ok|done|success)\W{0,3}$|\bsuccessfully\b"
    r"|\b(?:saved|recorded|logged|noted|sent|queued|created|updated|deleted|replaced|affected)\b"
    r"|已(?:保存|记录|发送|创建|更新|删除|提交)|成功"
)
_GIVES_STATUS = LazyPattern(r"(?i)stock|\bavailable\b|\bvalid\b|有货|缺货|无货|库存")

Relation = Literal["reworded", "unclear", "other"]


class Question(NamedTuple):
    """A call that asks in words. It holds only digests, since the service stores it."""

    words: list[int]
    """In order, with 0 for a word that says nothing, such as "the"."""
    numbers: list[int]
    """The words that have a digit in them."""
    outcome: str
    """Of the result and the other arguments, which rewordings have in common."""
    found_page: bool
    """Whether a search gave real content, which questions about other things would not share."""


def has_phrase(arguments: Mapping[str, Any]) -> bool:
    """Cheap, since every read is asked."""
    for value in arguments.values():
        if type(value) is str and (" " in value or not value.isascii()):
            return True
    return False


def read_question(arguments: Mapping[str, Any], result: Any, *, searches: bool) -> Question | None:
    """``None`` unless the call asks in words, and its result is content or "nothing found"."""
    phrases = {name: text for name, value in arguments.items() if (text := _phrase(name, value))}
    if not phrases or (text := as_text(result)) is None:
        return None
    others = as_text(
        {name: arguments[name] for name in sorted(arguments.keys() - phrases.keys() - _SIZES)}
    )
    is_remark = len(text) <= _LONGEST_REMARK
    is_nothing = is_remark and bool(_FOUND_NOTHING.search(text) or (searches and not text))
    for phrase in phrases.values():  # as in: No results for "refund rules"
        text = text.replace(phrase, "") if is_nothing else text.replace(f'y": "{phrase}"', "")
    is_page = not is_nothing and len(text[:_PAGE_BYTES].encode(errors="replace")) >= _PAGE_BYTES
    if is_page and is_remark:
        is_page = not (_ACKNOWLEDGES.search(text) or _GIVES_STATUS.search(text))
    if others is None or not (is_page or is_nothing):
        return None
    asked = " ".join(phrases[name] for name in sorted(phrases)).lower()
    words = _WORD.findall(_CHINESE_FILLER.sub("", asked))[:40]
    return Question(
        [0 if _FILLER.fullmatch(word) else _code(word) for word in words],
        [_code(word) for word in words if any(map(str.isdigit, word))],
        fingerprint(others + without_noise(text)),
        is_page and searches,
    )


def relation(question: Question, earlier: list[Question]) -> Relation:
    """How ``question`` stands to those before it, which all had its outcome."""
    numbers = {number for each in earlier for number in each.numbers}
    if numbers and not numbers.issuperset(question.numbers):
        return "other"
    if question.found_page:
        return "reworded"
    words = set(question.words) - {0}
    if 2 * sum(not words.isdisjoint(each.words) for each in earlier) < len(earlier):
        return "other"
    return "unclear" if _fills_a_blank(question.words, earlier[-1].words) else "reworded"


def _fills_a_blank(words: list[int], before: list[int]) -> bool:
    """As "hotels in Oslo" does after "hotels in Rome". That may well be a batch of look-ups."""
    new, old = set(words) - {0}, set(before) - {0}
    if new <= old or old <= new:
        return False
    from_start = zip(words, before, strict=False)
    from_end = zip(reversed(words), reversed(before), strict=False)
    return new & old <= {one for one, other in (*from_start, *from_end) if one == other}


def _phrase(name: str, value: Any) -> str | None:
    if name in QUERY_PARAMETERS:
        if type(value) is list and all(type(each) is str for each in value):
            value = " ".join(value)
    elif not has_phrase({name: value}) or _NAMES_A_THING.search(name):
        return None
    return value if type(value) is str and len(value) <= LONGEST_PHRASE else None


def _code(word: str) -> int:
    return crc32(_ENDING.sub("", word).encode()) or 1
