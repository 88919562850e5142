"""Decides which connections are opened to swap their stand-ins. All others keep the plain relay.

A connection that was made before the token's file was first read passes unread. So does one of a program that needs
HTTP/2 or has rejected the certificate. Such a connection carries the stand-in.
"""

import re
from collections.abc import Awaitable, Container
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

import trio

from guardfs.base.hosts import Destination
from guardfs.base.language import tr
from guardfs.core.network.authority import Certificates
from guardfs.core.network.inspector import Inspector, is_request
from guardfs.core.network.relay import Socket, Stream, pump, receive
from guardfs.core.network.traffic import Flow
from guardfs.core.secrets.vault import Vault

if TYPE_CHECKING:
    from guardfs.core.network.opening import Contexts, OpenedConnection

_CHUNK = 1 << 18
_PREPARE_SECONDS = 0.3


class Swap:
    """What a run's connections share."""

    def __init__(self, vault: Vault, certificates: Certificates) -> None:
        self.vault, self._certificates = vault, certificates
        self.sandbox_ports: Container[int] = ()  # of this machine, where the sandbox's own servers have listened
        # By command line and site, whether the program took the certificate.
        self.accepts: dict[tuple[str, Destination], bool] = {}
        self._known: dict[tuple[Destination, bool], tuple[int, dict[bytes, bytes]]] = {}  # with the vault's generation

    async def prepare(self) -> None:
        """Loads what the first swapped connection needs. It waits a moment first, so that a short run does not pay."""

        def load() -> None:
            self.vault.audience.refresh()
            with suppress(OSError):  # a connection reports it
                self.contexts.for_server  # noqa: B018

        await trio.sleep(_PREPARE_SECONDS)
        if self.vault.holds_secrets:
            await trio.to_thread.run_sync(load, abandon_on_cancel=True)

    async def real_values(self, site: Destination, tls: bool) -> dict[bytes, bytes]:
        """By stand-in. A file's first read can add one, so ask anew for each request."""
        generation, known = self.vault.generation, self._known.get((site, tls))
        if known is None or known[0] != generation:
            pairs = await trio.to_thread.run_sync(self._look_up, site, tls, abandon_on_cancel=True)
            known = self._known[site, tls] = generation, pairs
        return known[1]

    def holds_stand_in(self, request: bytes) -> bool:
        """Whether a header ends in one, as that of a login does."""
        lines = request.partition(b"\r\n\r\n")[0].split(b"\r\n")[1:]
        return any(self.vault.real(line.rpartition(b" ")[2]) for line in lines)

    def _look_up(self, site: Destination, tls: bool) -> dict[bytes, bytes]:
        self.vault.audience.refresh()
        if pairs := self.vault.pairs(site, tls):
            import_module("guardfs.core.network.opening")  # here, because it would stall the loop
        return {pair.stand_in: pair.real for pair in pairs}

    @cached_property
    def contexts(self) -> "Contexts":
        from guardfs.core.network.opening import Contexts

        return Contexts(self._certificates)


class Judged(Protocol):
    """A connection whose sites are judged as the client names them."""

    inspector: Inspector
    site: Destination  # the one that was named last
    flow: Flow
    command: str

    @property
    def dialled_host(self) -> str: ...

    def checked_chunk(self, client: Socket) -> Awaitable[bytes]: ...

    def leads_only_to(self, site: Destination) -> Awaitable[bool]: ...

    def is_on_loopback(self, host: str) -> Awaitable[bool]: ...

    def refuse_site(self, reason: str) -> Awaitable[None]: ...

    def warn(self, cause: str) -> None: ...


