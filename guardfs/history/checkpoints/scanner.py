"""Finds what differs from the recorded state, by `stat` alone. It reads no file and stores nothing."""

import os
import stat
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from guardfs.base import places
from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.nofollow import LISTING, opened_folder, set_mode
from guardfs.base.paths import is_within_any
from guardfs.base.rebuildable import CACHE_NAMES, OUTPUT_NAMES, looks_rebuildable
from guardfs.git.index import TrackedFolders
from guardfs.history.checkpoints.entries import Entries, FolderUpdate
from guardfs.history.checkpoints.model import Entry, Gap, ancestors

MAX_DEPTH = 200
Touched = Mapping[str, Collection[str]]  # names by folder
Watch = Callable[[str, int], None]  # takes a folder's path and descriptor
_CLOCK_TICK = 20_000_000  # nanoseconds
_COARSE_CLOCK_TICK = 2_000_000_000  # on file systems that keep whole seconds


class TooManyFilesError(GuardfsError):
    pass


def by_folder(paths: Iterable[str]) -> Touched:
    touched: defaultdict[str, set[str]] = defaultdict(set)
    for folder, _, name in (path.rpartition("/") for path in paths):
        touched[folder].add(name)
    return touched


def stamp_of(status: os.stat_result) -> int:
    """A number that changes whenever the file does. No program can set a ctime."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode))


def is_settled(status: os.stat_result, now: int) -> bool:
    """Whether the next change is sure to alter the file's stamp. One in the same tick of the clock would not."""
    return now - status.st_ctime_ns > (_CLOCK_TICK if status.st_ctime_ns % 10**9 else _COARSE_CLOCK_TICK)


