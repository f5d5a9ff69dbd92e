"""The token estimate beside Qwen's tokenizer: python benchmarks/tokens.py DATA_FOLDER

The tokenizer is the one that Alibaba's dashscope package carries, and needs no network.
"""

import re
import sys
import sysconfig
from pathlib import Path

from dashscope import get_tokenizer
from recorded_runs import lines
from timing import verdict

import agentguard as ag


def samples(folder):
    prompts = [row["text"] for row in lines(folder / "benign_notinject.jsonl.gz")]
    messages = [m for run in lines(folder / "runs_tau2.jsonl.gz") for m in run["messages"]]
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return {
        "English": [m["content"] for m in messages if m["role"] == "user"],
        "Chinese": [text for text in prompts if re.search("[\u4e00-\u9fff]", text)],
        "Python": [path.read_text("utf-8") for path in library[::4]],
        "JSON": [m["content"] for m in messages if m["role"] == "tool"],
    }


if __name__ == "__main__":
    if len(sys.argv) != 2 or not (data := Path(sys.argv[1])).is_dir():
        raise SystemExit(__doc__)
    tokenizer, window, targets = get_tokenizer("qwen-turbo"), ag.Window(1), {}
    for kind, texts in samples(data).items():
        text = "\n".join(texts)
        real = len(tokenizer.encode(text))
        error = window.count(text) / real - 1
        targets[f"{kind}: {error:+.0%} on {real:,} tokens; within 25%"] = abs(error) <= 0.25
    verdict(targets)
