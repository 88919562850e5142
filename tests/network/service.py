"""A service that takes tokens: it records each request, and repeats the token in all the ways that a reply can."""

import functools
import gzip
import http.server
import json
import re
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from tests.network import websocket
from tests.network.servers import ADDRESS, serving


class _Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, peer=self.client_address))
        self.login = self.headers.get("Authorization", "")
        name = self.path.partition("?")[0].strip("/")
        if route := getattr(self, f"route_{name}", None):
            route()
        elif self.login:
            super().do_GET()
        else:
            self.reply(b"", 401, {"WWW-Authenticate": 'Basic realm="files"'})

    do_POST = do_PUT = do_GET

    def reply(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def route_echo(self):
        self.server.seen[-1].body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.reply(f"{self.login}\n".encode(), headers={"X-Seen": self.login})

    def route_user(self):
        self.reply(json.dumps({"login": self.login}).encode(), headers={"Content-Type": "application/json"})

    def route_gzip(self):
        self.reply(gzip.compress(f"{self.login}\n".encode()), headers={"Content-Encoding": "gzip"})

    def route_brotli(self):
        self.reply(b"unreadable", headers={"Content-Encoding": "br"})

    def route_range(self):
        whole = f"{self.login}\n".encode()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        last = min(last, len(whole) - 1)
        self.reply(whole[first : last + 1], 206, {"Content-Range": f"bytes {first}-{last}/{len(whole)}"})

    def route_stream(self):
        """Sends its second event only once the client has reported the first."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in (f"data: {self.login}\n\n", "data: last\n\n"):
            self.wfile.write(b"".join(b"1\r\n%c\r\n" % byte for byte in event.encode()))
            assert self.server.was_heard.wait(60)
        self.wfile.write(b"0\r\n\r\n")

    def route_heard(self):
        self.server.was_heard.set()
        self.reply(b"")

    def route_upload(self):
        size = left = int(self.headers["Content-Length"])
        while left and (block := self.rfile.read(min(left, 1 << 20))):
            left -= len(block)
        self.reply(b"%d\n" % (size - left))

    def route_download(self):
        megabytes = int(self.path.partition("?")[2])
        self.reply(b"", headers={"Content-Length": megabytes << 20})
        block = bytes(range(256)) * 4096
        for _ in range(megabytes):
            self.wfile.write(block)

    def route_socket(self):
        """Answers each message with the token, cut into two fragments."""
        for _ in websocket.accept(self):
            first, rest = self.login[:20].encode(), self.login[20:].encode()
            self.wfile.write(websocket.frame(first, kind=0x01) + websocket.frame(rest, kind=0x80))


@contextmanager
def service(folder, port, tls=None, address=ADDRESS):
    """Any other path is a file in `folder`, for those who log in. The server's `seen` holds the requests."""
    with serving(functools.partial(_Handler, directory=folder), port, address, tls) as server:
        server.was_heard = threading.Event()
        yield server
