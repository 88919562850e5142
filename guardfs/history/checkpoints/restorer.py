"""Gives a rewind's files their recorded form: hard links to one another, and holes."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from guardfs.base.nofollow import opened_file, opened_parent
from guardfs.core import restore
from guardfs.history import disk_room
from guardfs.history.checkpoints.entries import Layout
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import Change, Entry, State
from guardfs.history.contents import file_digest

_DRAFT = ".guardfs-rewind"


class Restorer:
    """`relinked` holds the inodes that have gained or lost a name, which alters their ctime."""

    def __init__(self, history: History, target: State) -> None:
        self.relinked: set[tuple[int, int]] = set()
        self.workspace = history.workspace
        self._history = history
        self._layouts = history.entries.layouts(target)
        self._verified: set[tuple[int, int, bytes]] = set()
        self._groups: defaultdict[int, list[str]] = defaultdict(list)
        for path, layout in self._layouts.items():
            self._groups[layout.link_group].append(path)

    def wanted(self, path: str, entry: Entry) -> restore.Wanted:
        history, is_sparse = self._history, self._layouts.get(path, Layout()).is_sparse
        fill = partial(history.contents.write_to, self._with_copy(path, entry).digest, is_sparse=is_sparse)
        # A file that checkpoints only list is known by its modification time.
        times = (time.time_ns(), int(entry.digest)) if entry.gap and entry.is_file else None
        return restore.Wanted(entry.mode, fill, history.read(entry) if entry.is_link else b"", times=times)

    def put_back(self, place: restore.Place, step: Change, new: Entry, check: Callable[[], object]) -> None:
        """Writes `new`. `check` raises if what is there must no longer be replaced."""
        layout, wanted = self._layouts.get(step.path, Layout()), self.wanted(step.path, new)
        new = self._with_copy(step.path, new)
        others = self._groups[layout.link_group] if layout.link_group else []
        while others:
            with suppress(OSError):
                if others[-1] != step.path and self._link(others[-1], place, new, wanted, check):
                    return
            others.pop()  # if it is still to be restored, it will be linked to this one
        try:
            restore.replace(place, wanted, _DRAFT, check)
        except OSError as error:
            if error.errno not in disk_room.FULL or not _fits_instead(place, step.old, new):
                raise
            check()
            restore.remove(place)
            restore.replace(place, wanted, _DRAFT, check)
        others.append(step.path)

    def _with_copy(self, path: str, entry: Entry) -> Entry:
        return self._history.edits.with_copy(path, entry) or entry

    def _link(
        self, other: str, place: restore.Place, new: Entry, wanted: restore.Wanted, check: Callable[[], object]
    ) -> bool:
        """Links to another name of the group, if that holds the right content."""
        with opened_parent(other) as parent, opened_file(*parent) as file:
            status = os.fstat(file)
            version = status.st_ino, status.st_mtime_ns, new.digest
            if (status.st_mode, status.st_size) != (new.mode, new.size):
                return False
            if version not in self._verified and file_digest(file) != new.digest:
                return False
            self._verified.add(version)
            self.relinked.add((status.st_dev, status.st_ino))
            restore.replace(place, wanted._replace(same_file=file), _DRAFT, check)
        return True


def _fits_instead(place: restore.Place, old: Entry | None, new: Entry) -> bool:
    """Whether there is room for the new content once the old one, of which there is a copy, has gone."""
    if not old or not old.is_file or old.gap:
        return False
    disk, status = os.fstatvfs(place.folder), os.lstat(place.name, dir_fd=place.folder)
    return status.st_nlink == 1 and disk.f_bavail * disk.f_frsize + status.st_blocks * 512 >= new.size
