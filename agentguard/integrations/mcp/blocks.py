"""A result's blocks as the one text that checks see, and that text put back into the blocks."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from mcp import types
from pydantic import ValidationError

_MOST_LINES = 500  # comparing more would hold the event loop

Owners = tuple[int, ...]
"""The blocks that a line may have come from. There are none for a line that the guard added."""


def text_of(block: Any) -> str:
    if _is_media(block):  # so that the loop guard can tell one screenshot from the next
        return f"[{block.type} {zlib.crc32(block.model_dump_json().encode()):08x}]"
    if block.type == "resource_link":
        return str(block.model_dump_json(by_alias=True, exclude_none=True))
    return str(getattr(block, "resource", block).text)


def shared_out(text: str, blocks: Sequence[Any]) -> list[tuple[Owners, str]]:
    """Each stretch of ``text``, which stands for all of ``blocks``, with where it came from."""
    lines = _owned_lines([text_of(block) for block in blocks], text.split("\n"))
    return [
        (owners, "\n".join(line for _, line in stretch))
        for owners, stretch in groupby(lines, lambda pair: pair[0])
    ]


def rebuilt(shares: Sequence[tuple[Owners, str]], blocks: Sequence[Any]) -> list[Any]:
    """The blocks with their new text. Images and their like stay, whatever became of the text."""
    media = [index for index, block in enumerate(blocks) if _is_media(block)]
    made: list[Any] = []
    for owners, text in shares:
        while media and owners and media[0] <= owners[0]:
            made.append(blocks[media.pop(0)])
        made += _holding(text, [blocks[index] for index in owners])
    return made + [blocks[index] for index in media]


def with_note(blocks: list[Any], note: str) -> list[Any]:
    """The guard's words are for the model, so they never join a block that is not."""
    if not note:
        return blocks
    if len(blocks) == 1 and blocks[0].type == "text" and "assistant" in _audience(blocks[0]):
        return [blocks[0].model_copy(update={"text": f"{blocks[0].text}\n\n{note}"})]
    return [*blocks, types.TextContent(text=note)]


def _owned_lines(texts: list[str], new: list[str]) -> Iterator[tuple[Owners, str]]:
    old = [line for text in texts for line in text.split("\n")]
    owner = [index for index, text in enumerate(texts) for _ in range(text.count("\n") + 1)]
    spans: list[Any] = [(0, len(old), 0, len(new))]
    if len(texts) > 1 and len(old) != len(new) and max(len(old), len(new)) <= _MOST_LINES:
        spans = [code[1:] for code in SequenceMatcher(None, old, new).get_opcodes()]
    for start, end, new_start, new_end in spans:
        lines, owners = new[new_start:new_end], tuple(dict.fromkeys(owner[start:end]))
        if len(lines) == end - start:
            yield from (((index,), line) for index, line in zip(owner[start:], lines, strict=False))
        elif len(texts) == 1:
            yield from (((0,), line) for line in lines)
        else:
            yield from _traced(lines, owners, texts)


def _traced(lines: list[str], owners: Owners, texts: list[str]) -> Iterator[tuple[Owners, str]]:
    """For lines that no longer match the old ones one for one, as when a result is cut short."""
    homes: dict[str, Owners] = {}
    for index in owners:
        for line in set(texts[index].split("\n")):
            homes[line] = (index,) if line not in homes else owners
    found = owners
    for line in lines:
        if line.strip():  # a blank line stays with the one before it
            found = homes.get(line) or owners
            if len(found) > 1 and len(lines) <= _MOST_LINES:
                found = tuple(index for index in owners if line in texts[index]) or owners
        yield found, line


def _holding(text: str, sources: list[Any]) -> list[Any]:
    if len(sources) != 1:
        return [types.TextContent(text=text, annotations=_narrowest(sources))]
    (block,) = sources
    if _is_media(block):
        if text.startswith(f"[{block.type} ") and text.endswith("]"):
            return []
    elif text == text_of(block):
        return [block]
    elif block.type == "text":
        return [block.model_copy(update={"text": text})]
    elif block.type == "resource":
        resource = block.resource.model_copy(update={"text": text})
        return [block.model_copy(update={"resource": resource})]
    else:
        with suppress(ValidationError):  # a check may have left no link of it
            return [types.ResourceLink.model_validate_json(text)]
    return [types.TextContent(text=text, annotations=block.annotations)]


def _narrowest(sources: list[Any]) -> types.Annotations | None:
    """Text of several blocks goes to the model only if all of them did."""
    shared = {"user", "assistant"}.intersection(*map(_audience, sources))
    if len(shared) == 2:
        return None
    return types.Annotations(audience=["assistant" if "assistant" in shared else "user"])


def _audience(block: Any) -> Sequence[str]:
    return (block.annotations and block.annotations.audience) or ("user", "assistant")


def _is_media(block: Any) -> bool:
    return block.type in ("image", "audio") or hasattr(getattr(block, "resource", None), "blob")
