"""Timing contenders side by side."""

import gc
import time


def microseconds(contenders, calls, rounds=15):
    """Per call, for each ``name: function(calls)``.

    Rounds are interleaved so that a busy moment hits all alike, and the best round counts.
    """
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, function in contenders.items():
            gc.collect()
            started = time.perf_counter()
            function(calls)
            best[name] = min(best[name], (time.perf_counter() - started) / calls * 1e6)
    return best


def repeating(function, *arguments):
    def repeat(calls):
        for _ in range(calls):
            function(*arguments)

    return repeat


def verdict(targets):
    """Print each ``claim: holds``, and exit with 1 if any does not."""
    print()
    for claim, holds in targets.items():
        print("met   " if holds else "MISSED", claim)
    raise SystemExit(0 if all(targets.values()) else 1)
