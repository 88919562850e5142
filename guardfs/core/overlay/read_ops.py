"""The overlay's operations that change nothing."""

import errno
import functools
import os
import stat
from collections.abc import Callable, Coroutine, Sequence
from itertools import chain
from typing import Any, Concatenate, ParamSpec, TypeVar

import pyfuse3
from pyfuse3 import EntryAttributes, FUSEError, RequestContext

from guardfs.base.long_paths import PATH_MAX
from guardfs.core.overlay.authorizer import Authorizer
from guardfs.core.overlay.extras import Extras
from guardfs.core.overlay.handles import OpenFile, OpenFolder
from guardfs.core.overlay.inodes import ABSENT, PLAIN, STAGED, Node, NodeTable, proc_path
from guardfs.core.overlay.staging import Staging

_PINNED_ENTRY_SECONDS = 10**8
_PINNED_ATTRIBUTE_SECONDS = 1
# A name is looked up anew in every system call. Its attributes need only last for the permission check, the `fstat`
# and the first `read` that follow, each of which would be another round trip.
AFTER_LOOKUP_SECONDS = 0.005
_FEW_HANDLES = 8
_STATVFS_FIELDS = ("bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "favail", "namemax")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Self = TypeVar("Self", bound="ReadOps")


def handler(
    operation: Callable[Concatenate[Self, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[..., Coroutine[Any, Any, Result]]:
    """Turns each exception into an errno. Any but FUSEError would end the mount, and ENOSYS the operation."""

    @functools.wraps(operation)
    async def answering(self: Self, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return await operation(self, *arguments, **keywords)
        except FUSEError:  # from a handler that this one extends
            raise
        except OSError as error:
            raise FUSEError(errno.EOPNOTSUPP if error.errno == errno.ENOSYS else error.errno or errno.EIO) from None
        except Exception as error:
            self.report_fault(f"{operation.__name__} failed: {error!r}")
            raise FUSEError(errno.EIO) from None

    return answering


class ReadOps(pyfuse3.Operations):
    """Lookups, listings and reads. The kernel is told to remember next to nothing, and a subclass may let it."""

    supports_dot_lookup = False

    def __init__(
        self,
        nodes: NodeTable,
        authorizer: Authorizer,
        extras: Extras,
        main_folder: str,
        hidden: Sequence[str],
        report_fault: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.nodes = nodes
        self.authorizer, self.tokens = authorizer, authorizer.tokens
        self.locks, self.own_keys = extras.locks, extras.own_keys
        self.staging = Staging(nodes, extras.rescue)
        self._uncached = authorizer.pauses.uncached
        self.files: dict[int, OpenFile] = {}
        self.folders: dict[int, OpenFolder] = {}
        self.report_fault = report_fault
        self._main_folder = main_folder
        self._hidden = {nodes.id_of(os.stat(path)) for path in hidden if os.path.isdir(path)}

    def attributes(
        self, node: Node, found: os.stat_result, seconds: float = 0, name_seconds: float = 0
    ) -> EntryAttributes:
        entry = EntryAttributes()
        entry.st_ino = pyfuse3.InodeT(node.id)
        entry.st_mode = pyfuse3.ModeT(found.st_mode)
        entry.st_nlink = found.st_nlink
        entry.st_uid = found.st_uid
        entry.st_gid = found.st_gid
        entry.st_rdev = found.st_rdev
        entry.st_size = node.size = self.own_keys.size_of(node, found)
        entry.st_blksize = found.st_blksize
        entry.st_blocks = found.st_blocks
        entry.st_atime_ns = found.st_atime_ns
        entry.st_mtime_ns = found.st_mtime_ns
        entry.st_ctime_ns = found.st_ctime_ns
        if node.role == STAGED:
            seconds = name_seconds = 0
            entry.st_nlink = 1
        elif node.role != PLAIN:
            # A stale size would cut a file short.
            seconds = _PINNED_ATTRIBUTE_SECONDS if node.kind == stat.S_IFDIR else 0
            name_seconds = _PINNED_ENTRY_SECONDS
        entry.entry_timeout = name_seconds
        entry.attr_timeout = 0 if node.id in self._uncached else seconds
        return entry

    def entry(self, parent: Node, name: bytes) -> EntryAttributes:
        """The reply to a request that makes the kernel count one more lookup."""
        node, found = self.nodes.find(parent, name)
        node.lookups += 1
        return self.attributes(node, found, AFTER_LOOKUP_SECONDS)

    def look_up(self, parent: Node, name: bytes) -> EntryAttributes:
        """The reply to `lookup`."""
        return self.entry(parent, name)

    def current_attributes(self, node: Node, found: os.stat_result) -> EntryAttributes:
        """The reply to `getattr`."""
        return self.attributes(node, found)

    def lister(self, parent: Node) -> Callable[[bytes], tuple[Node, EntryAttributes]]:
        """A function that describes each name of a folder, for one call of `readdir`."""

        def describe(name: bytes) -> tuple[Node, EntryAttributes]:
            node, found = self.nodes.find(parent, name, locate=False)
            return node, self.attributes(node, found)

        return describe

    def names_in(self, folder: OpenFolder) -> list[bytes]:
        """The host's names, for one listing. The caller does not change them."""
        return list(map(os.fsencode, os.listdir(folder.fd)))

    def check_fresh(self, node: Node, found: os.stat_result, tid: int) -> None:
        """Called before an open. Raises ESTALE to make the kernel look the name up again."""

    def check_handle_limit(self, tid: int) -> None:
        """Refuses an open that would leave the guard short of descriptors. Light users get the last eighth."""
        left = self.nodes.max_handles - len(self.files) - len(self.folders) - len(self.staging.files)
        if left < self.nodes.max_handles // 8:
            own = sum(each.opener == tid for each in chain(self.files.values(), self.folders.values()))
            if left <= 0 or own >= _FEW_HANDLES:
                raise OSError(errno.EMFILE, "the guard has too few descriptors")

    def visible_folder(self, inode: int) -> Node:
        if inode in self._hidden:
            raise OSError(errno.EACCES, "guardfs's own folder")
        return self.nodes.by_id[inode]

    @handler
    async def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        return self.look_up(self.visible_folder(parent_inode), name)

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for inode, lookups in inode_list:
            if node := self.nodes.by_id.get(inode):
                self.nodes.forget(node, lookups)

    @handler
    async def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        if ctx.pid in self.authorizer.pauses.bounced:
            await self.authorizer.pauses.wait_if_bounced(ctx.pid, inode)
        node = self.nodes.by_id[inode]
        return self.current_attributes(node, os.fstat(self.nodes.fd(node)))

    @handler
    async def readlink(self, inode: int, ctx: RequestContext) -> bytes:
        node = self.nodes.by_id[inode]
        # The listener cannot tell where a link in so deep a folder leads.
        if len(os.fsencode(path := self.nodes.path(node))) >= PATH_MAX:
            raise OSError(errno.ENAMETOOLONG, "its path is too long")
        if self.tokens:
            self.tokens.paths.note_link(path)
        return os.readlink(b"", dir_fd=self.nodes.fd(node))

    @handler
    async def read(self, fh: int, off: int, size: int) -> bytes:
        view = self.files[fh].view
        return view.read(off, size) if view else os.pread(fh, size, off)

    @handler
    async def opendir(self, inode: int, ctx: RequestContext) -> int:
        self.check_handle_limit(ctx.pid)
        node = self.visible_folder(inode)
        fd = self.nodes.open(node, os.O_RDONLY | os.O_DIRECTORY)
        self.nodes.hold(node)
        self.folders[fd] = OpenFolder(fd, node, ctx.pid)
        return fd

    @handler
    async def readdir(self, fh: int, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        folder = self.folders[fh]
        if start_id >= len(folder.names) > 0:
            return
        parent, reply = folder.node, pyfuse3.readdir_reply
        describe = self.lister(parent)
        if start_id == 0 or not folder.names:
            names = self.names_in(folder)
            if parent.overrides:
                unseen = (name for name, node in parent.overrides.items() if node.role != ABSENT)
                names = list(dict.fromkeys([*names, *unseen]))
            folder.names = [b".", b"..", *names]
        for position in range(start_id, 2):  # of these two, the kernel takes only the number and the kind
            entry = EntryAttributes()
            entry.st_ino = pyfuse3.InodeT(((position and parent.parent) or parent).id)
            entry.st_mode = pyfuse3.ModeT(stat.S_IFDIR)
            if not reply(token, folder.names[position], entry, position + 1):
                return
        for position in range(max(start_id, 2), len(folder.names)):
            try:
                node, entry = describe(name := folder.names[position])
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ENOTCONN):  # gone since, or somebody's dead mount
                    continue
                raise
            if not reply(token, name, entry, position + 1):
                self.nodes.forget(node, 0)
                return
            node.lookups += 1

    @handler
    async def releasedir(self, fh: int) -> None:
        self.nodes.let_go(self.folders.pop(fh).node)
        os.close(fh)

    @handler
    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        found, reply = os.statvfs(self._main_folder), pyfuse3.StatvfsData()
        for name in _STATVFS_FIELDS:
            setattr(reply, f"f_{name}", getattr(found, f"f_{name}"))
        return reply

    @handler
    async def getxattr(self, inode: int, name: bytes, ctx: RequestContext) -> bytes:
        node = self.nodes.by_id[inode]
        # The kernel asks for the capability before each write. The mount is nosuid, so it could mean nothing.
        if node.kind == stat.S_IFLNK or name == b"security.capability":
            raise OSError(errno.ENODATA, "no such attribute")
        return os.getxattr(proc_path(self.nodes.fd(node)), name)

    @handler
    async def listxattr(self, inode: int, ctx: RequestContext) -> list[Any]:
        node = self.nodes.by_id[inode]
        names = [] if node.kind == stat.S_IFLNK else os.listxattr(proc_path(self.nodes.fd(node)))
        return [os.fsencode(name) for name in names if name != "security.capability"]
