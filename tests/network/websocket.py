"""A WebSocket server's side, for a handler of `http.server`."""

import base64
import hashlib
from itertools import cycle


def accept(handler):
    """Upgrades the connection, and yields the client's messages until it leaves."""
    key = handler.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    proof = base64.b64encode(hashlib.sha1(key.encode()).digest())
    head = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    handler.wfile.write(head + b"Sec-WebSocket-Accept: %s\r\n\r\n" % proof)
    handler.close_connection, read = True, handler.rfile.read
    while (start := read(2)) and start[0] == 0x81:
        size = start[1] & 0x7F
        size = size if size < 126 else int.from_bytes(read(2 if size == 126 else 8))
        mask = read(4)
        yield bytes(byte ^ key for byte, key in zip(read(size), cycle(mask)))


def frame(payload, kind=0x81):
    size = len(payload)
    length = b"%c" % size if size < 126 else b"\x7e" + size.to_bytes(2) if size < 65536 else b"\x7f" + size.to_bytes(8)
    return b"%c" % kind + length + payload
