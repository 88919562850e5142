"""Reads git's object files, without running git."""

import re
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from _hashlib import HASH

_OBJECT_FILE = (  # `git maintenance` names a pack `loose-ID`, and git takes any name
    r"(?:([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})|pack/\w+-([0-9a-f]{40}|[0-9a-f]{64})\.(pack|idx|rev))"
)
_BLOCK_BYTES = 1 << 20
_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_INDEX_IDS_AT = len(_INDEX_HEADER) + 256 * 4


def is_object_file(path: str) -> bool:
    """Whether this is a loose object or part of a pack. Git never changes such a file once it is written."""
    return "/objects/" in path and re.fullmatch(_OBJECT_FILE, path.rpartition("/objects/")[2]) is not None


def loose_id(path: str) -> bytes | None:
    match = re.fullmatch(_OBJECT_FILE, "/".join(path.split("/")[-2:]))
    return bytes.fromhex(match[1] + match[2]) if match and match[1] else None


def object_hash(id_bytes: int, data: bytes = b"") -> "HASH":
    import hashlib

    return hashlib.new("sha1" if id_bytes == 20 else "sha256", data, usedforsecurity=False)


def is_intact(name: str, file: BinaryIO) -> bool:
    """Checks an object file against git's own checksum. `name` is its path below `objects`."""
    if (expected := loose_id(name)) is not None:
        found, unpacker = object_hash(len(expected)), zlib.decompressobj()
        try:
            while not unpacker.eof and (block := unpacker.unconsumed_tail or file.read(_BLOCK_BYTES)):
                found.update(unpacker.decompress(block, _BLOCK_BYTES))
            found.update(unpacker.flush())
        except zlib.error:
            return False
        return found.digest() == expected and not unpacker.unused_data and not file.read(1)
    id_bytes = _id_bytes(name)
    found, tail = object_hash(id_bytes), b""
    while block := file.read(_BLOCK_BYTES):
        found.update((tail := tail + block)[:-id_bytes])
        tail = tail[-id_bytes:]
    return found.digest() == tail


class PackIndex:
    """The ids that a pack's `.idx` file lists. One that cannot be read lists none."""

    def __init__(self, path: str, raw: bytes) -> None:
        self._raw, self._width = raw, _id_bytes(path)
        count = int.from_bytes(raw[_INDEX_IDS_AT - 4 : _INDEX_IDS_AT], "big")
        self._count = count if raw.startswith(_INDEX_HEADER) and count * self._width < len(raw) else 0

    def __iter__(self) -> Iterator[bytes]:
        return map(self._id_at, range(self._count))

    def __contains__(self, object_id: bytes) -> bool:
        position = bisect_left(range(self._count), object_id, key=self._id_at)
        return position < self._count and self._id_at(position) == object_id

    def _id_at(self, position: int) -> bytes:
        start = _INDEX_IDS_AT + position * self._width
        return self._raw[start : start + self._width]


class ObjectSet:
    """The objects of a repository."""

    def __init__(self, loose: Iterable[bytes], packs: Iterable[PackIndex]) -> None:
        self._loose, self._packs = set(loose), list(packs)

    def __contains__(self, object_id: bytes) -> bool:
        return object_id in self._loose or any(object_id in pack for pack in self._packs)


def _id_bytes(pack_path: str) -> int:
    return len(pack_path.rpartition("-")[2].partition(".")[0]) // 2
