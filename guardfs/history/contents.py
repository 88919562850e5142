"""Keeps each content once, under its digest, and checks it whenever it is read.

A small content is a compressed row. A large one is a plain file, so it can be a reflink, and is freed at once. Its
later versions are patches of that file. A git object for which there is no room is a hard link, and is checked against
git's own checksum.
"""

import errno
import math
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.nofollow import closing_descriptor, copy_content, has_holes, write_blocks
from guardfs.git import objects as git_objects
from guardfs.history.patches import BLOCK_BYTES, Patch, differing_blocks
from guardfs.history.store import BATCH, GoOn, Store, pause, store_folder

if TYPE_CHECKING:
    from hashlib import blake2b

Owner = int | str
DIGEST_BYTES = 20
PLAIN, DEFLATED, FILE, LINKED, PATCHED = range(5)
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
    def adding(self, owner: Owner, tagged: bool = False, room: float = math.inf) -> Iterator["Batch"]:
        """All that was added is stored once the block has ended."""
        yield (batch := Batch(self._store, owner, tagged, room))
        batch.flush()

    def read(self, hold: bytes, limit: int = -1) -> bytes:
        """The whole content, or at least `limit` bytes of it."""
        with self._checked(hold) as (blocks, _):
            return b"".join(blocks if limit < 0 else islice(blocks, limit // BLOCK_BYTES + 1))

    def write_to(self, hold: bytes, destination: int, is_sparse: bool = False) -> None:
        with self._checked(hold) as (blocks, file):
            if file is None or is_sparse:
                write_blocks(blocks, destination, is_sparse)
            else:
                copy_content(file.fileno(), destination)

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

    def without_needed_parts(self, owner: Owner, unused: Sequence[bytes]) -> list[bytes]:
        """Leaves out the bases and blocks of the owner's other patches."""
        query = "SELECT digest, data FROM contents CROSS JOIN holds USING (digest) WHERE encoding > 1 AND encoding = ?"
        spare = set(unused)
        for digest, data in self._store.rows(f"{query} AND owner = ?", PATCHED, owner):
            if digest not in spare and (patch := Patch.parse(data)):
                spare -= {patch.base, *patch.blocks.values()}
        return list(spare)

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
    def _checked(self, hold: bytes) -> Iterator[tuple[Iterable[bytes], BinaryIO | None]]:
        """The content in blocks, and the file that holds all of it, if one does."""
        digest = hold[:DIGEST_BYTES]
        encoding, data = _row(self._store, digest)
        if encoding in (PLAIN, DEFLATED):
            if (content := unpacked(encoding, data)) is None or new_hash(content).digest() != digest:
                raise DamagedCopyError
            yield [content], None
            return
        patch = Patch.parse(data) if encoding == PATCHED else None
        with _opened(patch.base if patch else digest) as file:
            if patch:
                blocks = partial(patch.applied, file.fileno(), lambda part: unpacked(*_row(self._store, part)) or b"")
                is_intact = _digest_of(blocks()) == digest
            elif encoding == LINKED:
                is_intact = git_objects.is_intact(os.fsdecode(data.partition(b" ")[2]), file)
            else:
                is_intact = file_digest(file.fileno()) == digest
            if not is_intact:
                raise DamagedCopyError
            yield (blocks(), None) if patch else (_blocks_of(file.fileno()), file)


class Batch:
    """Adds contents for one owner. It reads, hashes and packs them with no lock held, and repairs a damaged one.

    A tagged hold counts at its full size, and any other at the room that it takes. A content that is new to the owner
    and does not fit in `room` raises ENOSPC.
    """

    def __init__(self, store: Store, owner: Owner, tagged: bool, room: float) -> None:
        self.lacking = 0  # the bytes that did not fit
        self._store, self._owner, self._tagged, self._room = store, owner, tagged, room
        self._contents = Contents(store)
        self._ceiling = room + self._used() if room < math.inf else room
        self._is_room_exact = True
        self._small: list[tuple[bytes, bytes, bool]] = []  # each hold and content, and whether to compress it
        self._bytes = 0

    def add_bytes(self, content: bytes, compress: bool = True) -> bytes:
        """Returns the hold."""
        hold = new_hash(content).digest() + self._tag()
        if not self._take_room(len(content) + _ROW_BYTES, lambda: hold):
            return hold
        self._small.append((hold, content, compress))
        self._bytes += len(content)
        if self._bytes > _BATCH_BYTES or len(self._small) >= _BATCH_CONTENTS:
            self.flush()
        return hold

    def add_file(self, source: int, compress: bool = True, earlier: bytes = b"") -> tuple[bytes, int]:
        """Returns the hold and the size. `earlier` is the owner's hold on an earlier version of the file."""
        if (size := (status := os.fstat(source)).st_size) <= _SMALL_BYTES:
            content = os.pread(source, size, 0)
            return self.add_bytes(content, compress), len(content)
        if earlier and (added := self._add_patch(source, size, earlier)):
            return added
        digest = cache(partial(file_digest, source))
        if not self._take_room(_bytes_taken(status), digest):
            return digest(), size
        with (
            _drafting() as draft,
            closing_descriptor(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)) as copy,
        ):
            copy_content(source, copy)
            status = os.fstat(copy)  # the copy is measured, since the source may be changing
            taken = status.st_size if self._tagged else _bytes_taken(status)
            return self._place_file(draft, (file_digest(copy), FILE, b""), taken), status.st_size

    def add_link(self, folder: int, name: str, label: bytes) -> bytes:
        """Keeps a git object as a hard link. `label` is its size, a space, and its path below `objects`."""
        with _drafting() as draft:
            os.link(name, draft, src_dir_fd=folder, follow_symlinks=False)
            return self._place_file(draft, (new_hash(label, LINKED).digest(), LINKED, label), _ROW_BYTES)

    def adopt(self, folder: int, name: str) -> bytes:
        """Keeps a large file that is about to lose its only name, by a hard link. Returns the hold."""
        with _drafting() as draft:
            os.link(name, draft, src_dir_fd=folder, follow_symlinks=False)
            with closing_descriptor(os.open(draft, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
                return self._place_file(draft, (file_digest(file), FILE, b""), os.fstat(file).st_size)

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

    def _take_room(self, size: int, hold: Callable[[], bytes]) -> bool:
        """False if there is no room, but the owner has that content already."""
        if size > self._room and not self._is_room_exact:  # much may have been compressed, or stored already
            self.flush()
            self._room, self._is_room_exact = self._ceiling - self._used(), True
        if size <= self._room:
            self._room, self._is_room_exact = self._room - size, False
            return True
        if self._has(hold()):
            return False
        self.lacking += size
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _used(self) -> int:
        return self._store.number("SELECT size FROM usage WHERE owner = ?", self._owner)

    def _has(self, hold: bytes) -> bool:
        return self._contents.is_held(self._owner, hold) and self._contents.is_intact(hold)

    def _add_patch(self, source: int, size: int, earlier: bytes) -> tuple[bytes, int] | None:
        """None where the file is better stored whole."""
        encoding, data = _row(self._store, earlier)
        base = known.base if encoding == PATCHED and (known := Patch.parse(data)) else earlier
        if not self._contents.is_held(self._owner, base):
            return None
        with suppress(DamagedCopyError), _opened(base) as file:
            compared = partial(differing_blocks, source, file.fileno(), size)
            if (changed := sum(len(block) for _, block, differs in compared() if differs)) > size // 2:
                return None
            found, blocks, end = new_hash(), {}, 0
            try:
                for offset, block, differs in compared():
                    found.update(block)
                    end = offset + len(block)
                    if differs:
                        blocks[offset] = self.add_bytes(block)
            except OSError:
                self.lacking += changed
                raise
            self.flush()
            if self._has(digest := found.digest()):
                return digest, end
            with self._store.writing():
                # Whoever holds this content already does not hold the parts of this patch.
                if not self._store.number("SELECT 1 FROM contents WHERE digest = ?", digest):
                    data = Patch(base, end, blocks).packed()
                    self._write([(digest, PATCHED, data)], {digest: len(data) + _ROW_BYTES})
                    return digest, end
        return None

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
    return _digest_of(_blocks_of(file))


def _digest_of(blocks: Iterable[bytes]) -> bytes:
    found = new_hash()
    for block in blocks:
        found.update(block)
    return found.digest()


def _blocks_of(file: int) -> Iterator[bytes]:
    position = 0
    while block := os.pread(file, 4 * BLOCK_BYTES, position):
        yield block
        position += len(block)


def _bytes_taken(status: os.stat_result) -> int:
    return status.st_blocks * 512 if has_holes(status) else status.st_size


def _opened(digest: bytes) -> BinaryIO:
    try:
        return open(os.open(_place(digest), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
    except OSError as error:
        raise DamagedCopyError from error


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
