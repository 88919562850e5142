"""Takes one connection from the sandbox: judges each site that it names, dials the address that it checked, relays.

On the ports of the web and of proxies, `connect` succeeds before the person answers, so that the guard can hear which
site is wanted.
"""

import select
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn, Protocol

import trio

from guardfs.base.hosts import LOCALHOST, Address, Destination, as_address, is_this_machine, normal_host
from guardfs.base.language import tr
from guardfs.base.terms import Verdict
from guardfs.base.text import printable
from guardfs.core.network.caller import Caller
from guardfs.core.network.dial import dial, start_tls
from guardfs.core.network.inspector import Inspector, MalformedError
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
from guardfs.core.network.swap import Opener, Swap
from guardfs.core.network.traffic import Flow, Traffic
from guardfs.core.policy.hosts import HostPolicy
from guardfs.core.process.tree import Actor

# The usual ports of the web and of proxies. A client there names its site first, so a question waits to hear it.
_CLIENT_SPEAKS_FIRST = (80, 443, 1080, 3128, 7890, 7897, 8080, 8118, 8888)
_FIRST_BYTES_SECONDS = 1
_PROXY_SECONDS = 30
_DIAL_ROUNDS, _DIAL_SECONDS = 12, 10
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
    """Serves the connections that leave the sandbox."""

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
        self._outbound, self._caller, self._actor, self.command = outbound, caller, actor, command
        self._destination = outbound.destination(caller.address, caller.port)
        self._is_known_proxy = self._destination in outbound.proxies
        self.inspector = Inspector(caller.port, outbound.destination)
        self._client: Socket | None = None  # once its `connect` has succeeded
        self._permitted: set[Destination] = set()
        self.flow = Flow(self._destination, command)  # of the site that was named last
        self._cleanup = ExitStack()
        self.site = self._destination  # the one that was named last

    async def run(self) -> None:
        with self._cleanup:
            try:
                held = await self._judge()
                self._server = server = await self._dial(await self._addresses())
                client = await self._accept()
                is_tls = self.inspector.is_proxied and self._outbound.proxies.get(self._destination)
                stream = await self._start_tls(server) if is_tls else server
                opener = Opener(self._outbound.swap, self, client, stream)
                await relay(client, server, partial(self._send, client, stream, opener, held), opener.send_replies)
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
        held, inspector = b"", self.inspector
        if self._is_known_proxy or (self._caller.port in _CLIENT_SPEAKS_FIRST and not await self._is_allowed()):
            client = await self._accept()
            with trio.move_on_after(_PROXY_SECONDS if self._is_known_proxy else _FIRST_BYTES_SECONDS):
                await trio.lowlevel.wait_readable(client)
            has_spoken = events_of(client, select.POLLIN)
            while has_spoken and not (self._permitted or inspector.is_proxied):
                if not (chunk := await self.checked_chunk(client)):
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

    async def checked_chunk(self, client: Socket) -> bytes:
        chunk = await receive(client)
        try:
            named = self.inspector.feed(chunk)
            chunk = self.inspector.for_server(chunk)
        except MalformedError:
            await self._refuse(
                tr("its HTTP request or TLS greeting is malformed, so the site that it names is unknown")
            )
        if not self.inspector.is_proxied and (named or self.inspector.is_done):
            await self._permit(self._destination)
        for site in named:
            await self._permit(site)
            self.site = site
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
        flow = self._outbound.traffic.connection(site, self.command)
        if site != self._destination or not self._permitted:
            self.flow = flow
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

    async def _send(self, client: Socket, server: Stream, opener: Opener, chunk: bytes) -> None:
        starts_message = True
        while (plain := await opener.offer(chunk) if starts_message else chunk) is not None:
            self.flow.count_sent(len(plain))
            await send_all(server, plain)
            await trio.lowlevel.checkpoint()
            starts_message = self.inspector.is_between_messages
            if self.inspector.is_done or not (chunk := await self.checked_chunk(client)):
                await pump(client, server, self.flow.count_sent)
                return

    @property
    def dialled_host(self) -> str:
        """The site's host, or for this machine the address that the client used."""
        return str(self._caller.address) if self.site.host == LOCALHOST else self.site.host

    async def leads_only_to(self, site: Destination) -> bool:
        """Whether plain bytes for a site reach nobody else, but for the person's own proxy."""
        if self._is_known_proxy and self.inspector.is_proxied:
            return set(self.inspector.tunnels) <= {site}
        if self.inspector.tunnels or site.port != self._caller.port:
            return False
        if site.host != self._destination.host and site.host in self._outbound.names.behind(self._caller.address):
            return as_address(self._server.getpeername()[0]) in await self._outbound.names.resolve(site.host)
        is_own_address = self._destination.host == LOCALHOST and as_address(site.host) == self._caller.address
        return site == self._destination or is_own_address

    async def is_on_loopback(self, host: str) -> bool:
        with suppress(OSError):  # only a proxy may know the name
            return host == LOCALHOST or any(map(is_this_machine, await self._outbound.names.resolve(host)))
        return False

    async def refuse_site(self, reason: str) -> None:
        await self._outbound.approver.refuse(self.site, self._actor, reason)

    def warn(self, cause: str) -> None:
        program = printable(self.command.partition(" ")[0].rpartition("/")[2])  # an argument may be a secret
        text = tr("{program} to {host}: {cause}", program=program, host=str(self.site), cause=cause)
        self._outbound.approver.warn(text)
