"""Holds the log and the undo store to the policy's limits."""

import os
from collections.abc import Callable
from contextlib import closing

from guardfs.core.policy.verdicts import Policy
from guardfs.log.database import undo_folder
from guardfs.log.limits import log_limits, undo_limits
from guardfs.log.store import Log


def prune(policy: Policy, go_on: Callable[[], bool] = lambda: True) -> None:
    """Blocks, and needs no guard. It stops early, after one batch at least, once `go_on` says no."""
    with closing(Log()) as log:
        if log.exists():
            log.prune(log_limits(policy), go_on)
    if os.path.exists(undo_folder()):
        from guardfs.history import eviction
        from guardfs.history.changes.steps import UndoStore

        with closing(UndoStore()) as store:
            eviction.prune(store, undo_limits(policy))
