"""Keeps the stores within their limits of age and size."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import MEGABYTE, Checkpoint, Limits
from guardfs.history.location import DATABASE, stores_folder

_DAY = 86_400
_THINNED_TO = 0.9  # of the size limit, so that the next checkpoint need not thin again


def thin(history: History) -> int:
    """Drops checkpoints until the limits hold, and returns how many starts of runs went for lack of room.

    Those past the age limit go first, then the oldest from within runs, and last the oldest starts. The newest
    checkpoint and the latest run's start always stay.
    """
    database, lost_starts = history.database, 0
    with database.writing():
        limits, now = history.limits, time.time()
        limit = limits.max_megabytes * MEGABYTE
        oldest = database.number("SELECT time FROM checkpoints ORDER BY number LIMIT 1")
        is_full = history.contents.used_bytes() > limit
        if not is_full and oldest > now - limits.max_days * _DAY:
            return 0
        starts = [run.start for run in history.runs()]
        spare = [each for each in history.checkpoints()[:-1] if each.id not in starts[-1:]]
        expired = [each for each in spare if each.time < now - limits.max_days * _DAY]
        if not is_full and not expired:
            return 0
        _drop(history, expired)
        rest = spare[len(expired) :]
        for group in ([each for each in rest if each.id not in starts], [each for each in rest if each.id in starts]):
            while group and is_full and history.contents.used_bytes() > _THINNED_TO * limit:
                dropped, group = group[: (count := len(group) // 4 + 1)], group[count:]
                _drop(history, dropped)
                lost_starts += sum(each.id in starts for each in dropped)
    database.shrink()
    return lost_starts


def remove_abandoned_stores(limits: Limits) -> None:
    """Removes the stores of workspaces in which nothing has run within the age limit."""
    for name in os.listdir(stores_folder()):
        folder = os.path.join(stores_folder(), name)
        with suppress(OSError):
            # A write-ahead log is there while somebody has the store open.
            is_old = os.stat(f"{folder}/{DATABASE}").st_mtime < time.time() - limits.max_days * _DAY
            if is_old and not os.path.exists(f"{folder}/{DATABASE}-wal"):
                import shutil

                shutil.rmtree(folder)


def _drop(history: History, dropped: Sequence[Checkpoint]) -> None:
    before = history.checkpoints()
    for checkpoint in dropped:
        history.timeline.remove(checkpoint)
    gone = {checkpoint.id for checkpoint in dropped}
    for earlier, checkpoint in pairwise(before):
        if earlier.id in gone and checkpoint.id not in gone:
            history.count(checkpoint)
    baseline = history.database.fact("baseline") or []
    history.entries.keep_only([*baseline[:1], *(each.state.version for each in before if each.id not in gone)])
    history.contents.drop_unused()
