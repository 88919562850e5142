"""Copies bytes between two sockets inside the kernel."""

import errno
import fcntl
import os
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

import trio

Socket = trio.socket.SocketType
Count = Callable[[int], None]
_PIPE_BYTES = 1 << 20
_SPLICE = os.SPLICE_F_NONBLOCK | os.SPLICE_F_MOVE
_spare_pipes: list[tuple[int, int]] = []


async def pump(source: Socket, target: Socket, count: Count = lambda size: None) -> None:
    """Until the source ends, which is then passed on. Only a connection with bytes on their way holds a pipe."""
    while True:
        await trio.lowlevel.wait_readable(source)
        reader, writer = pipe = _spare_pipes.pop() if _spare_pipes else _new_pipe()
        left = 0
        try:
            with suppress(BlockingIOError):
                if not (left := os.splice(source.fileno(), writer, _PIPE_BYTES, flags=_SPLICE)):
                    with suppress(OSError):
                        target.shutdown(socket.SHUT_WR)
                    return
            count(left)
            while left:
                try:
                    left -= os.splice(reader, target.fileno(), left, flags=_SPLICE)
                except BlockingIOError:
                    await trio.lowlevel.wait_writable(target)
        finally:
            if left or len(_spare_pipes) > 4:
                os.close(reader)
                os.close(writer)
            else:
                _spare_pipes.append(pipe)


# Trio's own calls take a turn of its loop each, even when the socket is ready. A connection would pay for a dozen.


async def receive(source: Socket, size: int) -> bytes:
    while True:
        with suppress(BlockingIOError):
            return os.read(source.fileno(), size)
        await trio.lowlevel.wait_readable(source)


async def send_all(target: Socket, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(target.fileno(), view) :]
        except BlockingIOError:
            await trio.lowlevel.wait_writable(target)


def events_of(connection: Socket | socket.socket, wanted: int) -> int:
    poller = select.poll()
    poller.register(connection.fileno(), wanted)
    return sum(events for _, events in poller.poll(0))


async def dial(family: int, address: str, port: int) -> Socket:
    server = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        if (code := server.connect_ex((address, port))) == errno.EINPROGRESS:
            if not events_of(server, select.POLLOUT):
                await trio.lowlevel.wait_writable(server)
            code = server.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        server.close()
        raise
    return without_delay(trio.socket.from_stdlib_socket(server))


def reset_on_close(*sockets: Socket) -> None:
    """The peer then sees an error, and not a stream that has merely ended."""
    for each in sockets:
        with suppress(OSError):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def without_delay(connection: Socket) -> Socket:
    """The client has already gathered its bytes as it saw fit."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _new_pipe() -> tuple[int, int]:
    pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with suppress(OSError):  # past the user's limit, a pipe keeps its small size
        fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return pipe
