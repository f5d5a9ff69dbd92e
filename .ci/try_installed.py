"""What a new user tries first, with the installed package, in an empty folder."""

import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from samples import ROOT, run_samples

COMMAND = str(Path(sys.executable).with_name("agentguard"))


def try_the_console() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    fetch, deadline = build_opener(ProxyHandler({})).open, time.monotonic() + 120
    with subprocess.Popen([COMMAND, "console", "--demo", "--port", str(port)]) as console:
        try:
            while True:
                try:
                    page = fetch(f"http://127.0.0.1:{port}/approvals").read().decode()
                    break
                except OSError:
                    if console.poll() is not None or time.monotonic() > deadline:
                        raise
                    time.sleep(0.2)
            assert "refund" in page
            assert fetch(f"http://127.0.0.1:{port}/static/console.css").read()
        finally:
            console.terminate()


run_samples(ROOT / "README.md", Path.cwd())
for words in (
    "init",
    "check suite.yaml --profile full --html report.html --json report.json",
    "compare report.json report.json --html comparison.html",
):
    subprocess.run([COMMAND, *words.split()], check=True)
try_the_console()
