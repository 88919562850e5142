"""Temp files that only the sandbox sees, until their rename says what they are for.

A staged file is an O_TMPFILE in its real folder. So it has no name there, a crash leaves no litter,
and landing it is a link on the same file system.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import trio

from guardfs.base.errors import GuardfsError
from guardfs.base.kernel import renameat2
from guardfs.core.overlay.extras import RescueCopy
from guardfs.core.overlay.inodes import PLAIN, STAGED, Node, NodeTable, proc_path

MAX_STAGED = 256


@dataclass
class Staged:
    """A temp file that the host does not have yet."""

    command: str  # of the process that made it
    unsaved: RescueCopy | None  # None if its place takes no writes or its rename was refused: nobody is asked again
    since: float


class Staging:
    def __init__(self, nodes: NodeTable, rescue: Callable[[int, str], RescueCopy]) -> None:
        self.files: dict[Node, Staged] = {}
        self.grown = trio.Event()  # set when a file is staged. Its waiter replaces it
        self._nodes = nodes
        self._rescue = rescue

    def stage(self, parent: Node, name: bytes, mode: int, umask: int, command: str, unwanted: bool) -> Node | None:
        """Create a staged file. None where the file system cannot, or too many are staged already."""
        if len(self.files) >= MAX_STAGED:
            return None
        try:
            with callers_umask(umask):
                fd = os.open(".", os.O_TMPFILE | os.O_RDWR, mode, dir_fd=self._nodes.fd(parent))
        except OSError as error:
            if error.errno in (errno.EOPNOTSUPP, errno.EISDIR):
                return None
            raise
        try:
            unsaved = None if unwanted else self._rescue(fd, self._nodes.path_in(parent, name))
        except (OSError, GuardfsError):
            os.close(fd)
            return None
        node = self._nodes.register(parent, name, os.fstat(fd))
        node.role = STAGED
        self._nodes.give_fd(node, fd)
        self._nodes.hold(node)
        self._nodes.hold(parent)
        parent.overrides = (parent.overrides or {}) | {name: node}
        self.files[node] = Staged(command, unsaved, trio.current_time())
        self.grown.set()
        return node

    def named(self, parent: Node, name: bytes) -> Node | None:
        """The file behind a name that the host does not have. It is no longer staged if it was linked since."""
        node = parent.overrides.get(name) if parent.overrides else None
        return node if node is not None and node.role in (PLAIN, STAGED) else None

    def drop(self, parent: Node, name: bytes) -> None:
        if parent.overrides is not None and (node := self.named(parent, name)):
            del parent.overrides[name]
            self._unstage(node)
            self._nodes.let_go(node)
            self._nodes.let_go(parent)

    def land(self, node: Node, parent: Node, name: bytes, replace: bool) -> None:
        """Give a staged file its name on the host. It keeps its inode, so its open handles go on working."""
        folder = self._nodes.fd(parent)
        put_in_place(self._nodes.fd(node), folder, name, replace)
        self._unstage(node)
        node.role, node.parent, node.name = PLAIN, parent, name
        self._nodes.give_fd(node, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))

    def mirror(self, node: Node, offset: int = 0, data: bytes = b"") -> None:
        """Updates the rescue copy after a staged file was written or resized."""
        if (staged := self.files.get(node)) and staged.unsaved:
            staged.unsaved.mirror(offset, data)

    def give_up(self, node: Node) -> None:
        """Marks a file whose program has been told of its refusal, so that nobody is asked about it again."""
        if (staged := self.files.get(node)) and staged.unsaved:
            staged.unsaved.discard()
            staged.unsaved = None

    def set_aside(self, node: Node) -> str | None:
        """Keep the content of a file that did not land, if it has any. Returns where."""
        staged = self.files.get(node)
        if staged is None or staged.unsaved is None or not os.fstat(node.fd).st_size:
            return None
        unsaved, staged.unsaved = staged.unsaved, None
        unsaved.leave()
        return unsaved.path

    def _unstage(self, node: Node) -> None:
        self.give_up(node)
        self.files.pop(node, None)


@contextmanager
def callers_umask(mask: int) -> Iterator[None]:
    """Creates files under the caller's umask, which the guard's own must not narrow."""
    own = os.umask(mask)
    try:
        yield
    finally:
        os.umask(own)


def put_in_place(fd: int, folder: int, name: bytes, replace: bool) -> None:
    first_name = _draft_name() if replace else name
    os.link(proc_path(fd), first_name, dst_dir_fd=folder, follow_symlinks=True)
    if replace:
        _rename_draft(folder, first_name, name, 0)


def put_copy_in_place(content: bytes, mode: int, folder: int, name: bytes, flags: int) -> None:
    """Save `content` as a new inode, which no handle, mapping or link of the agent's can reach."""
    draft = _draft_name()
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        with open(fd, "wb") as file:
            os.fchmod(fd, stat.S_IMODE(mode))
            file.write(content)
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise
    _rename_draft(folder, draft, name, flags)


def _draft_name() -> bytes:
    return f".guardfs-{os.urandom(6).hex()}.lock".encode()


def _rename_draft(folder: int, draft: bytes, name: bytes, flags: int) -> None:
    try:
        renameat2(folder, draft, folder, name, flags)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
