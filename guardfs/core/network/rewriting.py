"""Rewrites one HTTP exchange: real values go into the request's authentication headers, and out of the reply.

No I/O here. A value in any other part of a request stays a stand-in, because the service might publish that part.

A real value is swapped back in streams, ranges and WebSockets too, but not in archives or other encodings. A compressed
reply reaches the program uncompressed.

The request's `Host` must be one of the token's hosts too.
"""

import base64
import binascii
import re
import zlib
from collections.abc import Iterator, Mapping

import h11

from guardfs.base.tokens import AUTHENTICATION_HEADER
from guardfs.core.network.replacer import Replacer, replace_all

Headers = list[tuple[bytes, bytes]]
_AUTHENTICATION = re.compile(AUTHENTICATION_HEADER)
_RANGE = re.compile(rb"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))")
_CONTENT_RANGE = re.compile(rb"bytes (\d{1,18})-(\d{1,18})/(\d+|\*)")
_ARCHIVE = re.compile(rb"(application|binary)/(x-)?(gzip|g?tar|octet-stream)")
_INFLATED, _UNREADABLE = {b"gzip", b"x-gzip", b"deflate"}, {b"br", b"zstd", b"compress", b"dcb", b"dcz"}
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE = 1 << 18


class UnreadableReplyError(Exception):
    """A real value in this reply could not be found. The argument is the header that says why."""


