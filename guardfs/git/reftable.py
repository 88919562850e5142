"""Reads the refs in one table of a reftable repository, as git's `technical/reftable` describes it."""

import os
import zlib
from collections.abc import Iterator

_HEADER_BYTES = {b"REFT\1": 24, b"REFT\2": 28}
_FOOTER_BYTES = 44  # after its copy of the header
_DELETED, _ID, _PEELED_ID, _SYMBOLIC = range(4)
_MAX_NAME_BYTES = 4096


def parse_table(raw: bytes) -> dict[str, bytes | None]:
    """By name: an id in hex, `ref: NAME`, or None for a ref that this table deletes. Raises `ValueError` if damaged."""
    header = _HEADER_BYTES.get(raw[:5], 0)
    footer = raw[-header - _FOOTER_BYTES :]
    if not header or footer[:header] != raw[:header] or zlib.crc32(footer[:-4]) != int.from_bytes(footer[-4:]):
        raise ValueError("not a whole reftable")
    id_bytes = 32 if raw[24:header] == b"s256" else 20
    block_bytes = int.from_bytes(raw[5:8])
    refs: dict[str, bytes | None] = {}
    start, position = 0, header  # the first block includes the file's header
    while position < len(raw) - len(footer) and raw[position : position + 1] == b"r":
        end = start + int.from_bytes(raw[position + 1 : position + 4])
        records_end = end - 2 - 3 * int.from_bytes(raw[end - 2 : end])
        if not position + 4 <= records_end <= end <= len(raw):
            raise ValueError("a block of refs has a wrong length")
        refs.update(_records(raw[position + 4 : records_end], id_bytes))
        start = position = max(end, start + block_bytes) if raw[end : end + 1] == b"\0" else end
    return refs


def _records(block: bytes, id_bytes: int) -> Iterator[tuple[str, bytes | None]]:
    position, name = 0, b""

    def take(count: int) -> bytes:
        nonlocal position
        if (position := position + count) > len(block):
            raise ValueError("a ref is cut short")
        return block[position - count : position]

    def number() -> int:
        value = (byte := take(1)[0]) & 0x7F
        while byte & 0x80 and value < 1 << 64:
            value = (value + 1) << 7 | (byte := take(1)[0]) & 0x7F
        return value

    while position < len(block):
        shared, (length, kind) = number(), divmod(number(), 8)
        name = name[:shared] + take(length)
        number()  # the update that wrote it
        if kind > _SYMBOLIC or len(name) > _MAX_NAME_BYTES:
            raise ValueError("a ref is malformed")
        if kind == _SYMBOLIC:
            yield os.fsdecode(name), b"ref: " + take(number())
        else:
            ids = take(id_bytes * (2 if kind == _PEELED_ID else kind == _ID))
            yield os.fsdecode(name), None if kind == _DELETED else ids[:id_bytes].hex().encode()