class Opener:
    """Takes one connection over from the plain relay, at the first message for a site that has a secret."""

    def __init__(self, swap: Swap | None, connection: Judged, client: Socket, server: Stream) -> None:
        self._swap, self._connection, self._client, self._server = swap, connection, client, server
        self._plain_replies = trio.CancelScope()
        self._opened: OpenedConnection | None = None
        self._is_opened = trio.Event()

    async def send_replies(self) -> None:
        """The whole of the inward direction."""
        with self._plain_replies:
            await pump(self._server, self._client, lambda size: self._connection.flow.count_received(size))
            return
        await self._is_opened.wait()
        assert self._swap and self._opened
        await self._explaining(self._swap, self._opened.send_replies())

    async def offer(self, chunk: bytes) -> bytes | None:
        """Takes the start of a message. Returns what to send as it is, or None once an opened connection has ended."""
        if not (chunk and (swap := self._swap) and swap.vault.holds_secrets):
            return chunk
        message = await self._whole_head(swap, chunk)
        connection, site = self._connection, self._connection.site
        greeting = connection.inspector.greeting if message.startswith(b"\x16") else None
        if not (greeting or is_request(message)) or await self._is_sandboxes(swap, site):
            return message
        if not (pairs := await swap.real_values(site, bool(greeting))):
            if not greeting and swap.holds_stand_in(message):
                connection.warn(_not_its_host())
            return message
        # These go on untouched, because they may need no token.
        if greeting and swap.accepts.get((connection.command, site)) is False:
            return message
        if greeting and greeting.protocols and not any(b"http/1." in each for each in greeting.protocols):
            from guardfs.core.network.opening import needs_other_protocol

            connection.warn(needs_other_protocol())
            return message

        self._plain_replies.cancel()
        connection.flow.count_sent(len(message))
        self._opened = opened = self._open(swap, site, bool(greeting))
        if greeting:
            # All of this machine's names are one site, but a certificate is for the one that the client used.
            name = "".join(greeting.names[-1:]).lower()
            host = name if re.fullmatch(r"([\w-]+\.)*localhost", name, re.ASCII) else connection.dialled_host
            await self._explaining(swap, opened.start_tls(swap.contexts, host, message))
        opened.start_http(pairs)
        self._is_opened.set()
        await self._explaining(swap, opened.send_requests(b"" if greeting else message.lstrip()))
        return None

    async def _is_sandboxes(self, swap: Swap, site: Destination) -> bool:
        """Whether a server in the sandbox may answer for a site, and would so learn the real value."""
        return site.port in swap.sandbox_ports and await self._connection.is_on_loopback(site.host)

    async def _whole_head(self, swap: Swap, chunk: bytes) -> bytes:
        """Reads on until the message has named its site. Another protocol's first bytes are not kept waiting."""
        connection, inspector, parts = self._connection, self._connection.inspector, [chunk]
        while parts[-1] and (
            inspector.is_in_head or (inspector.is_undecided and await swap.real_values(connection.site, True))
        ):
            parts.append(await connection.checked_chunk(self._client))
        return b"".join(parts)

    def _open(self, swap: Swap, site: Destination, is_tls: bool) -> "OpenedConnection":
        from guardfs.core.network.channel import Channel
        from guardfs.core.network.opening import OpenedConnection

        connection = self._connection

        async def from_client() -> bytes:
            await trio.lowlevel.checkpoint()
            chunk = await (receive(self._client, _CHUNK) if is_tls else connection.checked_chunk(self._client))
            connection.flow.count_sent(len(chunk))
            return chunk

        async def from_server() -> bytes:
            await trio.lowlevel.checkpoint()
            connection.flow.count_received(len(chunk := await receive(self._server, _CHUNK)))
            return chunk

        async def real_values(named: Destination) -> dict[bytes, bytes]:
            swap.accepts[connection.command, site] = True
            is_reached = named == site if is_tls else await connection.leads_only_to(named)
            is_outside = is_reached and not await self._is_sandboxes(swap, named)
            return await swap.real_values(named, is_tls) if is_outside else {}

        channels = Channel(self._client, from_client), Channel(self._server, from_server)
        return OpenedConnection(*channels, site.port, real_values)

    async def _explaining(self, swap: Swap, step: Awaitable[None]) -> None:
        """Tells why an opened connection fails. Raises `OSError` then."""
        from guardfs.core.network.opening import HungUpError, OpeningError, RejectedError, may_pin

        connection = self._connection
        try:
            await step
        except OpeningError as error:
            if isinstance(error, RejectedError):
                swap.accepts.setdefault((connection.command, connection.site), False)
            await connection.refuse_site(str(error))
            raise PermissionError from error
        except HungUpError as error:
            if (connection.command, connection.site) not in swap.accepts:
                connection.warn(may_pin())
            raise ConnectionAbortedError from error


def _not_its_host() -> str:
    return tr(
        "it got a stand-in, because no setting of yours names that address for the token. "
        "If it should get the real one, bind the token to it with `[[secret]]`, or use `--pass-secret`."
    )
