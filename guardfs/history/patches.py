"""Describes a large content by the blocks in which it differs from an earlier one, its *base*.

A log that grows, or a database of which a few pages change, then costs only those blocks. A base is always a whole
file, so reading never follows a chain.
"""

import os
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

BLOCK_BYTES = 64 << 10
_HEAD = struct.Struct(">20sQ")
_BLOCK = struct.Struct(">Q20s")


class Patch(NamedTuple):
    base: bytes
    size: int
    blocks: dict[int, bytes]  # the digest of each block that differs, by its offset

    @classmethod
    def parse(cls, raw: bytes) -> Self | None:
        try:
            base, size = _HEAD.unpack_from(raw)
            return cls(base, size, dict(_BLOCK.iter_unpack(raw[_HEAD.size :])))
        except (struct.error, TypeError):
            return None

    def packed(self) -> bytes:
        return _HEAD.pack(self.base, self.size) + b"".join(_BLOCK.pack(*block) for block in self.blocks.items())

    def applied(self, base: int, read_block: Callable[[bytes], bytes]) -> Iterator[bytes]:
        """The content, in blocks. It ends early where a block is missing."""
        for offset in range(0, self.size, BLOCK_BYTES):
            digest = self.blocks.get(offset)
            if not (block := read_block(digest) if digest else os.pread(base, BLOCK_BYTES, offset)):
                return
            yield block


def differing_blocks(source: int, base: int, size: int) -> Iterator[tuple[int, bytes, bool]]:
    """The offset and content of each block of `source`, and whether `base` has another there."""
    for offset in range(0, size, BLOCK_BYTES):
        block = os.pread(source, min(BLOCK_BYTES, size - offset), offset)
        yield offset, block, block != os.pread(base, BLOCK_BYTES, offset)
        if len(block) < BLOCK_BYTES:
            return
