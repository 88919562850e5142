"""Progress that only long work shows."""

import time
from collections.abc import Callable

INTERVAL_SECONDS = 1.0
_LONGEST_INTERVAL_SECONDS = 30.0


def now_and_then(report: Callable[[int, int], None]) -> Callable[[int, int], None]:
    """Passes on how much is done, of how much, once an interval. The first interval is silent.

    Each interval is twice the last, so that long work does not fill a screen or a log.
    Work that was reported on also reports its end, or its last line would say that only a part was done.
    """
    interval = INTERVAL_SECONDS
    due, is_under_way = time.monotonic() + interval, False

    def progress(done: int, total: int) -> None:
        nonlocal due, interval, is_under_way
        if time.monotonic() >= due or (is_under_way and done == total):
            interval = min(2 * interval, _LONGEST_INTERVAL_SECONDS)
            due, is_under_way = time.monotonic() + interval, done != total
            report(done, total)

    return progress
