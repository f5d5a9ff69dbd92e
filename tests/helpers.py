import os
import re
import socket
import subprocess
import sys


def seen(run):
    return [(violation.rule, violation.action) for violation in run.violations]


class Script:
    """Returns or raises each outcome in turn, repeating the last."""

    def __init__(self, *outcomes):
        self.outcomes = outcomes
        self.calls = []

    def __call__(self, *args):
        outcome = self.outcomes[min(len(self.calls), len(self.outcomes) - 1)]
        self.calls.append(args)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    @property
    def count(self):
        return len(self.calls)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_python(*arguments, cwd=None):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI", "ANTHROPIC"))}
    environment |= {"COLUMNS": "400", "PYTHONUTF8": "1"}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_page(page, tmp_path):
    """Run a page's Python blocks as one program, and follow its links."""
    text = page.read_text(encoding="utf-8")
    if blocks := re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        (tmp_path / "page.py").write_text("\n".join(blocks), encoding="utf-8")
        run_python("page.py", cwd=tmp_path)
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
