"""The versions of a path that a merge compares: its base, the draft's, the real one, and one that was made.

Each is an `Entry` whose digest says where the content lies, so that nothing is read until it is needed.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from guardfs.base.nofollow import copy_content, opened_file, opened_parent, write_blocks
from guardfs.history.checkpoints.model import Entry, Gap
from guardfs.history.checkpoints.scanner import stamp_of
from guardfs.history.contents import file_digest, new_hash
from guardfs.history.drafts.bases import MAX_CONTENT_BYTES, Base, Bases

_ON_DISK, _PINNED, _MADE = b"d", b"p", b"m"
SET_ID = stat.S_ISUID | stat.S_ISGID


class Versions:
    """No entry has a set-id bit, and reading follows no link."""

    def __init__(self, bases: Bases) -> None:
        self._bases = bases
        self.corrected_bases: dict[str, Entry] = {}  # by path, in place of those that were pinned
        self._made: dict[bytes, bytes] = {}

    def base(self, path: str) -> Entry | None:
        """Where its content was not kept, the real file stands for it until that changes. Then it has a gap."""
        if path in self.corrected_bases:
            return self.corrected_bases[path]
        if not (base := self._bases.get(path)).mode:
            return None
        if stat.S_ISDIR(base.mode):
            return Entry(base.mode & ~SET_ID)
        real = on_disk(path) if base.length < 0 else None
        if real and (real.mode, real.size, modified(real)) == (base.mode & ~SET_ID, base.size, base.modified):
            return real
        gap = Gap.TOO_BIG if base.length < 0 else Gap.NONE
        return Entry(base.mode & ~SET_ID, base.size, _digest(_PINNED, base.modified, base.checksum, path), gap)

    def made(self, mode: int, content: bytes) -> Entry:
        self._made[digest := _MADE + new_hash(content).digest()] = content
        return Entry(mode, len(content), digest)

    def read(self, entry: Entry, limit: int | None = None) -> bytes:
        """A file's content or a link's target: all of it, or at least `limit` + 1 bytes. Raises `OSError`."""
        if entry.gap or not (entry.is_file or entry.is_link):
            return b""
        if entry.digest.startswith(_MADE):
            return self._made[entry.digest]
        if entry.digest.startswith(_PINNED):
            if (content := self._bases.content(self._bases.get(location(entry)))) is None:
                raise OSError(0, "Its merge base is damaged")
            return content
        if entry.is_link:
            with opened_parent(location(entry)) as (folder, name):
                return os.readlink(os.fsencode(name), dir_fd=folder)
        with opened(entry) as file, open(file, "rb", closefd=False) as reader:
            return reader.read(-1 if limit is None else limit + 1)

    def write_to(self, entry: Entry, destination: int) -> None:
        if entry.digest.startswith(_ON_DISK):
            with opened(entry) as source:
                copy_content(source, destination)
        else:
            write_blocks([self.read(entry)], destination)

    def same(self, one: Entry | None, other: Entry | None) -> bool:
        if one is None or other is None:
            return one is other
        return one.mode == other.mode and self.same_content(one, other)

    def same_content(self, one: Entry, other: Entry) -> bool:
        """False where it cannot tell. A base with no content goes by its size and modification time."""
        if (stat.S_IFMT(one.mode), one.size) != (stat.S_IFMT(other.mode), other.size):
            return False
        if one.is_folder or one.digest == other.digest:
            return True
        if one.gap or other.gap:
            return modified(one) == modified(other)
        try:
            if one.is_file and one.digest.startswith(_ON_DISK) and other.digest.startswith(_ON_DISK):
                with opened(one) as first, opened(other) as second:
                    return file_digest(first) == file_digest(second)
            return self.read(one, one.size) == self.read(other, one.size)
        except OSError:
            return False

    def as_base(self, entry: Entry) -> tuple[Base, bytes | None]:
        """What to store so that a version counts as its path's base."""
        is_kept = not entry.is_folder and entry.size <= MAX_CONTENT_BYTES
        return Base(entry.mode, entry.size, modified(entry)), self.read(entry) if is_kept else None


def entry_of(path: str, status: os.stat_result) -> Entry:
    if stat.S_ISDIR(status.st_mode):
        return Entry(status.st_mode & ~SET_ID)
    # Replacing one of a file's names changes the ctime that the others show.
    stamp = stamp_of(status) if status.st_nlink == 1 else status.st_ino
    return Entry(status.st_mode & ~SET_ID, status.st_size, _digest(_ON_DISK, status.st_mtime_ns, stamp, path))


def on_disk(path: str) -> Entry | None:
    """What is at a path now. Behind a link there is nothing."""
    try:
        os.lstat(path)  # most of a draft's paths are new, and this finds that out in one call
        with opened_parent(path) as (folder, name):
            return entry_of(path, os.lstat(name, dir_fd=folder))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return None if error.errno == errno.ELOOP else Entry(stat.S_IFREG, gap=Gap.UNREADABLE)


def is_current(entry: Entry, status: os.stat_result) -> bool:
    """Whether an entry that was read from the disk still describes its file."""
    if entry.is_folder:
        return stat.S_ISDIR(status.st_mode)
    stamps = (stamp_of(status), status.st_ino)
    digests = [_digest(_ON_DISK, status.st_mtime_ns, stamp, location(entry)) for stamp in stamps]
    return (entry.mode, entry.size) == (status.st_mode & ~SET_ID, status.st_size) and entry.digest in digests


@contextmanager
def opened(entry: Entry) -> Iterator[int]:
    with opened_parent(location(entry)) as place, opened_file(*place) as file:
        yield file


def location(entry: Entry) -> str:
    return os.fsdecode(entry.digest.split(b" ", 3)[-1])


def modified(entry: Entry) -> int:
    """In nanoseconds. 0 for a folder, or for a version that was made."""
    return int(entry.digest.split(b" ")[1]) if entry.digest.startswith((_ON_DISK, _PINNED)) else 0


def _digest(source: bytes, time: int, stamp: int, path: str) -> bytes:
    return b"%b %d %d %b" % (source, time, stamp, os.fsencode(path))
