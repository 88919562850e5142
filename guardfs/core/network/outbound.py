"""Takes one connection from the sandbox: judges each site that it names, dials the address that it checked, relays."""

import select
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NoReturn, Protocol

import trio

from guardfs.base.hosts import LOCALHOST, Address, Destination, as_address, normal_host
from guardfs.base.language import tr
from guardfs.base.terms import Verdict
from guardfs.base.text import printable
from guardfs.core.network.caller import Caller
from guardfs.core.network.dial import dial, start_tls
from guardfs.core.network.inspector import Inspector, MalformedError, is_request
from guardfs.core.network.names import Names, is_elsewhere
from guardfs.core.network.ports import is_own
from guardfs.core.network.relay import (
    Socket,
    Stream,
    events_of,
    pump,
    receive,
    relay,
    reset_on_close,
    send_all,
)
from guardfs.core.network.swap import Swap
from guardfs.core.network.traffic import Flow, Traffic
from guardfs.core.policy.hosts import HostPolicy
from guardfs.core.process.tree import Actor

if TYPE_CHECKING:
    from guardfs.core.network.opening import OpenedConnection

# The usual ports of the web and of proxies. A client there names its site first, so a question waits to hear it.
_CLIENT_SPEAKS_FIRST = (80, 443, 1080, 3128, 7890, 7897, 8080, 8118, 8888)
_FIRST_BYTES_SECONDS = 1
_PROXY_SECONDS = 30
_DIAL_ROUNDS, _DIAL_SECONDS = 12, 10
_OPENED_CHUNK = 1 << 18
Release = Callable[[], None]


class Approver(Protocol):
    """The guard's side, for a site that the policy does not simply allow."""

    def permit(
        self, destination: Destination, actor: Actor, notes: tuple[str, ...], is_wanted: Callable[[], bool]
    ) -> Awaitable[Release | None]:
        """None for a refusal. Otherwise the result is called when the connection ends."""

    def is_granted(self, destination: Destination, actor: Actor) -> Awaitable[bool]:
        """Whether `permit` would allow it with no question."""

    def refuse(self, destination: Destination, actor: Actor, reason: str) -> Awaitable[None]: ...

    def report_failed_lookup(self, destination: Destination, actor: Actor, cause: str) -> None: ...

    def warn(self, text: str) -> None: ...


@dataclass
class Outbound:
    policy: HostPolicy
    names: Names
    approver: Approver
    traffic: Traffic
    proxies: dict[Destination, bool] = field(default_factory=dict)  # the person's own, and whether each speaks TLS
    swap: Swap | None = None

    async def serve(self, caller: Caller, actor: Actor, command: str) -> None:
        await _Connection(self, caller, actor, command).run()

    def destination(self, address: Address, port: int) -> Destination:
        """The site that an address stands for. Several allowed names can share a real one."""
        literal = Destination(normal_host(str(address)) or "", port)
        if is_own(address) and literal not in self.proxies and not self.has_own_rule(literal):
            return Destination(LOCALHOST, port)
        named = [Destination(name, port) for name in self.names.behind(address)]
        known = (each for each in named if each in self.proxies or self.policy.judge(each).verdict is Verdict.ALLOW)
        return next(known, named[0] if named else literal)

    def has_own_rule(self, site: Destination) -> bool:
        """Whether a rule allows this very host. A wildcard does not."""
        decision = self.policy.judge(site)
        return decision.verdict is Verdict.ALLOW and "*" not in decision.rule


