"""A store that is full, or whose file is still being created."""

import sqlite3
import threading

import agentguard as ag


def test_a_full_memory_store_says_once_that_it_forgets(monkeypatch, caplog):
    monkeypatch.setattr("agentguard.stores.memory.MAX_ENTRIES", 3)
    guard = ag.Guard(store="memory")
    pay = guard.tool(lambda number: "paid", name="pay", once=True)
    with guard.run("s1"):
        for number in range(6):
            pay(number)
    assert caplog.text.count("The memory store is full") == 1


def test_a_store_waits_for_a_worker_that_is_creating_its_file(tmp_path):
    other = sqlite3.connect(tmp_path / "guard.db", isolation_level=None, check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    (release := threading.Timer(0.2, other.close)).start()
    assert ag.Guard(store=f"sqlite:///{tmp_path}/guard.db").pending_approvals() == []
    release.join()
