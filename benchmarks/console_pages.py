"""How fast the console's pages answer with a million steps in the log, and how soon two workers
refuse a tool that is disabled there.

    python benchmarks/console_pages.py [pages] [disable] [--steps N] [--keys N]

It starts Redis, PostgreSQL and the console itself. Beside the pages it times two peers: the style
sheet, which is the cost of HTTP alone, and one plain scan of the steps in the same database.
"""

import argparse
import html
import logging
import multiprocessing
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import httpx
from fleet_audit import DAY, fill
from timing import verdict

import agentguard as ag
from agentguard.audit.reader import Filter, open_log
from agentguard.stores.base import Put
from agentguard.stores.urls import open_store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

ROUNDS, WAITING, LONG_RUN = 5, 200, 1_000


def get_order(order_id: int) -> str:
    return "已发货，预计明天送达。" * 20


def refund(order_id: int, amount: float) -> str:
    return "refunded"


@contextmanager
def console(store, db):
    command = [sys.executable, "-m", "agentguard", "console", "--store", store, "--db", db]
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                yield client
        finally:
            process.terminate()


def add_live_traffic(store, db, keys):
    """Waiting refunds, tenants' budgets and other sessions' keys. Gives one long run's trace."""
    now = time.time()
    for start in range(0, keys, 1_000):
        puts = [Put(f"once:{n:032x}", "done:{}", now + DAY) for n in range(start, start + 1_000)]
        open_store(store).transact([puts], now)
    budget = ag.Budget(tool_calls=10**6, per="day", scope="tenant")
    guard = ag.Guard(
        "support", store=store, audit=db, capture_content=True, budget=budget, loops=False
    )
    tools = guard.toolset(
        [guard.tool(get_order, effect="read", breaker=True), guard.tool(refund, risk="dangerous")]
    )

    @guard.input
    def answer(question: str, look_ups: int) -> None:
        for order in range(look_ups):
            tools.dispatch("get_order", {"order_id": order})
        if look_ups < LONG_RUN:
            assert tools.dispatch("refund", {"order_id": 7, "amount": 59}).approval

    for number in range(WAITING + 1):
        with guard.run(f"live-{number}", principal=ag.Principal("user", f"t{number}")) as run:
            answer("台灯碎了，请退款。", 5 if number < WAITING else LONG_RUN)
    assert guard.flush(120)
    return run.trace_id


def addresses(db, long_run):
    """For each page, the filters that match the most, the fewest and none."""
    with open_log(db) as log:
        (old,) = log.runs(Filter(until=time.time() - 25 * DAY), 1)
        step = log.trace(old["trace_id"])["steps"][0]["id"]
    searches = [{}, {"before": old["id"]}, {"range": "30d", "outcome": "ok", "rule": "breaker.*"}]
    searches += [{"outcome": each} for each in ("ok", "degraded", "failed", "interrupted")]
    searches += [{"tenant": each} for each in ("north", "tiny", "nobody")]
    searches += [{key: "nobody"} for key in ("principal", "session", "guard")]
    searches += [{"tool": each} for each in ("get_order", "close_account", "nothing", "*_x")]
    searches += [{"rule": each} for each in ("tool.error", "budget.cost", "*", "*x")]
    texts = old["trace_id"][:8], old["principal"], "close_account", "budget.cost", "nothing"
    searches += [{"q": each} for each in texts]
    searches += [{"tenant": "tiny", "outcome": "degraded", "tool": "refund"}]
    return {
        "Overview": ["/", "/?range=7d", "/?range=30d", "/?range=30d&guard=support"],
        "Runs": [f"/runs?{urlencode(each)}" for each in searches],
        "One run": [f"/runs/{old['id']}", f"/runs/{long_run}?page=20", f"/steps/{step}"],
        "Approvals": ["/approvals", "/approvals?page=20"],
        "Controls": ["/controls", "/controls?find=t19"],
    }


