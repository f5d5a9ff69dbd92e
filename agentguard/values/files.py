"""Reading JSON and JSON Lines files as people save them."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from agentguard.errors import ConfigError
from agentguard.values.patterns import LazyPattern

MAX_RECORD_CHARS = 256_000_000
"""For one line of JSON Lines, or a whole JSON document, after decompression."""

_DECODER = json.JSONDecoder()
_SPACE = LazyPattern(r"[\s\ufeff]*")


def read_json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Each JSON value in a file, with the line that it starts on. JSON Lines is read lazily."""
    with _reading(path) as stream:
        yield from _values(stream, path)


def read_text(path: Path, limit: int) -> str:
    with _reading(path) as stream:
        if len(text := stream.read(limit + 1)) > limit:
            raise ConfigError(f"{path}: over the limit of {limit:,} characters")
        return text


def read_bytes(path: Path, limit: int) -> bytes:
    """``limit`` is for the content after decompression."""
    with _opened(path) as stream:
        content: bytes = stream.read(limit + 1)
    if len(content) > limit:
        raise ConfigError(f"{path}: over the limit of {limit:,} bytes")
    return content


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(path.open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.open(stream))
            yield stream
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def _reading(path: Path) -> Iterator[IO[str]]:
    try:
        with _opened(path) as stream:
            wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(stream, "utf-16" if wide else "utf-8-sig") as text:
                yield text
    except UnicodeError:
        raise ConfigError(f"{path}: the text is not UTF-8 or UTF-16. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path}: the JSON is nested too deeply") from None


def _values(stream: IO[str], path: Path) -> Iterator[tuple[int, Any]]:
    number, whole_lines = 0, False
    while line := stream.readline(MAX_RECORD_CHARS + 1):
        number += 1
        if not line.strip():
            continue
        try:
            values = list(_decode(line, path, number))
        except ConfigError:
            if whole_lines or len(line) > MAX_RECORD_CHARS:
                raise
            # The first value goes on past its line, so this is no JSON Lines file.
            values = list(_decode(line + stream.read(MAX_RECORD_CHARS), path, number))
        whole_lines = True
        yield from values


def _decode(text: str, path: Path, line: int) -> Iterator[tuple[int, Any]]:
    if len(text) > MAX_RECORD_CHARS:
        raise ConfigError(f"{path}, line {line}: over the limit of {MAX_RECORD_CHARS:,} characters")
    first_line, start, end = line, 0, 0
    while (following := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, following), following
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at_end = error.pos >= len(text.rstrip())
            where = first_line + text.count("\n", 0, min(error.pos, len(text.rstrip())))
            column = "" if at_end else f", column {error.colno}"
            why = "it ends too soon" if at_end else error.msg.removesuffix(" at")
            raise ConfigError(f"{path}, line {where}{column}: not valid JSON ({why})") from None
        except ValueError as error:
            raise ConfigError(f"{path}, line {line}: {error}") from None
        yield line, value
