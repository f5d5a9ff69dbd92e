"""The statistics that the gate and the audit log report."""

import math
from collections.abc import Sequence
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(passes: int, runs: int) -> tuple[float, float]:
    """At 95%. Unlike the normal approximation, it still says something when every run passed."""
    centre = (passes + _Z**2 / 2) / (runs + _Z**2)
    half = _Z * math.sqrt(passes * (runs - passes) / runs + _Z**2 / 4) / (runs + _Z**2)
    return round(max(centre - half, 0.0), 4), round(min(centre + half, 1.0), 4)


def percentile(ordered: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a value that really occurred."""
    return ordered[max(math.ceil(share * len(ordered)) - 1, 0)]
