"""Publishes the sandbox's servers on the host's loopback, for a browser or a login's callback."""

import errno
import socket
from contextlib import ExitStack, suppress
from functools import partial

import trio

from guardfs.base.hosts import Address, as_address
from guardfs.core.network.budget import descriptors
from guardfs.core.network.dial import connect
from guardfs.core.network.namespace import Namespace
from guardfs.core.network.ports import family_of, listening_ports
from guardfs.core.network.relay import Socket, pump, relay, reset_on_close, without_delay

_CHECK_SECONDS = 1


class Inbound:
    def __init__(self, namespace: Namespace, nursery: trio.Nursery, init_pid: int) -> None:
        self._namespace, self._nursery, self._init_pid = namespace, nursery, init_pid
        self.published: dict[int, list[Address]] = {}  # where each port's servers listen inside
        self.ever_published: set[int] = set()  # a connection can outlast its listener

    def publish(self, address: Address, port: int) -> bool:
        """A server is about to listen there. False if the port is taken on the host. Raises `OSError`."""
        if port not in self.published:
            with ExitStack() as stack:
                stack.enter_context(descriptors(2))
                listeners = []
                for family, loopback in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
                    try:
                        listener = socket.create_server((loopback, port), family=family, backlog=512)
                        listeners.append(stack.enter_context(trio.socket.from_stdlib_socket(listener)))
                    except OSError as error:
                        if error.errno == errno.EADDRINUSE:
                            return False
                stack.callback(self.published.pop, port)
                self.ever_published.add(port)
                self._nursery.start_soon(self._serve, port, listeners, stack.pop_all())
        self.published[port] = list(dict.fromkeys([address, *self.published.get(port, ())]))
        return True

    async def _serve(self, port: int, listeners: list[Socket], stack: ExitStack) -> None:
        with stack:
            async with trio.open_nursery() as nursery:
                for listener in listeners:
                    nursery.start_soon(self._accept, listener, port)
                await trio.sleep(_CHECK_SECONDS)
                while port in await trio.to_thread.run_sync(listening_ports, self._init_pid):
                    await trio.sleep(_CHECK_SECONDS)
                nursery.cancel_scope.cancel()

    async def _accept(self, listener: Socket, port: int) -> None:
        while True:
            try:
                client, _ = await listener.accept()
                self._nursery.start_soon(self._relay, client, port)
            except OSError:  # out of descriptors
                await trio.sleep(0.1)

    async def _relay(self, client: Socket, port: int) -> None:
        with client:
            try:
                with descriptors(2), await self._connect(port) as server:
                    await relay(
                        server, without_delay(client), partial(pump, server, client), partial(pump, client, server)
                    )
            except* OSError:
                reset_on_close(client)

    async def _connect(self, port: int) -> Socket:
        for address in _reaching(self.published.get(port, [])):
            with suppress(OSError):
                return await connect(self._namespace.socket(family_of(address)), address, port)
        raise ConnectionRefusedError


def _reaching(addresses: list[Address]) -> list[Address]:
    loopbacks = {4: as_address("127.0.0.1"), 6: as_address("::1")}
    return [(loopbacks[each.version] or each) if each.is_unspecified else each for each in addresses]
