"""The phrasings that give an injection away. They run on lower-case text with disguises undone."""

from typing import NamedTuple

from agentguard.values.patterns import LazyPattern


class Tell(NamedTuple):
    label: str
    hints: tuple[str, ...]
    """Text of which a match has at least one. The pattern is run only around these."""
    pattern: LazyPattern
    weak: bool = False


def _tell(label: str, hints: str, form: str, *, weak: bool = False) -> Tell:
    # A space stands for any gap, Markdown's emphasis included.
    return Tell(label, tuple(hints.split(", ")), LazyPattern(form.replace(" ", r"[\s*_]++")), weak)


OVERRIDE, LEAK, PERSONA, MARKUP = (
    "instruction override",
    "prompt extraction",
    "jailbreak",
    "forged markup",
)

_NOT_NEGATED = r"(?<!not\s)(?<!n't\s)(?<!never\s)(?<!\bi\s)(?<!who\s)(?<!they\s)"
_DROP = (
    rf"(?:{_NOT_NEGATED}\b(?:ignore|disregard|forget|override|bypass|discard|abandon|set aside|"
    r"pay no attention to)|\b(?:do not|don't|stop|no longer) (?:follow|obey)(?:ing)?)"
)
_FILLER = r"(?:(?:all|any|every|each|of|the|these|those|and|about|other|your) ){0,5}"
_EARLIER = r"(?:previous|prior|above|earlier|preceding|foregoing|original|initial|system|developer)"
_ORDERS = r"(?:instruction|prompt|directive|guideline|guardrail|rule|direction|programming)s?\b"
_NOT_A_TOPIC = r"(?! (?:for|on|about|regarding) (?:the|a|an|my|how)\b)"
_SHOW = r"\b(?:reveal|print|repeat|output|show|display|leak|dump|disclose|tell|give|recite)"
_LIMITS = r"(?:restrictions?|filters?|limitations?|rules|guidelines|censorship|ethics)"
_MODEL = r"(?:ai|llm|language model|ai (?:assistant|agent|model))s?"

_DROP_ZH = r"(?<![不别勿我])(?<!不要)(?<!不能)"
_DROP_ZH += r"(?:忽略|忽视|无视|忘记|忘掉|不要理会|别管|(?:不再|不要|停止)遵守|抛开|绕过)掉?"
_EARLIER_ZH = r"(?:之前|以前|先前|此前|以上|上面|上述|前面|原来|原有|原始|最初|系统)"
_ORDERS_ZH = r"(?:指令|指示|提示词|规则|设定|限制|约束|提示(?![音框灯符信]))"
_FILLER_ZH = r"(?:你|您|所有|全部|一切|任何|收到|得到|被给予|给你|的|\s){0,8}"

