"""Takes one connection from the sandbox: judges each site that it names, dials the address that it checked, relays."""

import math
import os
import select
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import trio

from guardfs.base.hosts import LOCALHOST, Address, Destination, as_address, destination_of_url, normal_host
from guardfs.base.language import tr
from guardfs.base.terms import Verdict
from guardfs.core.network.inspector import Inspector, MalformedError
from guardfs.core.network.names import Names, is_elsewhere
from guardfs.core.network.ports import family_of
from guardfs.core.network.relay import Socket, dial, events_of, pump, receive, reset_on_close, send_all, without_delay
from guardfs.core.network.traffic import Flow, Traffic
from guardfs.core.policy.hosts import HostPolicy
from guardfs.core.process.tree import Actor

_CHUNK = 1 << 16
_FIRST_BYTES_SECONDS = 0.05
_SERVER_SPEAKS_FIRST = (21, 25, 110, 143, 587, 3306, 4222, 5900)
_PROXY_SECONDS = 30
_NEXT_ADDRESS_SECONDS = 3
_PROXY_VARIABLES = ("https_proxy", "http_proxy", "all_proxy")
Release = Callable[[], None]


class Approver(Protocol):
    """The guard's side, for a site that the policy does not simply allow."""

    def permit(
        self, destination: Destination, actor: Actor, notes: tuple[str, ...], is_wanted: Callable[[], bool]
    ) -> Awaitable[Release | None]:
        """None for a refusal. Otherwise the result is called when the connection ends."""

    def refuse(self, destination: Destination, actor: Actor, reason: str) -> Awaitable[None]: ...


@dataclass
class Outbound:
    policy: HostPolicy
    names: Names
    approver: Approver
    traffic: Traffic
    proxies: set[Destination] = field(default_factory=set)

    async def serve(self, client: Socket, actor: Actor, command: str) -> None:
        with client:
            await _Connection(self, client, actor, command).run()

    def destination(self, address: Address, port: int) -> Destination:
        """Several allowed names can share a real address."""
        named = [Destination(name, port) for name in self.names.behind(address)]
        allowed = (each for each in named if self.policy.judge(each).verdict is Verdict.ALLOW)
        return next(allowed, named[0] if named else Destination(normal_host(str(address)) or "", port))


class _EndedError(Exception):
    pass


class _Connection:
    def __init__(self, outbound: Outbound, client: Socket, actor: Actor, command: str) -> None:
        self._outbound, self._client, self._actor, self._command = outbound, client, actor, command
        self._permitted: dict[Destination, Flow] = {}
        self._releases: list[Release] = []

    async def run(self) -> None:
        try:
            await self._judge_and_relay()
        except* (OSError, _EndedError):
            reset_on_close(self._client)
        finally:
            for release in self._releases:
                release()

    async def _judge_and_relay(self) -> None:
        # The socket's own address counts, and not the one that the connect call showed.
        text, port = without_delay(self._client).getsockname()[:2]
        if (address := as_address(text)) is None:
            raise _EndedError
        self._destination = destination = self._outbound.destination(address, port)
        is_proxy = destination in self._outbound.proxies
        self._inspector, held = Inspector(port, is_proxy), b""
        if not is_proxy:
            await self._permit(destination)
        # What the client says first may name another site, and a no to that should let out no packet.
        if not events_of(self._client, select.POLLIN) and port not in _SERVER_SPEAKS_FIRST:
            with trio.move_on_after(_PROXY_SECONDS if is_proxy else _FIRST_BYTES_SECONDS):
                await trio.lowlevel.wait_readable(self._client)
        has_spoken = events_of(self._client, select.POLLIN)
        while has_spoken and (chunk := await self._checked_chunk()):
            held += chunk
            if self._permitted or self._inspector.is_done:
                break
        if not self._permitted:
            await self._permit(destination)
        flow = list(self._permitted.values())[-1]
        with await self._dial(destination, address, is_proxy) as server:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(pump, server, self._client, flow.count_received)
                    await self._send(server, held, flow)
            except* (OSError, _EndedError):
                reset_on_close(server)
                raise

    async def _send(self, server: Socket, chunk: bytes, flow: Flow) -> None:
        while True:
            flow.count_sent(len(chunk))
            await send_all(server, chunk)
            if self._inspector.is_done:
                break
            await trio.lowlevel.checkpoint()
            if not (chunk := await self._checked_chunk()):
                break
        await pump(self._client, server, flow.count_sent)

    async def _checked_chunk(self) -> bytes:
        chunk = await receive(self._client, _CHUNK)
        try:
            named = self._inspector.feed(chunk)
        except MalformedError:
            reason = tr("its HTTP request or TLS greeting is malformed, so the site that it names is unknown")
            await self._outbound.approver.refuse(self._destination, self._actor, reason)
            raise _EndedError from None
        for site in named:
            await self._permit(site)
        return chunk

    async def _permit(self, site: Destination) -> None:
        if site in self._permitted:
            return
        if self._outbound.policy.judge(site).verdict is not Verdict.ALLOW:
            via = tr("The connection goes to {host}, and names this site.", host=str(self._destination))
            notes = () if site == self._destination else (via,)
            release = await self._outbound.approver.permit(site, self._actor, notes, self._is_wanted)
            if release is None:
                raise _EndedError
            self._releases.append(release)
        self._permitted[site] = self._outbound.traffic.connection(site, self._command)

    def _is_wanted(self) -> bool:
        """False once the client has given up. One that has only closed its sending side still waits for a reply."""
        events = events_of(self._client, select.POLLRDHUP)
        is_alive = self._actor.process is not None and os.path.exists(f"/proc/{self._actor.process.pid}")
        return not events & (select.POLLHUP | select.POLLERR) and (not events or is_alive)

    async def _dial(self, destination: Destination, address: Address, is_proxy: bool) -> Socket:
        outbound, addresses = self._outbound, [address]
        if destination.host != LOCALHOST and as_address(destination.host) is None:
            try:
                resolved = await outbound.names.resolve(destination.host)
            except OSError as error:
                reason = tr("this machine cannot look the name up ({cause})", cause=error.strerror)
                await outbound.approver.refuse(destination, self._actor, reason)
                raise
            addresses = [each for each in resolved if is_proxy or is_elsewhere(each) or self._is_named(each)]
            if not addresses:
                reason = tr("the name leads to {address}, and no rule allows that address", address=resolved[0])
                await outbound.approver.refuse(destination, self._actor, reason)
        for each in addresses:
            patience = math.inf if each is addresses[-1] else _NEXT_ADDRESS_SECONDS
            with suppress(OSError), trio.move_on_after(patience):
                return await dial(family_of(each), str(each), destination.port)
        raise _EndedError

    def _is_named(self, address: Address) -> bool:
        """Whether a rule allows this very address. A wildcard does not."""
        decision = self._outbound.policy.judge(Destination(normal_host(str(address)) or "", self._destination.port))
        return decision.verdict is Verdict.ALLOW and "*" not in decision.rule


def company_proxies() -> set[Destination]:
    """The HTTP proxies that the guard's own environment names."""
    urls = (os.environ.get(spelling, "") for name in _PROXY_VARIABLES for spelling in (name, name.upper()))
    plain = (url for url in urls if url.startswith("http://") or "://" not in url)
    return set(filter(None, map(destination_of_url, plain)))
