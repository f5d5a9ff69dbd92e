"""A count of tokens with no tokenizer. docs/reference/benchmarks.md says how close it comes."""

from typing import Any

from agentguard.values.patterns import LazyPattern
from agentguard.values.rendering import texts_in

# A character's class, as one letter: a word's letter, a digit, a line break, a space or a mark.
_CLASSES = bytes(
    ord(
        "w"
        if c.isalpha()
        else "0"
        if c.isdigit()
        else "n"
        if c == "\n"
        else " "
        if c in " \t\r"
        else "."
    )
    if ord(c) < 128
    else ord("_")
    for c in map(chr, range(256))
)
_HAN = LazyPattern("[\u4e00-\u9fff]+")


def estimate_tokens(value: Any) -> int:
    return sum(map(estimate_text, texts_in(value)))


def estimate_text(text: str) -> int:
    classes = b" " + text.encode("utf-8", "replace").translate(_CLASSES)
    words = sum(classes.count(before + b"w") for before in (b" ", b".", b"n", b"0", b"_"))
    tokens = (
        0.72 * words
        + 0.075 * classes.count(b"w")
        + 0.55 * classes.count(b".")
        + 0.7 * classes.count(b"n")
        + 1.2 * classes.count(b"0")
    )
    if not text.isascii():
        han = sum(map(len, _HAN.findall(text)))
        tokens += 0.62 * han + 0.3 * (classes.count(b"_") - 3 * han)
    return int(tokens + 0.999)
