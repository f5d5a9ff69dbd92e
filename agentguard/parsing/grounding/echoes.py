"""Results that only repeat a value in saying no, and so do not show that it is real."""

from collections.abc import Mapping

from agentguard.parsing.grounding.candidates import leaves_of
from agentguard.parsing.grounding.finding import places, readable
from agentguard.values.patterns import LazyPattern, folded

_START = 300
_MAX_VALUES = 50
_FAILURE = LazyPattern(
    r"[\s\[<*❌]{0,8}(?:(?:[\w.]{0,60}(?:Error|Exception)|(?i:(?:tool[ _](?:use_)?)?error|fatal"
    r"|failed|failure))(?: ?\(?\d{3}\)?)?(?:\s?[:：\]>!(]| - |\s*\Z)"
    r"|(?i:error (?:executing|calling|while|in|from|occurred)|an error (?:has )?occurred|failed to"
    r"|unable to|could not|permission denied|access denied|HTTP [45]\d\d)\b"
    r"|Traceback \(most|(?:错误|异常|出错了?|[一-鿿]{0,6}失败)(?:\s?[:：，,。！\]]|\s*\Z)"
    r"|发生错误|无法)"
)
_FAILED_FIELD = LazyPattern(
    r"""(?i)["'](?:(?:errors?|错误)["']\s?:\s?(?!\s|null|none|false|0\b|""|''|\[\s*\]|\{\s*\})"""
    r"""|(?:success|ok)["']\s?:\s?false|is_?error["']\s?:\s?true"""
    r"""|status["']\s?:\s?["'](?:error|fail(?:ed|ure)?|失败)["'])"""
)
_NOT_FOUND = LazyPattern(
    r"not (?:be |been )?(?:found|located)|no such|(?:not|n['’]t) (?:seem to |appear to )?exist"
    r"|(?:not|n['’]t|unable to|failed to) (?:able to |seem to )?(?:find|locate)|not_?found"
    r"|\bnothing (?:was )?(?:found|match)"
    r"|\b(?:no|0|zero) (?:\w+ ){0,3}(?:results?|match\w*|records?|found|hits)\b"
    r"|\b(?:found|there is|there['’]s|there are) no\b|\bno \w+ with\b|\b(?:unknown|invalid) \w+"
    r"|(?:not|n['’]t) (?:a )?(?:valid|match)|\bis invalid"
    r"""|(?:found|exists)["']: ?false|(?:results?|matches|hits|items|data)["']: ?(?:\[\]|null)"""
    r"|未能?(?:找|查|查询|搜索|检索|匹配)到|没有?(?:找|查|查询|搜索|检索|匹配)到|[找查搜]不到|查询不到|不存在|查无"
    r"|无法(?:找|查询?)到|(?:无|没有)(?:此|该|相关|匹配|结果|记录)|无效"
)
# Each English form above has one of these, and looking for them is ten times as fast.
_NOT_FOUND_CUES = (
    *("not", "n't", "no ", " no", "unable", "failed", "0 ", "zero", "unknown", "invalid"),
    *("false", "[]", "null"),
)
_ID_IN_TEXT = LazyPattern(r"[a-z0-9][a-z0-9_.@+-]*[a-z0-9]")


def is_failure_text(text: str) -> bool:
    """Whether a result begins by saying that it is an error."""
    start = text[:_START].lstrip()
    if not start.startswith("{"):
        return _FAILURE.match(start) is not None
    found = _FAILED_FIELD.search(start)
    if found is None:
        return False
    # A field of something inside the result, such as one job in a list, is data.
    before = start[1 : found.start()]
    return before.count("{") == before.count("}")


def says_not_found(text: str) -> bool:
    """Whether the start of a result, or a sentence, says that something is not there."""
    start = text[:_START]
    start = (readable(start) if "\\u" in start else start).lower()
    if start.isascii() and not any(cue in start for cue in _NOT_FOUND_CUES):
        return False
    return _NOT_FOUND.search(start) is not None


def without_echoes(result: str, arguments: Mapping[str, object], failed: bool) -> str:
    """``result``, less the call's own values if the call failed or found nothing."""
    if not arguments or not (failed or says_not_found(result)):
        return result
    values: dict[str, None] = {}
    for _, _, value in leaves_of(arguments):
        value = folded(value[:2000]).strip()
        values[value] = None
        # The tool may repeat only the id out of a query, or a link without its scheme.
        values[value.partition("://")[2]] = None
        values.update((word, None) for word in _ID_IN_TEXT.findall(value) if _is_id_like(word))
    text = readable(result)
    lower = folded(text)
    spans = sorted(
        (at, at + len(value))
        for value in [value for value in values if len(value) > 1][:_MAX_VALUES]
        for at in places(lower, value, "_-")
    )
    kept, done = [], 0
    for start, end in spans:
        kept.append(text[done:start])
        done = max(done, end)
    return " ".join([*kept, text[done:]]) if spans else result


def _is_id_like(word: str) -> bool:
    return len(word) > 3 and ("@" in word or any(map(str.isdigit, word)))
