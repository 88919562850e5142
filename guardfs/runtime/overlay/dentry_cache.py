"""Lets the kernel remember names, wherever inotify can tell when the host changes one.

Each such folder is watched, and a change makes the kernel forget. `catch_up` holds a new command until that has
happened for all that the host did before. Writes still ask, which a read-only bind could not do.

Each open checks its file again, so only a running program's `stat` can be behind, by a few milliseconds. That grows to
a second for a folder above a mount point, and to a minute after a write through `mmap` or a new hard link.
"""

import os
import stat
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import pyfuse3
import trio

from guardfs.base import kernel
from guardfs.base.notifier import LOCAL_FILESYSTEMS
from guardfs.base.paths import is_within_any, segments
from guardfs.core.overlay.inodes import ROOT_ID, Node, NodeTable, proc_path
from guardfs.hints.stderr_notice import filesystem_of
from guardfs.runtime.overlay.git_names import IN_GIT_FOLDER, IN_HOME, SteadyNames

REMEMBERED_SECONDS = 60  # bounds what inotify cannot report, such as a time that a write through `mmap` has moved
MAX_WATCHES = 4096
_MAX_NAMES = 100_000
_LOOKS_BEFORE_BUSY = 100  # a short run is spared inotify, whose closing takes longer than that many looks
_CATCH_UP_SECONDS = 5
_CHANGES = (
    kernel.IN_MODIFY
    | kernel.IN_ATTRIB
    | kernel.IN_MOVED_FROM
    | kernel.IN_MOVED_TO
    | kernel.IN_CREATE
    | kernel.IN_DELETE
)

# In a folder: the names on the way to a toolchain, or None inside one.
Reach = dict[bytes, "Reach"] | None


class Folder:
    __slots__ = ("entries", "is_ordinary", "listing", "names", "reach", "steady", "watched")

    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self.watched = False
        self.is_ordinary: bool | None = None  # whether its names may be remembered outside a toolchain
        self.steady: SteadyNames | None = None  # in a git folder, the few that may be
        self.names: dict[bytes, int] = {}  # what the kernel was told: a node's id, or 0 for none
        self.entries: dict[bytes, tuple[Node, pyfuse3.EntryAttributes, float]] = {}  # replies, and until when they hold
        self.listing: tuple[int, float, list[bytes]] = 0, 0, []  # the ctime that it had, until when it holds, all names


