"""The table of inodes that the kernel knows, and their descriptors."""

import errno
import os
import resource
import stat
import time
from collections import OrderedDict
from contextlib import suppress
from itertools import count

from guardfs.base.kernel import memfd_create
from guardfs.base.long_paths import lstat
from guardfs.base.paths import child, segments

ROOT_ID = 1
_LOCATE = os.O_PATH | os.O_NOFOLLOW
_INODE_BITS = 48
_SYNTHETIC_IDS = 1 << 62
_DELETED = " (deleted)"
# The kernel seldom says `forget`, so idle descriptors are closed, the least recently used first.
MAX_IDLE_FOLDERS = 768
MAX_IDLE_FILES = 256
_SPARE_DESCRIPTORS = 256  # for the guard's sockets, its log and its paused requests


class Node:
    __slots__ = (
        "aliases",
        "cached_ctime",
        "fd",
        "holds",
        "id",
        "kind",
        "lookups",
        "name",
        "overrides",
        "pages",
        "parent",
        "plain_path",
        "role",
        "size",
    )

    def __init__(self, identifier: int, kind: int, parent: "Node | None", name: bytes) -> None:
        self.id = identifier
        self.kind = kind
        self.parent = parent
        self.name = name
        self.aliases: set[tuple[Node, bytes]] | None = None  # its other hard links, as far as they were seen
        self.overrides: dict[bytes, Node] | None = None  # children that are not looked up on the host
        self.fd = -1
        self.lookups = 0
        self.holds = 0  # while above zero the descriptor stays open
        self.size = 0  # as the kernel was last told
        self.cached_ctime = 0  # its ctime when the kernel was told to cache its attributes or name, or 0
        self.pages = 0  # the ctime that the file had when the kernel began to cache its content
        self.plain_path = ""  # where that content was found to need no verdict and to hold no tokens
        self.role = PLAIN


PLAIN = 0
PINNED = 1  # a mount point of the sandbox, or a folder above one: dropping its entry would detach the mount
ABSENT = 2  # pinned, and shown as an empty file, or as an empty folder until the host has it
STAGED = 3  # a temp file that only the sandbox sees


def changed_lately(found: os.stat_result) -> bool:
    """Whether the ctime is so recent that, on a file system with a coarse clock, another change could leave it."""
    return time.time() - found.st_ctime < 2


def proc_path(fd: int) -> str:
    """A path to the file behind an O_PATH descriptor, for calls that do not take such a descriptor."""
    return f"/proc/self/fd/{fd}"


