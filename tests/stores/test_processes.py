"""Real processes on a real SQLite file and a real Redis."""

import asyncio
import json
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from helpers import Script, free_port, seen
from typer.testing import CliRunner
from worker import build

import agentguard as ag
from agentguard import checks
from agentguard.cli.app import app
from agentguard.testing import FakeClock


@pytest.fixture
def clock():
    return FakeClock(time.time())


class Fleet:
    def __init__(self, store, folder, clock, stack):
        self.store, self.folder, self.stack = store, folder, stack
        self.guard, self.jobs = build(store, folder, clock)
        (folder / "effects").touch()

    @property
    def effects(self):
        return (self.folder / "effects").read_text().split()

    def call(self, job, *arguments):
        with self.guard.run("s"):
            return self.jobs[job](*arguments)

    def start(self, count, job, *flags):
        program = Path(__file__).parents[1] / "support/worker.py"
        command = [sys.executable, program, str(count), job, self.store, self.folder, *flags]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def race(self, job):
        workers = self.start(8, job)
        answers = workers.stdout.read().split()
        assert workers.wait() == 0
        return answers

    def kill_inside(self, job, *flags):
        worker = self.start(1, job, "hang", *flags)
        assert worker.stdout.readline() == "inside\n"
        worker.kill()
        worker.wait()

    def open_breaker(self):
        for _ in range(2):
            with pytest.raises(ConnectionError):
                self.call("breaker", True)


@pytest.fixture
def fleet(shared_store, tmp_path, clock):
    with ExitStack() as stack:
        yield Fleet(shared_store, tmp_path, clock, stack)


def command(*arguments):
    return CliRunner().invoke(app, list(arguments))


def test_a_budget_of_100_admits_exactly_100(fleet):
    assert len(fleet.race("budget")) == len(fleet.effects) == 100


def test_one_approval_from_the_command_line_admits_one_call(fleet):
    assert fleet.race("approval") == []
    (request,) = json.loads(command("approvals", "list", "--store", fleet.store, "--json").stdout)
    assert request["id"] in command("approvals", "list", "--store", fleet.store).stdout
    assert command("approvals", "approve", request["id"], "--store", fleet.store).exit_code == 0
    assert fleet.race("approval") == fleet.effects == ["approval"]


def test_a_once_write_runs_once_and_all_get_its_result(fleet):
    assert (fleet.race("once"), fleet.effects) == (["once"] * 200, ["once"])


def test_an_open_breaker_is_seen_by_all(fleet, clock):
    fleet.open_breaker()
    assert fleet.race("breaker") == []
    clock.advance(3600)
    assert [fleet.call("breaker"), fleet.call("breaker")] == ["flaky"] * 2


def test_a_worker_killed_in_mid_write_is_not_followed_by_a_duplicate(fleet):
    fleet.kill_inside("once")
    with pytest.raises(ag.PolicyError, match="unknown"):
        fleet.call("once")
    (write,) = fleet.guard.unknown_writes()
    fleet.guard.resolve(write.id, happened=True, result="found in the ledger")
    assert (fleet.call("once"), fleet.effects) == ("found in the ledger", ["once"])


def test_a_killed_probe_does_not_wedge_the_breaker(fleet, clock):
    fleet.open_breaker()
    fleet.kill_inside("breaker", "later")
    clock.advance(3700)
    with pytest.raises(ag.CircuitOpenError):
        fleet.call("breaker")
    clock.advance(3700)
    assert fleet.call("breaker") == "flaky"


def test_a_killed_workers_reservation_lapses(fleet, clock):
    fleet.kill_inside("think")
    with pytest.raises(ag.BudgetError):
        fleet.call("think")
    clock.advance(800)
    assert fleet.call("think") == "think"


def test_a_redis_restart_loses_nothing(own_redis, tmp_path, clock):
    fleet = Fleet(own_redis.url, tmp_path, clock, None)
    fleet.call("once")
    fleet.open_breaker()
    interrupted = fleet.guard.tool(lambda: own_redis.kill(), name="interrupted", once=True)
    with fleet.guard.run("s") as run:
        interrupted()
        assert seen(run) == [("store.unavailable", "warned")]
        own_redis.start()
        with pytest.raises(ag.PolicyError, match="unknown"):
            interrupted()
    assert (fleet.call("once"), fleet.effects) == ("once", ["once"])
    with pytest.raises(ag.CircuitOpenError):
        fleet.call("breaker")
    clock.advance(3600)
    assert fleet.call("breaker") == "flaky"


