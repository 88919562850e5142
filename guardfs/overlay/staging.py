"""Temp files that only the sandbox sees, until their rename says what they are for.

A staged file is an O_TMPFILE in its real folder. So it has no name on the host, a crash leaves no litter,
and landing it is a link on the same file system.
"""

import errno
import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass

import trio

from guardfs.base.kernel import renameat2
from guardfs.overlay.nodes import PLAIN, STAGED, Node, NodeTable, proc_path

MAX_STAGED = 256
_RANDOM = rb"(?=[a-zA-Z]*[0-9]|\w*[a-z]\w*[A-Z]|[A-Z]\w*[A-Z]\w*[a-z])[A-Za-z0-9]{6,}"
_TEMP_NAME = re.compile(
    rb"""(?xs)
    sed[A-Za-z0-9]{6} | \.?te?mp[._-]?\w{6,}(\.\w+)? | \.goutputstream-\w{6} | XX[A-Za-z0-9]{6}
    | .*[._-]te?mp([._-].*)? | .*[._-]te?mp\w{6,}   # name.tmp, name.tmp.1234
    | \..*\.sw[a-px] | 4913                         # vim's swap files, and its probe of a folder
    | \..+\.[A-Za-z0-9]{6}                          # rsync
    | .+[._-]\w{8}\.(part|new)
    | .*[._-]"""
    + _RANDOM
)
_ORDINARY_ENDING = re.compile(
    rb".*\.(config|backup|sample|example|python|sqlite3|service|desktop|[a-z]+\d{1,3}|20\d{6})"
)


def is_temp_name(name: bytes) -> bool:
    return _TEMP_NAME.fullmatch(name) is not None and _ORDINARY_ENDING.fullmatch(name) is None


@dataclass
class Staged:
    command: str  # of the process that made it
    discarded: bool
    since: float


class Staging:
    def __init__(self, nodes: NodeTable) -> None:
        self.files: dict[Node, Staged] = {}
        self._nodes = nodes

    def stage(self, parent: Node, name: bytes, mode: int, command: str, discarded: bool = False) -> Node | None:
        """None where the file system cannot, or too many are staged already."""
        if len(self.files) >= MAX_STAGED:
            return None
        try:
            fd = os.open(".", os.O_TMPFILE | os.O_RDWR, mode, dir_fd=self._nodes.fd(parent))
        except OSError as error:
            if error.errno in (errno.EOPNOTSUPP, errno.EISDIR):
                return None
            raise
        node = self._nodes.register(parent, name, os.fstat(fd))
        node.role = STAGED
        self._nodes.give_fd(node, fd)
        self._nodes.hold(node)
        self._nodes.hold(parent)
        parent.overrides = (parent.overrides or {}) | {name: node}
        self.files[node] = Staged(command, discarded, trio.current_time())
        return node

    def named(self, parent: Node, name: bytes) -> Node | None:
        """The file behind a name that the host does not have. It is no longer staged if it was linked since."""
        node = parent.overrides.get(name) if parent.overrides else None
        return node if node is not None and node.role in (PLAIN, STAGED) else None

    def drop(self, parent: Node, name: bytes) -> None:
        if parent.overrides is not None and (node := self.named(parent, name)):
            del parent.overrides[name]
            self.files.pop(node, None)
            self._nodes.let_go(node)
            self._nodes.let_go(parent)

    def land(self, node: Node, parent: Node, name: bytes, replace: bool) -> None:
        """The file keeps its inode, so its open handles go on working."""
        folder = self._nodes.fd(parent)
        put_in_place(self._nodes.fd(node), folder, name, replace)
        self.files.pop(node, None)
        node.role, node.parent, node.name = PLAIN, parent, name
        self._nodes.give_fd(node, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))


def put_in_place(fd: int, folder: int, name: bytes, replace: bool) -> None:
    first_name = _draft_name() if replace else name
    os.link(proc_path(fd), first_name, dst_dir_fd=folder, follow_symlinks=True)
    if replace:
        _rename_draft(folder, first_name, name, 0)


def put_copy_in_place(content: bytes, mode: int, folder: int, name: bytes, flags: int) -> None:
    """A new inode, which no handle, mapping or link of the agent's can reach."""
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
