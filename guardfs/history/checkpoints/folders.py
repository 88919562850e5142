"""Opens folders one name at a time and follows no link, since the agent can swap a folder for one at any moment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_STEP = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
LISTING = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@contextmanager
def closing_descriptor(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_folder(path: str) -> int:
    """An `O_PATH` descriptor of an absolute path. Raises `OSError` if any part of it is not a real folder."""
    descriptor = os.open("/", _STEP)
    for name in filter(None, path.split("/")):
        try:
            below = os.open(name, _STEP, dir_fd=descriptor)
        finally:
            os.close(descriptor)
        descriptor = below
    return descriptor


def set_mode(folder: int, name: str, mode: int) -> None:
    """Like `chmod`, but it fails on a link."""
    with closing_descriptor(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)) as descriptor:
        os.chmod(f"/proc/self/fd/{descriptor}", mode & 0o7777)


def stamp_of(status: os.stat_result) -> int:
    """A number that changes whenever the file does. No program can set a ctime."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode))
