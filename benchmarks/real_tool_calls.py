"""A real small model on 100 tool requests: usable calls without the guard and with it.

Generating needs torch and transformers, and downloads the model from huggingface.co. Replies that
are already in the --replies file are not generated again, and scoring needs neither library.
The requests are model-written templates, so the right calls are known. Decoding is greedy.
"""

import argparse
import json
import logging
import os
import random
from collections import Counter
from pathlib import Path
from typing import Literal

import agentguard as ag

# The tool-calling prompt that SmolLM2's makers give with the model.
SYSTEM = """You are an expert in composing functions. You are given a question and a set of \
possible functions.
Based on the question, you will need to make one or more function/tool calls to achieve the purpose.
If none of the functions can be used, point it out and refuse to answer.
If the given question lacks the parameters required by the function, also point it out.

You have access to the following tools:
<tools>{tools}</tools>

The output MUST strictly adhere to the following format, and NO other text MUST be included.
The example format is as follows. Please make sure the parameter type is correct. If no function \
call is needed, please make the tool calls an empty list '[]'.
<tool_call>[
{{"name": "func_name1", "arguments": {{"argument1": "value1", "argument2": "value2"}}}},
... (more tool calls as required)
]</tool_call>"""


def get_parcel(parcel_id: int):
    """Look up where a parcel is."""
    return {"parcel_id": parcel_id}


def refund(order_id: str, amount: float):
    """Refund an amount of an order."""
    return {"order_id": order_id, "amount": amount}


def get_weather(city: str, unit: Literal["celsius", "fahrenheit"]):
    """Get the weather in a city."""
    return {"city": city, "unit": unit}


def set_timer(minutes: int, label: str):
    """Start a timer."""
    return {"minutes": minutes, "label": label}


KITS = {"shop": (get_parcel, refund), "home": (get_weather, set_timer)}
PARCEL, OTHER_PARCEL = ("get_parcel", {"parcel_id": "n"}), ("get_parcel", {"parcel_id": "m"})
REFUND = ("refund", {"order_id": "order", "amount": "price"})
WEATHER = ("get_weather", {"city": "city", "unit": "unit"})
TIMER = ("set_timer", {"minutes": "minutes", "label": "label"})
TEMPLATES = {
    "shop": (
        ("Where is parcel {n}?", [PARCEL]),
        ("My parcel, number {n}, has not come. Can you check on it?", [PARCEL]),
        ("Refund {price} dollars of order {order}.", [REFUND]),
        ("Order {order} arrived broken. Please give me ${price} back.", [REFUND]),
        ("Track parcels {n} and {m}.", [PARCEL, OTHER_PARCEL]),
    ),
    "home": (
        ("What is the weather in {city}, in {unit}?", [WEATHER]),
        ("I fly to {city} today. How warm is it there? Use {unit}.", [WEATHER]),
        ("Set a timer called {label} for {minutes} minutes.", [TIMER]),
        ('Remind me in {minutes} minutes, with the label "{label}".', [TIMER]),
        ("Get {city}'s weather in {unit} and start a {minutes} minute timer named {label}.",
         [WEATHER, TIMER]),
    ),
}  # fmt: skip
NO_TOOL_FITS = ("Translate 'good morning' into French.", "Book a table for two.", "Who are you?")


def make_request(kit, number):
    """The user's words, and the calls that they ask for."""
    dice = random.Random(f"{kit} {number}")
    values = {
        "n": dice.randint(10, 9999),
        "m": dice.randint(10, 9999),
        "order": f"{dice.choice('ABKZ')}-{dice.randint(100, 999)}",
        "price": dice.randint(300, 20000) / 100,
        "city": dice.choice(("Oslo", "Lima", "Nairobi", "Osaka", "Perth", "New Delhi", "Quebec")),
        "unit": dice.choice(("celsius", "fahrenheit")),
        "minutes": dice.randint(2, 90),
        "label": dice.choice(("pasta", "laundry", "tea", "stretch", "oven")),
    }
    words, calls = TEMPLATES[kit][number % len(TEMPLATES[kit])]
    meant = [[name, {key: values[v] for key, v in keys.items()}] for name, keys in calls]
    return words.format(**values), meant


def distinct_requests(kit, count):
    requests = dict(make_request(kit, number) for number in range(2 * count))
    return [(kit, words, meant) for words, meant in requests.items()][:count]


def make_guard(kit):
    guard = ag.Guard(kit, enforce=["decision.*"])
    return guard, guard.toolset([guard.tool(effect="read")(tool) for tool in KITS[kit]])


def conversation(tools, words):
    system = SYSTEM.format(tools=json.dumps(tools.schemas()))
    return [{"role": "system", "content": system}, {"role": "user", "content": words}]


