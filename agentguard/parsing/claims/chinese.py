"""Claims in one Chinese sentence: a verb of action with a mark of completion, such as 已 or 了."""

from collections.abc import Iterator

from agentguard.parsing.claims.actions import CHINESE, LIGHT_CHINESE, NOUNS, any_of
from agentguard.parsing.claims.claim import Found, Voice
from agentguard.parsing.claims.topics import EDITS
from agentguard.values.patterns import LazyPattern


def _either(phrases: str) -> LazyPattern:
    return LazyPattern(any_of(phrases))


MARK = LazyPattern("[已了]|成功|完成|完毕")
_REACH = 60  # characters on each side of a verb; a bound keeps the work linear
_CLAUSE = LazyPattern(r"[^，,；;：:—]+")
_VERB = _either(" ".join(CHINESE) + " " + LIGHT_CHINESE)
_THING = _either(" ".join([*CHINESE, *(noun for noun in NOUNS if not noun.isascii())]))

# What may stand between 已 and its verb: 已经为您成功取消, 已将文件删除.
_ALREADY = LazyPattern(
    r"已经?(?:被|成功|全部|全额|顺利|自动|重新|正式|永久|立即|原路|同步|批量|临时|为您|为你|帮您|帮你|\s)*"
    r"(?:[为帮给替将把向按在从通根于对用].{0,40})?$"
)
_SUCCEEDED = LazyPattern(r"(?:操作|申请)?(?:已经?)?(?:成功|完成|完毕)(?![后时率的])")
_PERFECT = LazyPattern(r"[好掉完]?了|[给到至为成]?.{0,20}了[。！!\s]*$")
_SPEAKER = LazyPattern(r"我(?![们的])|[为帮替给][您你]")
_CONDITIONS = _either("如果 假如 若 一旦 假设 倘若 只要 除非 要是 如您 如你 如已 例如 比如")
_DOUBTS = _either(
    "未 没 无法 不能 不会 并非 不是 不确定 是否 能否 可能 也许 应该 将会 将在 将于 即将 会在 稍后"
    " 正在 准备 打算 需要 可以 请 确保 等待 等到 待 当您 当你 才能 建议 尝试 为什么"
)
_NO_DOUBTS = _either("申请 请求 邀请 请假 请放心 请注意 请知悉 待办 未读 未来 未支付 未付款 未完成")
_HEARSAY = _either(
    "显示 表明 提到 说 查到 查询到 看到 发现 看起来 据悉 记录 之前 此前 昨天 上周 上个月"
)
_UNDONE = LazyPattern(
    r"^[了过]?(?:的|状态|时间|日期|失败|不了|不成功)|(?:后|时|的话|之前)\s*$|^[了]?(?:成功|完成)?之?后"
    r"|[吗么呢？?]|没有?[。\s]*$|失败"
)
_YOU = LazyPattern(r"^\s*(?:[您你他她]们?|对方)(?:已|刚|于|在)")
_HERE = _either("如下 以下 下面 下方 上面 上述 以上")
_TEXTS = _either(
    "草稿 文案 措辞 摘要 总结 大纲 示例 代码 段落 译文 语气 表格 方案 回答 注释 错别字"
)
_PLACES = _either("文件 网盘 日历 频道 账户 数据库 仓库 购物车 系统")


def claims(sentence: str) -> Iterator[Found]:
    """``sentence`` has its quotations blanked out."""
    is_hearsay = False
    for clause in _CLAUSE.findall(sentence):
        previous: Voice | None = None
        for verb in _VERB.finditer(clause) if MARK.search(clause) else ():
            before = clause[max(0, verb.start() - _REACH) : verb.start()]
            after = clause[verb.end() : verb.end() + _REACH]
            voice = _voice(verb[0], before, after, previous)
            if voice is None or not is_asserted(before, after):
                continue
            if voice != "own" and (is_hearsay or _HEARSAY.search(before) or _YOU.match(before)):
                continue
            previous = voice
            action = CHINESE.get(verb[0]) or _named(after) or _named(before)
            about = before + verb[0] + after
            if action and not _is_in_answer(action, about):
                yield Found(action, voice, about, about)
        if _CONDITIONS.search(clause):
            return
        is_hearsay = is_hearsay or _HEARSAY.search(clause) is not None


def is_asserted(before: str, after: str) -> bool:
    """Whether the phrase between these two parts of a sentence is stated as a fact."""
    if _CONDITIONS.search(before):
        return False
    left = _CLAUSE.findall(before + " ")[-1]
    right = _CLAUSE.findall("\0" + after)[0][1:]
    return not _DOUBTS.search(_NO_DOUBTS.sub("", left)) and not _UNDONE.search(right)


def _voice(verb: str, before: str, after: str, previous: Voice | None) -> Voice | None:
    if previous:
        # After the first verb, 通知 and 预订 are objects, unless a conjunction comes first.
        return previous if before.endswith(("并", "并且", "且", "并已", "、")) else None
    if before.endswith("的") and not _SUCCEEDED.match(after):
        return None  # a noun: 已将您的预订取消
    is_own = _SPEAKER.search(before) is not None
    if _ALREADY.search(before):
        is_object = before.endswith(("将", "把")) or after.startswith("的")
        if is_object:
            return None
        return "own" if is_own or "已将" in before or "已把" in before else "result"
    if _SUCCEEDED.match(after) or before.endswith("成功"):
        return "own" if is_own else "result"
    if verb.endswith("了") or _PERFECT.match(after):
        if is_own:
            return "own" if not any(word in before for word in "要会来就再先想") else None
        if after.startswith("好了") or (verb.endswith("好") and after.startswith("了")):
            return "result"
    return None


def _named(text: str) -> str | None:
    found = _THING.search(text)
    return (CHINESE.get(found[0]) or NOUNS[found[0]]) if found else None


def _is_in_answer(action: str, clause: str) -> bool:
    if action not in EDITS and action != "schedule":
        return False
    return bool(_HERE.search(clause) or _TEXTS.search(clause)) and not _PLACES.search(clause)
