"""The page that someone opens with a rule's name from a log line."""

import re

from samples import DOCS


def test_each_rule_says_what_happened_and_what_to_do_and_links_to_more():
    page = (DOCS / "reference/rules.md").read_text("utf-8")
    rows = re.findall(r"^\| `[a-z]+\.[a-z_]+`.*", page, re.MULTILINE)
    whole = re.compile(r"\| `\S+` \| [^|]+ \| [^|]+ \|")
    assert rows
    assert [row for row in rows if not (whole.fullmatch(row) and "](" in row)] == []
