"""A coding agent with one ``bash`` tool. It runs real commands: give a real model a sandbox."""

import subprocess
import tempfile
from typing import Any

from openai import OpenAI
from openai.types.responses import Response

import agentguard as ag
from agentguard.testing import Say, ScriptedServer

guard = ag.Guard("coder", budget=ag.Budget(model_calls=50, tokens=500_000))


def solve(client: OpenAI, task: str, folder: str) -> str:
    # A write, as by default: a command that timed out is never run again by the guard.
    @guard.tool(max_result_chars=300)
    def bash(command: str) -> str:
        """Run a shell command in the project's folder."""
        done = subprocess.run(
            ["sh", "-c", command], cwd=folder, capture_output=True, text=True, timeout=60
        )
        return f"exit {done.returncode}\n{done.stdout}{done.stderr}"

    tools = guard.toolset([bash])

    @guard.decision(retry=2)
    def think(messages: list[Any]) -> Response:
        schemas = tools.schemas("responses")
        return client.responses.create(model="scripted", input=messages, tools=schemas)

    messages: list[Any] = [{"role": "user", "content": task}]
    with guard.run():
        while True:
            response = think(messages)
            messages += response.output
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return response.output_text
            for call in calls:
                output = tools.dispatch(call.name, call.arguments).content
                print(f"$ {call.arguments}\n{output}")
                messages.append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": output}
                )


if __name__ == "__main__":
    script = [
        Say(calls=[("bash", {"cmd": "seq 5000"})]),
        Say(calls=[("bash", {"command": "printf '%s ' $(seq 5000)"})]),
        Say("The last number is 5000."),
    ]
    with ScriptedServer(script) as server, tempfile.TemporaryDirectory() as scratch:
        model = OpenAI(base_url=server.url, api_key="unused", max_retries=0)
        print(solve(model, "Count to 5000.", scratch))
