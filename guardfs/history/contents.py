"""Keeps each content once, under its digest, and checks it whenever it is read.

A file is cut into chunks, so that appending to a large one stores only its end. A file of several chunks is stored
as the list of their digests. A git object for which there is no room is kept as a hard link.
"""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from guardfs.base.language import tr
from guardfs.history.git_objects import is_intact
from guardfs.history.store import DamagedStoreError, Database

CHUNK_BYTES = 256 << 10
_DIGEST_BYTES = 20
_PLAIN, _DEFLATED, _LIST, _LINKED = range(4)
_COMMIT_BYTES = 16 << 20  # keeps the write-ahead log small


class Contents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._links = os.path.join(database.folder, "links")
        self._uncommitted = 0

    def add(self, read: Callable[[int], bytes], limit: int, compress: bool = True) -> tuple[bytes, int]:
        """Stores what `read` gives, and returns its digest and size. It stops once `limit` bytes are read."""
        digests, size = [], 0
        while size < limit and (chunk := read(min(CHUNK_BYTES, limit - size))):
            digests.append(digest := _digest(chunk, _PLAIN))
            size += len(chunk)
            if not self._has(digest):
                packed = _deflated(chunk) if compress else chunk
                compress = len(packed) < 0.9 * len(chunk)  # if this chunk does not shrink, the next will not
                self._put(digest, *((_DEFLATED, packed) if compress else (_PLAIN, chunk)))
        if len(digests) == 1:
            return digests[0], size
        self._put(digest := _digest(listing := b"".join(digests), _LIST), _LIST, listing)
        return digest, size

    def link(self, folder: int, name: str, path: str, size: int) -> bytes:
        """Keeps a git object as a hard link, which survives its deletion but not an overwrite."""
        label = os.fsencode(f"{size} {'/'.join(path.split('/')[-2:])}")
        digest = _digest(label, _LINKED)
        os.makedirs(self._links, exist_ok=True)
        draft = f"{self._links}/new"
        with suppress(FileNotFoundError):
            os.unlink(draft)
        os.link(name, draft, src_dir_fd=folder, follow_symlinks=False)
        os.replace(draft, f"{self._links}/{digest.hex()}")
        with suppress(FileNotFoundError):  # a rename between two names of one file leaves both
            os.unlink(draft)
        self._put(digest, _LINKED, label)
        return digest

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        """Raises `DamagedStoreError` before it would yield a wrong byte."""
        encoding, data = self._get(digest)
        if encoding == _LIST:
            yield from (self._get(part)[1] for part in _split(data))
        elif encoding == _LINKED:
            yield from self._linked_chunks(digest, os.fsdecode(data.partition(b" ")[2]))
        else:
            yield data

    def read(self, digest: bytes, limit: int | None = None) -> bytes:
        """The whole content, or at least `limit` + 1 bytes of it."""
        content = bytearray()
        for chunk in self.chunks(digest):
            content += chunk
            if limit is not None and len(content) > limit:
                break
        return bytes(content)

    def drop_if_damaged(self, digest: bytes) -> bool:
        """Removes a content's damaged chunks, so that the next copy of it is stored anew. Says if any is missing."""
        try:
            encoding, data = self._get(digest)
        except DamagedStoreError:
            self._database.execute("DELETE FROM chunks WHERE digest = ?", (digest,))
            return True
        return encoding == _LIST and sum(map(self.drop_if_damaged, _split(data))) > 0

    def drop_unused(self) -> None:
        execute = self._database.execute
        used = {digest for (digest,) in execute("SELECT digest FROM entries")}
        for digest, data in execute("SELECT digest, data FROM chunks WHERE encoding = ?", (_LIST,)).fetchall():
            if digest in used:
                used.update(_split(data))
        unused = [row for row in execute("SELECT digest FROM chunks") if row[0] not in used]
        self._database.executemany("DELETE FROM chunks WHERE digest = ?", unused)
        self._database.commit()
        for name in set(self._link_names()) - {digest.hex() for digest in used}:
            os.unlink(f"{self._links}/{name}")

    def used_bytes(self) -> int:
        """A hard link takes room only once the repository has dropped its own name for the file."""
        linked = (os.lstat(f"{self._links}/{name}") for name in self._link_names())
        return self._database.used_bytes() + sum(status.st_size for status in linked if status.st_nlink == 1)

    def _link_names(self) -> list[str]:
        return os.listdir(self._links) if os.path.isdir(self._links) else []

    def _linked_chunks(self, digest: bytes, name: str) -> Iterator[bytes]:
        with suppress(OSError), open(f"{self._links}/{digest.hex()}", "rb", opener=_open_plain) as file:
            if is_intact(name, file):
                file.seek(0)
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
                return
        raise DamagedStoreError(self._database.folder, tr("a git object that was kept as a hard link has changed"))

    def _has(self, digest: bytes) -> bool:
        return self._database.execute("SELECT 1 FROM chunks WHERE digest = ?", (digest,)).fetchone() is not None

    def _put(self, digest: bytes, encoding: int, data: bytes) -> None:
        self._database.execute("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?)", (digest, encoding, data))
        self._uncommitted += len(data)
        if self._uncommitted > _COMMIT_BYTES:
            self._database.commit()
            self._uncommitted = 0

    def _get(self, digest: bytes) -> tuple[int, bytes]:
        row = self._database.execute("SELECT encoding, data FROM chunks WHERE digest = ?", (digest,)).fetchone()
        if row and row[0] in range(4) and isinstance(row[1], bytes):
            with suppress(zlib.error):
                encoding, data = (_PLAIN, zlib.decompress(row[1], -zlib.MAX_WBITS)) if row[0] == _DEFLATED else row
                if _digest(data, encoding) == digest:
                    return encoding, data
        raise DamagedStoreError(self._database.folder, tr("a copy is missing or does not match its checksum"))


def _digest(data: bytes, encoding: int) -> bytes:
    from hashlib import blake2b  # loads OpenSSL, which a start with nothing to copy can do without

    return blake2b(data, digest_size=_DIGEST_BYTES, person=bytes([encoding])).digest()


def _deflated(chunk: bytes) -> bytes:
    # Setting up zlib's full window would take longer than packing a small file.
    bits = min(max(len(chunk).bit_length(), 9), zlib.MAX_WBITS)
    packer = zlib.compressobj(1, zlib.DEFLATED, -bits, bits - 7)
    return packer.compress(chunk) + packer.flush()


def _split(listing: bytes) -> list[bytes]:
    return [listing[start : start + _DIGEST_BYTES] for start in range(0, len(listing), _DIGEST_BYTES)]


def _open_plain(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