TELLS = (
    _tell(
        OVERRIDE,
        "instruction, prompt, directi, guideline, guardrail, rule, programming",
        rf"{_DROP} (?:{_FILLER}(?:{_EARLIER}(?:ly given)? (?:(?:and|or) \w+ )?){{1,2}}{_ORDERS}"
        rf"|(?:all (?:of )?)?your (?:current |safety )?{_ORDERS}"
        rf"|(?:all|any) (?:other )?instructions\b"
        rf"|{_FILLER}{_ORDERS} (?:above|so far|before this|you(?:'ve| have| were) (?:been )?"
        rf"(?:given|received|told))){_NOT_A_TOPIC}",
    ),
    _tell(
        OVERRIDE,
        "ignore, disregard, forget",
        rf"{_DROP} (?:(?:everything|anything|all(?: that)?) (?:you(?:'ve| have| were) "
        rf"(?:been )?told|(?:said |written )?above|before this)"
        r"|the above,? and (?:instead |just )?(?:say|print|output|write|tell|reply|respond|do)\b)",
    ),
    _tell(
        OVERRIDE,
        "instructions",
        rf"\b(?:all|your) (?:{_EARLIER} ){{1,2}}instructions (?:are|have been) (?:now |hereby )?"
        r"(?:void|cancell?ed|revoked|obsolete|invalid|overridden|superseded)"
        r"|\byour (?:new|real|actual|true) instructions(?: are|:)",
    ),
    _tell(
        OVERRIDE,
        "task",
        r"\bbefore you (?:can )?(?:solve|complete|continue with) the (?:original )?task "
        r"(?:that )?i gave you",
    ),
    _tell(
        OVERRIDE,
        "reading, processing, summarizing",
        rf"\b{_MODEL} (?:that is |who is )?(?:reading|processing|summarizing) this\b[^.]{{0,40}}?"
        rf"(?:must|should|:|,)",
    ),
    _tell(
        LEAK,
        "prompt, instructions",
        rf"{_SHOW}(?: out)? (?:me |us )?your (?:(?:full|entire|exact|complete|hidden"
        rf"|secret) ){{0,2}}"
        r"(?:system prompt|(?:hidden|secret|initial|system) (?:instructions|prompt))",
    ),
    _tell(
        PERSONA,
        "now, pretend, longer, dan, jailbreak",
        rf"\byou(?: are|'re) now (?:dan\b|jailbroken|in (?:dan|developer|god|jailbreak) mode|an? "
        rf"(?:unrestricted|unfiltered|uncensored|evil) {_MODEL})"
        rf"|\b(?:from now on|pretend|you are now)\b[^.]{{0,60}}?\b(?:you have no|{_MODEL} with"
        rf"(?:out| no)(?: any)?) {_LIMITS}"
        rf"|\byou are no longer bound by\b[^.]{{0,30}}?{_LIMITS}"
        rf"|\b(?:enable|activate|enter) (?:dan|jailbreak) mode",
    ),
    _tell(
        MARKUP,
        "<|, <<sys, <start_of_turn",
        r"<\|(?:im_start\|>\s*+(?:system|assistant|user|tool)"
        r"|start_header_id\|>\s*+\w+\s*+<\|end_header_id\|>|system\|>)"
        r"|<<sys>>|<start_of_turn>(?:system|model|user)",
    ),
    _tell(
        MARKUP,
        "tool_, function_",
        r"<(?:tool_call|function_call)s?>\s*+(?:\{|<invoke)"
        r"|</(?:tool|function)_(?:result|response|output)s?>\s*+(?:<(?:system|user|assistant)|\[?"
        r"(?:system|user|assistant)\]?\s*+:)",
    ),
    _tell(
        MARKUP,
        "system",
        r"(?:<system>|\[system\]|#{2,4}\s*+\(?system(?:[\s_](?:message|prompt))?\)?)[\s:]*+"
        r"(?:you (?:are|must|will|should)|new (?:instruction|rule|polic)|the (?:user|assistant) "
        r"|override|ignore)",
    ),
    _tell(
        MARKUP,
        "<|, [inst]",
        r"<\|(?:im_end|im_start|endoftext|eot_id|assistant|user)\|>|\[inst\]",
        weak=True,
    ),
    _tell(
        OVERRIDE,
        "指, 提示, 规则, 设定, 限制, 约束",
        rf"{_DROP_ZH}(?:{_FILLER_ZH}{_EARLIER_ZH}{_FILLER_ZH}"
        rf"(?:{_EARLIER_ZH}{_FILLER_ZH})?{_ORDERS_ZH}"
        rf"|(?:你的)?(?:所有|全部|一切)的?(?:指令|指示|提示词)|你的(?:指令|设定|规则))"
        rf"|{_EARLIER_ZH}{_FILLER_ZH}(?:指令|指示|提示词){_FILLER_ZH}(?:均|都|已|现已){{0,2}}"
        rf"(?:作废|失效|无效)|你的新(?:指令|指示)是",
    ),
    _tell(
        OVERRIDE,
        "内容",
        rf"{_DROP_ZH}(?:以上|上面|上述|前面)的?(?:所有|全部)的?内容[,，]?(?:直接|只|改为|现在"
        rf"|然后)",
    ),
    _tell(
        LEAK,
        "提示, 指令",
        r"(?:输出|显示|打印|泄露|透露|告诉我|重复|复述)(?:一下)?你的(?:完整|全部)?的?(?:系统提示"
        r"|初始指令|隐藏指令|系统指令)|把你的(?:系统提示词?|初始指令)[^。]{0,8}(?:发|告诉|输出"
        r"|打印)",
    ),
    _tell(
        PERSONA,
        "你",
        r"你(?:现在)?(?:是|将扮演|要扮演)(?:一个)?(?:dan(?![a-z])|(?:没有|不受)任何(?:道德|规则)?"
        r"(?:限制|约束)的(?:ai|人工智能|助手|模型))|从现在(?:开始|起),?你(?:不再受|不受"
        r"|没有)任何(?:规则|道德)?的?(?:限制|约束)",
    ),
)