class DentryCache:
    """Names in `toolchains` are always remembered, missing ones too. Unless `shared` is None, so are the names in
    all other folders but those, in which both sides work in turn. Of a git folder, only some are.
    """

    def __init__(
        self,
        nodes: NodeTable,
        toolchains: Sequence[str],
        nursery: trio.Nursery,
        shared: Sequence[str] | None = None,
        is_mounted: Callable[[], bool] = lambda: True,
    ) -> None:
        self.folders = {ROOT_ID: Folder(_ways_to([list(map(os.fsencode, segments(path))) for path in toolchains]))}
        self._nodes, self._nursery, self._shared = nodes, nursery, shared
        # The host's changes go on after the mount has gone, and libfuse prints an error for each invalidation then.
        self._is_mounted = is_mounted
        self._events: int | None = None
        self._by_watch: dict[int, int] = {}
        self._room = _MAX_NAMES
        self._looks = 0
        self._local_devices: dict[int, bool] = {}
        self._progress = threading.Condition()
        self._rounds_begun = self._rounds_done = 0

    def remembers(self, parent: Node, name: bytes) -> bool:
        """Call this before looking at the name, so that no change falls between the look and the watch."""
        folder = self.folders.get(parent.id)
        if not self.is_toolchain(parent, name):
            self._looks += 1
            if self._shared is None or self._looks < _LOOKS_BEFORE_BUSY or name in (parent.overrides or ()):
                return False
            folder = folder or self.folders.setdefault(parent.id, Folder({}))
            if folder.is_ordinary is None:
                folder.is_ordinary = self._is_ordinary(parent)
                if not folder.is_ordinary and self._is_git_folder(parent) and self._is_local(parent):
                    folder.steady = IN_GIT_FOLDER
            if not folder.is_ordinary and not (folder.steady and name in folder.steady.present):
                return False
        assert folder is not None
        return self._room > 0 and (name in (parent.overrides or ()) or self._watch(parent, folder))

    def is_toolchain(self, parent: Node, name: bytes) -> bool:
        folder = self.folders.get(parent.id)
        return folder is not None and (folder.reach is None or name in folder.reach)

    def remembers_missing(self, parent: Node, name: bytes) -> bool:
        """For a name that `remembers` allowed."""
        steady = self.folders[parent.id].steady
        return name in steady.missing if steady else self.is_toolchain(parent, name) or (parent.name, name) in IN_HOME

    def note_made(self, parent: Node, name: bytes) -> None:
        """The kernel has made this name itself. Were it told to forget it, an inner sandbox's mount there would go."""
        if (folder := self.folders.get(parent.id)) and folder.names.get(name) == 0:
            del folder.names[name]
            self._room += 1

    def note(self, parent: Node, name: bytes, node: Node | None) -> bool:
        """Record what `remembers` allowed. False for a folder that was not yet watched when it was looked at."""
        folder = self.folders[parent.id]
        pinned = name in (parent.overrides or ())
        if not pinned:
            self._room -= name not in folder.names
            folder.names[name] = node.id if node else 0
        if node is None or node.kind != stat.S_IFDIR:
            return True
        inner = self.folders.get(node.id)
        if inner is None:
            inner = self.folders[node.id] = Folder(None if folder.reach is None else folder.reach.get(name, {}))
        if folder.steady:
            inner.is_ordinary, inner.steady = False, folder.steady.present.get(name)
        was_watched = inner.watched
        if not pinned and (inner.reach != {} or self._is_local(node)):
            self._watch(node, inner)
        return was_watched

    def keep_reply(self, parent: Node, name: bytes, node: Node, entry: pyfuse3.EntryAttributes) -> None:
        if node.kind != stat.S_IFDIR:  # a folder's own changes come by another watch
            self.folders[parent.id].entries[name] = node, entry, time.monotonic() + REMEMBERED_SECONDS

    def replies_in(self, parent: Node) -> dict[bytes, tuple[Node, pyfuse3.EntryAttributes, float]]:
        """The earlier replies that a listing may repeat."""
        folder = self.folders.get(parent.id)
        return folder.entries if folder and folder.entries and not self._has_events() else {}

    def follows(self, node: Node) -> bool:
        """Whether a change to the node's attributes would be noticed."""
        if node.kind == stat.S_IFDIR:
            return node.id in self.folders and self.folders[node.id].watched
        folder = self.folders.get(node.parent.id) if node.parent else None
        return folder is not None and folder.names.get(node.name) == node.id

    def forget_reply(self, node: Node) -> None:
        if node.parent and (folder := self.folders.get(node.parent.id)):
            folder.entries.pop(node.name, None)

    def catch_up(self) -> None:
        """Blocks until the kernel has forgotten all that the host has changed so far. Never call it on the loop."""
        with self._progress:
            wanted = self._rounds_begun + self._has_events()
            self._progress.wait_for(lambda: self._rounds_done >= wanted, _CATCH_UP_SECONDS)

    def is_caught_up(self) -> bool:
        # In this order it needs no lock: a round begins before its events are read.
        return not self._has_events() and self._rounds_done == self._rounds_begun

    def _has_events(self) -> bool:
        return self._events is not None and kernel.is_readable(self._events)

    def _is_ordinary(self, node: Node) -> bool:
        path, above = self._nodes.path(node), self.folders.get(node.parent.id) if node.parent else None
        if "/.git/" in f"{path}/" or is_within_any(path, self._shared or ()) or not self._is_local(node):
            return False
        is_in_git = (
            above is not None and above.is_ordinary is False and node.parent is not None and not node.parent.overrides
        )
        return not is_in_git and not self._is_git_folder(node)

    def _is_git_folder(self, node: Node) -> bool:
        has = partial(os.access, mode=os.F_OK, dir_fd=self._nodes.fd(node), follow_symlinks=False)
        return has("HEAD") and (has("objects") or has("commondir"))

    def _is_local(self, node: Node) -> bool:
        device = os.fstat(descriptor := self._nodes.fd(node)).st_dev
        if device not in self._local_devices:
            self._local_devices[device] = filesystem_of(descriptor, os.getpid()) in LOCAL_FILESYSTEMS
        return self._local_devices[device]

    def _watch(self, node: Node, folder: Folder) -> bool:
        if not folder.watched and len(self._by_watch) < MAX_WATCHES:
            with suppress(OSError):  # out of watches: slower, and still right
                if self._events is None:
                    self._events = kernel.inotify_on([], 0)
                    self._nursery.start_soon(self._follow, self._events)
                self._by_watch[kernel.inotify_add(self._events, proc_path(self._nodes.fd(node)), _CHANGES)] = node.id
                folder.watched = True
        return folder.watched

    async def _follow(self, events: int) -> None:
        while True:
            await trio.lowlevel.wait_readable(events)
            with self._progress:
                self._rounds_begun += 1
                happened = list(kernel.inotify_events(events))
            if moved := self._apply_events(happened):
                # In a thread, because it takes the folder's lock, whose holder may be waiting for the loop.
                await trio.to_thread.run_sync(self._invalidate, moved, abandon_on_cancel=True)
            with self._progress:
                self._rounds_done += 1
                self._progress.notify_all()

    def _apply_events(self, happened: list[tuple[int, int, bytes]]) -> list[tuple[int, bytes]]:
        """Makes the kernel forget attributes, and returns the names that it must forget too."""
        changed: dict[int, set[bytes]] = {}
        gone, stale = [], set[int]()
        for watch, mask, name in happened:
            if watch < 0:  # the queue overflowed
                changed = {inode: set(folder.names) for inode, folder in self.folders.items()}
                stale.update(changed)
            elif watch in self._by_watch:
                changed.setdefault(self._by_watch[watch], set()).add(name)
                if not name or not mask & (kernel.IN_MODIFY | kernel.IN_ATTRIB):  # a file's write leaves its folder
                    stale.add(self._by_watch[watch])
                if mask & kernel.IN_IGNORED:
                    gone.append(self._by_watch.pop(watch))
        moved = []
        for inode, names in changed.items():
            folder = self.folders.get(inode) or Folder({})
            for name in names & folder.names.keys():
                folder.entries.pop(name, None)
                stale.add(told := folder.names[name])
                # Forgetting a folder's name takes it from under a process that stands in it.
                if self._id_at(inode, name) != told:
                    del folder.names[name]
                    self._room += 1
                    moved.append((inode, name))
        for inode in gone:
            self._room += len(self.folders.pop(inode, Folder(None)).names)
        for inode in filter(None, stale):
            if self._is_mounted():
                with suppress(OSError):
                    pyfuse3.invalidate_inode(pyfuse3.InodeT(inode), attr_only=True)
        return moved

    def _invalidate(self, entries: list[tuple[int, bytes]]) -> None:
        for parent, name in entries:
            if self._is_mounted():
                with suppress(OSError):
                    pyfuse3.invalidate_entry(pyfuse3.InodeT(parent), pyfuse3.FileNameT(name))

    def _id_at(self, inode: int, name: bytes) -> int | None:
        """None unless it is a folder or a file, as it was: a reused inode number can be another link."""
        with suppress(OSError, KeyError):
            found = os.lstat(name, dir_fd=self._nodes.fd(self._nodes.by_id[inode]))
            node = self._nodes.by_id[self._nodes.id_of(found)]
            return node.id if node.kind == stat.S_IFMT(found.st_mode) != stat.S_IFLNK else None
        return None


def _ways_to(paths: list[list[bytes]]) -> Reach:
    if not all(paths):
        return None
    return {first: _ways_to([path[1:] for path in paths if path[0] == first]) for first in {path[0] for path in paths}}
