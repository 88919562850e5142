"""Answers the sandbox's DNS queries. Only a name that is allowed already is ever looked up for real."""

import ipaddress
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import trio

from guardfs.base.hosts import LOCALHOST, Address, as_address, normal_host
from guardfs.base.language import tr
from guardfs.core.network.namespace import OWN_ADDRESSES
from guardfs.core.network.ports import is_own

if TYPE_CHECKING:
    from dns.message import Message

# These look public, because some programs refuse a private address before they connect, and so before anyone is asked.
# No public service lies in either. 198.18.0.0/15 would not do: it counts as private, and Clash hands it out.
_MADE_UP = (ipaddress.ip_network("29.173.0.0/16"), ipaddress.ip_network("3d67:6673::/64"))
_SERVICE_LABELS = re.compile(r"^_[a-z0-9-]{1,15}\._(tcp|udp|tls)\.")
MAX_NAMES = 65_000
_MAX_LOOKUPS = 64
_MAX_EXPLAINED = 3
_REMEMBERED_SECONDS = 60


class Names:
    """Maps names to the addresses that the sandbox is given, and back."""

    def __init__(self, is_allowed: Callable[[str], bool], warn: Callable[[str], None]) -> None:
        self.accepted: set[str] = set()  # names that the person has let a program connect to
        self._has_rule, self._warn = is_allowed, warn
        self._explained: set[str] = set()
        self._numbers: dict[str, int] = {}
        self._given: dict[Address, dict[str, None]] = {}
        self._resolved: dict[str, tuple[float, list[Address]]] = {}
        self._queries = trio.CapacityLimiter(_MAX_LOOKUPS)

    def _is_allowed(self, name: str) -> bool:
        return name in self.accepted or self._has_rule(name)

    def behind(self, address: Address) -> list[str]:
        """The names that were answered with this address, the latest first."""
        return list(self._given.get(address, ()))[::-1]

    async def resolve(self, name: str) -> list[Address]:
        """Looks a name up on the host. Raises `OSError`."""
        until, addresses = self._resolved.get(name, (0, []))
        if trio.current_time() >= until:
            found = await trio.socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
            addresses = list(dict.fromkeys(filter(None, (as_address(str(each[4][0])) for each in found))))
            self._resolved[name] = trio.current_time() + _REMEMBERED_SECONDS, addresses
        return addresses

    async def serve(self, server: trio.socket.SocketType) -> None:
        async def reply(packet: bytes, client: object) -> None:
            async with self._queries:
                if answer := await self.answer(packet):
                    with suppress(OSError):
                        await server.sendto(answer, client)  # type: ignore[call-overload]

        async with trio.open_nursery() as nursery:
            while True:
                packet, client = await server.recvfrom(4096)
                if len(nursery.child_tasks) < 16 * _MAX_LOOKUPS:
                    nursery.start_soon(reply, packet, client)

    async def answer(self, packet: bytes) -> bytes | None:
        """None for what is no query."""
        import dns.exception
        import dns.message
        import dns.rcode
        import dns.rrset

        try:
            query = dns.message.from_wire(packet)
            response = dns.message.make_response(query, recursion_available=True)
            (question,) = query.question
            name = normal_host(question.name.to_text())
            version = {1: 4, 28: 6}.get(question.rdtype)
            addresses = await self._addresses(name) if name and as_address(name) is None and version else []
            if wanted := [str(each) for each in addresses if each.version == version][:16]:
                response.answer.append(dns.rrset.from_text_list(question.name, 30, "IN", question.rdtype, wanted))
            elif name is None or (version and not addresses):
                response.set_rcode(dns.rcode.NXDOMAIN)
            elif not version and self._is_allowed(_SERVICE_LABELS.sub("", name)):
                await _forward(name, response)
            elif question.rdtype.name in ("SRV", "TXT"):
                self._explain(_SERVICE_LABELS.sub("", name), question.rdtype.name)
            return response.to_wire(prefer_truncation=True)
        except (dns.exception.DNSException, ValueError, NotImplementedError):
            return None

    def _explain(self, host: str, kind: str) -> None:
        """No connection follows an empty answer, and so no question does. gRPC's `_grpc_config` is optional."""
        if host not in self._explained and len(self._explained) < _MAX_EXPLAINED and not host.startswith("_"):
            self._explained.add(host)
            self._warn(
                tr(
                    "A program got no {kind} records for {host}, because that name is not allowed. "
                    "If it needs them, run with `--allow-host {host}`.",
                    kind=kind,
                    host=host,
                )
            )

    async def _addresses(self, name: str) -> list[Address]:
        if name == LOCALHOST:
            return [ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1")]
        addresses: list[Address] = []
        if self._is_allowed(name):
            with suppress(OSError):
                addresses = [each for each in await self.resolve(name) if is_elsewhere(each) and not _is_reserved(each)]
        if not addresses and (name in self._numbers or len(self._numbers) < MAX_NAMES):
            number = self._numbers.setdefault(name, len(self._numbers) + 1)
            addresses = [network[number] for network in _MADE_UP]
        for address in addresses:
            names = self._given.setdefault(address, {})
            names.pop(name, None)
            names[name] = None
        return addresses


async def _forward(name: str, response: "Message") -> None:
    """Fills a response from the host's resolver. The query is made anew, so it carries only the name and the type."""
    import dns.asyncresolver
    import dns.exception
    import dns.rcode
    import dns.resolver

    try:
        found = await dns.asyncresolver.Resolver().resolve(name, response.question[0].rdtype, raise_on_no_answer=False)
        response.answer += found.response.answer
    except (dns.exception.DNSException, OSError) as error:
        response.set_rcode(dns.rcode.NXDOMAIN if isinstance(error, dns.resolver.NXDOMAIN) else dns.rcode.SERVFAIL)


def _is_reserved(address: Address) -> bool:
    """Whether the address means something else in the sandbox."""
    return str(address) in OWN_ADDRESSES or any(address in network for network in _MADE_UP)


def is_elsewhere(address: Address) -> bool:
    """False for this machine and its link, where services trust whoever can reach them."""
    return not (is_own(address) or address.is_link_local or address.is_multicast)
