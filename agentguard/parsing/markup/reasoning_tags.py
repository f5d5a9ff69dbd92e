"""What models put around their reasoning."""

import re

TOKENS = {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think", "思考")
PAIRS = {f"<{name}>": f"</{name}>" for name in _NAMES} | TOKENS
"""Those that may be taken out of an answer. ``<analysis>`` may be what the user asked for."""

# To find JSON, it is enough that a tag may hold a draft, so these are wider.
WORDS = r"(?:think|thought|reasoning|reflection)\w{0,12}"
WORDS += r"|scratchpad|analysis|inner_monologue|思考\w{0,2}"
OPENS = rf"<(?:\w{{1,10}}:)?(?:{WORDS})(?:\s[^<>]{{0,100}})?>|<\|channel\|>analysis|"
OPENS += "|".join(map(re.escape, TOKENS))
CLOSES = rf"</(?:\w{{1,10}}:)?(?:{WORDS})>|<\|channel\|>final<\|message\|>|"
CLOSES += "|".join(map(re.escape, TOKENS.values()))
