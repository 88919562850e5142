"""Opens paths one name at a time and follows no link, since an agent can swap a folder for one at any moment."""

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LISTING = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_STEP = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_FICLONE = 0x40049409


@contextmanager
def closing_descriptor(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def opened_folder(path: str, root: str = "/", prepare: Callable[[int, str], None] | None = None) -> Iterator[int]:
    """An `O_PATH` descriptor of a folder beneath `root`. A link on the way raises `NotADirectoryError`.

    `prepare` is given each folder on the way, and the name that is about to be opened in it.
    """
    folder = os.open(root, _STEP)
    try:
        for name in filter(None, path.split("/")):
            if prepare:
                prepare(folder, name)
            folder, outer = os.open(name, _STEP, dir_fd=folder), folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


@contextmanager
def opened_parent(path: str) -> Iterator[tuple[int, str]]:
    """The folder that holds an absolute path, and the path's name in it."""
    above, name = os.path.split(path)
    with opened_folder(above) as folder:
        yield folder, name or "."


@contextmanager
def opened_file(folder: int, name: str) -> Iterator[int]:
    """A regular file, open for reading."""
    try:
        file = os.open(name, _READING | os.O_NOATIME, dir_fd=folder)
    except PermissionError:  # only the owner may ask for O_NOATIME
        file = os.open(name, _READING, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(file).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        yield file
    finally:
        os.close(file)


def set_mode(folder: int, name: str, mode: int) -> None:
    """Like `chmod`, but it fails on a link."""
    with closing_descriptor(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)) as descriptor:
        os.chmod(f"/proc/self/fd/{descriptor}", stat.S_IMODE(mode))


def attributes_in(folder: int, name: str) -> dict[str, str]:
    """The extended attributes that the user can set, in hexadecimal. Security labels belong to the system."""
    place = f"/proc/self/fd/{folder}/{name}"
    try:
        keys = [key for key in os.listxattr(place, follow_symlinks=False) if key.startswith(("user.", "system.posix"))]
        return {key: os.getxattr(place, key, follow_symlinks=False).hex() for key in keys}
    except OSError:
        return {}


def copy_content(source: int, destination: int) -> None:
    """Fills an empty file, with a reflink where the file system has them."""
    try:
        fcntl.ioctl(destination, _FICLONE, source)
    except OSError:
        size, copied = os.fstat(source).st_size, 0
        while copied < size and (sent := os.sendfile(destination, source, copied, size - copied)):
            copied += sent
