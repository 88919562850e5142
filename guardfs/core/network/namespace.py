"""The sandbox's network namespace, as the guard reaches it: through sockets that the launcher makes there."""

import errno
import marshal
import os
import select
import socket
import struct
from contextlib import suppress

from guardfs.base.kernel import borrow_descriptor
from guardfs.core.network.relay import events_of

# Without an address that is not loopback, the C library would report that there is no network.
OWN_ADDRESSES = ("198.19.255.254", "fdc6:6766:7300:ffff::1")
_BATCH = 16
_SO_NETNS_COOKIE, _TCP_CLOSE = 71, b"\7"
_NEW_ADDRESS, _NEW_ROUTE, _REQUEST_CREATE_ACK = 20, 24, 0x405
_LOOPBACK_INDEX, _LOCAL_TABLE, _LOCAL_ROUTE, _HOST_SCOPE, _BOOT_PROTOCOL, _NO_DAD = 1, 255, 2, 254, 3, 2
_LOCAL_ADDRESS, _OUTPUT_INTERFACE, _SOURCE = 2, 4, 7


class Namespace:
    """For one thread at a time. Each method raises `OSError` once the sandbox has ended."""

    def __init__(self, factory: socket.socket) -> None:
        self._factory = factory
        self._spare: dict[int, list[int]] = {}
        factory.settimeout(5)

    def borrow(self, pid: int, descriptor: int) -> socket.socket:
        """A duplicate of a process's socket. Raises `OSError` unless it is a new TCP socket of this namespace."""
        borrowed = borrow_descriptor(pid, descriptor)
        try:
            found = socket.socket(fileno=borrowed)
        except OSError:
            # Closing a file of the overlay waits for the guard's other loop, which is free to answer.
            os.close(borrowed)
            raise
        with suppress(OSError):
            if is_unconnected(found) and _cookie(found) == self._cookie:
                return found
        found.close()
        raise OSError(errno.EPROTOTYPE, "not a new TCP socket")

    def socket(self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
        spare = self._spare.setdefault(family, []) if kind == socket.SOCK_STREAM else []
        if not spare:
            count = _BATCH if kind == socket.SOCK_STREAM else 1
            self._factory.send(marshal.dumps((int(family), int(kind), protocol, count)))
            reply, descriptors, _, _ = socket.recv_fds(self._factory, 16, count, socket.MSG_CMSG_CLOEXEC)
            if not descriptors:
                code = int(reply or errno.EPIPE) or errno.EMFILE
                raise OSError(code, os.strerror(code))
            spare += descriptors
        return socket.socket(family, kind, protocol, spare.pop())

    def route_everything_here(self) -> None:
        """Makes every address local, so that the guard can listen on any. IPv6 may be switched off."""
        with self.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
            self._cookie = _cookie(netlink)
            _configure(netlink, socket.AF_INET, OWN_ADDRESSES[0])
            with suppress(OSError):
                _configure(netlink, socket.AF_INET6, OWN_ADDRESSES[1])


def is_unconnected(tcp: socket.socket) -> bool:
    """False too while the failure of its last `connect` waits to be read."""
    is_closed = tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == _TCP_CLOSE
    return is_closed and not events_of(tcp, 0) & select.POLLERR


def _cookie(member: socket.socket) -> bytes:
    """Identifies a socket's namespace. A program in the sandbox may have made another."""
    return member.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)


def _configure(netlink: socket.socket, family: int, text: str) -> None:
    # Two fixed messages, packed here because importing pyroute2 takes longer than all the rest of this mode's start.
    address = socket.inet_pton(family, text)
    header = struct.pack("=BBBBI", family, 8 * len(address), _NO_DAD, 0, _LOOPBACK_INDEX)
    _request(netlink, _NEW_ADDRESS, header + _attribute(_LOCAL_ADDRESS, address))
    header = struct.pack("=8BI", family, 0, 0, 0, _LOCAL_TABLE, _BOOT_PROTOCOL, _HOST_SCOPE, _LOCAL_ROUTE, 0)
    source = _attribute(_SOURCE, address) if family == socket.AF_INET else b""
    _request(netlink, _NEW_ROUTE, header + _attribute(_OUTPUT_INTERFACE, struct.pack("=I", _LOOPBACK_INDEX)) + source)


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value


def _request(netlink: socket.socket, kind: int, body: bytes) -> None:
    # With a destination named, the kernel checks the sender's rights, and not those of the socket's maker.
    netlink.sendto(struct.pack("=IHHII", 16 + len(body), kind, _REQUEST_CREATE_ACK, 0, 0) + body, (0, 0))
    if code := -struct.unpack_from("=i", netlink.recv(4096), 16)[0]:
        raise OSError(code, os.strerror(code))
