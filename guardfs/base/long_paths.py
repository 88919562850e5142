"""Reaches files whose absolute path is longer than the kernel takes in one call."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

PATH_MAX = 4096
_STEP = 3500  # leaves room for a descriptor's path in /proc, and for a name that the caller adds


@contextmanager
def reachable(path: str) -> Iterator[str]:
    """Yields a name for `path` that system calls accept. It is `path` itself unless that is too long."""
    rest = os.fsencode(path)
    if len(rest) < PATH_MAX:
        yield path
        return
    with ExitStack() as stack:
        while len(rest) > _STEP and (cut := rest.rfind(b"/", 1, _STEP)) > _STEP // 2:
            folder = os.open(rest[:cut], os.O_PATH | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            rest = b"/proc/self/fd/%d%s" % (folder, rest[cut:])
        yield os.fsdecode(rest)


def lstat(path: str) -> os.stat_result:
    """`os.lstat` for a path of any length."""
    if len(path) < PATH_MAX // 4:  # no character takes more than four bytes
        return os.lstat(path)
    with reachable(path) as name:
        return os.lstat(name)


def status(path: str) -> os.stat_result | None:
    """`lstat`, or None if nothing has that name."""
    try:
        return lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
