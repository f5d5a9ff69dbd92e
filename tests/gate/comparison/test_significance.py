"""The tests and intervals, against textbook values and full enumeration."""

from itertools import combinations

import pytest

from agentguard.gate.comparison.significance import (
    count_test,
    mean_estimate,
    rank_test,
    rate_estimate,
)


def test_fishers_test_gives_the_tea_tasters_values():
    assert count_test([([1, 0, 0, 0], [1, 1, 1, 0])]) == pytest.approx(17 / 70)
    assert count_test([([0] * 4, [1] * 4)]) == pytest.approx(1 / 70)


def test_single_runs_of_many_cases_make_a_sign_test():
    up, down = ([0], [1]), ([1], [0])
    assert count_test([up] * 9 + [down, ([1], [1])]) == pytest.approx(11 / 1024)
    assert count_test([up] * 115 + [down] * 85) == pytest.approx(0.0200, abs=0.0005)


@pytest.mark.parametrize(
    ("old", "new"),
    [([1, 2, 3, 5, 6, 9], [4, 7, 8, 10, 11, 12]), ([1, 1, 1, 1, 1, 2], [1, 2, 2, 2, 2, 2])],
)
def test_the_rank_test_is_close_to_the_exact_one(old, new):
    both = old + new
    ranks = [sum(x < v for x in both) + both.count(v) / 2 for v in both]
    sums = [*map(sum, combinations(ranks, 6))]
    exact = sum(total >= sum(ranks[6:]) for total in sums) / len(sums)
    assert rank_test([(old, new)]) == pytest.approx(exact, abs=0.01)
    assert rank_test([([3] * 6, [3] * 6)]) == 1


def test_the_intervals_are_students_and_wilsons():
    assert mean_estimate([[9, 10, 11]]).interval == pytest.approx((7.516, 12.484), abs=0.001)
    assert mean_estimate([[*range(1, 11)]]).interval == pytest.approx((3.334, 7.666), abs=0.01)
    assert mean_estimate([[4], [6]]) == (5, None)
    assert rate_estimate([[1] * 9 + [0]]) == (0.9, (0.5958, 0.9821))
