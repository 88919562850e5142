"""Lets guardfs's own commands tell the running watchers which protected paths they are about to change."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.paths import is_within
from guardfs.base.storage import editing_store, read_store

VERSION = 1
_GRACE_SECONDS = 2.0
_KEPT_SECONDS = 86_400


def _path() -> str:
    return os.path.join(places.runtime_dir(), "own-changes.json")


def announce(paths: Iterable[str]) -> None:
    """Records that these paths are about to change. If that fails, a watcher merely reports the change."""
    if named := dict.fromkeys(paths, now := time.time()):
        with suppress(StorageError, AttributeError, TypeError), editing_store(_path(), VERSION) as store:
            recent = {path: moment for path, moment in store.get("paths", {}).items() if moment > now - _KEPT_SECONDS}
            store["paths"] = recent | named


def was_announced(path: str, changed: float | None, since: float) -> bool:
    """Whether a change at or beneath `path` was announced. `changed` is its time, or None if the name has gone."""
    with suppress(StorageError, AttributeError, TypeError):
        return any(
            is_within(name, path) and moment + _GRACE_SECONDS >= max(since, changed or 0)
            for name, moment in read_store(_path(), VERSION).get("paths", {}).items()
        )
    return False
