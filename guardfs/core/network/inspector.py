"""Finds the sites that a client names in its own bytes: in TLS's greeting, each HTTP request, or a SOCKS request.

No I/O here. A name is reported with the chunk that completes its message, so that chunk can be held back.
"""

import re
from collections.abc import Callable
from ipaddress import ip_address
from typing import TYPE_CHECKING, NamedTuple

from guardfs.base.hosts import LOCALHOST, Address, Destination, destination_of_url, normal_host, split_port

if TYPE_CHECKING:
    import h11  # it takes 15 ms to load, and only plain HTTP needs it

_MAX_HEAD = 1 << 17
_REQUEST_LINE = re.compile(rb"\s*[!-~]+[ \t]+\S+[ \t]+HTTP/1\.\d", re.IGNORECASE)
_COULD_BE_A_REQUEST = re.compile(rb"\s*([A-Za-z_-]{1,32}([ \t]+(\S+([ \t]+(H[TP/1.]{0,6})?)?)?)?)?")
# A MySQL or MongoDB message of 260 bytes starts like SOCKS 4, with a port of 0 or 1.
_COULD_BE_SOCKS4 = re.compile(rb"\x04(\Z|\x01(?!\0[\0\x01]))")
_SOCKS4 = re.compile(rb"..(?P<port>..)(?P<host>(?P<named>\0\0\0[^\0])|....)(?P<user>[^\0]*)\0", re.DOTALL)
_COULD_BE_SOCKS5_REQUEST = re.compile(rb"\x05(\Z|\x01(.?\Z|.[\x01\x03\x04]))", re.DOTALL)
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME, _PROTOCOLS = 22, 1, 0, 16


class MalformedError(Exception):
    """It starts as TLS or HTTP, and a server could read another name from it than this module would."""


class _ShortError(MalformedError):
    """A field is cut short."""


class Greeting(NamedTuple):
    """What a TLS client asks for."""

    names: list[str]  # as it spelled them
    protocols: list[bytes]


