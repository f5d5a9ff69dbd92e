"""How hypothesis searches. Set FUZZ_EXAMPLES to search longer, from a fresh seed."""

import os

from hypothesis import HealthCheck, settings

FUZZ = int(os.environ.get("FUZZ_EXAMPLES", "0"))
searching = settings(
    max_examples=FUZZ or 150,
    derandomize=not FUZZ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
