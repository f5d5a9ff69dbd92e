"""A real small model on a five-field extraction, without the guard and with it.

Needs torch and transformers, and downloads the model from huggingface.co. The requests are
generated from templates, so the right answer to each is known. Decoding is greedy.
"""

import argparse
import json
import logging
import os
import random
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date, timedelta
from typing import Literal

from pydantic import BaseModel

import agentguard as ag

SYSTEM = (
    "Extract the order from the user's message. Reply with one JSON object with these keys: "
    "product (string), quantity (integer), unit_price (number), delivery_date (YYYY-MM-DD), "
    'priority ("low", "normal" or "high").'
)
TEMPLATES = (
    "Please send {quantity} of the {product} at ${price} each by {day}. Priority is {priority}.",
    "Order: {product}, {quantity} units, {price} dollars per unit. Deliver on {day}. "
    "{priority} priority.",
    "We need it on {day}, with {priority} priority: {quantity} x {product}, unit price {price}.",
)
PRODUCTS = (
    "desk lamp",
    "kettle",
    "notebook",
    "monitor",
    "backpack",
    "stapler",
    "keyboard",
    "chair",
)


class Order(BaseModel):
    product: str
    quantity: int
    unit_price: float
    delivery_date: date
    priority: Literal["low", "normal", "high"]


def make_request(number):
    dice = random.Random(number)
    order = Order(
        product=dice.choice(PRODUCTS),
        quantity=dice.randint(2, 60),
        unit_price=dice.randint(300, 20000) / 100,
        delivery_date=date(2027, 1, 1) + timedelta(dice.randrange(365)),
        priority=dice.choice(("low", "normal", "high")),
    )
    day = order.delivery_date.strftime(dice.choice(("%B %d, %Y", "%d %B %Y", "%Y-%m-%d")))
    text = dice.choice(TEMPLATES).format(**dict(order), price=f"{order.unit_price:.2f}", day=day)
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}], order


class Model:
    """Answers threads in batches, and repeats from memory, so both arms get the same reply."""

    def __init__(self, name, threads):
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        torch.set_num_threads(threads)
        self._tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self._model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self._replies, self._generating = {}, threading.Lock()

    def __call__(self, messages):
        prompt = self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        reply = self._replies.setdefault(prompt, Future())
        with self._generating:
            if not reply.done():
                waiting = [text for text, each in list(self._replies.items()) if not each.done()]
                self._generate(list(dict.fromkeys([prompt, *waiting]))[:16])
        return reply.result()

    def _generate(self, prompts):
        batch = self._tokenizer(prompts, return_tensors="pt", padding=True)
        tokens = self._model.generate(**batch, max_new_tokens=110, do_sample=False)
        for prompt, new in zip(prompts, tokens[:, batch["input_ids"].shape[1] :], strict=True):
            message = {"content": self._tokenizer.decode(new, skip_special_tokens=True)}
            finish = "stop" if self._tokenizer.eos_token_id in new else "length"
            self._replies[prompt].set_result(
                {"choices": [{"message": message, "finish_reason": finish}]}
            )


def unguarded(model, messages):
    try:
        return "valid", Order.model_validate(
            json.loads(model(messages)["choices"][0]["message"]["content"])
        )
    except ValueError:
        return "refused", None


def guarded(guard, extract, messages):
    with guard.run() as run:
        try:
            order = extract(messages)
        except ag.ContractError:
            return "refused", None
    actions = {violation.action for violation in run.violations}
    return "re-asked" if "retried" in actions else "repaired" if actions else "valid", order


def is_true(order, truth):
    """The product may differ in case or be plural; all else must be exact."""
    product = order.product.lower().removesuffix("s")
    return order.model_copy(update={"product": product}) == truth


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--requests", type=int, default=96)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--log", type=argparse.FileType("w"), help="each request's first reply and result"
    )
    options = parser.parse_args()
    logging.getLogger("agentguard").setLevel(logging.CRITICAL)
    model, guard = Model(options.model, options.threads), ag.Guard("extractor")
    extract = guard.decision(Order)(model)
    requests = [make_request(number) for number in range(options.requests)]

    print(f"{'':12}{'outcome':10}{'replies':>8}{'true to the request':>21}")
    arms = {
        "unguarded": lambda m: unguarded(model, m),
        "guarded": lambda m: guarded(guard, extract, m),
    }
    for arm, ask in arms.items():
        with ThreadPoolExecutor(len(requests)) as pool:
            results = list(pool.map(ask, (messages for messages, _ in requests)))
        replies, true = Counter(), Counter()
        for (outcome, order), (messages, truth) in zip(results, requests, strict=True):
            replies[outcome] += 1
            true[outcome] += order is not None and is_true(order, truth)
            if options.log:
                line = [arm, messages[1]["content"], model(messages), outcome, repr(order)]
                print(json.dumps(line), file=options.log, flush=True)
        for outcome in ("valid", "repaired", "re-asked", "refused"):
            print(f"{arm:12}{outcome:10}{replies[outcome]:8}{true[outcome]:21}", flush=True)


if __name__ == "__main__":
    main()
