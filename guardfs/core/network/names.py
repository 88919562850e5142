"""Answers the sandbox's DNS queries. Only a name that is allowed already is ever looked up for real."""

import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress

import trio

from guardfs.base.hosts import LOCALHOST, Address, as_address, is_this_machine, normal_host

_MADE_UP = (ipaddress.ip_network("198.18.0.0/15"), ipaddress.ip_network("fdc6:6766:7300::/64"))
MAX_NAMES = 65_000
_MAX_LOOKUPS = 64
_REMEMBERED_SECONDS = 60


class Names:
    """Maps names to the addresses that the sandbox is given, and back."""

    def __init__(self, is_allowed: Callable[[str], bool]) -> None:
        self._is_allowed = is_allowed
        self._numbers: dict[str, int] = {}
        self._given: dict[Address, dict[str, None]] = {}
        self._resolved: dict[str, tuple[float, list[Address]]] = {}
        self._queries = trio.CapacityLimiter(_MAX_LOOKUPS)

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
            return response.to_wire(prefer_truncation=True)
        except (dns.exception.DNSException, ValueError, NotImplementedError):
            return None

    async def _addresses(self, name: str) -> list[Address]:
        if name == LOCALHOST:
            return [ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1")]
        addresses: list[Address] = []
        if self._is_allowed(name):  # some programs refuse an address that looks private
            with suppress(OSError):
                addresses = [each for each in await self.resolve(name) if is_elsewhere(each)]
        if not addresses and (name in self._numbers or len(self._numbers) < MAX_NAMES):
            number = self._numbers.setdefault(name, len(self._numbers) + 1)
            addresses = [network[number] for network in _MADE_UP]
        for address in addresses:
            names = self._given.setdefault(address, {})
            names.pop(name, None)
            names[name] = None
        return addresses


def is_elsewhere(address: Address) -> bool:
    """False for this machine and its link, where services trust whoever can reach them."""
    return not (is_this_machine(address) or address.is_link_local or address.is_multicast)
