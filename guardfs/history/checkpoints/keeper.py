"""Copies a file that checkpoints only list, just before it is destroyed."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from guardfs.base.language import tr
from guardfs.base.nofollow import opened_file, opened_parent
from guardfs.base.paths import is_within
from guardfs.base.rebuildable import OUTPUT_NAMES
from guardfs.core.process.open_files import open_for_writing
from guardfs.history import disk_room
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import ALWAYS_FITS, MEGABYTE, Entry, Gap, ancestors, gap_cause
from guardfs.history.contents import Batch

_LINKED_BYTES = 16 * MEGABYTE  # a smaller file is copied sooner than its writers are looked for
_KEPT_SINGLY = 16
_BATCH_BYTES = 64 * MEGABYTE


def lacking(history: History, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Those of which the store has no copy."""
    return {path: entry for path, entry in entries.items() if (history.edits.with_copy(path, entry) or entry).gap}


def fits(history: History, size: int) -> bool:
    return size <= ALWAYS_FITS or history.used_bytes() + size <= history.limits.max_megabytes * MEGABYTE


def keep(
    history: History,
    session: str,
    entries: Mapping[str, Entry],
    removed: Collection[str] = (),
    make_room: Callable[[int], object] = lambda size: None,
) -> dict[str, str]:
    """Returns why, for each path that it cannot keep. The `removed` ones are about to lose their name."""
    failures, copies = {}, {}
    with history.locked():
        if not fits(history, size := sum(entry.size for entry in entries.values())):
            make_room(size)
            if not fits(history, size):
                return dict.fromkeys(entries, no_room())
        with history.contents.adding(history.timeline.id, room=disk_room.room_for_copies(is_urgent=True)) as batch:
            for path, entry in entries.items():
                try:
                    if entry.is_file:
                        copies[path] = entry, _copy(batch, path, entry, path in removed)
                    else:
                        failures[path] = gap_cause(entry)
                except FileNotFoundError:
                    pass
                except OSError as error:
                    failures[path] = error.strerror or str(error)
        history.edits.add_kept(session, copies)
        if len(entries) == 1 and history.edits.count_kept(session) % _KEPT_SINGLY == 0:
            for path in [path for path, (entry, _) in copies.items() if entry.gap == Gap.OUTPUT]:
                keep(history, session, _neighbours(history, session, path))
    return failures


def _neighbours(history: History, session: str, path: str) -> dict[str, Entry]:
    """The small files of a build folder that is being emptied or rewritten. A batch costs far less than each alone."""
    top = [
        each
        for each in ancestors(path)
        if each.rpartition("/")[2] in OUTPUT_NAMES and is_within(each, history.workspace)
    ]
    found: dict[str, Entry] = {}
    room = min(_BATCH_BYTES, (history.limits.max_megabytes * MEGABYTE - history.used_bytes()) // 4)
    for other, entry in history.entries.gaps_within(top[-1]).items() if top else ():
        is_small = entry.gap == Gap.OUTPUT and entry.size <= min(MEGABYTE, room)
        if is_small and lacking(history, {other: entry}) and not history.edits.is_by(session, other, entry):
            found[other], room = entry, room - entry.size
    return found


def no_room() -> str:
    return tr("it does not fit within `max_megabytes` under [checkpoints]")


def _copy(batch: Batch, path: str, entry: Entry, is_removed: bool) -> bytes:
    with opened_parent(path) as (folder, name), opened_file(folder, name) as file:
        status = os.fstat(file)
        if (status.st_size, b"%d" % status.st_mtime_ns) != (entry.size, entry.digest):
            raise OSError(0, tr("another program is writing it"))
        if is_removed and status.st_size > _LINKED_BYTES and status.st_nlink == 1 and path not in open_for_writing():
            with suppress(OSError):  # the store is on another file system
                return batch.adopt(folder, name)
        return batch.add_file(file)[0]
