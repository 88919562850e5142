"""The socket format: one JSON object a line, each carrying the protocol's version. No I/O here."""

import json
from typing import Any

from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr

VERSION = 1
MAX_REQUEST_BYTES = 1 << 20

Message = dict[str, Any]


def encode(message: Message) -> bytes:
    # ASCII output lets names that are not UTF-8 travel as escaped surrogates.
    return json.dumps({"v": VERSION, **message}).encode("ascii") + b"\n"


def decode(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(tr("The line is not JSON. Send one JSON object a line.")) from error
    if not isinstance(message, dict):
        raise ProtocolError(tr("The line is not a JSON object. Send one JSON object a line."))
    if message.get("v") != VERSION:
        raise ProtocolError(
            tr('This guardfs speaks protocol version {version}. Send "v": {number}.', version=VERSION, number=VERSION)
        )
    return message


def text_field(message: Message, key: str, default: str | None = None) -> str:
    value = default if message.get(key) is None else message[key]
    if not isinstance(value, str):
        raise ProtocolError(tr('"{key}" must be a string.', key=key))
    return value


class LineSplitter:
    """Turns a stream's chunks into whole lines."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        if self._limit is not None and max(map(len, (*lines, self._partial))) > self._limit:
            raise ProtocolError(tr("The line is over {limit} bytes. Send less.", limit=self._limit))
        return lines