class _Connection:
    def __init__(self, outbound: Outbound, caller: Caller, actor: Actor, command: str) -> None:
        self._outbound, self._caller, self._actor, self._command = outbound, caller, actor, command
        self._destination = outbound.destination(caller.address, caller.port)
        self._is_known_proxy = self._destination in outbound.proxies
        self._inspector = Inspector(caller.port, outbound.destination)
        self._client: Socket | None = None  # once its `connect` has succeeded
        self._permitted: set[Destination] = set()
        self._flow = Flow(self._destination, command)  # of the site that was named last
        self._cleanup = ExitStack()
        self._last_named = self._destination
        self._plain_replies = trio.CancelScope()  # cancelled once the connection is opened
        self._opened: OpenedConnection | None = None
        self._is_opened = trio.Event()

    async def run(self) -> None:
        with self._cleanup:
            try:
                held = await self._judge()
                server = await self._dial(await self._addresses())
                client = await self._accept()
                is_tls = self._inspector.is_proxied and self._outbound.proxies.get(self._destination)
                stream = await self._start_tls(server) if is_tls else server
                self._server = server
                outward, inward = partial(self._send, client, stream, held), partial(self._reply, stream, client)
                await relay(client, server, outward, inward)
            except* (OSError, trio.BrokenResourceError):
                if self._client is None:
                    self._caller.refuse()
                else:
                    reset_on_close(self._client)

    async def _accept(self) -> Socket:
        if self._client is None:
            self._client = self._cleanup.enter_context(await self._caller.accept())
        return self._client

    async def _judge(self) -> bytes:
        """Returns once the destination may be dialled, with what the client had to say for that. Raises `OSError`."""
        held, inspector = b"", self._inspector
        if self._is_known_proxy or (self._caller.port in _CLIENT_SPEAKS_FIRST and not await self._is_allowed()):
            client = await self._accept()
            with trio.move_on_after(_PROXY_SECONDS if self._is_known_proxy else _FIRST_BYTES_SECONDS):
                await trio.lowlevel.wait_readable(client)
            has_spoken = events_of(client, select.POLLIN)
            while has_spoken and not (self._permitted or inspector.is_proxied):
                if not (chunk := await self._checked_chunk(client)):
                    break
                held += chunk
            if has_spoken and not held:  # it hung up, as a client that races two addresses does with the loser
                raise ConnectionAbortedError
        # Any other proxy is judged like a host too, because it sees the bytes and the sandbox may have chosen it.
        if not (self._is_known_proxy and inspector.is_proxied):
            await self._permit(self._destination)
        return held

    async def _is_allowed(self) -> bool:
        is_allowed = self._outbound.policy.judge(self._destination).verdict is Verdict.ALLOW
        return is_allowed or await self._outbound.approver.is_granted(self._destination, self._actor)

    async def _checked_chunk(self, client: Socket) -> bytes:
        chunk = await receive(client)
        try:
            named = self._inspector.feed(chunk)
            chunk = self._inspector.for_server(chunk)
        except MalformedError:
            await self._refuse(
                tr("its HTTP request or TLS greeting is malformed, so the site that it names is unknown")
            )
        if not self._inspector.is_proxied and (named or self._inspector.is_done):
            await self._permit(self._destination)
        for site in named:
            await self._permit(site)
            self._last_named = site
        return chunk

    async def _permit(self, site: Destination) -> None:
        if site in self._permitted:
            return
        if self._outbound.policy.judge(site).verdict is not Verdict.ALLOW:
            via = tr("The connection goes to {host}, and names this site.", host=str(self._destination))
            notes = () if site == self._destination else (via,)
            release = await self._outbound.approver.permit(site, self._actor, notes, self._is_wanted)
            if release is None:
                await self._accept()  # and reset it. A refused `connect` would try the next address, and ask again.
                raise PermissionError
            self._cleanup.callback(release)
            self._outbound.names.accepted.add(site.host)
        flow = self._outbound.traffic.connection(site, self._command)
        if site != self._destination or not self._permitted:
            self._flow = flow
        self._permitted.add(site)

    async def _refuse(self, reason: str) -> NoReturn:
        await self._outbound.approver.refuse(self._destination, self._actor, reason)
        raise PermissionError

    def _is_wanted(self) -> bool:
        """False once the client has given up. One that has only closed its sending side still waits for a reply."""
        return self._caller.is_open() or (self._client is not None and not events_of(self._client, select.POLLRDHUP))

    async def _addresses(self) -> list[Address]:
        """Where the destination may be dialled. A name may lead to this machine or its link only if a rule says so."""
        outbound, (host, port) = self._outbound, self._destination
        if host == LOCALHOST or as_address(host) is not None:
            return [self._caller.address]
        try:
            resolved = await outbound.names.resolve(host)
        except OSError as error:
            outbound.approver.report_failed_lookup(self._destination, self._actor, error.strerror or "")
            raise
        addresses = [
            each
            for each in resolved
            if self._is_known_proxy or is_elsewhere(each) or outbound.has_own_rule(outbound.destination(each, port))
        ]
        if not addresses:
            await self._refuse(tr("the name leads to {address}, and no rule allows that address", address=resolved[0]))
        return addresses

    async def _dial(self, addresses: list[Address]) -> Socket:
        """Tries for two minutes, as the kernel would, but in rounds, so as to stop when the client has given up."""
        for _ in range(_DIAL_ROUNDS):
            with trio.move_on_after(_DIAL_SECONDS):
                return self._cleanup.enter_context(await dial(addresses, self._caller.port))
            if not self._is_wanted():
                break
        raise TimeoutError

    async def _start_tls(self, server: Socket) -> Stream:
        try:
            return await start_tls(server, self._destination.host)
        except trio.BrokenResourceError as error:
            await self._refuse(tr("TLS to the proxy failed ({cause})", cause=error.__cause__))

    async def _reply(self, server: Stream, client: Socket) -> None:
        with self._plain_replies:
            await pump(server, client, lambda size: self._flow.count_received(size))
            return
        await self._is_opened.wait()
        assert self._opened is not None
        await self._explaining(self._opened.send_replies())

    async def _send(self, client: Socket, server: Stream, chunk: bytes) -> None:
        swap, starts_message = self._outbound.swap, True
        while True:
            if chunk and starts_message and swap and swap.vault.holds_secrets:
                chunk = await self._whole_head(swap, client, chunk)
                if await self._open(swap, client, server, chunk):
                    return
            self._flow.count_sent(len(chunk))
            await send_all(server, chunk)
            if self._inspector.is_done:
                break
            await trio.lowlevel.checkpoint()
            starts_message = self._inspector.is_between_messages
            if not (chunk := await self._checked_chunk(client)):
                break
        await pump(client, server, self._flow.count_sent)

    async def _whole_head(self, swap: Swap, client: Socket, chunk: bytes) -> bytes:
        """Reads on until the message has named its site. Another protocol's first bytes are not kept waiting."""
        inspector, parts = self._inspector, [chunk]
        while parts[-1] and (
            inspector.is_in_head or (inspector.is_undecided and await swap.real_values(self._last_named, True))
        ):
            parts.append(await self._checked_chunk(client))
        return b"".join(parts)

    async def _open(self, swap: Swap, client: Socket, server: Stream, message: bytes) -> bool:
        """Takes the connection over if this message is for a site that has a secret, until the client has ended."""
        site, greeting = self._last_named, self._inspector.greeting if message.startswith(b"\x16") else None
        if not (greeting or is_request(message)) or not (pairs := await swap.real_values(site, bool(greeting))):
            return False
        from guardfs.core.network import opening
        from guardfs.core.network.channel import Channel

        if greeting and greeting.protocols and not any(b"http/1." in each for each in greeting.protocols):
            self._warn(site, opening.needs_other_protocol())  # it goes on, since it may need no token
            return False

        async def from_client() -> bytes:
            await trio.lowlevel.checkpoint()
            chunk = await (receive(client, _OPENED_CHUNK) if greeting else self._checked_chunk(client))
            self._flow.count_sent(len(chunk))
            return chunk

        async def from_server() -> bytes:
            await trio.lowlevel.checkpoint()
            self._flow.count_received(len(chunk := await receive(server, _OPENED_CHUNK)))
            return chunk

        async def real_values(named: Destination) -> dict[bytes, bytes]:
            swap.working.add((self._command, site))
            is_reached = named == site if greeting else await self._leads_only_to(named)
            return await swap.real_values(named, bool(greeting)) if is_reached else {}

        self._plain_replies.cancel()
        self._flow.count_sent(len(message))
        channels = Channel(client, from_client), Channel(server, from_server)
        self._opened = opened = opening.OpenedConnection(*channels, site.port, real_values)
        if greeting:
            unnamed = str(self._caller.address) if site.host == LOCALHOST else site.host
            host = greeting.names[-1].lower().removesuffix(".") if greeting.names else unnamed
            await self._explaining(opened.start_tls(swap.contexts, host, message))
        opened.start_http(pairs)
        self._is_opened.set()
        await self._explaining(opened.send_requests(b"" if greeting else message.lstrip()))
        return True

    async def _leads_only_to(self, site: Destination) -> bool:
        """Whether plain bytes for a site reach nobody else, but for the person's own proxy."""
        if self._is_known_proxy and self._inspector.is_proxied:
            return set(self._inspector.tunnels) <= {site}
        if self._inspector.tunnels or site.port != self._caller.port:
            return False
        if site.host != self._destination.host and site.host in self._outbound.names.behind(self._caller.address):
            return as_address(self._server.getpeername()[0]) in await self._outbound.names.resolve(site.host)
        return site == self._destination

    async def _explaining(self, step: Awaitable[None]) -> None:
        """Tells why an opened connection fails. Raises `OSError` then."""
        from guardfs.core.network.opening import HungUpError, OpeningError, may_pin

        try:
            await step
        except OpeningError as error:
            await self._outbound.approver.refuse(self._last_named, self._actor, str(error))
            raise PermissionError from error
        except HungUpError as error:
            if self._outbound.swap and (self._command, self._last_named) not in self._outbound.swap.working:
                self._warn(self._last_named, may_pin())
            raise ConnectionAbortedError from error

    def _warn(self, site: Destination, cause: str) -> None:
        program = printable(self._command)
        self._outbound.approver.warn(tr("{program} to {host}: {cause}", program=program, host=str(site), cause=cause))
