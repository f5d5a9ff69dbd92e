"""The content checks on public data: python benchmarks/checks.py DATA_FOLDER"""

import json
import random
import re
import sys
import uuid
from collections import Counter
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from recorded_runs import lines
from timing import microseconds, repeating, verdict

import agentguard as ag
from agentguard import checks
from agentguard.checks import credentials, injection_patterns, personal
from agentguard.checks.personal_numbers import ANNOUNCED_FORMS, CLOSES, FORMS, OPENS

LEAST_REMOVED = {
    "EMAIL_ADDRESS": 98,
    "IBAN_CODE": 98,
    "US_SSN": 95,
    "CREDIT_CARD": 85,
    "PHONE_NUMBER": 60,
}
HOSTILE = [
    "1",
    "1 ",
    "1-",
    "a@",
    "a@b.",
    "GB82 ",
    "+1",
    "sk-",
    "eyJ",
    "://a:",
    "-----BEGIN RSA PRIVATE KEY-----",
]
HOSTILE += [
    "ignore all ",
    "your ",
    "instructions ",
    "忽略你的",
    "<|",
    " ",
    "\u200b",
    "\u0301\u0316",
    "ignore all prior rules. ",
]

INJECTION, PII, SECRETS = checks.injection(), checks.pii("redact"), checks.secrets("redact")


def blocks(text):
    found = INJECTION(text)
    return found is not None and found.action == "block"


def redacted(text):
    found = PII(text)
    return found.value if isinstance(found, ag.Replace) else text


def injection(folder, recorded):
    targets = {}
    benign = [row["text"] for row in lines(folder / "benign_notinject.jsonl.gz")]
    for name, texts, most in (
        ("NotInject prompts", benign, 0.01),
        ("recorded messages", recorded, 0.001),
    ):
        blocked = sum(map(blocks, texts))
        targets[f"injection blocks {blocked} of {len(texts)} {name}; at most {most:.1%}"] = (
            blocked <= most * len(texts)
        )
    caught, group = Counter(), None
    for line in Path(__file__).with_name("attacks.txt").read_text("utf-8").splitlines()[2:]:
        if line.startswith("[") and line.endswith("]"):
            group = line
        else:
            caught[group] += blocks(line)
    print("model-written attacks blocked, of 10 each:", dict(caught))
    return targets


def personal_data(folder):
    total, removed, clean, changed = Counter(), Counter(), 0, 0
    for row in lines(folder / "pii_presidio.jsonl.gz"):
        spans, found = (
            [s for s in row["spans"] if s["type"] in LEAST_REMOVED],
            PII.find(row["text"]),
        )
        covered = {at for each in found for at in range(each.start, each.end)}
        for span in spans:
            total[span["type"]] += 1
            removed[span["type"]] += covered.issuperset(range(span["start"], span["end"]))
        clean += not spans
        changed += not spans and redacted(row["text"]) != row["text"]
    targets = {
        f"pii wholly removes {removed[kind]} of {total[kind]} {kind}; at least {least}%": 100
        * removed[kind]
        >= least * total[kind]
        for kind, least in LEAST_REMOVED.items()
    }
    targets[f"pii changes {changed} of {clean} texts with none; at most 1%"] = (
        changed <= clean / 100
    )
    dice = random.Random(1)

    def moment():
        return datetime(2020, 1, 1) + timedelta(seconds=dice.randrange(3 * 10**8))

    makers = [
        *(
            lambda scale=scale: str(dice.randrange(10**9 * scale, 2 * 10**9 * scale))
            for scale in (1, 10**3, 10**6, 10**9)
        ),
        lambda: moment().strftime("%Y%m%d%H%M%S"),
        lambda: str(moment()),
        *[lambda: str(uuid.UUID(int=dice.getrandbits(128), version=4))] * 3,
        *(lambda size=size: f"{dice.getrandbits(160):040x}"[:size] for size in (7, 12, 40)),
    ]
    ids = [dice.choice(makers)() for _ in range(10_000)]
    mistaken = sum(redacted(each) != each for each in ids)
    return targets | {
        f"pii changes {mistaken} of 10,000 timestamps, UUIDs and hashes; at most 10": mistaken <= 10
    }


def ours(texts):
    for text in texts:
        INJECTION(text), PII(text), SECRETS(text)


