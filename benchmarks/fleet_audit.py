"""One audit log for a fleet: the console's queries on a million steps, and four writers at once.

    python benchmarks/fleet_audit.py [queries] [writers] [--steps N]

It starts a PostgreSQL server of its own, with the default settings.
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

from timing import verdict

import agentguard as ag
from agentguard.audit.connections import Destination
from agentguard.audit.events import row_of
from agentguard.audit.overview import guards, overview
from agentguard.audit.reader import Filter, open_log
from agentguard.audit.schema import EventRow, RunRow, StepRow, ViolationRow
from agentguard.stores.events import Event

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

DAY = 86_400
TENANTS = {"north": 40, "south": 25, "east": 20, "华东": 10, "west": 4.99, "tiny": 0.01}
TOOLS = {"get_order": 50, "search": 30, "track_parcel": 15, "refund": 4.99, "close_account": 0.01}
# What may befall a tool's call: its share, the step's outcome, the rule and the action.
MISHAPS = (
    (0.040, "ok", "tool.arguments", "repaired"),
    (0.030, "ok", "tool.error", "retried"),
    (0.015, "failed", "tool.error", "warned"),
    (0.010, "degraded", "tool.timeout", "degraded"),
    (0.005, "refused", "tool.arguments", "blocked"),
    (0.005, "refused", "breaker.open", "blocked"),
    (0.005, "refused", "loop.repeat", "blocked"),
    (0.005, "waiting", "approval.required", "blocked"),
    (0.0001, "refused", "budget.cost", "blocked"),
)
ENDINGS = {"loop.repeat": "stopped", "budget.cost": "stopped", "approval.required": "waiting"}


def fill(location, steps, *, days=30, now=None):
    """Write about ``steps`` steps of made-up support runs, spread over the last ``days`` days."""
    now, chance = time.time() if now is None else now, random.Random(0)
    # As workers make them: each counts up from a random start.
    counters = [iter(range(start := chance.getrandbits(62), start + 10**9)) for _ in range(4)]
    written = 0
    with Destination(location).opened(30, patience=300) as database:
        while written < steps:
            rows = []
            while written < steps and len(rows) < 10_000:
                started = now - 60 - (days * DAY - 60) * (1 - written / steps)
                run = list(_run(chance, chance.choice(counters), started))
                written += sum(type(row) is StepRow for row in run)
                rows += run
            with database.transaction():
                for kind in (RunRow, StepRow, ViolationRow, EventRow):
                    database.insert(kind, [row for row in rows if type(row) is kind])
        if not Destination(location).is_file:
            with database.transaction():
                database.change("ANALYZE")  # as autovacuum would have, over thirty days


def _run(chance, counter, started):
    def pick(weights):
        return chance.choices(list(weights), weights.values())[0]

    def new_id():
        return f"{next(counter):016x}"

    run, entry, trace = new_id(), new_id(), f"{chance.getrandbits(128):032x}"
    user, tenant = chance.randrange(20_000), pick(TENANTS)
    session, guard = f"chat-{user}-{int(started // DAY)}", pick({"support": 4, "sales": 1})
    calls = [("decision", "think")]
    for _ in range(chance.choice((1, 2, 2))):
        calls += [("tool", pick(TOOLS)) for _ in range(chance.choice((1, 1, 1, 2)))]
        calls.append(("decision", "think"))
    moment, ending, cause, tokens = started, "ok", None, [0, 0]
    for layer, name in [*calls, ("output", "reply")]:
        step, outcome, rule, action, used = new_id(), "ok", None, None, (0, 0)
        took = chance.lognormvariate(
            *{"decision": (-0.3, 0.5), "tool": (-2, 0.8)}.get(layer, (-7, 1))
        )
        if layer == "decision":
            used = chance.randrange(400, 3000), chance.randrange(20, 300)
            tokens = [tokens[0] + used[0], tokens[1] + used[1]]
        elif layer == "tool":
            draw = chance.random()
            for share, *mishap in MISHAPS:
                if (draw := draw - share) < 0:
                    outcome, rule, action = mishap
                    break
        error = {"ok": None, "degraded": None, "failed": "ConnectionError"}.get(outcome, rule)
        effect = None if layer != "tool" else "write" if name == "refund" else "read"
        yield StepRow(
            step, run, entry, trace, session, "v7", layer, name, effect, moment, outcome, error,
            took, 1 + (action == "retried"), None, "gpt-5-mini" if used[0] else None, *used,
            chance.randrange(50, 4000), None,
        )  # fmt: skip
        if rule:
            yield ViolationRow(
                new_id(), run, step, trace, session, "v7", moment, layer, rule, name,
                "business" if rule in ENDINGS else "technical", action, True, None, None,
                f"{name}: {rule} was {action}",
            )  # fmt: skip
        moment += took
        if outcome == "waiting":
            detail = {"request": new_id(), "trace_id": trace, "session_id": session}
            yield row_of(Event(new_id(), moment + 30, guard, "approved", name, "li", None, detail))
        if rule in ENDINGS or (outcome == "failed" and chance.random() < 0.3):
            ending, cause = ENDINGS.get(rule, "failed"), error
            break
    took, outcome = moment - started, "refused" if ending == "stopped" else ending
    yield StepRow(
        entry, run, None, trace, session, "v7", "input", "answer", None, started, outcome, cause,
        took, 1, None, None, 0, 0, 80, None,
    )  # fmt: skip
    tools = sum(layer == "tool" for layer, _ in calls)
    yield RunRow(
        run, None, trace, session, f"user-{user}", tenant, guard, "v7", None, started, True, ending,
        cause, took, *tokens, tokens[0] * 2.5e-7 + tokens[1] * 2e-6, len(calls) - tools, tools,
    )  # fmt: skip


def queries(location):
    """What each page asks, by name."""
    now = time.time()
    with open_log(location) as log:
        (old,) = log.runs(Filter(until=now - 25 * DAY), 1)
    filters = [{}, {"since": now - DAY}, {"session": old["session_id"]}]
    filters += [{"principal": each} for each in (old["principal"], "nobody")]
    filters += [{"tenant": each} for each in ("north", "tiny", "nobody")]
    filters += [{"guard": each} for each in ("sales", "nobody")]
    filters += [{"outcome": each} for each in ("ok", "degraded", "failed", "unfinished")]
    filters += [{"tool": each} for each in ("get_order", "close_account", "nothing", "*_x")]
    filters += [{"rule": each} for each in ("tool.error", "budget.cost", "nothing", "*")]
    texts = old["trace_id"][:8], old["session_id"], old["principal"], "tiny", "nothing at all"
    texts += "get_order", "close_account", "think", "tool.error", "budget.cost"
    filters += [{"text": each} for each in texts]
    filters += [
        {"tenant": "tiny", "outcome": "degraded", "tool": "refund"},
        {"outcome": "ok", "rule": "breaker.open", "since": now - 30 * DAY},
    ]
    asked = {
        "one trace": lambda log: log.find(old["trace_id"][:8]),
        "runs, a late page": lambda log: log.runs(Filter(), 50, before=old),
    }
    for each in filters:
        asked[f"runs {each}"] = lambda log, each=each: log.runs(Filter(**each), 50)
        asked[f"events {each}"] = lambda log, each=each: log.events(Filter(**each), 50)
    for days, each in (
        (1, {}),
        (7, {}),
        (30, {}),
        (30, {"guard": "support"}),
        (30, {"tenant": "tiny"}),
    ):
        wanted = Filter(now - days * DAY, real_only=True, **each)
        asked[f"overview of {days} days {each}"] = lambda log, wanted=wanted: (
            overview(log, wanted, 30),
            guards(log),
        )
    return asked


def query_targets(name, location, steps):
    fill(location, steps)
    medians = {}
    for title, ask in queries(location).items():
        times = []
        for _ in range(3):
            started = time.perf_counter()
            with open_log(location) as log:  # as a page does
                ask(log)
            times.append((time.perf_counter() - started) * 1000)
        medians[title] = sorted(times)[1]
        print(f"{name:12}{medians[title]:7.0f} ms  {title}", flush=True)
    targets = {}
    for page in ("overview", "runs", "one trace", "events"):
        slowest = max(ms for title, ms in medians.items() if title.startswith(page))
        targets[f"{name}, {page}: the slowest takes {slowest:.0f} ms; under 500"] = slowest < 500
    return targets


def write(url, steps, barrier):
    guard = ag.Guard("support", audit=url)

    @guard.tool(effect="read")
    def get_order(order_id: int) -> str:
        return "shipped"

    barrier.wait()
    for number in range(steps // 8):
        with guard.run(f"chat-{number}", principal=ag.Principal(f"user-{number}", "north")):
            for order in range(8):
                get_order(order)
    is_whole = guard.flush(120)
    barrier.wait()
    sys.exit(not is_whole)


def writer_targets(url, steps, processes=4):
    """From the first call until the last record is committed."""
    context, each = multiprocessing.get_context("spawn"), steps // processes // 8 * 8
    barrier = context.Barrier(processes + 1, timeout=600)
    workers = [context.Process(target=write, args=(url, each, barrier)) for _ in range(processes)]
    for worker in workers:
        worker.start()
    barrier.wait()
    started = time.perf_counter()
    barrier.wait()
    rate = each * processes / (time.perf_counter() - started)
    for worker in workers:
        worker.join()
    with open_log(url) as log:
        tables = "steps", "runs WHERE outcome = 'ok'", "losses"
        counts = [log.database.rows(f"SELECT count(*) FROM {table}")[0][0] for table in tables]
    is_whole = counts == [each * processes, each * processes // 8, 0]
    return {
        f"{processes} processes write {rate:,.0f} steps a second; 10,000 or more": rate >= 10_000,
        f"{counts[0]:,} of {each * processes:,} steps are in the log": is_whole
        and not any(worker.exitcode for worker in workers),
    }


def main():
    from postgres import postgres_server

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["queries", "writers"])
    parser.add_argument("--steps", type=int, default=1_000_000)
    options, targets = parser.parse_args(), {}
    if unknown := {*options.parts} - {"queries", "writers"}:
        parser.error(f"no such part: {', '.join(unknown)}")
    with postgres_server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        if "writers" in options.parts:
            targets |= writer_targets(server.new_database(), options.steps)
        if "queries" in options.parts:
            targets |= query_targets("SQLite", Path(folder, "audit.db"), options.steps)
            targets |= query_targets("PostgreSQL", server.new_database(), options.steps)
    verdict(targets)


if __name__ == "__main__":
    main()
