"""The conformance suite passes on every sound store, and fails on each broken one."""

import threading
import time
from contextlib import nullcontext
from fnmatch import fnmatchcase

import pytest
from helpers import run_python

from agentguard.stores import Add, Delete, Expect, Get, Outcome, Put
from agentguard.stores.urls import open_store
from agentguard.testing import StoreConformance


class PlainStore:
    """Written from the manual, with no base class and none of the package's logic."""

    def __init__(self):
        self.values, self.counters, self.lock = {}, {}, threading.Lock()

    def transact(self, transactions, now):
        with self.lock:
            return [self.run(operations, now) for operations in transactions]

    def scan(self, prefix, now):
        with self.lock:
            pairs = [(key, self.read(key, now)) for key in self.values if key.startswith(prefix)]
        return [pair for pair in pairs if pair[1] is not None]

    def run(self, operations, now):
        found = [None] * len(operations)
        for index, operation in enumerate(operations):
            found[index], holds = self.look(operation, now)
            if not holds:
                return Outcome(index, found)
        for operation in operations:
            self.change(operation)
        return Outcome(None, found)

    def read(self, key, now):
        value, until = self.values.get(key, (None, now))
        return value if now < until else None

    def look(self, operation, now):
        match operation:
            case Get(key):
                return self.read(key, now), True
            case Expect(key, None):
                return (value := self.read(key, now)), value is None
            case Expect(key, start):
                return (value := self.read(key, now)), value is not None and value.startswith(start)
            case Add(key, amount, _, limit):
                parts = list(self.counters.get(key, {}).items())
                total = sum(part for until, part in parts if now < until)
                return str(total), limit is None or total + amount <= limit
        return None, True

    def change(self, operation):
        match operation:
            case Put(key, value, until):
                self.values[key] = value, until
            case Delete(key):
                self.values.pop(key, None)
                self.counters.pop(key, None)
            case Add(key, amount, until):
                parts = self.counters.setdefault(key, {})
                parts[until] = max(parts.get(until, 0) + amount, 0)


class TestBuiltInStores(StoreConformance):
    @pytest.fixture(autouse=True)
    def _url(self, store):
        self.url = store

    def make_store(self):
        return open_store(self.url)


class TestPlainStore(StoreConformance):
    def make_store(self):
        return PlainStore()


class TestPlainStoreAsAGuardWrapsIt(StoreConformance):
    def make_store(self):
        return open_store(PlainStore())


class ChangesAsItGoes(PlainStore):
    def run(self, operations, now):
        outcomes = [PlainStore.run(self, [operation], now) for operation in operations]
        failed = next((n for n, each in enumerate(outcomes) if each.failed is not None), None)
        return Outcome(failed, [each.found[0] for each in outcomes])


class RunsBackwards(PlainStore):
    def transact(self, transactions, now):
        return super().transact(transactions[::-1], now)[::-1]


class UsesItsOwnClock(PlainStore):
    def read(self, key, now):
        return super().read(key, time.time())


class ExpiresLate(PlainStore):
    def read(self, key, now):
        return super().read(key, now - 0.001)


class HasNoLock(PlainStore):
    def __init__(self):
        super().__init__()
        self.lock = nullcontext()

    def change(self, operation):
        time.sleep(0.001)  # as a round trip would, this lets the other threads run
        super().change(operation)


class GoesBelowZero(PlainStore):
    def change(self, operation):
        if not isinstance(operation, Add):
            return super().change(operation)
        parts = self.counters.setdefault(operation.key, {})
        return parts.update({operation.until: parts.get(operation.until, 0) + operation.amount})


class ScansByPattern(PlainStore):
    def scan(self, prefix, now):
        return [pair for pair in super().scan("", now) if fnmatchcase(pair[0], f"{prefix}*")]


class ScansOnePage(PlainStore):
    def scan(self, prefix, now):
        return super().scan(prefix, now)[:1000]


def altering(kind, alter):
    class Altering(PlainStore):
        def run(self, operations, now):
            return super().run([alter(o) if isinstance(o, kind) else o for o in operations], now)

    return Altering


BROKEN = [
    (ChangesAsItGoes, "a_transaction_that_fails_changes_nothing"),
    (ChangesAsItGoes, "operations_see_what_was_there_before_their_transaction"),
    (ChangesAsItGoes, "the_first_operation_that_fails_is_the_last_to_find_anything"),
    (RunsBackwards, "the_transactions_of_a_request_run_in_order_and_fail_alone"),
    (UsesItsOwnClock, "the_callers_time_may_be_behind_the_stores"),
    (ExpiresLate, "a_value_expires_by_the_callers_time"),
    (ExpiresLate, "scan_gives_the_live_values_under_a_prefix"),
    (HasNoLock, "one_of_many_threads_gets_a_claim"),
    (HasNoLock, "threads_cannot_take_a_counter_past_its_limit"),
    (HasNoLock, "no_thread_sees_half_of_a_transaction"),
    (GoesBelowZero, "a_negative_amount_comes_off_its_own_part_and_stops_at_zero"),
    (ScansByPattern, "scan_takes_its_prefix_literally"),
    (ScansOnePage, "scan_gives_each_of_many_keys_once"),
    (altering(Put, lambda o: o._replace(value=o.value[:65_535])), "a_value_may_be_large"),
    (
        altering(Put, lambda o: o._replace(value=o.value.encode("ascii", "replace").decode())),
        "a_value_comes_back_as_it_was_put",
    ),
    (altering(Put | Get, lambda o: o._replace(key=o.key.lower())), "keys_are_compared_exactly"),
    (
        altering(Expect, lambda o: o._replace(start=o.start or None)),
        "expect_compares_the_start_of_a_value_exactly",
    ),
    (
        altering(Add, lambda o: o._replace(limit=o.limit or None)),
        "adding_nothing_reads_a_counter_and_tests_its_limit",
    ),
    (
        altering(Add, lambda o: o._replace(limit=o.limit and o.limit - 1)),
        "a_counter_may_reach_its_limit_but_not_pass_it",
    ),
    (
        altering(Add, lambda o: o._replace(until=float("inf"))),
        "the_parts_of_a_counter_expire_one_by_one",
    ),
]


@pytest.mark.parametrize(("broken", "promise"), BROKEN, ids=[promise for _, promise in BROKEN])
def test_a_broken_store_fails_the_test_of_the_promise_that_it_breaks(broken, promise):
    suite = StoreConformance()
    suite.make_store = broken
    with pytest.raises(AssertionError, match=r"expected .*, got "):
        getattr(suite, f"test_{promise}")()


def test_the_suite_needs_no_pytest_and_the_stores_no_redis():
    program = """
import sys
sys.modules["pytest"] = None
import agentguard.stores
print("redis" in sys.modules)
from agentguard.stores.memory import MemoryStore
from agentguard.testing import StoreConformance
suite = StoreConformance()
suite.make_store = MemoryStore
suite.test_changes_are_made_in_order()
"""
    assert run_python("-c", program) == "False\n"
