"""Progress that only long work shows."""

import time
from collections.abc import Callable

INTERVAL_SECONDS = 1.0


def now_and_then(report: Callable[[int, int], None]) -> Callable[[int, int], None]:
    """Passes on how much is done, of how much, once an interval. The first interval is silent.

    Work that was reported on also reports its end, or its last line would say that only a part was done.
    """
    due, is_under_way = time.monotonic() + INTERVAL_SECONDS, False

    def progress(done: int, total: int) -> None:
        nonlocal due, is_under_way
        if time.monotonic() >= due or (is_under_way and done == total):
            due, is_under_way = time.monotonic() + INTERVAL_SECONDS, done != total
            report(done, total)

    return progress
