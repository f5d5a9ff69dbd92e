"""Tests of all that a guard relies on in a store. They need no test framework."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from agentguard.stores import Add, Delete, Expect, Get, Operation, Outcome, Put, Store
from agentguard.stores.custom import require_methods

_HOUR = 3600.0
_THREADS, _ROUNDS = 8, 25


class StoreConformance:
    """The tests that a ``Store`` must pass, for pytest.

    Subclass it under a name that starts with ``Test``, and write ``make_store``. Each test uses new
    keys, so the store need not be empty. Its values last two hours at most.
    """

    def make_store(self) -> Any:
        """The store to test. It is called once in each test."""
        raise NotImplementedError(f"{type(self).__name__} must define make_store()")

    def _start(self) -> tuple["_Tester", str, str, float]:
        """A new store, two unused keys, and a time an hour from now."""
        store = _Tester(self.make_store())
        return store, f"{store.prefix}a", f"{store.prefix}b", store.now + _HOUR

    def test_put_sets_and_replaces_a_value(self) -> None:
        store, a, b, later = self._start()
        store.holds(Get(a), found=[None])
        store.holds(Put(a, "first", later), Put(b, "other", later), found=[None, None])
        store.holds(Get(a), Get(b), found=["first", "other"])
        store.holds(Put(a, "second", later), found=[None])
        store.holds(Get(a), Get(b), found=["second", "other"])

    def test_delete_removes_one_value_if_it_is_there(self) -> None:
        store, a, _, later = self._start()
        store.holds(Put(a, "1", later), Put(f"{a}:more", "2", later))
        store.holds(Delete(a), found=[None])
        store.holds(Delete(a), found=[None])
        store.holds(Get(a), Get(f"{a}:more"), found=[None, "2"])

    def test_expect_none_holds_only_without_a_value(self) -> None:
        store, a, b, later = self._start()
        store.holds(Expect(a, None), Put(a, "1", later), Put(b, "", later), found=[None] * 3)
        store.fails(0, Expect(a, None), found=["1"])
        store.fails(0, Expect(b, None), found=[""])

    def test_expect_compares_the_start_of_a_value_exactly(self) -> None:
        store, a, b, later = self._start()
        store.holds(Put(a, "done:会话", later))
        for start in ("", "done:", "done:会", "done:会话"):
            store.holds(Expect(a, start), found=["done:会话"])
            store.fails(0, Expect(b, start), found=[None])
        for start in ("DONE", "one", "done:会话 ", "d_ne", "d.ne", "%", "*"):
            store.fails(0, Expect(a, start), found=["done:会话"])

    def test_a_transaction_that_fails_changes_nothing(self) -> None:
        store, a, b, later = self._start()
        count, new = f"{a}:count", f"{a}:new"
        store.holds(Put(a, "1", later), Put(b, "2", later))
        changes = Put(a, "3", later), Delete(b), Add(count, 1, later), Put(new, "4", later)
        for obstacle in (Expect(f"{a}:missing", ""), Add(f"{a}:full", 1, later, 0)):
            store.fails(4, *changes, obstacle)
            store.fails(0, obstacle, *changes)
            store.holds(Get(a), Get(b), _sum(count), Get(new), found=["1", "2", "0", None])

    def test_the_first_operation_that_fails_is_the_last_to_find_anything(self) -> None:
        store, a, b, later = self._start()
        store.holds(Put(a, "1", later))
        operations = Get(a), Expect(a, "2"), Expect(b, ""), Get(a)
        store.fails(1, *operations, found=["1", "1", None, None])

    def test_operations_see_what_was_there_before_their_transaction(self) -> None:
        store, a, b, later = self._start()
        store.holds(Put(a, "1", later), Get(a), Expect(a, None), found=[None] * 3)
        store.holds(Delete(a), Expect(a, "1"), found=[None, "1"])
        store.holds(Add(b, 2, later), Add(b, 3, later), found=["0", "0"])
        store.holds(_sum(b), found=["5"])

    def test_changes_are_made_in_order(self) -> None:
        store, a, b, later = self._start()
        store.holds(
            Put(a, "1", later), Delete(a), Delete(b), Put(b, "2", later), Put(b, "3", later)
        )
        store.holds(Get(a), Get(b), found=[None, "3"])

    def test_the_transactions_of_a_request_run_in_order_and_fail_alone(self) -> None:
        store, a, _, later = self._start()
        outcomes = store.send(
            [Put(a, "1", later)],
            [Expect(a, None), Put(a, "2", later)],
            [Expect(a, "1"), Put(a, "3", later)],
            [],
            [Get(a)],
        )
        expected = [
            (None, [None]),
            (0, ["1", None]),
            (None, ["1", None]),
            (None, []),
            (None, ["3"]),
        ]
        _require("the outcomes of five transactions", outcomes, expected)

    def test_a_request_may_hold_many_transactions(self) -> None:
        store, a, _, later = self._start()
        outcomes = store.send(*([Add(a, 1, later)] for _ in range(500)))
        _require("the outcomes of 500 additions", outcomes, [(None, [str(n)]) for n in range(500)])

    def test_a_value_expires_by_the_callers_time(self) -> None:
        store, a, _, later = self._start()
        store.holds(Put(a, "1", later))
        store.now = later - 0.125
        store.holds(Get(a), found=["1"])
        store.now = later
        store.holds(Get(a), Expect(a, None), found=[None, None])
        store.fails(0, Expect(a, ""), found=[None])

    def test_the_callers_time_may_be_behind_the_stores(self) -> None:
        store, a, b, _ = self._start()
        store.now -= 2 * _HOUR
        store.holds(Put(a, "1", store.now + _HOUR), Add(b, 2, store.now + _HOUR))
        store.holds(Get(a), _sum(b), found=["1", "2"])

    def test_put_replaces_the_expiry_too(self) -> None:
        store, a, b, later = self._start()
        store.holds(Put(a, "1", later), Put(b, "2", later + _HOUR))
        store.holds(Put(a, "1", later + _HOUR), Put(b, "2", later))
        store.now = later
        store.holds(Get(a), Get(b), found=["1", None])
        store.holds(Put(a, "already over", later - 1))
        store.holds(Get(a), found=[None])

    def test_a_counter_may_reach_its_limit_but_not_pass_it(self) -> None:
        store, a, _, later = self._start()
        store.fails(0, Add(a, 6, later, 5), found=["0"])
        store.holds(Add(a, 3, later, 5), found=["0"])
        store.fails(0, Add(a, 3, later + 1, 5), found=["3"])
        store.holds(Add(a, 2, later + 1, 5), found=["3"])
        store.holds(Add(a, 9, later), found=["5"])

    def test_adding_nothing_reads_a_counter_and_tests_its_limit(self) -> None:
        store, a, _, later = self._start()
        store.holds(Add(a, 0, 0, 0), found=["0"])
        store.fails(0, Add(a, 0, 0, -1), found=["0"])
        store.holds(Add(a, 1, later))
        store.fails(0, Add(a, 0, 0, 0), found=["1"])
        store.holds(Add(a, 0, 0, 1), found=["1"])
        store.holds(_sum(a), found=["1"])

    def test_the_parts_of_a_counter_expire_one_by_one(self) -> None:
        store, a, _, later = self._start()
        for amount, until in ((1, later + 60), (2, later), (4, later), (8, store.now)):
            store.holds(Add(a, amount, until))
        for now, total in ((store.now, "7"), (later - 0.125, "7"), (later, "1"), (later + 60, "0")):
            store.now = now
            store.holds(_sum(a), found=[total])

    def test_a_negative_amount_comes_off_its_own_part_and_stops_at_zero(self) -> None:
        store, a, _, later = self._start()
        whole = int(later)  # 5 and 5.0 name one part
        store.holds(Add(a, 5, float(whole)), Add(a, 10, later + 60))
        store.holds(Add(a, -2, whole), found=["15"])
        store.holds(Add(a, -4, whole), found=["13"])
        store.holds(Add(a, -1, later + 30), found=["10"])
        store.holds(Add(a, 1, whole), found=["10"])
        store.holds(_sum(a), found=["11"])

    def test_delete_removes_every_part_of_a_counter(self) -> None:
        store, a, _, later = self._start()
        store.holds(Add(a, 1, later), Add(a, 2, later + 60))
        store.holds(_sum(a), Delete(a), found=["3", None])
        store.holds(_sum(a), found=["0"])

    def test_a_counter_is_exact_for_large_amounts(self) -> None:
        store, a, _, later = self._start()
        large = 2**53 - 3
        store.holds(Add(a, large, later, large + 1))
        store.holds(Add(a, 1, later, large + 1), found=[str(large)])
        store.fails(0, Add(a, 1, later, large + 1), found=[str(large + 1)])

    def test_a_value_comes_back_as_it_was_put(self) -> None:
        store, a, _, later = self._start()
        for value in ("", "007", "1.0", "null", " a\r\n\t ", "'\"\\%s?", "订单 é e\u0301 🙂"):
            store.holds(Put(a, value, later))
            store.holds(Get(a), found=[value])

    def test_a_value_may_be_large(self) -> None:
        store, a, _, later = self._start()
        value = "结果0123456789" * 200_000
        store.holds(Put(a, value, later))
        store.holds(Expect(a, value), found=[value])
        store.fails(0, Expect(a, value[:-1] + "!"), found=[value])

    def test_keys_are_compared_exactly(self) -> None:
        store, a, _, later = self._start()
        keys = [a + end for end in ("e", "E", "é", "e ", "'", "退款", "x" * 300, "x" * 301)]
        store.holds(*(Put(key, key, later) for key in keys))
        store.holds(*map(Get, keys), found=keys)

    def test_scan_gives_the_live_values_under_a_prefix(self) -> None:
        store, a, b, later = self._start()
        live = {a: "1", f"{a}:1": "", f"{a}退款": "订单"}
        store.holds(*(Put(key, value, later + 1) for key, value in live.items()))
        store.holds(Put(b, "2", later + 1), Put(f"x{a}", "3", later + 1))
        store.holds(Put(f"{a}:expired", "4", later), Put(f"{a}:deleted", "5", later + 1))
        store.holds(Delete(f"{a}:deleted"))
        store.now = later
        store.lists(a, live)
        store.lists(f"{a}:none", {})

    def test_scan_takes_its_prefix_literally(self) -> None:
        store, a, _, later = self._start()
        keys = [a + end for end in ("x", "X", "_", "%", "*", "?", ".", "[x]", "\\")]
        store.holds(*(Put(key, "1", later) for key in keys))
        for key in keys:
            store.lists(key, {key: "1"})

    def test_scan_gives_each_of_many_keys_once(self) -> None:
        store, a, _, later = self._start()
        entries = {f"{a}:{n}": str(n) for n in range(1_200)}
        store.holds(*(Put(key, value, later) for key, value in entries.items()))
        store.lists(a, entries)

    def test_find_gives_the_values_with_one_of_the_starts(self) -> None:
        store, a, b, later = self._start()
        wanted = {f"{a}:1": "running:1", f"{a}:2": "unknown:2"}
        others = {f"{a}:3": "done:running:", f"{a}:4": "RUNNING:", b: "running:"}
        store.holds(*(Put(key, value, later + 1) for key, value in (wanted | others).items()))
        store.holds(Put(f"{a}:expired", "running:", later))
        store.now = later
        store.lists(a, wanted, starts=("running:", "unknown:"))

    def test_one_of_many_threads_gets_a_claim(self) -> None:
        store, a, _, later = self._start()

        def claim(number: int) -> list[int]:
            key = f"{a}:{number}"
            return [number] if store.tries(Expect(key, None), Put(key, "mine", later)) else []

        _require("the claims that held", sorted(_race(claim)), list(range(_ROUNDS)))

    def test_threads_cannot_take_a_counter_past_its_limit(self) -> None:
        store, a, b, later = self._start()
        limit = _THREADS * _ROUNDS // 2
        held = _race(lambda _: [store.tries(Add(b, 1, later), Add(a, 1, later, limit))])
        _require("how many additions held", sum(held), limit)
        store.holds(_sum(a), _sum(b), found=[str(limit)] * 2)

    def test_no_thread_sees_half_of_a_transaction(self) -> None:
        store, a, b, later = self._start()

        def write_and_read(_: int) -> list[Any]:
            value = os.urandom(4).hex()
            store.holds(Put(a, value, later), Put(b, value, later))
            ((_failed, (first, second)),) = store.send([Get(a), Get(b)])
            return [] if first == second else [(first, second)]

        _require("values that were put together and read apart", _race(write_and_read), [])


class _Tester:
    """Sends to a store at a time of its own, and compares the answers."""

    def __init__(self, store: Any) -> None:
        require_methods(store)
        self._store = store
        self.prefix = f"conformance:{os.urandom(8).hex()}:"
        # In the past, or a store that sweeps by `now` would drop other entries early.
        self.now = int(time.time()) - 3 * _HOUR + 0.25

    def send(self, *transactions: Sequence[Operation]) -> list[Any]:
        outcomes = self._store.transact(transactions, self.now)
        if not isinstance(outcomes, list | tuple) or not all(
            isinstance(each, Outcome) for each in outcomes
        ):
            raise AssertionError(f"transact must give a list of Outcome, not {outcomes!r:.300}")
        _require("the number of outcomes", len(outcomes), len(transactions))
        return [(failed, list(found)) for failed, found in outcomes]

    def tries(self, *operations: Operation) -> bool:
        return self.send(operations)[0][0] is None

    def holds(self, *operations: Operation, found: Sequence[str | None] | None = None) -> None:
        self.fails(None, *operations, found=found)

    def fails(
        self, index: int | None, *operations: Operation, found: Sequence[str | None] | None = None
    ) -> None:
        ((failed, got),) = self.send(operations)
        sent = f"{list(operations)!r:.600} at now={self.now}"
        _require(f"`failed` for {sent}", failed, index)
        if found is not None:
            _require(f"`found` for {sent}", got, list(found))

    def lists(self, prefix: str, entries: dict[str, str], starts: tuple[str, ...] = ()) -> None:
        if not starts:
            got = self._store.scan(prefix, self.now)
        elif isinstance(self._store, Store):
            got = self._store.find(prefix, starts, self.now)
        else:
            got = Store.find(self._store, prefix, starts, self.now)
        _require(f"the entries under {prefix!r}", sorted(map(tuple, got)), sorted(entries.items()))


def _sum(key: str) -> Add:
    return Add(key, 0, 0)


def _require(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise AssertionError(f"{what}: expected {expected!r:.600}, got {got!r:.600}")


def _race(work: Callable[[int], list[Any]]) -> list[Any]:
    """Every thread does each round of ``work`` at the same moment. Gives all of their results."""
    barrier = threading.Barrier(_THREADS)
    results: list[Any] = []
    errors: list[Exception] = []

    def take_part() -> None:
        try:
            for number in range(_ROUNDS):
                barrier.wait()
                results.extend(work(number))
        except Exception as error:
            errors.append(error)
            barrier.abort()

    threads = [threading.Thread(target=take_part, daemon=True) for _ in range(_THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return results
