"""Running the samples on a page of the manual, and holding them to the output that it shows."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"

_BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```\n(\n(?=```text\n))?', re.M | re.S)


class Block(NamedTuple):
    language: str
    title: str | None
    text: str
    is_output: bool
    """Whether it is text that follows a Python block directly."""


def blocks(page):
    found, follows_python = [], False
    for match in _BLOCK.finditer(page.read_text("utf-8") + "\n"):
        language, title, text, has_output = match.groups()
        found.append(Block(language, title, text, follows_python))
        follows_python = language == "python" and not title and bool(has_output)
    return found


def commands(page):
    """The words of each line of the page's ``sh`` blocks."""
    text = "".join(each.text for each in blocks(page) if each.language == "sh")
    lines = text.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def run_samples(page, folder):
    """Titled blocks are files. The others in Python are one program, run where the first is."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI", "ANTHROPIC"))}
    path = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    environment |= {"COLUMNS": "100", "PYTHONUTF8": "1", "PATH": path}
    each = blocks(page)
    program = [block for block in each if block.language == "python" and not block.title]
    for block in each:
        if block.title:
            (folder / block.title).parent.mkdir(parents=True, exist_ok=True)
            (folder / block.title).write_text(block.text, "utf-8")
        elif block.language == "console":
            _run_session(block.text, folder, environment)
        elif program and block is program[0]:
            (folder / "page.py").write_text("\n".join(part.text for part in program), "utf-8")
            shown = "".join(part.text for part in each if part.is_output)
            _run("python page.py", shown, folder, environment)


def _run_session(text, folder, environment):
    for entry in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.M)[1:]:
        command, _, shown = entry.partition("\n")
        if (words := shlex.split(command, comments=True))[0] == "export":
            environment.update(word.split("=", 1) for word in words[1:])
        else:
            _run(command, shown, folder, environment)


def _run(command, shown, folder, environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    done = subprocess.run(command, shell=True, cwd=folder, env=environment, **options)
    lines = [" ".join(line.split()) for line in shown.splitlines() if line.strip()]
    ending = re.fullmatch(r"\[exit (\d+)]", lines[-1]) if lines else None
    assert done.returncode == (int(ending[1]) if ending else 0), f"$ {command}\n{done.stdout}"
    printed = " ".join(done.stdout.split())
    for line in lines[:-1] if ending else lines:
        pattern = ".*?".join(re.escape(part.strip()) for part in line.split("..."))
        assert re.search(pattern, printed), f"$ {command}\nlacks: {line}\n{done.stdout}"
