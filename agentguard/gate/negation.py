"""Whether an answer negates a phrase, in English or Chinese. It goes by words and clauses.

The text is in lower case, with "n't" written out.
"""

import re

from agentguard.parsing.claims import chinese, english

_REACH = 160
"""Characters on each side of the phrase. A bound keeps the work linear."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SENTENCE_END = re.compile(r"[!?。\n]|\.(?!\d)")
_CLAUSE_END = re.compile(r"[!?。\n;:()|—–…]|[.,](?!\d)| -+ |--")
_ASIDE = re.compile(r"(?<=\bnot)(?:, [^,.;\n]{1,40},| \([^()\n]{1,40}\))")
_DONE = r"(?:[a-z]{2,20}ed|sent|paid|made|taken|given)\b"
_NO_CLAUSE_END = re.compile(
    rf", (?=(?:{_DONE}, ){{0,5}}{_DONE},? n?or |n?or {_DONE})"  # "not packed, shipped or delivered"
    r"|(?:(?<=\bnot)|(?<=\bbeen)|(?<=\bnever))\n"  # a wrapped line
)
_ANSWERED_NO = re.compile(
    r"""["']? ?[:?=|] ?["']?(?:no|false|not yet|none|否|没有|还没有?|无)"""
    r"""(?=["']? ?(?:[,.!;}|。\n]|$))|不了"""
)

_NEGATOR = re.compile(
    r"(?<![a-z0-9])(?:no longer|not|never|no|none|nothing|nobody|neither|nor|without|unable|non"
    r"|(?:yet|fail(?:ed|s)?|refused?) to|(?:instead of|rather than|far from))(?![a-z0-9])"
)
_IDIOM = re.compile(
    r"not (?:only|just|merely|(?:to )?(?:worry|hesitate|forget|panic)|a problem)\b"
    r"|no (?:problems?|worries|doubt|matter|need to worry)\b|nothing (?:but|to worry)\b"
    r"|no(?:-| #?\d)|without (?:a |any |further )?(?:delay|doubt|problems?|issues?)\b"
)
_AS_SUBJECT = _words("no none nothing nobody neither nor")
_AUXILIARIES = _words("is are was were has have had will 's 've 'll 're can does did")
_BEFORE_OBJECT = _AUXILIARIES | _words("with at for of in needs needed requires required")
_SUBJECTS = _words("i we")
_CONJUNCTIONS = _words("and but however because so although though since while whereas which then")
# "No refunds after 30 days" denies refunds, and not the 30 days.
_LIMITS = _words("after before until unless than beyond except without once when due please")
# "I do not think that it has shipped" reaches into the next clause.
_BELIEFS = _words(
    "think believe confirm say tell sure certain true case seem appear look see show mean know"
    " evidence record sign indication confirmation guarantee verify"
)
_BEFORE_VERB = _words("be been yet already")
_BEFORE_NUMBER = _words("be been a an the within in for exactly even get have take cost equal")

_CHINESE_NEGATOR = re.compile(r"没有|无法|并非|不是|[不没未无非别勿沒無]")
_CHINESE_IDIOM = re.compile(
    r"(?:不[用必要]|无需|[别勿])(?:担心|担忧|着急|客气)|不得不|不好意思|对不起|差不多|不锈钢|[除南]非"
    r"|不(?:仅|但|只|光|过|错|久|少|断|同|论|管|客气|超过|[低高晚早多]于|到(?=[\d一二两三四五六七八九十]))"
    r"|没有?(?:问题|关系|错|想到)|未来|非[常洲]|无(?:论|锡|线|误|忧|偿|限|损|息|理由|条件|门槛)"
    r"|[特分类级个区识性差告派]别|别[的人处]"
)
_CHINESE_SCOPE_END = re.compile(r"但|而|却|就|才|所以|因|只|请|并且|现在|[的后时]|.[已可]|\s")
_CHINESE_SCOPE_GOES_ON = re.compile(r"[您你我]们?的|申请|[及按准暂同小]时|售后")
_CHINESE_BELIEFS = re.compile(r"确认|确定|保证|显示|认为|觉得|代表|意味|查到|看到")
_CHINESE_FUTURE = re.compile(r"预计|计划|安排|尽快|马上|明天|后天|[将会]")
_CHINESE_REACH = 12


def is_negative(phrase: str) -> bool:
    return bool(_NEGATOR.search(phrase) or _CHINESE_NEGATOR.search(_without_idioms(phrase)))


