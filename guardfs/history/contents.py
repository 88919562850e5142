"""Keeps each content once, under its digest, and checks it whenever it is read.

A small content is a compressed row. A large one is a plain file, so it can be a reflink, and is freed at once. A git
object for which there is no room is a hard link, and is checked against git's own checksum.
"""

import os
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.nofollow import closing_descriptor, copy_content
from guardfs.git import objects as git_objects
from guardfs.history.store import BATCH, GoOn, Store, pause, store_folder

if TYPE_CHECKING:
    from hashlib import blake2b

Owner = int | str
DIGEST_BYTES = 20
PLAIN, DEFLATED, FILE, LINKED = range(4)
_SMALL_BYTES = 256 << 10
_ROW_BYTES = 200  # about what the rows that name a content take
_BATCH_BYTES = 4 << 20
_BATCH_CONTENTS = 500
_STRAY_SECONDS = 3600


class DamagedCopyError(StorageError):
    def __init__(self) -> None:
        super().__init__(tr("its copy is missing or damaged"))


class Contents:
    """A *hold* is a digest, followed by a tag where one owner keeps several copies of that content."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @contextmanager
    def adding(self, owner: Owner, tagged: bool = False) -> Iterator["Batch"]:
        """All that was added is stored once the block has ended."""
        yield (batch := Batch(self._store, owner, tagged))
        batch.flush()

    def read(self, hold: bytes, limit: int = -1) -> bytes:
        """The whole content, or at least `limit` bytes of it."""
        with self._checked(hold) as content:
            return content if isinstance(content, bytes) else content.read(limit)

    def write_to(self, hold: bytes, destination: int) -> None:
        with self._checked(hold) as content, open(destination, "wb", closefd=False) as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                copy_content(content.fileno(), destination)

    def is_intact(self, hold: bytes) -> bool:
        with suppress(DamagedCopyError), self._checked(hold):
            return True
        return False

    def holds(self, owner: Owner) -> set[bytes]:
        return {
            digest + tag for digest, tag in self._store.rows("SELECT digest, tag FROM holds WHERE owner = ?", owner)
        }

    def is_held(self, owner: Owner, hold: bytes) -> bool:
        query = "SELECT 1 FROM holds WHERE owner = ? AND digest = ? AND tag = ?"
        return bool(self._store.number(query, owner, hold[:DIGEST_BYTES], hold[DIGEST_BYTES:]))

    def used_bytes(self, owner: Owner) -> int:
        """A hard link takes room only once the repository has dropped its own name for the file."""
        size = self._store.number("SELECT size FROM usage WHERE owner = ?", owner)
        query = "SELECT digest FROM contents CROSS JOIN holds USING (digest) WHERE encoding > 1 AND encoding = ?"
        for (digest,) in self._store.rows(f"{query} AND owner = ?", LINKED, owner):
            with suppress(FileNotFoundError):
                size += found.st_size if (found := os.lstat(_place(digest))).st_nlink == 1 else 0
        return size

    def release(self, owner: Owner, holds: Sequence[bytes], go_on: GoOn = lambda: True) -> bool:
        """Frees the contents that nobody else holds. Returns whether it got through them all."""
        for start in range(0, len(holds), BATCH):
            if start and not pause(go_on):
                return False
            rows = [(owner, hold[:DIGEST_BYTES], hold[DIGEST_BYTES:]) for hold in holds[start : start + BATCH]]
            freed = []
            with self._store.writing() as connection:
                connection.executemany("DELETE FROM holds WHERE owner = ? AND digest = ? AND tag = ?", rows)
                for _, digest, _ in rows:
                    if not connection.execute("SELECT 1 FROM holds WHERE digest = ?", (digest,)).fetchone():
                        connection.execute("DELETE FROM contents WHERE digest = ?", (digest,))
                        with suppress(FileNotFoundError):  # a rename is quick, so the lock is soon free again
                            os.rename(_place(digest), draft := _draft())
                            freed.append(draft)
            for path in freed:
                _unlink(path)
        return True

    def remove_strays(self) -> None:
        """Removes the files that a killed process left with no row."""
        with suppress(FileNotFoundError):
            names = set(os.listdir(store_folder("contents")))
            known = {digest.hex() for (digest,) in self._store.rows("SELECT digest FROM contents WHERE encoding > 1")}
            for path in (store_folder("contents", name) for name in names - known):
                with self._store.writing():  # so that nobody stores the same content meanwhile
                    if os.lstat(path).st_ctime < time.time() - _STRAY_SECONDS:
                        os.unlink(path)

    @contextmanager
    def _checked(self, hold: bytes) -> Iterator[bytes | BinaryIO]:
        digest = hold[:DIGEST_BYTES]
        encoding, data = _row(self._store, digest)
        if encoding in (PLAIN, DEFLATED):
            if (content := unpacked(encoding, data)) is None or new_hash(content).digest() != digest:
                raise DamagedCopyError
            yield content
            return
        try:
            descriptor = os.open(_place(digest), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise DamagedCopyError from error
        with open(descriptor, "rb") as file:
            name = os.fsdecode(data.partition(b" ")[2])
            if not (git_objects.is_intact(name, file) if encoding == LINKED else file_digest(descriptor) == digest):
                raise DamagedCopyError
            file.seek(0)
            yield file


class Batch:
    """Adds contents for one owner. It reads, hashes and packs them with no lock held, and repairs a damaged one.

    A tagged hold counts at its full size, and any other at the room that it takes.
    """

    def __init__(self, store: Store, owner: Owner, tagged: bool) -> None:
        self._store, self._owner, self._tagged = store, owner, tagged
        self._small: list[tuple[bytes, bytes, bool]] = []  # each hold and content, and whether to compress it
        self._bytes = 0

    def add_bytes(self, content: bytes, compress: bool = True) -> bytes:
        """Returns the hold."""
        hold = new_hash(content).digest() + self._tag()
        self._small.append((hold, content, compress))
        self._bytes += len(content)
        if self._bytes > _BATCH_BYTES or len(self._small) >= _BATCH_CONTENTS:
            self.flush()
        return hold

    def add_file(self, source: int, compress: bool = True) -> tuple[bytes, int]:
        """Returns the hold and the size."""
        if (size := os.fstat(source).st_size) <= _SMALL_BYTES:
            content = os.pread(source, size, 0)
            return self.add_bytes(content, compress), len(content)
        with (
            _drafting() as draft,
            closing_descriptor(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)) as copy,
        ):
            copy_content(source, copy)
            size = os.fstat(copy).st_size  # the copy is measured, since the source may be changing
            return self._place_file(draft, (file_digest(copy), FILE, b""), size), size

    def add_link(self, folder: int, name: str, label: bytes) -> bytes:
        """Keeps a git object as a hard link. `label` is its size, a space, and its path below `objects`."""
        with _drafting() as draft:
            os.link(name, draft, src_dir_fd=folder, follow_symlinks=False)
            return self._place_file(draft, (new_hash(label, LINKED).digest(), LINKED, label), _ROW_BYTES)

    def flush(self) -> None:
        small, self._small, self._bytes = self._small, [], 0
        if not small:
            return
        query = f"SELECT digest, encoding, data FROM contents WHERE digest IN ({', '.join('?' * len(small))})"
        stored = {row[0]: row[1:] for row in self._store.rows(query, *(hold[:DIGEST_BYTES] for hold, _, _ in small))}
        new, known, sizes = [], [], {}
        for hold, content, compress in small:
            encoding, data = stored.get(digest := hold[:DIGEST_BYTES], (FILE, b""))
            if unpacked(encoding, data) == content:
                known.append((digest, encoding, data))
            else:
                packed = _deflated(content) if compress else content
                encoding, data = stored[digest] = (
                    (DEFLATED, packed) if len(packed) < 0.9 * len(content) else (PLAIN, content)
                )
                new.append((digest, encoding, data))
            sizes[hold] = len(content) if self._tagged else len(data) + _ROW_BYTES
        with self._store.writing():
            self._write(new, sizes)
            # Their other holders may have released them meanwhile.
            self._store.run_many("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", known)

    def _place_file(self, draft: str, row: tuple[bytes, int, bytes], size: int) -> bytes:
        with _drafting() as replaced, self._store.writing():  # the lock keeps a release from removing the new file
            with suppress(FileNotFoundError):
                os.link(_place(row[0]), replaced)  # so that its blocks are freed after the lock
            os.rename(draft, _place(row[0]))
            self._write([row], {(hold := row[0] + self._tag()): size})
        return hold

    def _write(self, rows: Sequence[tuple[bytes, int, bytes]], sizes: dict[bytes, int]) -> None:
        self._store.run_many("INSERT OR REPLACE INTO contents VALUES (?, ?, ?)", rows)
        holds = [(self._owner, hold[:DIGEST_BYTES], hold[DIGEST_BYTES:], size) for hold, size in sizes.items()]
        self._store.run_many("INSERT INTO holds VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", holds)

    def _tag(self) -> bytes:
        return os.urandom(8) if self._tagged else b""


def new_hash(data: bytes = b"", encoding: int = PLAIN) -> "blake2b":
    from hashlib import blake2b  # loads OpenSSL, which a start with nothing to copy can do without

    return blake2b(data, digest_size=DIGEST_BYTES, person=bytes([encoding]))


def unpacked(encoding: int, data: bytes) -> bytes | None:
    """A small content from its row. None for any other row."""
    with suppress(zlib.error, TypeError):
        return zlib.decompress(data, -zlib.MAX_WBITS) if encoding == DEFLATED else data if encoding == PLAIN else None
    return None


def _row(store: Store, digest: bytes) -> tuple[int, bytes]:
    found = store.rows("SELECT encoding, data FROM contents WHERE digest = ?", digest)
    return found[0] if found and isinstance(found[0][1], bytes) else (FILE, b"")


def file_digest(file: int) -> bytes:
    found, position = new_hash(), 0
    while block := os.pread(file, 1 << 20, position):
        found.update(block)
        position += len(block)
    return found.digest()


def _deflated(content: bytes) -> bytes:
    # Setting up zlib's full window would take longer than packing a small file.
    bits = min(max(len(content).bit_length(), 9), zlib.MAX_WBITS)
    packer = zlib.compressobj(1, zlib.DEFLATED, -bits, bits - 7)
    return packer.compress(content) + packer.flush()


def _place(digest: bytes) -> str:
    return store_folder("contents", digest.hex())


def _draft() -> str:
    return store_folder("contents", f"draft-{os.urandom(8).hex()}")


@contextmanager
def _drafting() -> Iterator[str]:
    places.make_private(store_folder("contents"))
    try:
        yield (draft := _draft())
    finally:
        _unlink(draft)


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
