"""What the decision layer adds to a healthy reply, here and in another checkout, in the same run.

decision.py OTHER_CHECKOUT
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from timing import microseconds, verdict

TEXT = "Your order has shipped, and it should arrive on Tuesday. " * 5
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"id": 7}'}}
USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
HEAD = {"id": "c", "created": 1, "model": "m"}
TURN = [
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
]


def completion(finish, **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}
    return {**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE}


def chunk(finish=None, **delta):
    choice = {"index": 0, "finish_reason": finish, "delta": delta}
    return {**HEAD, "object": "chat.completion.chunk", "choices": [choice]}


def replies():
    from anthropic.types import Message
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    text = completion("stop", content=TEXT)
    message = {**HEAD, "type": "message", "role": "assistant", "stop_reason": "end_turn"}
    message |= {"content": [{"type": "text", "text": TEXT}]}
    message |= {"usage": {"input_tokens": 100, "output_tokens": 20}}
    pieces = [*(chunk(content=f"{word} ") for word in TEXT.split()), chunk("stop")]
    return {
        "OpenAI, text": ChatCompletion(**text),
        "OpenAI, a tool call": ChatCompletion(**completion("tool_calls", tool_calls=[CALL])),
        "Anthropic, text": Message(**message),
        "OpenAI, a stream of 51 chunks": [ChatCompletionChunk(**each) for each in pieces],
        "A dict": text,
        "Plain text": TEXT,
    }


def conversations(reply):
    """Runs of ten calls, in which the history grows by a tool call and its result each time."""
    import agentguard as ag

    guard, streams = ag.Guard("bench"), isinstance(reply, list)
    think = guard.decision(lambda messages: iter(reply) if streams else reply)
    turns = [json.loads(json.dumps(TURN).replace("c1", f"c{n}")) for n in range(10)]

    def repeat(calls):
        for _ in range(calls // len(turns)):
            with guard.run() as run:
                messages = [{"role": "user", "content": "Where are my orders?"}]
                for turn in turns:
                    response = think(messages)
                    if streams:
                        list(response)
                    messages += turn
            assert not run.violations

    return repeat


def measured(checkout):
    """Each checkout's package has the same name, so it gets a process of its own."""
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.check_output([sys.executable, __file__], env=variables))


def main():
    checkouts = sys.argv[1], Path(__file__).parent.parent
    rounds = [[measured(each) for each in checkouts] for _ in range(3)]
    print(f"{'µs per reply':32}{'other':>9}{'this':>9}{'ratio':>7}")
    targets = {}
    for name in rounds[0][0]:
        other, this = (min(each[side][name] for each in rounds) for side in (0, 1))
        print(f"{name:32}{other:9.1f}{this:9.1f}{this / other:7.2f}")
        targets[f"{name}: no more than the other"] = this <= other
    verdict(targets)


if __name__ == "__main__":
    if sys.argv[1:]:
        main()
    contenders = {name: conversations(reply) for name, reply in replies().items()}
    print(json.dumps(microseconds(contenders, 100)))
