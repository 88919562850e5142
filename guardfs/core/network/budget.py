"""Limits the network to half of the guard's descriptors, so that the overlay can always open files.

A connection takes two descriptors, so a quarter of `ulimit -Hn` connections can be open at once.
"""

import errno
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

_reserved = 0


def has_room(count: int) -> bool:
    return _reserved + count <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2


@contextmanager
def descriptors(count: int) -> Iterator[None]:
    """Reserves that many, or raises `OSError`. For the network's own thread."""
    global _reserved
    if not has_room(count):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    _reserved += count
    try:
        yield
    finally:
        _reserved -= count