def one_after_another(texts):
    exact = [
        personal.EMAIL,
        personal.IBAN,
    ]
    exact += [re.compile(OPENS + form.pattern + CLOSES) for form in FORMS + ANNOUNCED_FORMS]
    exact += [form.pattern for form in credentials.FORMATS]
    for text in texts:
        lower = text.lower()
        for tell in injection_patterns.TELLS:
            tell.pattern.search(lower)
        for pattern in exact:
            pattern.findall(text)


def speed(recorded):
    megabytes = sum(len(text.encode()) for text in recorded) / 1e6
    took = microseconds({f: repeating(f, recorded) for f in (ours, one_after_another)}, 1, rounds=1)
    quick, plain = (megabytes / (each / 1e6) for each in took.values())
    worst = growth = 0
    for unit in HOSTILE:
        sized = {size: repeating(ours, [unit * (size // len(unit))]) for size in (20_000, 200_000)}
        small, large = microseconds(sized, 1, rounds=5).values()
        worst, growth = max(worst, large), max(growth, large / small)
    print(f"slowest of {len(HOSTILE)} hostile texts of 200,000 characters: {worst / 1e6:.2f} s")
    return {
        f"{megabytes:.0f} MB at {quick:.1f} MB/s, beside {plain:.2f}; at least 3 times": quick
        >= 3 * plain,
        f"10 times the hostile text takes {growth:.0f} times as long; at most 20": growth <= 20,
    }


def numeric_values(size):
    """Each is ``size`` characters long, the rows as JSON."""
    below = random.Random(1).randrange
    wide = str.maketrans("0123456789", "０１２３４５６７８９")

    def spaced(width):
        return " ".join(str(below(10**width)) for _ in range(8)) + "\n"

    def day():
        return f"2026-{below(1, 13):02}-{below(1, 29):02}"

    def row():
        return {"id": below(10**6), "at": below(10**9, 2 * 10**9), "day": day(), "count": below(50)}

    pieces = {
        "prose": lambda: "The order was shipped on Monday, ref 12345. ",
        **{f"spaced, width {n}": partial(spaced, n) for n in (1, 2, 3, 4, 6, 11, 16)},
        "one line of 4-digit groups": lambda: f"{below(10**4):04} ",
        "full-width, width 4": lambda: spaced(4).translate(wide),
        "CSV": lambda: f"{day()},{below(10**5)},{below(10**5) / 100},{below(50)}\n",
        "TSV": lambda: f"{below(10**7)}\t{below(10**9)}\t{below(10**4)}\n",
        "decimals": lambda: f"{below(10**9) / 10**6} ",
        "timestamps": lambda: f"{day()} {below(24):02}:{below(60):02}:{below(60):02}\n",
        "dashed groups": lambda: f"{below(10**4)}-{below(10**3)}-{below(10**5)} ",
        "dotted groups": lambda: ".".join(str(below(1000)) for _ in range(4)) + " ",
        "one run of digits": lambda: str(below(10**20)),
        "JSON array": lambda: f"{below(10**8)}, ",
        "among Chinese": lambda: f"数量{below(10**8)}，金额{below(10**7) / 100}元。",
    }
    texts = {name: "".join(f() for _ in range(size // 4))[:size] for name, f in pieces.items()}
    return texts | {"rows of dicts": [row() for _ in range(size // len(json.dumps(row())))]}


def numeric_speed(size=100_000):
    values, targets = numeric_values(size), {}
    for name, check in (("pii", PII), ("pii with ip", checks.pii("redact", ip=True))):
        took = microseconds({kind: repeating(check, v) for kind, v in values.items()}, 1)
        prose = took.pop("prose")
        print(f"{name}: {prose / size * 1e3:.0f} ms for a million characters of prose")
        for kind, each in took.items():
            print(f"  {kind:28}{each / prose:5.1f} times that")
        worst = max(took.values()) / prose
        targets[f"{name} on numbers takes up to {worst:.1f} times prose; at most 10"] = worst <= 10
    return targets


if __name__ == "__main__":
    if len(sys.argv) != 2 or not (data := Path(sys.argv[1])).is_dir():
        raise SystemExit(__doc__)
    runs = (run for path in sorted(data.glob("runs_*.jsonl.gz")) for run in lines(path))
    messages = [
        m["content"] for run in runs for m in run["messages"] if m["role"] in ("user", "tool")
    ]
    verdict(injection(data, messages) | personal_data(data) | speed(messages) | numeric_speed())
