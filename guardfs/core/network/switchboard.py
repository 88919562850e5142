"""Hears the sandbox's `connect` and `listen` calls, and opens a listener for each connection that leads outside.

A call only says who is asking, and where to listen. Whatever gets past this finds nobody in the namespace.
"""

import errno
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from guardfs.base.hosts import Address, as_address, is_this_machine
from guardfs.base.kernel import borrow_descriptor
from guardfs.base.language import tr
from guardfs.base.terms import Verdict
from guardfs.core.network.inbound import Inbound
from guardfs.core.network.namespace import OWN_ADDRESSES, Namespace
from guardfs.core.network.outbound import Outbound
from guardfs.core.network.ports import family_of, host_listens
from guardfs.core.process.procfs import identify
from guardfs.core.process.tree import Actor, ProcessTree

_IPV6_FREEBIND = 78
_ARRIVAL_SECONDS = 2
Respond = Callable[[int], None]  # with an errno, or 0 to let the call go on


@dataclass(eq=False)
class _Caller:
    connecting: socket.socket  # a duplicate of its socket, whose port tells its connection from others'
    actor: Actor
    command: str


@dataclass
class _Port:
    listener: socket.socket
    callers: list[_Caller] = field(default_factory=list)


def parse_address(raw: bytes) -> tuple[Address, int] | None:
    """Reads a `sockaddr`. None unless it is an internet address."""
    family, port = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4])
    if family == socket.AF_INET and len(raw) >= 8:
        address = as_address(socket.inet_ntop(family, raw[4:8]))
    elif family == socket.AF_INET6 and len(raw) >= 24:
        address = as_address(socket.inet_ntop(family, raw[8:24]))
    else:
        return None
    return (address, port) if address is not None and port else None


class Switchboard:
    """For the network's own loop."""

    def __init__(
        self,
        namespace: Namespace,
        nursery: trio.Nursery,
        processes: ProcessTree,
        outbound: Outbound,
        inbound: Inbound,
        warn: Callable[[str], None],
    ) -> None:
        self._namespace, self._nursery, self._processes = namespace, nursery, processes
        self._outbound, self._inbound, self._warn = outbound, inbound, warn
        self._ports: dict[tuple[Address, int], _Port] = {}

    def listen(self, pid: int, descriptor: int, respond: Respond) -> None:
        with suppress(OSError), _borrowed(pid, descriptor) as server:
            text, port = server.getsockname()[:2]
            if port and (address := as_address(text)) is not None:
                self._inbound.publish(address, port)
        respond(0)

    def connect(self, pid: int, descriptor: int, address: Address, port: int, respond: Respond) -> None:
        try:
            code = self._prepare(pid, descriptor, address, port)
        except OSError as error:
            code = errno.EMFILE if error.errno == errno.EMFILE else 0
        respond(code)

    def _prepare(self, pid: int, descriptor: int, address: Address, port: int) -> int:
        if address.is_unspecified:  # the kernel takes it for loopback
            address = type(address)("127.0.0.1" if address.version == 4 else "::1")
        is_inside = str(address) in OWN_ADDRESSES or (
            address.is_loopback and (port in self._inbound.published or not host_listens(address, port))
        )
        if is_inside or (found := identify(pid)) is None:
            return 0
        connecting, key = _borrowed(pid, descriptor), (address, port)
        try:
            if key not in self._ports:
                self._ports[key] = _Port(self._listen_on(address, port))
                self._nursery.start_soon(self._accept, key)
        except OSError as error:
            connecting.close()
            if error.errno != errno.EADDRINUSE or is_this_machine(address):
                raise
            self._warn(
                tr("A server in the sandbox has port {port} of every address, so no host's is in reach.", port=port)
            )
            return errno.EADDRNOTAVAIL
        actor = self._processes.actor(pid)
        if self._outbound.policy.judge(self._outbound.destination(address, port)).verdict is not Verdict.ALLOW:
            _ = actor.lineage  # read now, while the caller is sure to be there
        self._ports[key].callers.append(_Caller(connecting, actor, self._processes.process(found).command))
        return 0

    def _listen_on(self, address: Address, port: int) -> socket.socket:
        listener = self._namespace.socket(family_of(address))
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if address.version == 6:
                listener.setsockopt(socket.IPPROTO_IPV6, _IPV6_FREEBIND, 1)
            listener.bind((str(address), port))
            listener.listen(4096)
        except OSError:
            listener.close()
            raise
        listener.setblocking(False)
        return listener

    async def _accept(self, key: tuple[Address, int]) -> None:
        """Closes the listener as soon as it can, for it stands in the way of the sandbox's own servers."""
        port = self._ports[key]
        try:
            while port.callers:
                try:
                    client, peer = port.listener.accept()
                except BlockingIOError:
                    with trio.fail_after(_ARRIVAL_SECONDS):
                        await trio.lowlevel.wait_readable(port.listener)
                    continue
                if caller := next((each for each in port.callers if each.connecting.getsockname()[1] == peer[1]), None):
                    port.callers.remove(caller)
                    caller.connecting.close()
                    relayed = trio.socket.from_stdlib_socket(client)
                    self._nursery.start_soon(self._outbound.serve, relayed, caller.actor, caller.command)
                else:
                    client.close()
        except (OSError, trio.TooSlowError):
            pass
        finally:
            del self._ports[key]
            for each in (port.listener, *(caller.connecting for caller in port.callers)):
                each.close()


def _borrowed(pid: int, descriptor: int) -> socket.socket:
    """Raises `OSError` unless it is a TCP socket that has no peer yet."""
    borrowed = borrow_descriptor(pid, descriptor)
    try:
        found = socket.socket(fileno=borrowed)
    except OSError:
        # Closing a file of the overlay waits for the guard's other loop, which is free to answer.
        os.close(borrowed)
        raise
    is_tcp = found.family in (socket.AF_INET, socket.AF_INET6) and found.type == socket.SOCK_STREAM
    with suppress(OSError):
        is_tcp = is_tcp and not found.getpeername()
    if not is_tcp:
        found.close()
        raise OSError(errno.EPROTOTYPE, "not a new TCP socket")
    return found