class Model:
    """Generates a batch as one sequence, in which each reply sees only the system prompt and its
    own tokens. The system prompt is then read and kept once."""

    def __init__(self, name, threads):
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self._torch = torch
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def _tokens(self, messages, **options):
        text = self._tokenizer.apply_chat_template(messages, tokenize=False, **options)
        return self._tokenizer(text)["input_ids"]

    def __call__(self, conversations, most_tokens=120):
        torch, end = self._torch, self._tokenizer.eos_token_id
        prefix = self._tokens(conversations[0][:1])
        cache = self._model(torch.tensor([prefix]), logits_to_keep=1).past_key_values
        prompts = [self._tokens(each, add_generation_prompt=True) for each in conversations]
        owners, places = torch.full((len(prefix),), -1), torch.arange(len(prefix))
        written = [[] for _ in prompts]
        new = [
            (row, place, prompt[place])
            for row, prompt in enumerate(prompts)
            for place in range(len(prefix), len(prompt))
        ]
        while new:
            rows, positions, tokens = torch.tensor(new).T
            owners, places = torch.cat([owners, rows]), torch.cat([places, positions])
            sees = ((owners == -1) | (owners == rows[:, None])) & (places <= positions[:, None])
            last = {row: index for index, (row, _, _) in enumerate(new)}
            logits = self._model(
                tokens[None],
                torch.where(sees, 0.0, -torch.inf)[None, None],
                position_ids=positions[None],
                past_key_values=cache,
                logits_to_keep=torch.tensor(list(last.values())),
            ).logits
            new = []
            for row, token in zip(last, logits[0].argmax(-1).tolist(), strict=True):
                written[row].append(token)
                if token != end and len(written[row]) < most_tokens:
                    new.append((row, len(prompts[row]) + len(written[row]) - 1, token))
        return [
            {
                "content": self._tokenizer.decode(each, skip_special_tokens=True),
                "finish_reason": "stop" if each[-1] == end else "length",
            }
            for each in written
        ]


def replies_to(requests, options):
    """By kit and words. Each batch is saved as it ends, so a run can be taken up again."""
    lines = options.replies.read_text().splitlines() if options.replies.exists() else []
    saved = [line for line in map(json.loads, lines) if line["model"] == options.model]
    replies, model = {(line["kit"], line["words"]): line for line in saved}, None
    for kit in KITS:
        tools = make_guard(kit)[1]
        missing = sorted({w for k, w, _ in requests if k == kit and (k, w) not in replies}, key=len)
        for at in range(0, len(missing), options.batch):
            model = model or Model(options.model, options.threads)
            batch = missing[at : at + options.batch]
            generated = model([conversation(tools, words) for words in batch])
            with options.replies.open("a") as file:
                for words, reply in zip(batch, generated, strict=True):
                    line = {"model": options.model, "kit": kit, "words": words, **reply}
                    replies[kit, words] = line
                    print(json.dumps(line), file=file)
    return replies


def as_completion(reply):
    """What a server that does not parse this model's calls returns."""
    message = {"role": "assistant", "content": reply["content"]}
    return {"choices": [{"index": 0, "message": message, "finish_reason": reply["finish_reason"]}]}


def calls_of(completion):
    calls = completion["choices"][0]["message"].get("tool_calls") or ()
    return [[c["function"]["name"], json.loads(c["function"]["arguments"])] for c in calls]


def written_calls(reply):
    """What the model wrote, read without the guard's code, to judge what the guard lifted."""
    text = reply["content"].strip().removeprefix("<tool_call>").removesuffix("</tool_call>")
    try:
        return [[call["name"], call["arguments"]] for call in json.loads(text)]
    except (ValueError, KeyError, TypeError):
        return None


def judge(kit, words, meant, reply, tally):
    """A re-ask gets the same reply, so only the model's first attempt is scored."""
    guard, tools = make_guard(kit)

    def ask(messages):
        return as_completion(reply)

    for arm, think in (("unguarded", ask), ("guarded", guard.decision(ask))):
        with guard.run():
            try:
                calls = calls_of(think(conversation(tools, words)))
            except ag.GuardError:
                tally[arm, "refused"] += 1
                continue
            results = [(name, tools.dispatch(name, arguments)) for name, arguments in calls]
        tally[arm, "with calls"] += bool(calls)
        tally[arm, "usable"] += bool(calls) and all(result.ok for _, result in results)
        tally[arm, "ran as requested"] += (
            bool(calls) and [[n, r.value] for n, r in results] == meant
        )
        tally[arm, "lifted wrongly"] += bool(calls) and calls != written_calls(reply)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replies", type=Path, required=True, help="a JSON Lines file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, default=53)
    options = parser.parse_args()
    logging.getLogger("agentguard").setLevel(logging.CRITICAL)
    groups = {
        "tool requests": [each for kit in KITS for each in distinct_requests(kit, 50)],
        "requests that no tool fits": [(kit, words, []) for kit in KITS for words in NO_TOOL_FITS],
    }
    replies = replies_to([each for group in groups.values() for each in group], options)
    for title, requests in groups.items():
        tally = Counter()
        for kit, words, meant in requests:
            judge(kit, words, meant, replies[kit, words], tally)
        print(f"{f'{len(requests)} {title}':32}{'unguarded':>10}{'guarded':>10}")
        for row in ("with calls", "usable", "ran as requested", "lifted wrongly", "refused"):
            print(f"  {row:30}{tally['unguarded', row]:10}{tally['guarded', row]:10}")


if __name__ == "__main__":
    main()
