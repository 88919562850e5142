"""Opens a connection to a host that has a secret, so that its stand-ins can be swapped for the real values."""

import os
import re
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cached_property

import h11
import trio

from guardfs.base.hosts import Destination, destination_of_url, normal_host, split_port
from guardfs.base.kernel import memfd_create
from guardfs.base.language import tr
from guardfs.core.network.authority import Certificates, identity_for
from guardfs.core.network.channel import Channel, TlsChannel
from guardfs.core.network.http_relay import HttpRelay, NotHttpError
from guardfs.core.network.rewriting import UnreadableReplyError

RealValues = Callable[[Destination], Awaitable[Mapping[bytes, bytes]]]
_MANY_AUTHORITIES = 50  # a few hashed names may be an administrator's additions to the bundle


class OpeningError(Exception):
    """The connection cannot go on. The text gives the cause and the way out."""


class RejectedError(OpeningError):
    """The client does not trust the guard's certificate."""


class HungUpError(Exception):
    """The client saw the certificate, and left with no request. It may pin another, or may just not need the host."""


class Contexts:
    """The TLS settings for both sides, each made once. Making one blocks."""

    def __init__(self, certificates: Certificates) -> None:
        self._certificates = certificates
        self._for_client: dict[str, ssl.SSLContext] = {}

    async def both(self, host: str) -> tuple[ssl.SSLContext, ssl.SSLContext]:
        """For the client, and for the real host."""
        if host not in self._for_client:
            await trio.to_thread.run_sync(lambda: (self.for_server, self.for_client(host)), abandon_on_cancel=True)
        return self.for_client(host), self.for_server

    @cached_property
    def for_server(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.set_alpn_protocols(["http/1.1"])
        paths, trusted = ssl.get_default_verify_paths(), [self._certificates.system, *self._certificates.persons]
        if paths.capath:
            context.load_verify_locations(capath=paths.capath)
            # Parsing the system's bundle takes 50 ms. Its folder of hashed names holds the same, and is read on demand.
            if os.path.realpath(paths.capath) == os.path.realpath(paths.openssl_capath) and _is_hashed(paths.capath):
                del trusted[0]
        for certificates in trusted:
            with suppress(ssl.SSLError):  # a damaged file vouches for nobody
                _load(certificates, context.load_verify_locations)
        return context

    def for_client(self, host: str) -> ssl.SSLContext:
        if host not in self._for_client:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1", "http/1.0"])
            context.num_tickets = 0
            _load(b"".join(identity_for(self._certificates.authority, host)), context.load_cert_chain)
            self._for_client[host] = context
        return self._for_client[host]


def _is_hashed(folder: str) -> bool:
    return sum(name.endswith(".0") for name in os.listdir(folder)) >= _MANY_AUTHORITIES


def _load(content: bytes, load: Callable[[str], None]) -> None:
    """`ssl` takes a key only from a file, and only with a file does it let other threads run."""
    with open(memfd_create("pem"), "wb") as file:
        file.write(content)
        file.flush()
        load(f"/proc/self/fd/{file.fileno()}")


class OpenedConnection:
    """`port` is the one that a request without a URL goes to. `real_values` gives the pairs that may go to a site."""

    def __init__(self, client: Channel, server: Channel, port: int, real_values: RealValues) -> None:
        self._client, self._server, self._port, self._real_values = client, server, port, real_values
        self._was_used = False

    async def start_tls(self, contexts: Contexts, host: str, greeting: bytes) -> None:
        """Both handshakes run at once, so the client's costs no time. Nothing is relayed until both have succeeded."""
        inner, outer = await contexts.both(host)
        self._server = server = TlsChannel(self._server, outer, host=host)
        self._client = client = TlsChannel(self._client, inner, greeting=greeting)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_greet_client, client)
                await _greet_server(server)
        except ExceptionGroup as group:
            raise group.exceptions[0] from group

    def start_http(self, pairs: Mapping[bytes, bytes]) -> None:
        stand_ins = {real: stand_in for stand_in, real in pairs.items()}
        self._relay = HttpRelay(self._client, self._server, self._real_values_for, stand_ins)

    async def send_requests(self, first: bytes) -> None:
        try:
            await self._relay.send_requests(first)
        except NotHttpError as error:
            raise OpeningError(needs_other_protocol()) from error
        except OSError:
            if self._was_used:
                raise
        if not (self._was_used or self._relay.server_has_ended):
            raise HungUpError

    async def send_replies(self) -> None:
        try:
            await self._relay.send_replies()
        except UnreadableReplyError as error:
            cause = tr("its reply has `{header}`, so a real token in it could not be hidden.", header=str(error))
            raise OpeningError(_with_way_out(cause)) from error
        except ssl.SSLError as error:  # TLS 1.3 reports a missing client certificate this late
            raise OpeningError(_with_way_out(tr("TLS to it failed ({cause}).", cause=error.reason))) from error

    async def _real_values_for(self, request: h11.Request) -> Mapping[bytes, bytes]:
        self._was_used = True
        site = _site_of(request, self._port)
        return await self._real_values(site) if site else {}


async def _greet_server(server: TlsChannel) -> None:
    try:
        await server.shake_hands()
    except ssl.SSLCertVerificationError as error:
        cause = tr(
            "its certificate is not trusted ({cause}), so it gets no token. If you trust its issuer, "
            "name that certificate's file in SSL_CERT_FILE before `guardfs run`.",
            cause=error.verify_message.rstrip("."),
        )
        raise OpeningError(cause) from error
    except ssl.SSLError as error:
        raise OpeningError(_with_way_out(tr("TLS to it failed ({cause}).", cause=error.reason))) from error


async def _greet_client(client: TlsChannel) -> None:
    try:
        await client.shake_hands()
    except ssl.SSLError as error:
        cause = tr(
            "the program rejected guardfs's certificate: it pins one, or has its own list of authorities. "
            "If it needs no token, run it again, and it connects directly."
        )
        raise RejectedError(_with_way_out(cause)) from error
    except OSError as error:
        raise HungUpError from error


def _site_of(request: h11.Request, port: int) -> Destination | None:
    """None unless all that the request says of its site agrees."""
    target, header = request.target.decode("latin-1"), dict(request.headers).get(b"host", b"").decode("latin-1")
    try:
        host, named_port = split_port(header)
    except ValueError:
        return None
    if target.startswith("/"):
        site = Destination(normal_host(host) or "", port)
    elif not re.match(r"https?://[^/@\\]+(/|$)", target) or not (url := destination_of_url(target)):
        return None
    else:
        site = url
    return site if site.host == normal_host(host) and named_port in (None, site.port) else None


def needs_other_protocol() -> str:
    return _with_way_out(tr("the program needs HTTP/2 or another protocol, and tokens are swapped only in HTTP/1.1."))


def may_pin() -> str:
    return _with_way_out(tr("the program hung up on seeing guardfs's certificate. If it failed, it may pin another."))


def _with_way_out(cause: str) -> str:
    way_out = tr(
        "Give `--pass-secret` the name of this host's token, and the program gets the real one and connects directly."
    )
    return f"{cause} {way_out}"
