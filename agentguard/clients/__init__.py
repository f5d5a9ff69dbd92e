"""``guard.wrap``: a provider's client with the decision layer on each of its model calls."""