class Exchange:
    """`real_values` maps the stand-ins that this request may use to their real values.

    `stand_ins` is the reverse map for the whole connection, which this adds to.
    """

    def __init__(self, request: h11.Request, real_values: Mapping[bytes, bytes], stand_ins: dict[bytes, bytes]) -> None:
        self._real_values, self._stand_ins = real_values, stand_ins
        stand_ins.update({real: stand_in for stand_in, real in real_values.items()})
        self._has_body = request.method != b"HEAD"
        self._accepts_gzip = b"gzip" in _value(request, b"accept-encoding")
        self._range = _RANGE.fullmatch(_value(request, b"range"))
        self._inflater: zlib._Decompress | None = None
        self._skip, self._left = 0, 1 << 63  # the part of the reply's body that the client gets
        self.request = h11.Request(method=request.method, target=request.target, headers=self._for_server(request))
        self._replacer = Replacer(stand_ins)

    def _for_server(self, request: h11.Request) -> Headers:
        headers = [
            (name, self._with_real_values(value) if _AUTHENTICATION.fullmatch(name) else value)
            for name, value in request.headers.raw_items()
        ]
        # The reply must be readable: not compressed in another way, and not in HTTP/2.
        changes: dict[bytes, bytes | None] = {b"Sec-WebSocket-Extensions": None}
        if _value(request, b"accept-encoding"):
            changes[b"Accept-Encoding"] = b"gzip" if self._accepts_gzip and not self._range else b"identity"
        if b"h2c" in _value(request, b"upgrade"):
            changes |= {b"Upgrade": None, b"HTTP2-Settings": None, b"Connection": None}
        if request.method in (b"GET", b"HEAD"):
            changes |= {b"Range": self._wider_range(), b"Request-Range": None}
        else:
            self._range = None
        # A server that disagreed about a body's end would take the next request, with its real value, for a body.
        if is_chunked := bool(_value(request, b"transfer-encoding")):
            changes[b"Content-Length"] = None
        if request.method in (b"GET", b"HEAD") and (is_chunked or int(_value(request, b"content-length") or 0)):
            changes[b"Connection"] = b"close"
        if not any(name == b"host" for name, _ in request.headers):  # HTTP/1.0 needs none
            changes[b"Host"] = b""
        return _changed(headers, changes)

    def _with_real_values(self, value: bytes) -> bytes:
        scheme, _, encoded = value.partition(b" ")
        if scheme.lower() == b"basic":
            try:
                login = base64.b64decode(encoded)
            except binascii.Error:
                login = b""
            if (real := replace_all(login, self._real_values)) != login:
                # The reply may repeat the header as it is.
                self._stand_ins[base64.b64encode(real).rstrip(b"=")] = base64.b64encode(login).rstrip(b"=")
                return b"%s %s" % (scheme, base64.b64encode(real))
        return replace_all(value, self._real_values)

    def _wider_range(self) -> bytes | None:
        """A range could cut a real value in two, so the server is asked for enough on each side to hold a whole one."""
        if not self._range:
            return None  # several ranges get the whole, as HTTP allows
        margin, (first, last, suffix) = max(map(len, self._stand_ins), default=0), self._range.groups()
        if suffix:
            return b"bytes=-%d" % (int(suffix) + margin)
        return b"bytes=%d-%s" % (max(0, int(first) - margin), b"%d" % (int(last) + margin) if last else b"")

    def interim(self, reply: h11.InformationalResponse) -> h11.InformationalResponse:
        reason = replace_all(reply.reason, self._stand_ins)
        return h11.InformationalResponse(status_code=reply.status_code, reason=reason, headers=self._for_client(reply))

    def head(self, reply: h11.Response) -> h11.Response:
        """Raises `UnreadableReplyError`."""
        status, reason = reply.status_code, replace_all(reply.reason, self._stand_ins)
        changes: dict[bytes, bytes | None] = {}
        has_body = self._has_body and status not in (204, 304)
        is_framed = _value(reply, b"content-length") or _value(reply, b"transfer-encoding")
        is_last = b"close" in _value(self.request, b"connection") or reply.http_version < b"1.1"
        if is_last or (has_body and not is_framed):
            changes[b"Connection"] = b"close"
        codings = re.findall(rb"[\w-]+", encoding := _value(reply, b"content-encoding"))
        # Some servers call a .tar.gz file an encoding. A client that asked for none wants the file's own bytes.
        is_file = not self._accepts_gzip and _ARCHIVE.match(_value(reply, b"content-type"))
        if has_body and not is_file and (_INFLATED | _UNREADABLE).intersection(codings):
            if len(codings) > 1 or codings[0] in _UNREADABLE or status == 206:
                raise UnreadableReplyError(f"Content-Encoding: {encoding.decode('latin-1')}")
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            changes |= {b"Content-Encoding": None, b"Content-Length": None}
        if status == 206 and self._range and (sent := _CONTENT_RANGE.fullmatch(_value(reply, b"content-range"))):
            (first, last, suffix), start, end = self._range.groups(), int(sent[1]), int(sent[2])
            low = max(start, end + 1 - int(suffix) if suffix else int(first))
            high = min(end, int(last)) if last else end
            self._skip, self._left = low - start, max(0, high + 1 - low)
            span = b"%d-%d" % (low, high) if self._left else b"*"
            changes |= {b"Content-Range": b"bytes %s/%s" % (span, sent[3]), b"Content-Length": b"%d" % self._left}
            changes[b"Transfer-Encoding"] = None
            status, reason = (status, reason) if self._left else (416, b"Range Not Satisfiable")
        return h11.Response(status_code=status, reason=reason, headers=_changed(self._for_client(reply), changes))

    def body(self, data: bytes) -> Iterator[h11.Data]:
        """Raises `zlib.error`."""
        for piece in self._inflated(data):
            yield self._in_range(self._replacer.feed(piece))

    def end(self, end: h11.EndOfMessage) -> Iterator[h11.Data | h11.EndOfMessage]:
        if rest := self._replacer.flush():
            yield self._in_range(rest)
        yield h11.EndOfMessage(headers=self._for_client(end))

    def _inflated(self, data: bytes) -> Iterator[bytes]:
        """In pieces of bounded size, however well the data was compressed."""
        if self._inflater is None:
            yield data
            return
        piece = b""
        while data or len(piece) == _PIECE:
            if self._inflater.eof:  # gzip may have several members
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield (piece := self._inflater.decompress(data, _PIECE))
            data = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail

    def _in_range(self, data: bytes) -> h11.Data:
        wanted = data[self._skip : self._skip + self._left]
        self._skip, self._left = max(0, self._skip - len(data)), self._left - len(wanted)
        return h11.Data(wanted)

    def _for_client(self, event: h11.Response | h11.InformationalResponse | h11.EndOfMessage) -> Headers:
        pairs = self._stand_ins
        return [(replace_all(name, pairs), replace_all(value, pairs)) for name, value in event.headers.raw_items()]


def _value(message: h11.Request | h11.Response, name: bytes) -> bytes:
    return b",".join(value for each, value in message.headers if each == name).lower()


def _changed(headers: Headers, changes: Mapping[bytes, bytes | None]) -> Headers:
    """Sets each of these headers, or removes it for None."""
    names = {name.lower() for name in changes}
    kept = [(name, value) for name, value in headers if name.lower() not in names]
    return kept + [(name, value) for name, value in changes.items() if value is not None]
