"""The sentences that an answer says in its own voice: no code, quotations or drafts."""

import json
import re
from collections.abc import Iterator

from agentguard.values.patterns import LazyPattern, folded

# Each form stops at the next opening mark, so text full of unclosed marks stays linear.
_QUOTED = LazyPattern(
    r"""```(?s:.*?)(?:```|\Z)|~~~(?s:.*?)(?:~~~|\Z)|`[^`\n]*`|"[^"\n]*"|“[^“”]*”|「[^「」]*」"""
    r"|『[^『』]*』|'(?<!\w')(?:[^'\n]|(?<=\w)'(?=\w)){1,300}+'(?!\w)|‘[^‘'\n]*'|\n[ \t]*>.*"
)
_DRAFT = LazyPattern(
    r"(?:draft|template|example|translation|rewrite|could (?:say|write|send)"
    r"|草稿|模板|示例|译文|翻译)"
    r"[^\n.。:：]{0,60}[:：]"
)
_DRAFT_WAS_USED = LazyPattern(r"\b(?:sent|saved|posted)\b|已")
_END = LazyPattern(r"[.!?\n。！？](?<!\b[md][rs]\.)(?<!\bmrs\.)(?:(?<![.!?])|[*_]{0,2}(?=\s))")


def unwrapped(answer: str) -> str:
    """The text of an answer that is a JSON object, such as ``{"reply": "It is sent."}``."""
    if not answer.lstrip().startswith("{"):
        return answer
    try:
        fields = json.loads(answer, strict=False)
    except (ValueError, RecursionError):
        return answer
    return "\n".join(value for value in fields.values() if isinstance(value, str))


def lowered(answer: str) -> str:
    """Lower case of the same length, with one kind of apostrophe."""
    return answer.lower() if answer.isascii() else folded(answer).replace("’", "'")


def sentences(lower: str) -> Iterator[tuple[int, str]]:
    """Where each sentence starts, and its text with what it quotes blanked out."""
    text = _QUOTED.sub(_blank, "\n" + lower)[1:]
    if (":" in text or "：" in text) and (draft := _DRAFT.search(text)):
        line = text[text.rfind("\n", 0, draft.start()) + 1 : draft.end()]
        if not _DRAFT_WAS_USED.search(line):
            text = text[: draft.end()]
    start = 0
    for end in _END.finditer(text):
        yield start, text[start : end.end()]
        start = end.end()
    yield start, text[start:]


def _blank(quoted: re.Match[str]) -> str:
    text = quoted[0]
    ends_sentence = "\n" in text or text[-2] in ".!?。！？"
    return " " * (len(text) - 1) + ("\n" if ends_sentence else " ")
