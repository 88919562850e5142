"""Opens paths one name at a time and follows no link, since an agent can swap a folder for one at any moment."""

import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

LISTING = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_STEP = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_FICLONE = 0x40049409
_PAGE_BYTES = 4096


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
    """Fills an empty file, with a reflink where the file system has them. Holes stay holes."""
    try:
        fcntl.ioctl(destination, _FICLONE, source)
    except OSError:
        size = os.fstat(source).st_size
        for start, end in _data_ranges(source, size):
            os.lseek(destination, start, os.SEEK_SET)
            while start < end and (sent := os.sendfile(destination, source, start, end - start)):
                start += sent
        os.ftruncate(destination, min(size, os.fstat(source).st_size))


def write_blocks(blocks: Iterable[bytes], destination: int, is_sparse: bool = False) -> None:
    """Fills an empty file. In a sparse one, each page of zeros becomes a hole."""
    with open(destination, "wb", closefd=False) as file:
        for block in blocks:
            has_both = is_sparse and bytes(_PAGE_BYTES) in block and block != bytes(len(block))
            step = _PAGE_BYTES if has_both else len(block) or 1
            for piece in (block[start : start + step] for start in range(0, len(block), step)):
                if is_sparse and piece == bytes(len(piece)):
                    file.seek(len(piece), os.SEEK_CUR)
                else:
                    file.write(piece)
        file.truncate()


def has_holes(status: os.stat_result) -> bool:
    return status.st_size - status.st_blocks * 512 >= _PAGE_BYTES


def _data_ranges(file: int, size: int) -> Iterator[tuple[int, int]]:
    end = 0
    try:
        while end < size:
            start = os.lseek(file, end, os.SEEK_DATA)
            yield start, (end := min(size, os.lseek(file, start, os.SEEK_HOLE)))
    except OSError as error:
        if error.errno != errno.ENXIO:  # only a hole is left
            raise
