"""An overlay whose replies the kernel may remember, as far as the dentry cache can take them back."""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import pyfuse3
from pyfuse3 import EntryAttributes, RequestContext

from guardfs.base.paths import segments
from guardfs.core.overlay.dir_ops import Overlay
from guardfs.core.overlay.handles import OpenFolder
from guardfs.core.overlay.inodes import PLAIN, Node, changed_lately
from guardfs.core.overlay.read_ops import AFTER_LOOKUP_SECONDS, handler
from guardfs.runtime.overlay.dentry_cache import REMEMBERED_SECONDS, DentryCache

_MAX_SENT_BACK = 256


class CachingOverlay(Overlay):
    """No verdict rests on what the kernel remembers: each is about the path that the guard's own descriptor has."""

    dentries: DentryCache  # set before the overlay is served
    # These two are for a draft's layer. The kernel copies up no file whose group the sandbox does not know.
    before_look: Callable[[Node], None] | None = None
    shown_group: int | None = None  # of all the user's own files
    _followed: frozenset[int] = frozenset()

    @cached_property
    def _sent_back(self) -> dict[int, tuple[Node, int]]:
        """By thread, the replaced file that it last tried to open, and its ctime."""
        return {}

    def attributes(
        self, node: Node, found: os.stat_result, seconds: float = 0, name_seconds: float = 0
    ) -> EntryAttributes:
        node.cached_ctime = found.st_ctime_ns if max(seconds, name_seconds) == REMEMBERED_SECONDS else 0
        entry = super().attributes(node, found, seconds, name_seconds)
        if self.shown_group not in (None, found.st_gid) and found.st_uid == os.geteuid():
            entry.st_gid = self.shown_group or 0
        return entry

    def follow_by_name(self, path: str) -> None:
        """Makes a pinned file show whichever file has its name, since a bind of it would stay with the first."""
        node = self.nodes.root
        for name in segments(path):
            node = (node.overrides or {})[os.fsencode(name)]
        os.dup(node.fd)  # it stays open, so that no other file gets the inode number that is this node's id
        self._followed = self._followed | {node.id}

    @handler
    async def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        if inode in self._followed and (node := self.nodes.by_id[inode]).parent:
            folder = self.nodes.fd(node.parent)
            with suppress(FileNotFoundError):
                fd = os.open(node.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
                if stat.S_ISREG(os.fstat(fd).st_mode):
                    os.dup2(fd, node.fd, inheritable=False)
                os.close(fd)
        entry: EntryAttributes = await super().getattr(inode, ctx)
        return entry

    def look_up(self, parent: Node, name: bytes) -> EntryAttributes:
        if self.before_look:
            self.before_look(parent)
        if not self.dentries.remembers(parent, name):
            return self.entry(parent, name)
        try:
            node, entry = self._remembered(parent, name, locate=True)
        except FileNotFoundError:
            if not self.dentries.remembers_missing(parent, name):
                raise
            self.dentries.note(parent, name, None)
            entry = EntryAttributes()  # inode 0: there is no such name
            entry.entry_timeout = REMEMBERED_SECONDS
            return entry
        node.lookups += 1
        return entry

    def note_made(self, parent: Node, name: bytes) -> None:
        self.dentries.note_made(parent, name)

    def current_attributes(self, node: Node, found: os.stat_result) -> EntryAttributes:
        is_steady = node.kind == stat.S_IFDIR or (found.st_nlink == 1 and not changed_lately(found))
        earlier = node.cached_ctime  # the kernel may still remember its name
        entry = self.attributes(node, found, REMEMBERED_SECONDS if is_steady and self.dentries.follows(node) else 0)
        node.cached_ctime = earlier or node.cached_ctime
        return entry

    def lister(self, parent: Node) -> Callable[[bytes], tuple[Node, EntryAttributes]]:
        if self.before_look:
            self.before_look(parent)
        replies, now, nodes = self.dentries.replies_in(parent), time.monotonic(), self.nodes.by_id

        def describe(name: bytes) -> tuple[Node, EntryAttributes]:
            if (kept := replies.get(name)) and now < kept[2] and nodes.get(kept[0].id) is kept[0]:
                return kept[0], kept[1]
            if self.dentries.remembers(parent, name):
                return self._remembered(parent, name, locate=False)
            return Overlay.lister(self, parent)(name)

        return describe

    def names_in(self, folder: OpenFolder) -> list[bytes]:
        known = self.dentries.folders.get(folder.node.id)
        if known is None or not known.entries:
            return super().names_in(folder)
        found, now = os.fstat(folder.fd), time.monotonic()
        ctime, until, names = known.listing
        if ctime != found.st_ctime_ns or now > until:
            until = 0 if changed_lately(found) else now + REMEMBERED_SECONDS
            known.listing = found.st_ctime_ns, until, (names := super().names_in(folder))
        return names

    def _remembered(self, parent: Node, name: bytes, locate: bool) -> tuple[Node, EntryAttributes]:
        node, found = self.nodes.find(parent, name, locate)
        seconds = REMEMBERED_SECONDS if self.dentries.note(parent, name, node) else 0
        if node.kind != stat.S_IFDIR and changed_lately(found):  # the host may be saving it over and over
            self.dentries.forget_reply(node)
            return node, self.attributes(node, found, AFTER_LOOKUP_SECONDS if locate else 0)
        # A write through another hard link raises no event here.
        is_linked = found.st_nlink > 1 and node.kind != stat.S_IFDIR and not self.dentries.is_toolchain(parent, name)
        entry = self.attributes(node, found, 0 if is_linked else seconds, seconds)
        if not is_linked and node.role == PLAIN:
            self.dentries.keep_reply(parent, name, node, entry)
        return node, entry

    def check_fresh(self, node: Node, found: os.stat_result, tid: int) -> None:
        """Before an open: makes the kernel look again if the file has changed since it was told to remember it."""
        if node.cached_ctime not in (0, found.st_ctime_ns):
            self.dentries.forget_reply(node)
            pyfuse3.invalidate_inode(pyfuse3.InodeT(node.id), attr_only=True)
            with suppress(OSError):
                if os.path.samestat(os.lstat(node.name, dir_fd=self.nodes.fd(node.parent or node)), found):
                    node.cached_ctime = 0
                    return
            # Each thread is sent back, and only once: an open through /proc/self/fd does mean the old file.
            if self._sent_back.pop(tid, None) == (node, found.st_ctime_ns):
                return
            if len(self._sent_back) > _MAX_SENT_BACK:
                del self._sent_back[next(iter(self._sent_back))]
            self._sent_back[tid] = node, found.st_ctime_ns
            raise OSError(errno.ESTALE, "the host has replaced it")