def negation_of(text: str, start: int, end: int) -> str | None:
    """The words that negate ``text[start:end]``, together with it."""
    phrase, after = text[start:end], text[end : end + _REACH]
    if said_no := _ANSWERED_NO.match(after):
        return phrase + said_no[0]
    if phrase.rpartition(" ")[2] in _AUXILIARIES and re.match(r" not\b(?! only)", after):
        return f"{phrase} not"
    before = _ASIDE.sub("", text[max(start - _REACH, 0) : start])
    before = _NO_CLAUSE_END.sub(_blank, before + phrase + after)[: len(before)]
    clause = _CLAUSE_END.split(before)[-1]
    is_number = re.match(r"[$€£¥]? ?-?\d", phrase) is not None
    at = _in_english(clause, phrase, is_number)
    at = _in_chinese(clause, phrase + after, is_number) if at is None else at
    return None if at is None else " ".join((clause[at:] + phrase).split())


def is_stated(text: str, start: int, end: int) -> bool:
    """As a fact, and not in a question, a condition or a promise."""
    before = _SENTENCE_END.split(text[max(start - _REACH, 0) : start])[-1]
    after = text[end : end + _REACH]
    if stop := _SENTENCE_END.search(after):
        after = after[: stop.end()]
    before = re.split(r"\bbut\b|但", before)[-1]
    return (
        english.is_asserted(before, after)
        and chinese.is_asserted(before, after)
        and not _CHINESE_FUTURE.search(_CLAUSE_END.split(before)[-1])
    )


def _in_english(clause: str, phrase: str, is_number: bool) -> int | None:
    for found in reversed([*_NEGATOR.finditer(clause)]):
        if _IDIOM.match(clause + phrase, found.start()):
            continue
        earlier, between = _split(clause[: found.start()]), _split(clause[found.end() :])
        if earlier[-1:] == ["why"] or earlier[-2:] == ["whether", "or"]:
            continue
        if found[0] == "without" and _NEGATOR.search(clause, 0, found.start()):
            continue  # "You cannot return it without a receipt" asks for one
        if between[-1:] == ["and"] and re.fullmatch(rf".*\b{_DONE} and {_DONE}", clause + phrase):
            between = between[:-1]  # "not packed and shipped"
        if _reaches(found[0], earlier, between, is_number):
            return found.start()
    return None


def _reaches(negator: str, earlier: list[str], between: list[str], is_number: bool) -> bool:
    if is_number:  # "I cannot find order 4711" still names the right order
        return _BEFORE_NUMBER.issuperset(between)
    if negator == "non":
        return not between
    if not (_CONJUNCTIONS | _LIMITS).isdisjoint(between):
        return False
    if not _BELIEFS.isdisjoint(between[:4]):
        return True
    if not _SUBJECTS.isdisjoint(between):
        return False
    if "if" in earlier and not _BEFORE_VERB.issuperset(between):  # "If it does not arrive call us"
        return False
    if negator == "not" and not earlier and between[:1] in (["a"], ["all"], ["one"], ["every"]):
        return True
    if negator in _AS_SUBJECT and _BEFORE_OBJECT.isdisjoint(earlier[-1:]):  # "No order has shipped"
        return negator != "no" or between[:1] not in (["it"], ["your"], ["the"], ["they"])
    if between and between[-1].isdecimal():  # a unit goes with its number: "not sent for 3 days"
        return _BEFORE_NUMBER.issuperset(between[:-1])
    # A second verb has a clause of its own: "The item that was not in stock has shipped".
    verbs = between[1:] if between[:1] == ["have"] else between
    is_short = len(between) <= (2 if negator in ("without", "no") else 8)
    return is_short and _AUXILIARIES.isdisjoint(verbs)


def _in_chinese(clause: str, rest: str, is_number: bool) -> int | None:
    masked = _without_idioms(clause + rest[:4])[: len(clause)]
    for found in reversed([*_CHINESE_NEGATOR.finditer(masked)]):
        between = clause[found.end() :].strip()
        if is_number:
            reaches = re.fullmatch(r"[是为有在会能要需$¥]*", between) is not None
        elif len(between) > _CHINESE_REACH:
            reaches = False
        else:
            scope = _CHINESE_SCOPE_GOES_ON.sub("为", between) + "已" * rest.startswith("已")
            reaches = bool(_CHINESE_BELIEFS.search(between) or not _CHINESE_SCOPE_END.search(scope))
        if reaches:
            return found.start()
    return None


def _without_idioms(text: str) -> str:
    return _CHINESE_IDIOM.sub(_blank, text)


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _split(text: str) -> list[str]:
    return re.findall(r"'(?:s|ve|ll|re)\b|[^\W_]+", text)
