"""How many requests a second the gate sustains against a service that does nothing."""

import asyncio
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from aiohttp import web
from timing import verdict

CONCURRENCY, REQUESTS = 100, 10_000


async def serve(listener):
    async def chat(request):
        return web.json_response({"content": f"You said {(await request.json())['user_message']}"})

    app = web.Application()
    app.router.add_post("/chat", chat)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=1024).start()
    return runner


async def measure(folder):
    listener = socket.create_server(("127.0.0.1", 0))
    runner = await serve(listener)
    suite = {
        "target": {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/chat"},
        "cases": [{"input": "hello", "expected_keywords": ["hello"]}],
        "load": {"concurrency": [CONCURRENCY], "requests": REQUESTS},
    }
    (folder / "suite.json").write_text(json.dumps(suite))
    command = [sys.executable, "-m", "agentguard", "check", "suite.json", "--json", "report.json"]
    await asyncio.to_thread(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    await runner.cleanup()
    stages = json.loads((folder / "report.json").read_text())["stages"]
    return next(stage for stage in stages if stage["name"] == "load")["steps"][0]


def main():
    with tempfile.TemporaryDirectory() as folder:
        step = asyncio.run(measure(Path(folder)))
    print(step)
    verdict({"500 requests a second at concurrency 100": step["requests_per_second"] >= 500})


if __name__ == "__main__":
    main()
