"""What this process holds, for a soak to compare."""

import gc

from pydantic import BaseModel


class Footprint(BaseModel):
    memory_mb: float
    connections: int


def footprint() -> Footprint | None:
    """``None`` without psutil, which the ``cli`` extra brings."""
    try:
        import psutil
    except ImportError:
        return None
    gc.collect()
    process = psutil.Process()
    return Footprint(
        memory_mb=round(process.memory_info().rss / 2**20, 1),
        connections=len(process.net_connections()),
    )