@pytest.mark.parametrize(
    "url", ["redis://:hunter2@127.0.0.1:{port}/0", "sqlite:///{folder}/no/such.db"]
)
def test_with_the_store_down_breakers_carry_on_and_the_rest_refuse(url, tmp_path, clock):
    fleet = Fleet(url.format(port=free_port(), folder=tmp_path), tmp_path, clock, None)
    for job in ("budget", "approval", "once", "think"):
        with pytest.raises(ag.PolicyError, match="needs the store, which is unavailable") as caught:
            fleet.call(job)
        assert "hunter2" not in str(caught.value)
    assert fleet.effects == []
    with fleet.guard.run("s"):
        assert fleet.guard.tool(lambda: "an ordinary write")()
    assert fleet.call("breaker") == "flaky"
    fleet.open_breaker()
    with pytest.raises(ag.CircuitOpenError):
        fleet.call("breaker")


def test_the_shared_breaker_counts_faults_in_a_row_and_hands_back_an_idle_probe(
    shared_store, clock
):
    guard, down = ag.Guard(store=shared_store, clock=clock, loops=False), ConnectionError()
    body = Script(down, 1, down, ValueError(), down, ValueError(), down, 1)
    tools = guard.toolset(
        [guard.tool(lambda: body(), name="t", effect="read", breaker=ag.Breaker(2, 60))]
    )
    with guard.run():
        ran = []
        for wait in (0, 0, 0, 0, 0, 0, 60, 0, 0, 60, 0):
            clock.advance(wait)
            ran.append("unavailable" not in tools.dispatch("t").content)
    assert ran == [*[True] * 5, False, True, True, False, True, True]


def test_a_call_with_everything_on_takes_two_round_trips(own_redis):
    guard = ag.Guard(store=own_redis.url, budget=ag.Budget(tool_calls=9, per="session"))
    read = guard.tool(lambda n: n, name="read", effect="read", untrusted=True, breaker=True)
    write = guard.tool(
        lambda n: n,
        risk="dangerous",
        once=True,
        breaker=True,
        before=checks.preceded_by("read", same="n"),
        budget=[ag.Budget(tool_calls=9, per="day"), ag.Budget(tool_calls=9, per="hour")],
    )

    def round_trips(tool):
        own_redis.client.config_resetstat()
        with guard.run("s"), suppress(ag.ApprovalRequired):
            tool(1)
        stats = own_redis.client.info("commandstats")
        return sum(
            stats.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in ("eval", "evalsha")
        )

    assert [round_trips(read), round_trips(write)] == [2, 2]
    guard.approve(guard.pending_approvals()[0].id, by="ops")
    assert [round_trips(write), round_trips(write)] == [2, 1]
    lasting = [key for key in own_redis.client.keys() if own_redis.client.ttl(key) < 0]  # noqa: SIM118
    assert lasting == [b"agentguard:format"]


def test_waiting_for_the_store_neither_blocks_the_loop_nor_loses_a_cancelled_claim(tmp_path):
    guard, body = ag.Guard(store=f"sqlite:///{tmp_path}/guard.db"), Script("sent")

    @guard.tool(once=True, budget=ag.Budget(tool_calls=1, per="day"))
    async def send():
        return body()

    async def main(other):
        other.execute("BEGIN IMMEDIATE")
        task = asyncio.create_task(send())
        await asyncio.sleep(0)
        assert not task.done()
        task.cancel()
        other.rollback()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await send()

    guard.pending_approvals()
    with guard.run("s"), closing(sqlite3.connect(tmp_path / "guard.db")) as other:
        assert (asyncio.run(main(other)), body.count) == ("sent", 1)


def test_a_later_format_is_refused_and_a_file_is_private(shared_store, tmp_path, request):
    ag.Guard(store=shared_store).pending_approvals()
    if shared_store.startswith("sqlite"):
        assert (tmp_path / "guard.db").stat().st_mode & 0o077 == 0
        with closing(sqlite3.connect(tmp_path / "guard.db")) as connection, connection:
            connection.execute("UPDATE agentguard_format SET version = 2")
    else:
        request.getfixturevalue("shared_redis").client.set("agentguard:format", 2)
    with pytest.raises(ag.StoreError, match="has format 2; this release reads 1"):
        ag.Guard(store=shared_store).approve("any", by="ops")


def test_the_command_line_denies_and_resolves(fleet):
    with pytest.raises(ag.ApprovalRequired) as caught:
        fleet.call("approval")
    command("approvals", "deny", caught.value.request.id, "--store", fleet.store, "--by", "risk")
    with pytest.raises(ag.PolicyError, match="risk said no"):
        fleet.call("approval")

    body = Script(TimeoutError(), "sent")
    send = fleet.guard.tool(lambda: body(), once=True)
    with fleet.guard.run("s"):
        with pytest.raises(TimeoutError):
            send()
        write_id = command("writes", "list", "--store", fleet.store).stdout.split()[0]
        command("writes", "resolve", write_id, "--did-not-happen", "--store", fleet.store)
        assert send() == "sent"


@pytest.mark.parametrize(
    ("url", "says"), [("memory", "another process"), ("sqlite:///typo.db", "no store at")]
)
def test_the_command_line_does_not_mistake_a_wrong_store_for_an_empty_one(url, says):
    result = command("approvals", "list", "--store", url)
    assert (result.exit_code, says in result.stderr) == (2, True)
