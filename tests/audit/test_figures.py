"""Intervals and percentiles."""

from agentguard.audit.figures import percentile, wilson_interval


def test_a_pass_rate_has_wilsons_interval():
    intervals = [wilson_interval(passes, 10) for passes in (0, 8, 10)]
    assert intervals == [(0, 0.2775), (0.4902, 0.9433), (0.7225, 1)]


def test_a_percentile_is_a_value_that_occurred():
    shares = (0, 0.25, 0.26, 0.75, 1)
    assert [percentile([1, 2, 3, 4], share) for share in shares] == [1, 1, 2, 3, 4]