class Inspector:
    """`port` is the one that the connection goes to. `site_at` gives the site that an address stands for."""

    def __init__(self, port: int, site_at: Callable[[Address, int], Destination]) -> None:
        self.is_done = False  # no later byte can name a site
        self.is_proxied = False  # the client speaks to a proxy
        self.tunnels: list[Destination] = []  # the sites of its CONNECT and SOCKS requests
        self.greeting: Greeting | None = None
        self._port, self._site_at = port, site_at
        self._buffer = b""
        self._http: h11.Connection | None = None
        self._socks5_messages = 0  # before its request: a greeting, and perhaps a login
        self._renamed: list[tuple[bytes, bytes]] = []

    @property
    def is_between_messages(self) -> bool:
        return not (self._buffer or self._http or self._socks5_messages or self.is_done)

    @property
    def is_in_head(self) -> bool:
        """Whether a TLS greeting or the head of an HTTP request has surely begun, and is not complete."""
        if self._http:
            import h11

            return self._http.their_state is h11.IDLE
        return self._buffer.startswith(b"\x16\3") and not self.is_done

    @property
    def is_undecided(self) -> bool:
        """Whether the bytes so far are too few to tell the protocol."""
        return bool(self._buffer) and not self.is_done

    def for_server(self, chunk: bytes) -> bytes:
        """The chunk that was just fed, with the site's name in a SOCKS request. A proxy knows no made-up address."""
        while self._renamed:
            old, new = self._renamed.pop()
            if chunk.count(old) != 1:
                raise MalformedError
            chunk = chunk.replace(old, new)
        return chunk

    def feed(self, chunk: bytes) -> list[Destination]:
        named: list[Destination] = []
        while chunk and not self.is_done:
            chunk = self._in_request(self._http, chunk, named) if self._http else self._between_messages(chunk, named)
        return named

    def _between_messages(self, chunk: bytes, named: list[Destination]) -> bytes:
        data = self._buffer = self._buffer + chunk
        if len(data) > _MAX_HEAD + len(chunk):
            raise MalformedError
        if self._socks5_messages or data[0] == 5 or _COULD_BE_SOCKS4.match(data):
            try:
                rest = self._socks5(data, named) if self._socks5_messages or data[0] == 5 else self._socks4(data, named)
            except _ShortError:
                return b""
            self._buffer, self.is_proxied = b"", not self.is_done
            return rest
        if data[0] == _HANDSHAKE and data[1:2] in (b"", b"\3"):
            if (hello := _first_handshake(data)) is not None:
                self.greeting = _greeting(hello)
                named += [Destination(normal_host(name) or "", self._port) for name in self.greeting.names]
                self.is_done = True
        elif _REQUEST_LINE.match(data):
            import h11

            self._http, self._buffer = h11.Connection(h11.SERVER, _MAX_HEAD), b""
            return data.lstrip()
        else:
            self.is_done = not _COULD_BE_A_REQUEST.fullmatch(data)
        return b""

    def _socks5(self, data: bytes, named: list[Destination]) -> bytes:
        """Reads one message, and returns what follows it."""
        if (self._socks5_messages, data[0]) in ((0, 5), (1, 1)):
            rest = _vector(data[1:], 1)[1]  # the methods, or the user
            rest = _vector(rest, 1)[1] if data[0] == 1 else rest  # the password
            self._socks5_messages += 1
            return rest
        if not _COULD_BE_SOCKS5_REQUEST.match(data):
            self.is_done = True
            return b""
        size = {b"\1": b"\4", b"\4": b"\x10"}.get(data[3:4], b"")
        host, rest = _vector(size + data[4:], 1)
        port, rest = _vector(b"\2" + rest, 1)
        self._socks5_messages = 0
        if name := self._socks_site(host, bool(size), port, named):
            self._renamed.append((data[: len(data) - len(rest)], b"\5\1\0\3%c%s%s" % (len(name), name, port)))
        return rest

    def _socks4(self, data: bytes, named: list[Destination]) -> bytes:
        if not (request := _SOCKS4.match(data)):
            raise _ShortError
        host, rest = request["host"], data[request.end() :]
        if request["named"]:
            host, end, rest = rest.partition(b"\0")
            if not end:
                raise _ShortError
        if name := self._socks_site(host, not request["named"], request["port"], named):
            self._renamed.append((request[0], b"%s\0\0\0\1%s\0%s\0" % (data[:4], request["user"], name)))
        return rest

    def _socks_site(self, host: bytes, is_address: bool, port: bytes, named: list[Destination]) -> bytes | None:
        """Adds the site. Returns its name if the client gave an address that stands for one."""
        self._port = int.from_bytes(port)
        if (spelled := normal_host(str(ip_address(host)) if is_address else host.decode("latin-1"))) is None:
            raise MalformedError
        named.append(
            site := self._site_at(ip_address(host), self._port) if is_address else Destination(spelled, self._port)
        )
        self.tunnels.append(site)
        return site.host.encode() if site.host not in (spelled, LOCALHOST) else None

    def _in_request(self, http: "h11.Connection", chunk: bytes, named: list[Destination]) -> bytes:
        """Returns what follows the request."""
        import h11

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

    def _sites(self, request: "h11.Request") -> list[Destination]:
        target = request.target.decode("latin-1")
        sites = []
        if request.method == b"CONNECT" or re.match(r"\w+://", target):
            if (site := destination_of_url(target)) is None or "\\" in target.partition("?")[0]:
                raise MalformedError
            sites.append(site)
            self.tunnels += [site] if request.method == b"CONNECT" else []
            self._port, self.is_proxied = site.port, True
        for value in (value.decode("latin-1") for name, value in request.headers if name == b"host" and value):
            if (host := normal_host(split_port(value)[0])) is None:
                raise MalformedError
            sites.append(Destination(host, self._port))
        return sites


def is_request(data: bytes) -> bool:
    """Whether it starts with an HTTP request that is not for a tunnel."""
    return bool(_REQUEST_LINE.match(data)) and not data.lstrip().startswith(b"CONNECT")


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


def _greeting(hello: bytes) -> Greeting:
    rest = hello[2 + 32 :]  # after the version and the random bytes
    for width in (1, 2, 1):  # the session, the ciphers and the compression methods
        rest = _vector(rest, width)[1]
    extensions, greeting = _vector(rest, 2)[0] if rest else b"", Greeting([], [])
    while extensions:
        kind, (body, extensions) = int.from_bytes(extensions[:2]), _vector(extensions[2:], 2)
        entries = _vector(body, 2)[0] if kind in (_SERVER_NAME, _PROTOCOLS) else b""
        while entries and kind == _PROTOCOLS:
            protocol, entries = _vector(entries, 1)
            greeting.protocols.append(protocol)
        while entries:
            name, entries = _vector(entries[1:], 2)
            if normal_host(name.decode("latin-1")) is None:
                raise MalformedError
            greeting.names.append(name.decode("latin-1"))
    return greeting


def _vector(data: bytes, width: int) -> tuple[bytes, bytes]:
    """A field that starts with its length, and what follows it."""
    end = width + int.from_bytes(data[:width])
    if len(data) < end:
        raise _ShortError
    return data[width:end], data[end:]