def page_targets(name, store, db, options):
    fill(db, options.steps)
    pages = addresses(db, add_live_traffic(store, db, options.keys))

    def scan():
        with open_log(db) as log:
            log.database.rows("SELECT sum(size) FROM steps")

    with console(store, db) as client:

        def load(address):
            text = client.get(address).raise_for_status().text
            assert not re.search("cannot be (read|reached)", text), address

        timed = {"peer: the style sheet": lambda: load("/static/console.css")}
        timed["peer: a scan of the steps"] = scan
        timed |= {a: lambda a=a: load(a) for each in pages.values() for a in each}
        times = {title: [] for title in timed}
        for _ in range(ROUNDS):  # interleaved, so that a busy moment hits all alike
            for title, work in timed.items():
                started = time.perf_counter()
                work()
                times[title].append((time.perf_counter() - started) * 1000)
    medians = {title: statistics.median(each) for title, each in times.items()}
    print(f"\n{name:12}median   worst")
    for title, median in medians.items():
        print(f"{median:15.0f} ms{max(times[title]):5.0f} ms  {title}", flush=True)
    slowest = {page: max(map(medians.get, each)) for page, each in pages.items()}
    return {
        f"{name}, {page}: the slowest takes {ms:.0f} ms; under 500": ms < 500
        for page, ms in slowest.items()
    }


def work(store, db, changes):
    """Calls a tool without end, and tells when it turns from allowed to refused or back."""
    logging.disable()
    guard = ag.Guard("support", store=store, audit=db)
    tools, was_allowed = guard.toolset([guard.tool(get_order, effect="read")]), None
    while True:
        with guard.run():
            is_allowed = tools.dispatch("get_order", {"order_id": 7}).ok
        if is_allowed != was_allowed:
            changes.put((is_allowed, time.time()))
        was_allowed = is_allowed
        time.sleep(0.01)


def press(client, action):
    """Sends the Controls page's first form of this kind. Gives the moment that it was sent."""
    while not (
        form := re.search(rf'(?s)action="{action}".*?</form>', client.get("/controls").text)
    ):
        time.sleep(0.1)
    fields = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form[0])
    time.sleep(random.random())  # at any point of the workers' polling
    sent = time.time()
    client.post(action, data={k: html.unescape(v) for k, v in fields} | {"by": "benchmark"})
    return sent


def disable_targets(store, db, times=20):
    context = multiprocessing.get_context("spawn")
    changes, delays = context.Queue(), []
    workers = [context.Process(target=work, args=(store, db, changes)) for _ in range(2)]

    def both_turn(is_allowed):
        turns = [changes.get(timeout=60) for _ in workers]
        assert [each for each, _ in turns] == [is_allowed] * len(workers)
        return max(moment for _, moment in turns)

    for worker in workers:
        worker.start()
    try:
        both_turn(True)
        with console(store, db) as client:
            for _ in range(times):
                sent = press(client, "/disable")
                delays.append(both_turn(False) - sent)
                press(client, "/enable")
                both_turn(True)
    finally:
        for worker in workers:
            worker.terminate()
    median, worst = statistics.median(delays), max(delays)
    claim = f"both workers refuse a disabled tool after {median:.2f} s, at worst {worst:.2f} s"
    return {f"{claim} of {times} times; under 2": worst < 2}


def main():
    from postgres import postgres_server
    from redis_server import RedisServer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["pages", "disable"])
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--keys", type=int, default=20_000, help="Other keys in Redis.")
    options, targets = parser.parse_args(), {}
    if unknown := {*options.parts} - {"pages", "disable"}:
        parser.error(f"no such part: {', '.join(unknown)}")
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder) as redis,
        postgres_server() as postgres,
    ):
        redis.client.config_set("appendfsync", "everysec")
        if "disable" in options.parts:
            targets |= disable_targets(redis.emptied(), postgres.new_database())
        if "pages" in options.parts:
            logs = {"SQLite": f"{folder}/audit.db", "PostgreSQL": postgres.new_database()}
            for name, db in logs.items():
                targets |= page_targets(name, redis.emptied(), db, options)
    verdict(targets)


if __name__ == "__main__":
    logging.disable()  # or each waiting refund would be printed
    main()
