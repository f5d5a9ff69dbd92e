"""Textbook tests and intervals. Each test is one-sided, and takes one or more cases as strata."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist, fmean, variance
from typing import NamedTuple

from agentguard.audit.figures import wilson_interval

Sample = Sequence[float]
Pairs = Sequence[tuple[Sample, Sample]]

_NORMAL = NormalDist()
_T = (12.706, 4.303, 3.182, 2.776, 2.571)  # Student's t at 97.5%, from 1 degree of freedom up
_EXACT_UP_TO_VARIANCE = 25


class Estimate(NamedTuple):
    """A mean and its 95% interval. One run gives no interval."""

    value: float
    interval: tuple[float, float] | None


def rate_estimate(samples: Sequence[Sample]) -> Estimate:
    """The mean of the cases' pass rates, with Wilson's interval."""
    rate = fmean(map(fmean, samples))
    runs = round(len(samples) ** 2 / sum(1 / len(sample) for sample in samples))
    return Estimate(rate, wilson_interval(round(rate * runs), runs))


def mean_estimate(samples: Sequence[Sample]) -> Estimate:
    """The mean of the cases' means, with Welch's t interval over the cases that were repeated."""
    mean = fmean(map(fmean, samples))
    if not (spreads := [(variance(s) / len(s), len(s) - 1) for s in samples if len(s) > 1]):
        return Estimate(mean, None)
    if not (total := sum(spread for spread, _ in spreads)):
        return Estimate(mean, (mean, mean))
    freedom = max(int(1 / sum((spread / total) ** 2 / n for spread, n in spreads) + 1e-9), 1)
    t = _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.372 / freedom + 3.3 / freedom**2
    half = t * math.sqrt(total) / len(samples)
    return Estimate(mean, (max(mean - half, 0.0), mean + half))


def count_test(pairs: Pairs) -> float:
    """The p-value that each second sample has more ones: Fisher's exact test, stratified."""
    tables = [(len(a), len(b), round(sum(a) + sum(b))) for a, b in pairs]
    seen = round(sum(sum(b) for _, b in pairs))
    spread = sum(m * n * k * (m + n - k) / ((m + n) ** 2 * (m + n - 1)) for m, n, k in tables)
    if spread > _EXACT_UP_TO_VARIANCE:  # Cochran, Mantel and Haenszel's approximation
        expected = sum(n * k / (m + n) for m, n, k in tables)
        return _NORMAL.cdf((expected + 0.5 - seen) / math.sqrt(spread))
    chances = {0: 1.0}
    for m, n, k in tables:
        ways = _log_choose(m + n, k)
        following: dict[int, float] = {}
        for ones in range(max(k - m, 0), min(k, n) + 1):
            chance = math.exp(_log_choose(n, ones) + _log_choose(m, k - ones) - ways)
            for total, so_far in chances.items():
                following[total + ones] = following.get(total + ones, 0) + so_far * chance
        chances = following
    return min(sum(chance for total, chance in chances.items() if total >= seen), 1.0)


def rank_test(pairs: Pairs) -> float:
    """The p-value that each second sample is higher: Mann and Whitney's test, stratified.

    It goes by ranks, so one stalled request cannot decide it. The weights are van Elteren's.
    """
    excess, spread, step = 0.0, 0.0, math.inf
    for a, b in pairs:
        size, ties, ranks, below = len(a) + len(b), Counter([*a, *b]), {}, 0
        for value in sorted(ties):
            ranks[value] = (below + (ties[value] + 1) / 2) / (size + 1) - 0.5
            below += ties[value]
        if len(ranks) > 1:
            excess += sum(ranks[value] for value in b)
            squares = sum(ties[value] * rank**2 for value, rank in ranks.items())
            spread += len(a) * len(b) * squares / (size * (size - 1))
            step = min(step, *(high - low for low, high in pairwise(ranks.values())))
    if not spread:
        return 1.0
    return max(_NORMAL.cdf((step / 2 - excess) / math.sqrt(spread)), smallest_p(pairs))


def smallest_p(pairs: Pairs) -> float:
    """The least that samples of these sizes can give, however far apart they are."""
    return math.exp(-sum(_log_choose(len(a) + len(b), len(b)) for a, b in pairs))


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
