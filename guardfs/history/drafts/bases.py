"""A draft's merge bases: what each real path held when the draft first changed it. A path with none was absent.

They are appended to one file, each as a line of JSON and then the content. A later record replaces an earlier one.
A record that a crash cut short is dropped, so its path counts as absent, and a real file there is a conflict.
"""

import json
import os
import stat
import threading
import zlib
from contextlib import suppress
from typing import NamedTuple

from guardfs.base.nofollow import opened_file, opened_parent
from guardfs.base.rebuildable import CACHE_NAMES, OUTPUT_NAMES
from guardfs.history.drafts.layers import Layer

MAX_CONTENT_BYTES = 16 << 20  # a larger file is known by its size and time alone, and is not merged
_SNIFFED_BYTES = 8000  # as git does, to tell text


class Base(NamedTuple):
    mode: int  # 0 for an absent path
    size: int = 0
    modified: int = 0  # nanoseconds
    length: int = -1  # of the stored content or link target, or -1 if there is none
    checksum: int = 0
    offset: int = 0


ABSENT = Base(0)


class Bases:
    """Any thread may use it."""

    def __init__(self, file: str) -> None:
        self._file, self._lock = file, threading.RLock()
        self._index: dict[str, Base] | None = None
        self._end = 0
        self._writer: int | None = None

    def all(self) -> dict[str, Base]:
        with self._lock:
            if self._index is None:
                self._index = self._read_index()
            return self._index

    def get(self, path: str) -> Base:
        return self.all().get(path, ABSENT)

    def content(self, base: Base) -> bytes | None:
        """None if it was not kept, or is damaged."""
        if base.length < 0:
            return None
        with open(self._file, "rb") as file:
            content = os.pread(file.fileno(), base.length, base.offset)
        return content if zlib.crc32(content) == base.checksum else None

    def pin(self, path: str, layer: Layer) -> None:
        """A call may fail after its pin. So a base follows the real file until the layer hides that."""
        with self._lock:
            known = self.get(path)
            if not known.mode and not os.path.lexists(path):
                return
            if layer.hides(path) or (stat.S_ISDIR(known.mode) and os.path.lexists(layer.upper_path(path))):
                return
            try:
                with opened_parent(path) as (folder, name):
                    status = os.lstat(name, dir_fd=folder)
                    found = Base(status.st_mode, status.st_size, status.st_mtime_ns)
                    inner = path.removeprefix(layer.root)
                    content = None if found[:3] == known[:3] else _content_of(folder, name, status, inner)
            except (FileNotFoundError, NotADirectoryError):
                found, content = ABSENT, None
            if found[:3] != known[:3]:
                self.put(path, found, content)

    def put(self, path: str, base: Base, content: bytes | None = None) -> None:
        with self._lock:
            index = self.all()
            if self._writer is None:
                self._writer = os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600)
                os.ftruncate(self._writer, self._end)
            fields = *base[:3], -1 if content is None else len(content), zlib.crc32(content or b"")
            header = json.dumps([path, *fields]).encode() + b"\n"
            record, written = header + (content or b""), 0
            try:
                while written < len(record):
                    written += os.pwrite(self._writer, record[written:], self._end + written)
            except OSError:
                os.ftruncate(self._writer, self._end)
                raise
            index[path] = Base(*fields, self._end + len(header))
            self._end += len(record)

    def close(self) -> None:
        with self._lock:
            writer, self._writer, self._index = self._writer, None, None
            if writer is not None:
                with suppress(OSError):
                    os.fsync(writer)
                os.close(writer)

    def _read_index(self) -> dict[str, Base]:
        index, self._end = {}, 0
        with suppress(FileNotFoundError, ValueError, TypeError), open(self._file, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            while (header := file.readline()).endswith(b"\n"):
                path, *fields = json.loads(header)
                base = Base(*fields)._replace(offset=file.tell())
                if file.seek(max(base.length, 0), os.SEEK_CUR) > size:
                    break
                index[path], self._end = base, file.tell()
        return index


def _content_of(folder: int, name: str, status: os.stat_result, path: str) -> bytes | None:
    """Dependencies and compiled output are not kept, or deleting them in a draft would fill the disk."""
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(os.fsencode(name), dir_fd=folder)
    above = [] if ".git/" in path else path.split("/")[:-1]
    if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_CONTENT_BYTES and CACHE_NAMES.isdisjoint(above):
        with suppress(PermissionError), opened_file(folder, name) as file:
            if OUTPUT_NAMES.isdisjoint(above) or b"\0" not in os.pread(file, _SNIFFED_BYTES, 0):
                return os.pread(file, status.st_size, 0)
    return None
