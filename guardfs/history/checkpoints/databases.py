"""Copies an SQLite database and its journal or write-ahead log (WAL) as they were at one moment.

Such a copy is what a power cut would have left, which SQLite recovers from. No lock is taken, since a reader's lock
would delay the program that writes, or make it fail.

If the writer never pauses, the checkpoint says that it has no copy.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from guardfs.base.nofollow import opened_file
from guardfs.history.patches import differing_blocks
from guardfs.history.store import store_folder

_MAGIC = b"SQLite format 3\0"
_WAL_MAGIC = b"\x37\x7f\x06"
_WAL_HEADER_BYTES = 32
_SUFFIXES = ("-journal", "-wal")
_MIN_PASSES = 4
_PATIENCE_SECONDS = 1.0


class Copy:
    """A temporary file that follows one name. `status` is None while nothing has that name."""

    def __init__(self, folder: int, name: str, file: int) -> None:
        self._folder, self._name, self.file = folder, name, file
        self.status: os.stat_result | None = None

    def refresh(self) -> bool:
        """Returns whether anything had changed. It compares contents, as times are too coarse to tell."""
        earlier, self.status, has_changed, end = self.status, None, False, 0
        with suppress(FileNotFoundError), opened_file(self._folder, self._name) as source:
            self.status = os.fstat(source)
            for offset, block, differs in differing_blocks(source, self.file, self.status.st_size):
                has_changed, end = has_changed or differs, offset + len(block)
                while differs and block:
                    block = block[os.pwrite(self.file, block, end - len(block)) :]
        has_changed |= end != os.fstat(self.file).st_size or (earlier is None) != (self.status is None)
        os.ftruncate(self.file, end)
        return has_changed


def is_database_or_wal(file: int) -> bool:
    return os.pread(file, len(_MAGIC), 0).startswith((_MAGIC, _WAL_MAGIC))


def is_journal(name: str) -> bool:
    return name.endswith(_SUFFIXES)


def family(name: str) -> tuple[str, ...]:
    """The database, journal and WAL to which a name or path would belong."""
    database = name.rpartition("-")[0] if is_journal(name) else name
    return database, *(database + suffix for suffix in _SUFFIXES)


@contextmanager
def copies_of_one_moment(folder: int, name: str) -> Iterator[dict[str, Copy] | None]:
    """A copy for each name of the family. None if the writer never pauses for long enough."""
    from tempfile import TemporaryFile

    with ExitStack() as stack:
        copies = {
            each: Copy(folder, each, stack.enter_context(TemporaryFile(dir=store_folder())).fileno())
            for each in family(name)
        }
        yield copies if _catch_up(folder, family(name)[-1], *copies.values()) else None


def _catch_up(folder: int, wal_name: str, database: Copy, *journals: Copy) -> bool:
    deadline, passes, are_journals_steady = time.monotonic() + _PATIENCE_SECONDS, 0, False
    while (passes := passes + 1) <= _MIN_PASSES or time.monotonic() < deadline:
        header = _wal_header(folder, wal_name)
        if not database.refresh() and are_journals_steady:
            return True  # it was the same before and after the journals were read
        for journal in journals:
            journal.refresh()
        if header and header == _wal_header(folder, wal_name):
            return True  # the WAL has not begun anew, so it holds each page that was written meanwhile
        are_journals_steady = not any(journal.refresh() for journal in journals)
    return False


def _wal_header(folder: int, name: str) -> bytes | None:
    with suppress(FileNotFoundError), opened_file(folder, name) as file:
        return header if (header := os.pread(file, _WAL_HEADER_BYTES, 0)).startswith(_WAL_MAGIC) else None
    return None
