"""Publishes the sandbox's servers on the host's loopback, for a browser or a login's callback."""

import errno
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress

import trio

from guardfs.base.hosts import Address, as_address
from guardfs.base.language import tr
from guardfs.core.network.namespace import Namespace
from guardfs.core.network.ports import family_of, listening_ports
from guardfs.core.network.relay import Socket, pump, reset_on_close, without_delay

_CHECK_SECONDS = 1
_MAX_PORTS = 256


class Inbound:
    def __init__(self, namespace: Namespace, nursery: trio.Nursery, init_pid: int, warn: Callable[[str], None]) -> None:
        self._namespace, self._nursery, self._init_pid, self._warn = namespace, nursery, init_pid, warn
        self.published: dict[int, list[Address]] = {}  # where each port's servers listen inside

    def publish(self, address: Address, port: int) -> None:
        """A server is about to listen there."""
        if port in self.published:
            self.published[port] = [address, *(each for each in self.published[port] if each != address)]
            return
        listeners = []
        for family, loopback in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            try:
                listeners.append(socket.create_server((loopback, port), family=family, backlog=512))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    self._warn(
                        tr("Port {port} is taken on the host, so only the sandbox reaches its server.", port=port)
                    )
                    break
        else:
            if len(self.published) < _MAX_PORTS:
                self.published[port] = [address]
                self._nursery.start_soon(self._serve, port, listeners)
                return
        for listener in listeners:
            listener.close()

    async def _serve(self, port: int, listeners: list[socket.socket]) -> None:
        with ExitStack() as stack:
            stack.callback(self.published.pop, port)
            async with trio.open_nursery() as nursery:
                for listener in listeners:
                    nursery.start_soon(
                        self._accept, stack.enter_context(trio.socket.from_stdlib_socket(listener)), port
                    )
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
            for address in _reaching(self.published.get(port, [])):
                with (
                    suppress(OSError),
                    trio.socket.from_stdlib_socket(self._namespace.socket(family_of(address))) as server,
                ):
                    await server.connect((str(address), port))
                    try:
                        async with trio.open_nursery() as nursery:
                            nursery.start_soon(pump, without_delay(server), client)
                            await pump(without_delay(client), server)
                    except* OSError:
                        reset_on_close(client, server)
                    return
            reset_on_close(client)


def _reaching(addresses: list[Address]) -> list[Address]:
    loopbacks = {4: as_address("127.0.0.1"), 6: as_address("::1")}
    return [(loopbacks[each.version] or each) if each.is_unspecified else each for each in addresses]
