"""A result without what differs on every call anyway: times, durations and request ids."""

import json
from hashlib import blake2b
from typing import Any

from agentguard.values.canonical import canonical
from agentguard.values.patterns import LazyPattern, folded, search

# Every repeat has a bound, so the search is linear whatever the text.
_NUMBER = r"\d{1,19}+(?:[.,]\d{1,17}+)?+"
_IS = r"""[\\"']{0,3}+ ?[:=：] {0,3}+[\\"']{0,3}+"""
_UNIT = (
    r"(?:(?:[nuµμm]?s|m?secs?|(?:milli|micro|nano)?seconds?|mins?|minutes?|hrs?|hours?)(?![a-z])"
    r"|[毫微]?秒钟?|分钟|个?小时)"
)
_CLOCK = r"\d\d?:[0-5]\d(?::[0-5]\d(?:[.,]\d{1,9}+)?+)?+(?!:?\d)"
_FORMS = (
    rf"\d{{4}}[-/年]\d\d?[-/月]\d\d?日?[t ]?(?=\d\d?:\d\d:\d\d){_CLOCK}",
    rf"(?:(?<=\dt)|(?<![a-z\d])(?<![a-z\d]:)){_CLOCK}",  # and not app.py:12:30
    r"\d\d?[时点]\d\d?分(?:\d\d?秒)?",
    rf"(?<![a-z\d.])(?:\d{{1,4}}+(?:[hm分]|小时|分钟) ?){{0,2}}{_NUMBER} ?{_UNIT}",
    r"(?<![a-z\d.])1[5-9]\d{8}\.\d{3,9}+",  # time.time()
    r"(?<![a-z])(?:time(?:_?stamp|_?taken)?|ts|now|took|elapsed(?:_?time)?|duration|latency"
    r"|(?:up|run|response|query|execution|server|wall)[_ ]?time|retry[-_]after"
    r"|(?:checked|fetched|generated|retrieved|polled)_?at"
    rf"|时间戳|耗时|用时|延迟)(?:_?(?:ms|us|ns|s|secs?|seconds|millis))?{_IS}{_NUMBER}(?![-/:\d])",
    rf"_ms{_IS}{_NUMBER}",
    r"(?:(?<![a-z])(?:req|request|trace|span|correlation|ray)[-_ ]?id|请求 ?(?:id|编号|号)"
    rf"|追踪 ?(?:id|号)|跟踪 ?id)(?:{_IS}| ?[为是#]? ?)[a-z\d][-a-z\d_.=+/]{{0,99}}+",
    r"(?<![a-z\d])req[-_](?=[a-z]{0,40}\d)[-a-z\d]{4,64}+",
)
# The look-ahead lets the search pass over most characters at once.
_NOISE = LazyPattern(rf"(?=[\d_cdefglnpqrstuw时耗用延请追跟])(?:{'|'.join(_FORMS)})")

# A time that is counting down is how some jobs show their progress.
_LEADS_COUNTDOWN = LazyPattern(
    r"(?:(?<![a-z])eta|remaining|left|(?:ready|done|finish(?:es)?|arrives?) in"
    r"|剩余|还剩|还需|还有|预计)[^\d,.;，。；]{0,12}$"
)
_ENDS_COUNTDOWN = LazyPattern(r" ?(?:remaining|left|to go|后完成|后到)")


def as_text(value: Any) -> str | None:
    """``None`` for a value whose contents cannot be read, which is then like no other."""
    if type(value) is str:
        return value
    try:
        data = canonical(value)
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    except Exception:  # it is no data, it holds itself, or another thread is changing it
        return None
    return text


def without_noise(text: str) -> str:
    # In JSON a line begins after "\n", whose letter would seem to be part of the next word.
    text = text.replace("\\n", "\n")
    lower, kept, at = folded(text), [], 0
    while found := search(_NOISE, lower, at):
        start, end = found.span()
        counts_down = _ENDS_COUNTDOWN.match(lower, end) or _LEADS_COUNTDOWN.search(
            lower, max(start - 24, 0), start
        )
        kept.append(text[at : end if counts_down else start])
        at = end
    return "\0".join([*kept, text[at:]])


def fingerprint(text: str) -> str:
    """Short, and the same in every process."""
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()
