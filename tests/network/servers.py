"""The hosts of the tests' own network."""

import functools
import http.server
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager

import dns.message
import dns.rrset
import trustme

ADDRESS = "192.0.2.10"


class _Files(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        self.server.seen.append(f"{self.headers['Host']}{self.path}")


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 2048

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        """Clients that are cut off are part of the tests."""


@contextmanager
def serving(handler, port, address=ADDRESS, tls=None):
    """`handler` is a request handler's class, or a function of the connection."""
    kind = type("Server", (_Server,), {"address_family": socket.AF_INET6 if ":" in address else socket.AF_INET})
    is_class = isinstance(handler, functools.partial)
    with kind((address, port), handler if is_class else lambda connection, *_: handler(connection)) as server:
        server.seen, server.connections = [], 0
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def files_in(folder):
    return functools.partial(_Files, directory=folder)


def tls_context(authority_file):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    services = ("github.com", "*.github.com", "api.anthropic.com", "api.openai.com", "*.googleapis.com")
    authority.issue_cert("*.example.org", "*.example.net", "*.example.com", *services).configure_cert(context)
    authority.cert_pem.write_to_path(authority_file)
    return context


def echo(connection):
    """Replies only once the client has closed its side."""
    connection.sendall(b"".join(iter(lambda: connection.recv(1 << 20), b"")))


def postgres(connection):
    """Lets any user in, and answers each query with an empty success."""
    while (greeting := connection.recv(1024))[4:6] == b"\x04\xd2":  # it asks for encryption
        connection.sendall(b"N")
    ready = b"Z\0\0\0\5I"
    connection.sendall(b"R\0\0\0\x08\0\0\0\0" + ready if greeting else b"")
    while connection.recv(1024).startswith(b"Q"):
        connection.sendall(b"C\0\0\0\x09PONG\0" + ready)


def proxy(connection):
    host, port = connection.recv(4096).split()[1].decode().split(":")
    _tunnel(connection, host, int(port), b"HTTP/1.1 200 OK\r\n\r\n")


def socks(connection):
    """SOCKS 4a, or SOCKS 5 with a login. It takes only names."""
    if (first := connection.recv(4096))[0] == 4:
        _tunnel(connection, first[8:].split(b"\0")[1].decode(), int.from_bytes(first[2:4]), b"\0Z" + bytes(6))
        return
    connection.sendall(b"\5\2")
    connection.recv(4096)
    connection.sendall(b"\1\0")
    request = connection.recv(4096)
    _tunnel(connection, request[5:-2].decode(), int.from_bytes(request[-2:]), b"\5\0\0\1" + bytes(6))


def _tunnel(client, host, port, success):
    with socket.create_connection((host, port)) as server:
        client.sendall(success)
        other = {client: server, server: client}
        while data := (source := select.select(other, [], [])[0][0]).recv(65536):
            other[source].sendall(data)


@contextmanager
def resolver(records):
    """The host's name server. `records` maps a name and a type to a value. Yields the names that it was asked."""
    asked = []

    def reply(request, client, _):
        query = dns.message.from_wire(request[0])
        response, (question,) = dns.message.make_response(query), query.question
        asked.append(name := question.name.to_text(omit_final_dot=True))
        if value := records.get((name, question.rdtype.name)):
            response.answer.append(dns.rrset.from_text(question.name, 60, "IN", question.rdtype, value))
        request[1].sendto(response.to_wire(), client)

    with socketserver.UDPServer(("192.0.2.53", 53), reply) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield asked
        finally:
            server.shutdown()