class NodeTable:
    """Maps the kernel's node ids to files.

    `empty_folder` stands in for absent mount points. Inodes on `main_device` keep their numbers.
    """

    def __init__(self, root: str, main_device: int, empty_folder: str) -> None:
        self.root = Node(ROOT_ID, stat.S_IFDIR, None, b"")
        self.root.fd = os.open(root, _LOCATE | os.O_DIRECTORY)
        self.root.holds = 1
        self.by_id = {ROOT_ID: self.root}
        self._empty_fd = os.open(empty_folder, _LOCATE | os.O_DIRECTORY)
        self._descriptors = os.open("/proc/self/fd", _LOCATE | os.O_DIRECTORY)  # spares each open the way there
        self._devices = {main_device: 0}
        self._numbered: dict[tuple[int, int], int] = {}
        self._synthetic = count(_SYNTHETIC_IDS)
        self._idle_folders: OrderedDict[Node, None] = OrderedDict()
        self._idle_files: OrderedDict[Node, None] = OrderedDict()
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._max_idle_folders, self._max_idle_files = (
            min(MAX_IDLE_FOLDERS, limit // 12),
            min(MAX_IDLE_FILES, limit // 32),
        )
        # Each handle takes two descriptors: its own, and its node's.
        self.max_handles = max(8, (limit - _SPARE_DESCRIPTORS - self._max_idle_folders - self._max_idle_files) // 2)

    def id_of(self, found: os.stat_result) -> int:
        """A file's node id, which is also its st_ino. Where that stays the host's, git's index suits both sides."""
        if self._numbered and (number := self._numbered.get((found.st_dev, found.st_ino))):
            return number
        device = self._devices.setdefault(found.st_dev, len(self._devices))
        if ROOT_ID < found.st_ino < 1 << _INODE_BITS:
            return device << _INODE_BITS | found.st_ino
        return self._numbered.setdefault((found.st_dev, found.st_ino), next(self._synthetic))

    def fd(self, node: Node) -> int:
        """The node's O_PATH descriptor, which is valid until the next `await`."""
        if node.fd < 0:
            return self._reopen(node)
        if not node.holds:
            (self._idle_folders if node.kind == stat.S_IFDIR else self._idle_files).move_to_end(node)
        return node.fd

    def open(self, node: Node, flags: int) -> int:
        return os.open(b"%d" % self.fd(node), flags, dir_fd=self._descriptors)

    def find(self, parent: Node, name: bytes, locate: bool = True) -> tuple[Node, os.stat_result]:
        """Look a name up on the host.

        With `locate` the node gets a descriptor if it is a folder, or a file that the host may be saving again.
        Another file is opened by name when it is needed. If the host has replaced it by then, the kernel retries once.
        """
        if parent.overrides and (node := parent.overrides.get(name)):
            return node, os.fstat(self.fd(node))
        folder = self.fd(parent)
        found = os.lstat(name, dir_fd=folder)
        node = self.by_id.get(self.id_of(found))
        if node is not None and node.fd >= 0 and node.name == name and node.parent is parent:
            return node, found
        if not locate or not (stat.S_ISDIR(found.st_mode) or changed_lately(found)):
            return self.register(parent, name, found), found
        fd = os.open(name, _LOCATE, dir_fd=folder)
        found = os.fstat(fd)
        node = self.register(parent, name, found)
        self.give_fd(node, fd)
        return node, found

    def register(self, parent: Node, name: bytes, found: os.stat_result) -> Node:
        identifier, kind = self.id_of(found), stat.S_IFMT(found.st_mode)
        node = self.by_id.get(identifier)
        if node is None:
            node = self.by_id[identifier] = Node(identifier, kind, parent, name)
        elif node.role == PLAIN and (node.parent is not parent or node.name != name or node.kind != kind):
            # Renamed, linked, or another file with a reused inode number.
            if found.st_nlink > 1 and kind != stat.S_IFDIR and node.parent is not None:
                node.aliases = node.aliases or set()
                node.aliases.add((node.parent, node.name))
            if not node.holds:
                self._close(node)
            node.parent, node.name, node.kind = parent, name, kind
        return node

    def give_fd(self, node: Node, fd: int) -> None:
        if node.fd >= 0:
            os.close(node.fd)
        node.fd = fd
        if not node.holds:
            self._let_idle(node)

    def hold(self, node: Node) -> None:
        if node.fd < 0:
            self._reopen(node)
        node.holds += 1
        self._idle_folders.pop(node, None)
        self._idle_files.pop(node, None)

    def let_go(self, node: Node) -> None:
        node.holds -= 1
        if not node.holds and node.role == STAGED:
            # The file is gone, and the host may reuse its inode number for a file that must be judged.
            self._close(node)
            node.role, node.parent = PLAIN, None
        if not node.holds and node.fd >= 0:
            self._let_idle(node)
        self.forget(node, 0)

    def forget(self, node: Node, lookups: int) -> None:
        node.lookups -= lookups
        if node.lookups <= 0 and not node.holds:
            self._close(node)
            if self.by_id.get(node.id) is node:
                del self.by_id[node.id]

    def pin(self, path: str, is_file: bool = False) -> None:
        """Fix `path`, which is relative to the root, and each folder on the way, for as long as the guard runs."""
        node, names = self.root, segments(path)
        for depth, name in enumerate(map(os.fsencode, names), 1):
            parent = node
            try:
                node, _ = self.find(parent, name)
            except FileNotFoundError:
                kind = stat.S_IFREG if is_file and depth == len(names) else stat.S_IFDIR
                node = Node(next(self._synthetic), kind, parent, name)
                if kind == stat.S_IFREG:
                    node.fd, node.holds = memfd_create("absent"), 1
                node.role = ABSENT
                self.by_id[node.id] = node
            if node.role == PLAIN:
                node.role = PINNED
            self.hold(node)
            parent.overrides = (parent.overrides or {}) | {name: node}

    def path(self, node: Node) -> str:
        """The node's real path. It is asked of the kernel, so it is true even after the host has moved the folder."""
        fd = self.fd(node)
        if node.role in (ABSENT, STAGED) and node.parent is not None:
            return self.path_in(node.parent, node.name)
        try:
            path = os.readlink(str(fd), dir_fd=self._descriptors)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG or node.parent is None:
                raise
            if not self._names(path := self._long_path(node), node):
                raise OSError(errno.ESTALE, "the host has moved or removed it") from None
        if path.endswith(_DELETED) and not self._names(path, node):
            return path.removesuffix(_DELETED)
        return path

    def path_in(self, parent: Node, name: bytes) -> str:
        return child(self.path(parent), os.fsdecode(name))

    def paths(self, node: Node) -> list[str]:
        """All its known names, the one last used first."""
        paths = [self.path(node)]
        for parent, name in ((node.parent, node.name), *node.aliases) if node.aliases else ():
            with suppress(OSError):
                if parent is not None and self._names(path := self.path_in(parent, name), node):
                    paths.append(path)
        return list(dict.fromkeys(paths))

    def absent_folders(self, node: Node) -> list[Node]:
        """The folders that must be created on the host before anything can be put into `node`, outermost first."""
        self.fd(node)
        return [*self.absent_folders(node.parent), node] if node.role == ABSENT and node.parent else []

    def _long_path(self, node: Node) -> str:
        """Builds a path that is too long for the kernel to report, starting from the nearest shorter one."""
        names: list[bytes] = []
        while node.parent is not None and len(names) < len(self.by_id):
            names.append(node.name)
            node = node.parent
            with suppress(OSError):
                return child(os.readlink(proc_path(self.fd(node))), os.fsdecode(b"/".join(reversed(names))))
        raise OSError(errno.ENAMETOOLONG, "it has no path")

    def _names(self, path: str, node: Node) -> bool:
        try:
            return self.id_of(lstat(path)) == node.id
        except OSError:
            return False

    def _reopen(self, node: Node) -> int:
        for parent, name in ((node.parent, node.name), *(node.aliases or ())):
            if parent is None:
                continue
            try:
                fd = os.open(name, _LOCATE, dir_fd=self.fd(parent))
            except (FileNotFoundError, NotADirectoryError):
                continue
            found = os.fstat(fd)
            if node.role == ABSENT and stat.S_ISDIR(found.st_mode):
                node.role = PINNED
                self._numbered[found.st_dev, found.st_ino] = node.id
            if self.id_of(found) == node.id and stat.S_IFMT(found.st_mode) == node.kind:
                self.give_fd(node, fd)
                return fd
            os.close(fd)
        if node.role == ABSENT:
            return self._empty_fd
        raise OSError(errno.ESTALE, "the host has moved or removed it")

    def _let_idle(self, node: Node) -> None:
        folder = node.kind == stat.S_IFDIR
        idle = self._idle_folders if folder else self._idle_files
        idle[node] = None
        idle.move_to_end(node)
        if len(idle) > (self._max_idle_folders if folder else self._max_idle_files):
            self._close(next(iter(idle)))

    def _close(self, node: Node) -> None:
        if node.fd >= 0:
            self._idle_folders.pop(node, None)
            self._idle_files.pop(node, None)
            os.close(node.fd)
            node.fd = -1
