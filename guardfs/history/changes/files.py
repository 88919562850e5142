"""What a name holds, in all that undo restores."""

import os
import stat
import zlib
from contextlib import suppress
from typing import NamedTuple

from guardfs.base.nofollow import attributes_in, opened_file, opened_parent

_CHECKED_BYTES = 1 << 20


class FileState(NamedTuple):
    """What a name held at one moment. None stands for nothing."""

    mode: int
    size: int
    modified: int
    accessed: int
    changed: int
    inode: int
    links: int
    owner: int
    group: int
    content: str  # a link's target, or a checksum of a file's start; empty if that cannot be read
    attributes: dict[str, str]  # in hexadecimal

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


def same(one: FileState | None, other: FileState | None) -> bool:
    """Whether two are alike in all that undo restores. A folder's size and times follow its entries."""
    if one is None or other is None:
        return one is other
    if (one.mode, one.attributes) != (other.mode, other.attributes):
        return False
    return one.is_folder or (one.size, one.modified, one.content) == (other.size, other.modified, other.content)


def file_state(path: str) -> FileState | None:
    try:
        with opened_parent(path) as (folder, name):
            return file_state_in(folder, name)
    except (FileNotFoundError, NotADirectoryError):
        return None


def file_state_in(folder: int, name: str) -> FileState | None:
    try:
        found = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    content = ""
    if stat.S_ISLNK(found.st_mode):
        content = os.readlink(name, dir_fd=folder)
    elif stat.S_ISREG(found.st_mode):
        with suppress(PermissionError), opened_file(folder, name) as file:
            content = f"{zlib.crc32(os.read(file, min(found.st_size, _CHECKED_BYTES))):08x}"
    times = (found.st_mtime_ns, found.st_atime_ns, found.st_ctime_ns)
    identity = (found.st_ino, found.st_nlink, found.st_uid, found.st_gid)
    return FileState(found.st_mode, found.st_size, *times, *identity, content, attributes_in(folder, name))
