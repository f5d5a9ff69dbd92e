"""``parse`` beside json_repair and LangChain: python benchmarks/parsing.py [CASES.jsonl]"""

import contextlib
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

from timing import microseconds, repeating, verdict

import agentguard as ag

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
TESTS = Path(__file__).parent.parent / "tests"
sys.path.insert(0, str(TESTS / "support"))

import json_repair  # noqa: E402
from langchain_core.output_parsers import PydanticOutputParser  # noqa: E402
from parsing_models import MODELS, Order  # noqa: E402

LANGCHAIN = {model: PydanticOutputParser(pydantic_object=model) for model in MODELS.values()}
SCHEMAS = {model: model.model_json_schema() for model in MODELS.values()}
PARSERS = {
    "json.loads": lambda text, model: model.model_validate(json.loads(text)),
    "json_repair": lambda text, model: model.model_validate(json_repair.loads(text)),
    "json_repair, schema": lambda text, model: model.model_validate(
        json_repair.loads(text, schema=SCHEMAS[model])
    ),
    "LangChain": lambda text, model: LANGCHAIN[model].parse(text),
    "agentguard": ag.parse,
}
HOSTILE = {
    "open braces": ("", "{a"),
    "open brackets": ("", "["),
    "quotes": ('{"items": "', 'a"b'),
    "backslashes": ('{"items": "', "\\"),
    "white space": ('{"items": [', " "),
    "comments": ('{"items": [', "/**/"),
    "reasoning tags": ("", "<think>"),
    "broken drafts": ("x ", '{"a": "b" c </think>'),
    "quotes in prose": ("x ", '[("a"b '),
    "fences": ("", "```"),
    "objects": ("", '{"a": 1} '),
    "items": ('{"items": [', "{'sku': 'a'},"),
}


def accuracy(path):
    cases = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    # The few cases that are valid as they stand are not there to be recovered.
    recoverable = [c for c in cases if c["expect"] is not None and c["kind"] != "valid_tricky"]
    print(f"{len(cases)} cases{'':14}{f'recovered of {len(recoverable)}':>16}{'wrong':>7}")
    tallies = {}
    for name, parse in PARSERS.items():
        tally = tallies[name] = Counter()
        for case in cases:
            with contextlib.suppress(ag.ContractError if parse is ag.parse else Exception):
                value = parse(case["text"], MODELS[case["model"]]).model_dump(mode="json")
                tally["wrong"] += value != case["expect"]
                tally["recovered"] += value == case["expect"] and case in recoverable
        print(f"{name:22}{tally['recovered']:16}{tally['wrong']:7}")
    ours = tallies["agentguard"]
    return {
        "none wrong": not ours["wrong"],
        "all but 2 recovered": ours["recovered"] >= len(recoverable) - 2,
    }


def attempt(parse, text):
    with contextlib.suppress(Exception):
        parse(text, Order)


def speed():
    targets = {}
    print(f"\n{'µs':16}{''.join(f'{name:>21}' for name in PARSERS)}")
    for size, count, calls in (("300 B", 8, 300), ("100 kB", 2600, 8)):
        items = [{"sku": f"SKU-{number}", "quantity": number} for number in range(count)]
        clean = json.dumps({"customer_id": 7, "items": items})
        drifted = f"```json\n{clean[:-1]},}}\n```"
        assert ag.parse(drifted, Order) == Order.model_validate_json(clean)
        for kind, text in (("clean", clean), ("drifted", drifted)):
            # json.loads refuses the drifted text, and LangChain takes minutes on the large one.
            left_out = {"json.loads", "LangChain" * (count > 100)} if text is drifted else ()
            contenders = {
                n: repeating(attempt, p, text) for n, p in PARSERS.items() if n not in left_out
            }
            took = microseconds(contenders, calls)
            cells = (f"{took[name]:21,.1f}" if name in took else f"{'-':>21}" for name in PARSERS)
            print(f"{f'{size}, {kind}':16}{''.join(cells)}")
            peer, most = ("json.loads", 1.25) if text is clean else ("json_repair", 1 / 3)
            ratio = took["agentguard"] / took[peer]
            targets[f"{size}, {kind}: {ratio:.2f} of {peer}, at most {most:.2f}"] = ratio <= most
    return targets


def growth():
    print(f"\n{'hostile text, ms':18}{'100 kB':>9}{'1 MB':>9}")
    linear = True
    for name, (head, unit) in HOSTILE.items():
        took = []
        for size in (100_000, 1_000_000):
            text, best = head + unit * (size // len(unit)), float("inf")
            for _ in range(3):
                started = time.perf_counter()
                attempt(ag.parse, text)
                best = min(best, (time.perf_counter() - started) * 1e3)
            took.append(best)
        linear &= took[1] <= 20 * took[0]
        print(f"{name:18}{took[0]:9.1f}{took[1]:9.1f}")
    return {"ten times the hostile text takes at most twenty times as long": linear}


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else TESTS / "data/parsing_cases.jsonl"
    verdict(accuracy(path) | speed() | growth())
