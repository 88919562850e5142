"""Hears the sandbox's `connect`, `bind` and `listen` calls, and takes each connection that leads outside.

A call only says who is asking, and where to listen. Whatever gets past this finds nobody in the namespace.
"""

import errno
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cache

import trio

from guardfs.base.hosts import Address, as_address, is_this_machine
from guardfs.base.language import tr
from guardfs.base.terms import Verdict
from guardfs.core.network.budget import descriptors
from guardfs.core.network.caller import Caller
from guardfs.core.network.inbound import Inbound
from guardfs.core.network.namespace import OWN_ADDRESSES, Namespace
from guardfs.core.network.outbound import Outbound
from guardfs.core.network.ports import host_listens
from guardfs.core.process.procfs import identify
from guardfs.core.process.tree import ProcessTree

Respond = Callable[[int], None]  # with an errno, or 0 to let the call go on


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
        self._outbound, self._inbound, self._warn = outbound, inbound, cache(warn)  # each warning once
        self._chosen_ports: set[int] = set()  # by a program. One that the kernel picked is never refused.

    def bind(self, pid: int, descriptor: int, address: Address, port: int, respond: Respond) -> None:
        """A port that is taken on the host is taken in the sandbox too."""
        is_taken = False
        with suppress(OSError), self._namespace.borrow(pid, descriptor):
            self._chosen_ports.add(port)
            is_taken = self._is_hosts(address, port)
        respond(errno.EADDRINUSE if is_taken else 0)

    def listen(self, pid: int, descriptor: int, respond: Respond) -> None:
        is_taken = False
        with suppress(OSError), self._namespace.borrow(pid, descriptor) as server:
            text, port = server.getsockname()[:2]
            if port and (address := as_address(text)) is not None and not self._inbound.publish(address, port):
                is_taken = port in self._chosen_ports and self._is_hosts(address, port)
                if not is_taken:
                    self._warn(
                        tr("Port {port} is taken on the host, so only the sandbox reaches its server.", port=port)
                    )
        respond(errno.EADDRINUSE if is_taken else 0)

    def connect(self, pid: int, descriptor: int, address: Address, port: int, respond: Respond) -> None:
        if address.is_unspecified:  # the kernel takes it for loopback
            address = type(address)("127.0.0.1" if address.version == 4 else "::1")
        if str(address) in OWN_ADDRESSES or (address.is_loopback and not self._is_hosts(address, port)):
            respond(0)
        else:
            self._nursery.start_soon(self._connect_outside, pid, descriptor, address, port, respond)

    def _is_hosts(self, address: Address, port: int) -> bool:
        return port not in self._inbound.published and host_listens(address, port)

    async def _connect_outside(self, pid: int, descriptor: int, address: Address, port: int, respond: Respond) -> None:
        with ExitStack() as stack:
            code = 0
            try:
                connecting = stack.enter_context(self._namespace.borrow(pid, descriptor))
                stack.enter_context(descriptors(2))
                caller = Caller(self._namespace, address, port, f"/proc/{pid}/fd/{descriptor}")
                stack.enter_context(closing(caller))
                if (found := identify(pid)) is None:
                    return
                actor, command = self._processes.actor(pid), self._processes.process(found).command
                if self._outbound.policy.judge(self._outbound.destination(address, port)).verdict is not Verdict.ALLOW:
                    _ = actor.lineage  # read now, while the caller is sure to be there
            except OSError as error:
                code = self._failure(error, address, port)
                return
            finally:
                respond(code)
            with suppress(OSError):
                with connecting:
                    await caller.started(connecting)
                await self._outbound.serve(caller, actor, command)

    def _failure(self, error: OSError, address: Address, port: int) -> int:
        """The errno for a call that the guard cannot take, or 0 to leave the answer to the kernel."""
        if error.errno == errno.EMFILE:
            self._warn(tr("The sandbox has too many connections open, so new ones fail. `ulimit -Hn` sets the limit."))
            return errno.EMFILE
        if error.errno == errno.EADDRINUSE and not is_this_machine(address):
            self._warn(
                tr(
                    "A server in the sandbox listens on port {port}, so no outside host can be reached on it.",
                    port=port,
                )
            )
            return errno.EADDRNOTAVAIL
        return 0
