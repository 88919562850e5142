"""Keeps a `connect` of the sandbox's in progress until the guard knows whether the real host accepts it.

Pausing the system call would freeze a program's event loop. So the call goes on, and a listener that drops every packet
swallows its SYN. To accept, the guard connects back from the address that was called: TCP's simultaneous open.
"""

import os
import socket
from contextlib import suppress

import trio

from guardfs.base.hosts import Address, as_address
from guardfs.core.network.dial import connect
from guardfs.core.network.namespace import Namespace, is_unconnected
from guardfs.core.network.ports import family_of
from guardfs.core.network.relay import Socket

_IP_MINTTL, _IPV6_MINHOPCOUNT, _IPV6_FREEBIND, _TCP_REPAIR = 21, 73, 78, 19
_START_SECONDS = 2
_SHORTEST_SLEEP = 0.001  # of epoll. The call usually starts sooner.


class Caller:
    """Made while the call is still paused. Raises `OSError` if the address is taken in the sandbox."""

    def __init__(self, namespace: Namespace, address: Address, port: int, link: str) -> None:
        """`link` is the calling socket's path in /proc."""
        self.address, self.port = address, port
        self._namespace, self._link, self._target = namespace, link, os.readlink(link)
        self._listener = self._bound_socket()
        option = (socket.IPPROTO_IP, _IP_MINTTL) if address.version == 4 else (socket.IPPROTO_IPV6, _IPV6_MINHOPCOUNT)
        self._listener.setsockopt(*option, 255)  # no packet has that many hops left
        self._listener.listen()

    async def started(self, connecting: socket.socket) -> None:
        """Waits for the kernel to give the caller its port. Raises `OSError` if the call failed instead."""
        # The program's `close` then ends in a reset, after all its bytes, which tells it from a `shutdown`.
        connecting.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, -1)
        began = trio.current_time()
        while is_unconnected(connecting):
            if (waited := trio.current_time() - began) > _START_SECONDS:
                raise TimeoutError
            os.sched_yield()
            await trio.sleep(0 if waited < _SHORTEST_SLEEP else waited)
        text, port = connecting.getsockname()[:2]
        self._source = as_address(text) or self.address, port

    def is_open(self) -> bool:
        """Whether the program still has the socket."""
        with suppress(OSError):
            return os.readlink(self._link) == self._target
        return False

    async def accept(self) -> Socket:
        """Raises `OSError` if the caller has given up."""
        client = await connect(self._bound_socket(), *self._source)
        self.close()
        return client

    def refuse(self) -> None:
        """The kernel refuses the next SYN. A stray ACK, which repair mode can send, makes the caller send it now."""
        self.close()
        with suppress(OSError), self._bound_socket() as stray:
            stray.setsockopt(socket.IPPROTO_TCP, _TCP_REPAIR, 1)
            stray.connect((str(self._source[0]), self._source[1]))
            stray.setsockopt(socket.IPPROTO_TCP, _TCP_REPAIR, 0)

    def close(self) -> None:
        self._listener.close()

    def _bound_socket(self) -> socket.socket:
        new = self._namespace.socket(family_of(self.address))
        try:
            new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            if self.address.version == 6:
                new.setsockopt(socket.IPPROTO_IPV6, _IPV6_FREEBIND, 1)
            new.bind((str(self.address), self.port))
        except OSError:
            new.close()
            raise
        return new
