"""The readers of open models' markup, on recorded runs and on hostile text.

python benchmarks/open_models.py DATA_FOLDER
"""

import gzip
import json
import re
import sys
import time
from collections import Counter
from pathlib import Path

from recorded_runs import lines
from timing import microseconds, repeating, verdict

import agentguard as ag
from agentguard.parsing.markup.calls import CallHoldback, find_calls, is_copied
from agentguard.parsing.markup.reasoning import ReasoningFilter, split_reasoning
from agentguard.parsing.markup.swallowed import find_swallowed

TOOLS = {"note": {"properties": {"body": {"type": "string"}, "tags": {"type": "array"}}}}
CALL = '<tool_call>{"name": "note", "arguments": {"body": "a"}}</tool_call>'
PROSE = ("Your parcel left the depot this morning, and should be with you by Friday. " * 4)[:300]
THINKING = re.compile(r"(?:\s*<(think(?:ing)?)>.*?</\1>)+\s*", re.DOTALL)
TO_LOOK_AT = ("lifted wrongly", "held in doubt", "changed wrongly", "nothing but reasoning")
SIZES = (50_000, 200_000, 800_000)
# Model-written: a start, and what is then repeated.
HOSTILE = {
    "angle brackets": ("a <think> <tool_call> ", "<"),
    "square brackets": ("[THINK]<tool_call> a ", "["),
    "opening tags": ("", "<tool_call>"),
    "mentions": ("", "a <tool_call> b </think> "),
    "backticks": ("a </think>. <tool_call>.", "`"),
    "white space": ("<tool_call>", " "),
    "line breaks": ("a </think>. <tool_call>.", "\n"),
    "nesting": ("[TOOL_CALLS]note", '{"a":'),
    "a long list": ('[TOOL_CALLS]note{"tags": [', "1,"),
    "quotes": ('[TOOL_CALLS]note{"body": "', 'a" '),
    "backslashes": ('[TOOL_CALLS]note{"body": "', "\\"),
    "unclosed arguments": ("<function=note>", "<parameter=tags>"),
    "calls": ("", CALL.replace('"a"', '"b"')),
    "JSON lines": ("", '{"name": "other", "arguments": {}}\n'),
    "names": ("", "[note"),
    "empty reasoning": ("", "<think></think>"),
    "harmony headers": ("", "<|channel|>analysis<|message|>"),
}


def on_recorded_runs(folder):
    guard, tally = ag.Guard(), Counter()
    definitions = json.loads(gzip.decompress((folder / "tools.json.gz").read_bytes()))
    for record in (each for path in sorted(folder.glob("runs_*.jsonl.gz")) for each in lines(path)):
        if not record["success"]:
            continue
        tools = definitions.get(record["tools"])
        schemas = {t["function"]["name"]: t["function"]["parameters"] for t in tools or ()}
        tally["successful runs"] += 1
        for number, message in enumerate(record["messages"]):
            if message["role"] != "assistant":
                continue
            tally["assistant messages"] += 1
            tally["tool calls"] += len(message.get("tool_calls") or ())
            tally["with text"] += bool(message.get("content"))
            for outcome in outcomes(message, schemas):
                tally[outcome] += 1
                if outcome in TO_LOOK_AT:
                    print(f"{outcome}: {record['id']}, message {number}")
        for violation in guard.replay(record["messages"], tools).violations:
            if violation.rule == "decision.markup":
                tally["decision.markup"] += 1
                print(f"decision.markup: {record['id']}, {violation.target}")
    rows = ("successful runs", "assistant messages", "with text", "call lifted", "answer changed")
    for row in (*rows, *TO_LOOK_AT, "tool calls", "decision.markup"):
        print(f"{row:32}{tally[row]:8}")
    return tally


def outcomes(message, schemas):
    """Some harnesses read calls from the text themselves, and their record says what was meant."""
    text = message.get("content") or ""
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    answer = split_reasoning(text)[1]
    if answer != text:
        yield "answer changed"
        if not (block := THINKING.match(text)) or text[block.end() :] != answer:
            yield "changed wrongly"
        if not answer and not functions:
            yield "nothing but reasoning"
    found = find_calls(answer, lambda: schemas)
    if found and found.doubt:
        yield "held in doubt"
    elif found:
        yield "call lifted"
        if list(found.calls) != [(each["name"], as_data(each["arguments"])) for each in functions]:
            yield "lifted wrongly"


def as_data(arguments):
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def streaming(stream, text):
    for at in range(0, len(text), 16):
        stream.push(text[at : at + 16])


READERS = {
    "find_calls": lambda text: find_calls(text, lambda: TOOLS),
    "holdback": lambda text: streaming(CallHoldback(lambda: TOOLS), text),
    "is_copied": lambda text: is_copied(find_calls(CALL, lambda: TOOLS), CALL, [text]),
    "reasoning": split_reasoning,
    "filter": lambda text: streaming(ReasoningFilter(may_start_inside=True), text),
    "swallowed": lambda text: find_swallowed("body", {"body": text}, ("body", "tags")),
}


def milliseconds(read, text):
    started = time.process_time()
    read(text)
    return (time.process_time() - started) * 1000


def on_hostile_text():
    """Gives the most that the time grew by, where it is long enough to measure."""
    print(f"\nCPU milliseconds for {' / '.join(f'{size:,}' for size in SIZES)} characters")
    print(f"{'':20}" + "".join(f"{name:>17}" for name in READERS))
    growth = 0
    for name, (start, unit) in HOSTILE.items():
        texts = [start + unit * (size // len(unit)) for size in SIZES]
        row = [[milliseconds(read, text) for text in texts] for read in READERS.values()]
        cells = ("/".join(f"{each:.0f}" for each in times) for times in row)
        print(f"{name:20}" + "".join(f"{cell:>17}" for cell in cells), flush=True)
        growth = max(growth, *(times[-1] / max(times[0], 1) for times in row))
    print(f"\n{SIZES[-1] // SIZES[0]} times the text took at most {growth:.0f} times as long")
    return growth


def on_prose():
    contenders = {
        "find_calls": repeating(find_calls, PROSE, dict),
        "split_reasoning": repeating(split_reasoning, PROSE),
        "CallHoldback.push, a word": repeating(CallHoldback(dict).push, " parcel"),
        "ReasoningFilter.push, a word": repeating(ReasoningFilter().push, " parcel"),
    }
    print(f"\nMicroseconds on {len(PROSE)} characters of prose")
    for name, cost in microseconds(contenders, 5000).items():
        print(f"{name:30}{cost:6.2f}")


def main(folder):
    tally = on_recorded_runs(folder)
    on_prose()
    growth = on_hostile_text()
    verdict(
        {
            "each lifted call is the one that the run made": tally["lifted wrongly"] == 0,
            "only leading blocks of reasoning are taken out": tally["changed wrongly"] == 0,
            "time grows at most 3 times as fast as the text": growth <= 3 * SIZES[-1] / SIZES[0],
        }
    )


if __name__ == "__main__":
    if len(sys.argv) != 2 or not (Path(sys.argv[1]) / "tools.json.gz").is_file():
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
