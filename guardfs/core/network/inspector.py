"""Finds the sites that a client names in its own bytes: TLS's server name, and the `Host` of each HTTP request.

No I/O here. A name is reported with the chunk that completes its message, so that chunk can be held back.
"""

import re

import h11

from guardfs.base.hosts import Destination, destination_of_url, normal_host, split_port

_MAX_HEAD = 1 << 17
_REQUEST_LINE = re.compile(rb"\s*[!-~]+[ \t]+\S+[ \t]+HTTP/1\.\d", re.IGNORECASE)
_COULD_BE_A_REQUEST = re.compile(rb"\s*([A-Za-z_-]{1,32}([ \t]+(\S+([ \t]+(H[TP/1.]{0,6})?)?)?)?)?")
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, 0


class MalformedError(Exception):
    """It starts as TLS or HTTP, and a server could read another name from it than this module would."""


class Inspector:
    """`port` is the one that the connection goes to. Through a proxy, each request names a port of its own."""

    def __init__(self, port: int, proxied: bool = False) -> None:
        self.is_done = False  # no later byte can name a site
        self._port, self._proxied = port, proxied
        self._buffer = b""
        self._http: h11.Connection | None = None

    def feed(self, chunk: bytes) -> list[Destination]:
        named: list[Destination] = []
        while chunk and not self.is_done:
            chunk = self._in_request(self._http, chunk, named) if self._http else self._between_messages(chunk, named)
        return named

    def _between_messages(self, chunk: bytes, named: list[Destination]) -> bytes:
        data = self._buffer = self._buffer + chunk
        if len(data) > _MAX_HEAD + len(chunk):
            raise MalformedError
        if data[0] == _HANDSHAKE and data[1:2] in (b"", b"\3"):
            if (hello := _first_handshake(data)) is not None:
                named += [Destination(name, self._port) for name in _server_names(hello)]
                self.is_done = True
        elif _REQUEST_LINE.match(data):
            self._http, self._buffer = h11.Connection(h11.SERVER, _MAX_HEAD), b""
            return data.lstrip()
        else:
            self.is_done = not _COULD_BE_A_REQUEST.fullmatch(data)
        return b""

    def _in_request(self, http: h11.Connection, chunk: bytes, named: list[Destination]) -> bytes:
        """Returns what follows the request."""
        http.receive_data(chunk)
        try:
            while (event := http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Request):
                    named += self._sites(event)
                elif not isinstance(event, h11.Data):
                    self._http = None
                    return http.trailing_data[0]
        except (h11.ProtocolError, ValueError) as error:
            raise MalformedError from error
        return b""

    def _sites(self, request: h11.Request) -> list[Destination]:
        target = request.target.decode("latin-1")
        sites = []
        if request.method == b"CONNECT" or re.match(r"\w+://", target):
            if (site := destination_of_url(target)) is None or "\\" in target.partition("?")[0]:
                raise MalformedError
            sites.append(site)
            self._port = site.port if self._proxied else self._port
        for value in (value.decode("latin-1") for name, value in request.headers if name == b"host" and value):
            if (host := normal_host(split_port(value)[0])) is None:
                raise MalformedError
            sites.append(Destination(host, self._port))
        return sites


def _first_handshake(data: bytes) -> bytes | None:
    """The first message's body, which may span several records. None while it is not complete."""
    message, offset = bytearray(), 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        size = int.from_bytes(data[offset + 3 : offset + 5])
        if len(data) < offset + 5 + size:
            return None
        if data[offset] != _HANDSHAKE or not size:
            raise MalformedError
        message += data[offset + 5 : (offset := offset + 5 + size)]
    if message[0] != _CLIENT_HELLO:
        raise MalformedError
    return bytes(message[4 : 4 + int.from_bytes(message[1:4])])


def _server_names(hello: bytes) -> list[str]:
    rest = hello[2 + 32 :]  # after the version and the random bytes
    for width in (1, 2, 1):  # the session, the ciphers and the compression methods
        rest = _vector(rest, width)[1]
    extensions, names = _vector(rest, 2)[0] if rest else b"", []
    while extensions:
        kind, (body, extensions) = int.from_bytes(extensions[:2]), _vector(extensions[2:], 2)
        entries = _vector(body, 2)[0] if kind == _SERVER_NAME else b""
        while entries:
            name, entries = _vector(entries[1:], 2)
            if (host := normal_host(name.decode("latin-1"))) is None:
                raise MalformedError
            names.append(host)
    return names


def _vector(data: bytes, width: int) -> tuple[bytes, bytes]:
    """A field that starts with its length, and what follows it."""
    end = width + int.from_bytes(data[:width])
    if len(data) < end:
        raise MalformedError
    return data[width:end], data[end:]
