"""Progress that only long work shows."""

import time
from collections.abc import Callable

INTERVAL_SECONDS = 1.0


def now_and_then(report: Callable[[int, int], None]) -> Callable[[int, int], None]:
    """Passes on how much is done, of how much, once an interval. The first interval is silent."""
    due = time.monotonic() + INTERVAL_SECONDS

    def progress(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + INTERVAL_SECONDS
            report(done, total)

    return progress