class Scanner:
    """One scan. `watch` hears of each folder before it is listed, so no change can fall between the two.

    With `unlocked`, the scan opens up what its owner may not read, and notes there the modes to put back.
    It goes into the folders of `cover` and all beneath them, even if they look like caches.
    """

    def __init__(
        self,
        entries: Entries,
        roots: Sequence[str],
        max_files: int | None,
        watch: Watch | None = None,
        unlocked: dict[str, int] | None = None,
        cover: Collection[str] = (),
    ) -> None:
        self.updates: list[FolderUpdate] = []
        self.met_hard_link = False  # its other names have changed too, and nobody has said so
        self._entries, self._roots, self._max_files = entries, roots, max_files
        self._watch, self._unlocked, self._cover = watch, unlocked, cover
        self._tracked = TrackedFolders()
        own = places.state_dir(), places.cache_dir(), places.runtime_dir()
        self._own_folders = set(map(os.path.realpath, own))
        self._began = time.time_ns()
        self._seen = 0
        self._fingerprints: dict[str, int | None] = {}

    def scan_all(self) -> None:
        self._fingerprints = self._entries.fingerprints()
        for root in self._roots:
            folder, _, name = root.rpartition("/")
            self._scan_names(folder, [name])

    def scan_touched(self, touched: Touched) -> None:
        """Looks only at these names, and at all that lies beneath those that are folders."""
        done: set[str] = set()
        names: defaultdict[str, set[str]] = defaultdict(set)
        for folder, within in touched.items():
            # A folder that no scan has seen yet is scanned whole.
            while is_within_any(folder, self._roots) and not self._was_folder(folder):
                folder, _, name = folder.rpartition("/")
                within = [name]
            names[folder].update(within)
        for folder in sorted(names):
            if not is_within_any(folder, self._roots):
                names[folder] = {name for name in names[folder] if f"{folder}/{name}" in self._roots}
            elif not self._is_covered(folder):
                continue
            if names[folder] and folder not in done and done.isdisjoint(ancestors(folder)):
                self._scan_names(folder, names[folder])
                done.update(f"{folder}/{name}" for name in names[folder])

    def _was_folder(self, path: str) -> bool:
        return bool((entry := self._entries.at(path, self._entries.current)) and entry.is_folder)

    def _is_covered(self, folder: str) -> bool:
        entry = self._entries.at(folder, self._entries.current)
        return bool(entry and entry.is_folder and not entry.gap) and is_within_any(folder, self._roots)

    def _scan_names(self, folder: str, names: Collection[str]) -> None:
        update = FolderUpdate(folder, self._entries.listing(folder, names))
        statuses: dict[str, os.stat_result] = {}
        subfolders: dict[str, Entry] = {}
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            opened_folder(folder) as descriptor,
        ):
            statuses = statuses_in(descriptor, names)
            subfolders = self._scan_subfolders(descriptor, folder, statuses)
        files = (status for status in statuses.values() if not stat.S_ISDIR(status.st_mode))
        self.met_hard_link |= "/.git/" not in f"{folder}/" and any(status.st_nlink > 1 for status in files)
        # A write through `mmap` may leave the stamp as it was, so a name that inotify reported is read again.
        self._compare(update, statuses, subfolders, trust_stamps=False)

    def _scan_subfolders(self, descriptor: int, path: str, statuses: dict[str, os.stat_result]) -> dict[str, Entry]:
        found = {}
        for name in [name for name, status in statuses.items() if stat.S_ISDIR(status.st_mode)]:
            mode = statuses[name].st_mode
            try:
                gap = self._scan_folder(descriptor, name, f"{path}/{name}", mode)
            except (FileNotFoundError, NotADirectoryError):
                del statuses[name]
                continue
            except OSError:
                gap = Gap.UNREADABLE
            found[name] = Entry(mode, gap=gap)
        return found

    def _scan_folder(self, parent: int, name: str, path: str, mode: int) -> Gap:
        if path in self._own_folders or self._is_rebuildable(path):
            return Gap.REBUILDABLE
        if path.count("/") > self._deepest:
            return Gap.TOO_DEEP
        if self._unlocked is not None and mode & 0o500 != 0o500:
            set_mode(parent, name, mode | 0o500)
            self._unlocked[path] = mode
        descriptor = os.open(name, LISTING, dir_fd=parent)
        try:
            if self._watch:
                self._watch(path, descriptor)
            names = os.listdir(descriptor)
            if self._is_rebuildable(path, names):
                return Gap.REBUILDABLE
            self._count(0 if self._is_output(path) else len(names))
            statuses = statuses_in(descriptor, names)
            subfolders = self._scan_subfolders(descriptor, path, statuses)
        finally:
            os.close(descriptor)
        listed = zlib.crc32(os.fsencode("/".join(statuses)))
        fingerprint = hash((listed, *map(stamp_of, statuses.values()), *(each.gap for each in subfolders.values())))
        if fingerprint != self._fingerprints.get(path):
            settled = all(is_settled(status, self._began) for status in statuses.values())
            update = FolderUpdate(path, self._entries.listing(path), fingerprint if settled else None)
            self._compare(update, statuses, subfolders, trust_stamps=True)
        return Gap.NONE

    def _is_rebuildable(self, path: str, names: Collection[str] = ()) -> bool:
        # The agent can plant the signs, so a folder that was covered once stays covered.
        return (
            looks_rebuildable(path, names)
            and path not in self._roots
            and not is_within_any(path, self._roots[1:])
            and not is_within_any(path, self._cover)
            and not self._was_covered(path)
            and path not in self._tracked
        )

    def _was_covered(self, path: str) -> bool:
        """A `node_modules` that was covered to keep it need not be covered again once it has been removed."""
        if not self._entries.known_folder(path):
            return False
        return path.rpartition("/")[2] not in CACHE_NAMES or self._is_covered(path)

    def _is_output(self, folder: str) -> bool:
        names = folder.removeprefix(self._roots[0]).partition("/.git/")[0].split("/")
        if OUTPUT_NAMES.isdisjoint(names) or is_within_any(folder, (*self._roots[1:], *self._cover)):
            return False
        tops = (self._roots[0] + "/".join(names[: at + 1]) for at, name in enumerate(names) if name in OUTPUT_NAMES)
        return any(top not in self._tracked for top in tops)

    def _compare(
        self,
        update: FolderUpdate,
        statuses: dict[str, os.stat_result],
        subfolders: dict[str, Entry],
        trust_stamps: bool,
    ) -> None:
        update.found = dict.fromkeys(update.recorded.keys() - statuses.keys(), (None, 0))
        for name, status in statuses.items():
            if name in subfolders:
                update.found[name] = subfolders[name], 0
            elif not (trust_stamps and name in update.recorded and update.recorded[name][1] == stamp_of(status)):
                update.unread[name] = status.st_size
        update.is_output = bool(update.unread) and self._is_output(update.path)
        self.updates.append(update)

    def _count(self, names: int) -> None:
        self._seen += names
        if self._max_files is not None and self._seen > self._max_files:
            raise TooManyFilesError(
                tr(
                    "{folder} holds over {count} files, so it gets no checkpoints. Raise `max_files` under "
                    "[checkpoints] in your policy, or do without them with --no-checkpoints.",
                    folder=self._roots[0],
                    count=self._max_files,
                )
            )

    @cached_property
    def _deepest(self) -> int:
        return self._roots[0].count("/") + MAX_DEPTH


def statuses_in(folder: int, names: Iterable[str]) -> dict[str, os.stat_result]:
    found = {}
    for name in names:
        try:  # noqa: SIM105 (`suppress` would add a tenth to each scan)
            found[name] = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            pass
    return found
