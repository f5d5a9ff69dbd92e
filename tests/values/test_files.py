"""Users' files: what is read, and how the rest is refused."""

import gzip
from pathlib import Path

import pytest
from helpers import misuse
from wording import wording

from agentguard.values import files


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(content):
    Path("f").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(files.read_json_values(Path("f")))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_json_lines_are_read_however_they_were_saved(pack, encoding):
    content = pack('\ufeff"茶"\r\n\r\n1 2\n\ufeff[]'.encode(encoding))
    assert values(content) == [(1, "茶"), (3, 1), (3, 2), (4, [])]


def test_documents_of_many_lines_come_with_the_line_they_start_on():
    assert values("\n[\n1\n]\n\n[\n2]\n3\n") == [(2, [1]), (6, [2]), (8, 3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\n[\n2]", wording("line 2")),
        ("\n[\n1,\n\n\n", wording("line 3")),
        ("  [\n1\n x]\n\n", wording("line 3, column 2")),
        ("\n[\n]\n[\nx", wording("line 5, column 1")),
        ('1\n"abc', wording("line 2, column 1")),
        ("[" * 100_000, wording("nested")),
        (b'"\xe9"', wording("UTF-8")),
        (
            gzip.compress(b"1")[:-9],
            "f: Compressed file ended before the end-of-stream marker was reached",
        ),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_says_where_and_why(content, message):
    assert misuse(values, content) == message


def test_a_number_too_long_to_read_is_placed_too():
    assert misuse(values, "1\n" + "9" * 5000).startswith("f, line 2: Exceeds the limit")


def test_a_record_may_be_only_so_long(monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD_CHARS", 6)
    assert values("12345\n123456") == [(1, 12345), (2, 123456)]
    for content in ("1234567", "[\n1,\n2]"):
        assert misuse(values, content) == wording("line 1", 6)


def test_text_is_read_up_to_a_limit():
    assert misuse(files.read_text, Path("f"), 9) == "f: No such file or directory"
    Path("f").write_text("\ufeffabc", "utf-8")
    assert files.read_text(Path("f"), 3) == "abc"
    assert misuse(files.read_text, Path("f"), 2) == wording("f", 2)
