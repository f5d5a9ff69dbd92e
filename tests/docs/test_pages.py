"""What holds for every page of the manual. An adapter's samples run with its own tests."""

import re

import pytest
import typer.main
from samples import DOCS, ROOT, blocks, commands, run_samples

from agentguard.cli.app import app
from agentguard.layers.rule_ids import known_rules

TOP = [ROOT / name for name in ("README.md", "README.zh-CN.md", "CHANGELOG.md")]
PAGES = [page for page in (*TOP, *sorted(DOCS.rglob("*.md"))) if page.exists()]
WITH_SAMPLES = [
    page
    for page in PAGES
    if page.parent.name != "frameworks"
    and any(each.language in ("python", "console") for each in blocks(page))
]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.heavy
@pytest.mark.parametrize("page", WITH_SAMPLES, ids=name_of)
def test_a_pages_samples_run_and_print_what_it_shows(page, tmp_path):
    run_samples(page, tmp_path)


@pytest.mark.parametrize(
    "wrong", ["```python\nprint(1)\n```\n\n```text\n2\n```", "```console\n$ false\n```"]
)
def test_a_sample_that_does_otherwise_is_noticed(wrong, tmp_path):
    (page := tmp_path / "page.md").write_text(wrong)
    with pytest.raises(AssertionError):
        run_samples(page, tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=name_of)
def test_each_command_has_options_that_exist(page):
    for program, *words in commands(page):
        command = typer.main.get_command(app)
        while program == "agentguard" and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        if program == "agentguard":
            words = words[: min((words.index(e) for e in "|>" if e in words), default=len(words))]
            located = ["--store", "url"] * any(e.name == "store" for e in command.params)
            command.make_context(program, [*located, *words])


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_contents_and_the_sites_menu_list_every_page():
    pages = {page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")}
    assert pages == {*re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text("utf-8"))}
    listed = {*re.findall(r"\]\(([\w/-]+\.md)", (DOCS / "index.md").read_text("utf-8"))}
    assert {page for page in pages - listed if page.count("/") < 2} == {"index.md"}


def test_every_page_that_the_source_points_to_exists():
    source = "".join(each.read_text("utf-8") for each in (ROOT / "agentguard").rglob("*.py"))
    assert [
        each for each in re.findall(r"docs/[\w/-]+\.md", source) if not (ROOT / each).exists()
    ] == []


def test_every_make_target_that_a_page_names_exists():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    named = set(re.findall(r"(?:^|`)make ([a-z-]+)(?:`|$| +#| [A-Z])", text, re.MULTILINE))
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert {"demo", "test", "docs"} <= named <= set(targets)


def test_every_rule_is_in_the_reference():
    reference = (DOCS / "reference/rules.md").read_text("utf-8")
    documented = re.findall(r"^\| `([a-z]+\.[a-z_]+)`", reference, re.MULTILINE)
    assert sorted(documented) == known_rules()
