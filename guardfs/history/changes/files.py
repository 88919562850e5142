"""Looks at files and copies them, without ever following a symbolic link."""

import errno
import fcntl
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from guardfs.base.paths import segments

_CHECKED_BYTES = 1 << 20
_FICLONE = 0x40049409
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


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


@contextmanager
def opened_parent(path: str, made: set[int] | None = None) -> Iterator[tuple[int, str]]:
    """The folder that holds `path`, and its name there. A link on the way raises `NotADirectoryError`.

    With `made`, missing folders are created, and their inodes added to it.
    """
    *above, name = segments(path) or ["."]
    folder = os.open("/", os.O_PATH)
    try:
        for part in above:
            if made is not None and not os.access(part, os.F_OK, dir_fd=folder, follow_symlinks=False):
                os.mkdir(part, dir_fd=folder)
                made.add(os.lstat(part, dir_fd=folder).st_ino)
            folder, outer = os.open(part, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=folder), folder
            os.close(outer)
        yield folder, name
    finally:
        os.close(folder)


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


def attributes_in(folder: int, name: str) -> dict[str, str]:
    """Those that the user can set: security labels belong to the system."""
    place = f"/proc/self/fd/{folder}/{name}"
    try:
        keys = [key for key in os.listxattr(place, follow_symlinks=False) if key.startswith(("user.", "system.posix"))]
        return {key: os.getxattr(place, key, follow_symlinks=False).hex() for key in keys}
    except OSError:
        return {}


@contextmanager
def opened_file(folder: int, name: str) -> Iterator[int]:
    try:
        file = os.open(name, _READ | os.O_NOATIME, dir_fd=folder)
    except PermissionError:  # only the owner may ask for that
        file = os.open(name, _READ, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(file).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        yield file
    finally:
        os.close(file)


def copy_content(source: int, destination: int) -> None:
    """Shares blocks where the filesystem can. A hard link would not do: the file may be changed in place."""
    try:
        fcntl.ioctl(destination, _FICLONE, source)
    except OSError:
        size, copied = os.fstat(source).st_size, 0
        while copied < size and (sent := os.sendfile(destination, source, copied, size - copied)):
            copied += sent


def copy_out(folder: int, name: str, destination: str) -> None:
    """Copy a file into a new, private one."""
    with opened_file(folder, name) as source:
        copy = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            copy_content(source, copy)
        except BaseException:
            os.unlink(destination)
            raise
        finally:
            os.close(copy)
