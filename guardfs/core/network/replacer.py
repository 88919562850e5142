"""Replaces real values by their stand-ins in a stream that arrives in pieces. No I/O here."""

from collections import deque
from collections.abc import Mapping

_FINAL, _CONTROL = 0x80, 0x08  # in a WebSocket frame's first byte


def replace_all(data: bytes, pairs: Mapping[bytes, bytes]) -> bytes:
    """Longest first, because one value may hold another."""
    for old in sorted(pairs, key=len, reverse=True):
        data = data.replace(old, pairs[old])
    return data


def _shared_length(old: bytes, new: bytes) -> int:
    return next((index for index, byte in enumerate(old) if byte != new[index]), len(old))


class Replacer:
    """Each value in `pairs` is as long as its key.

    It holds back only bytes that the next piece could change. So an event that ends in a newline passes at once, and so
    does one that ends in a prefix that the stand-in shares.
    """

    def __init__(self, pairs: Mapping[bytes, bytes]) -> None:
        self._pairs = pairs
        self._shared = {old: _shared_length(old, new) for old, new in pairs.items()}
        self._tail = b""  # the end of the stream so far, where it may be the start of a value
        self._passed = 0  # how much of the tail has been returned already

    def feed(self, piece: bytes) -> bytes:
        data = replace_all(self._tail + piece, self._pairs)
        keep = safe = len(data)
        for old, shared in self._shared.items():
            start = max(0, len(data) - len(old) + 1)
            while (start := data.find(old[0], start)) >= 0 and not old.startswith(data[start:]):
                start += 1
            if start >= 0:
                keep, safe = min(keep, start), min(safe, start + shared)
        ready = data[self._passed : safe]
        self._tail, self._passed = data[keep:], max(safe, self._passed) - keep
        return ready

    def flush(self) -> bytes:
        """Ends a message."""
        rest, self._tail, self._passed = self._tail[self._passed :], b"", 0
        return rest


class FrameReplacer:
    """The same for a WebSocket server's frames. A value may span fragments, and each frame keeps its size."""

    def __init__(self, pairs: Mapping[bytes, bytes]) -> None:
        self._pairs, self._payloads = pairs, Replacer(pairs)
        self._unread = b""
        self._left, self._is_final = 0, False  # of the current frame
        self._taken = self._given = 0  # bytes of payload
        self._headers: deque[tuple[int, bytes]] = deque()  # each with its place in the payloads

    def feed(self, piece: bytes) -> bytes:
        data, ready = memoryview(self._unread + piece), []
        while data:
            if self._left:
                size = min(self._left, len(data))
                ready.append(self._payloads.feed(bytes(data[:size])))
                self._left, self._taken = self._left - size, self._taken + size
            elif not (size := self._read_header(data)):
                break
            if self._is_final and not self._left:
                ready.append(self._payloads.flush())
            data = data[size:]
        self._unread = bytes(data)
        return self._framed(b"".join(ready))

    def flush(self) -> bytes:
        return self._framed(self._payloads.flush())

    def _read_header(self, data: memoryview) -> int:
        """Returns its size, or 0 if it is not complete. A control frame counts as all header."""
        if len(data) < 2:
            return 0
        length = data[1] & 0x7F
        size = 2 + (length if data[0] & _CONTROL else {126: 2, 127: 8}.get(length, 0))
        if len(data) < size:
            return 0
        self._headers.append((self._taken, replace_all(bytes(data[:size]), self._pairs)))
        if not data[0] & _CONTROL:
            self._left, self._is_final = int.from_bytes(data[2:size]) if size > 2 else length, bool(data[0] & _FINAL)
        return size

    def _framed(self, payload: bytes) -> bytes:
        parts, start = [], 0
        while self._headers and (end := self._headers[0][0] - self._given) <= len(payload):
            parts += [payload[start:end], self._headers.popleft()[1]]
            start = end
        self._given += len(payload)
        return b"".join([*parts, payload[start:]])
