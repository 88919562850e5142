"""Copies bytes between the two ends of a connection, inside the kernel where it can.

When the command ends, what it has sent is still passed on, unless the host reads nothing for ten seconds.
"""

import fcntl
import os
import select
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from termios import TIOCOUTQ
from typing import TypeAlias, TypeVar

import trio

from guardfs.core.network.budget import descriptors, has_room

Socket = trio.socket.SocketType
Stream: TypeAlias = "Socket | trio.SSLStream[trio.SocketStream]"
Count = Callable[[int], None]
Direction = Callable[[], Awaitable[None]]
Result = TypeVar("Result")
_READABLE, _WRITABLE = trio.lowlevel.wait_readable, trio.lowlevel.wait_writable
_CHUNK = 1 << 16
_PIPE_BYTES = 1 << 20
_SPLICE = os.SPLICE_F_NONBLOCK | os.SPLICE_F_MOVE
_STALLED_SECONDS = _KEEPALIVE_SECONDS = 10
_IDLE_SECONDS = 0.5
_BYTES_ACKED = slice(120, 128)  # in `struct tcp_info`
_spare_pipes: list[tuple[int, int]] = []
_owed: set[Socket] = set()  # outer ends for which the sandbox may still have bytes


async def relay(inner: Socket, outer: Socket, outward: Direction, inward: Direction) -> None:
    """Runs both directions until they have ended or an end is gone. Raises a failure, after resetting both ends."""
    sending = {inner, outer}

    async def run(direction: Direction, source: Socket) -> None:
        await direction()
        sending.remove(source)
        if source is inner:
            _owed.discard(outer)
        if sending:
            await _gone(source, outer if source is inner else inner)
        _owed.discard(outer)
        nursery.cancel_scope.cancel()

    _owed.add(outer)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run, inward, outer)
            await run(outward, inner)
    except* (OSError, trio.BrokenResourceError):
        reset_on_close(inner, outer)
        raise
    finally:
        if outer in _owed:  # cut short, which must not look like the end of the stream
            _owed.remove(outer)
            reset_on_close(inner, outer)


async def drain() -> bool:
    """Once the sandbox has ended, waits until what it sent is on its way. False if a receiver stopped reading."""
    progress, since = None, 0.0
    while _owed:
        acked = {each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 128)[_BYTES_ACKED] for each in _owed}
        is_sending = any(map(_has_unsent, _owed))  # if not, and nothing moves, what is left waits for a question
        if acked != progress:
            progress, since = acked, trio.current_time()
        elif trio.current_time() - since > (_STALLED_SECONDS if is_sending else _IDLE_SECONDS):
            return not is_sending
        await trio.sleep(0.01)
    return True


def _has_unsent(end: Socket) -> bool:
    return any(fcntl.ioctl(end, TIOCOUTQ, bytes(4))) and not events_of(end, 0)


async def _gone(source: Socket, target: Socket) -> None:
    """Waits until a source that has ended is also closed, which only a reset tells, and its bytes have arrived."""
    source.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # a caller resets once its FIN is acknowledged
    pause = 0.05
    while not events_of(source, 0) or _has_unsent(target):
        await trio.sleep(pause)
        pause = min(2 * pause, 1)


async def pump(source: Stream, target: Stream, count: Count = lambda size: None) -> None:
    """Copies until the source ends, and passes that end on."""
    while True:
        if isinstance(source, Socket):
            await trio.lowlevel.wait_readable(source)
        if isinstance(source, Socket) and isinstance(target, Socket) and has_room(2):
            size = await _splice(source, target)
        else:
            size = len(chunk := await receive(source))
            await send_all(target, chunk)
        if not size:
            break
        count(size)
    send_eof(target)


def send_eof(target: Stream) -> None:
    with suppress(OSError):
        (target if isinstance(target, Socket) else target.transport_stream.socket).shutdown(socket.SHUT_WR)


async def _splice(source: Socket, target: Socket) -> int:
    """Moves what a readable source has. Only a connection with bytes on their way holds a pipe."""
    with descriptors(2):
        reader, writer = pipe = _spare_pipes.pop() if _spare_pipes else _new_pipe()
        left = 0
        try:
            size = left = await _when_ready(
                lambda: os.splice(source.fileno(), writer, _PIPE_BYTES, flags=_SPLICE), source, _READABLE
            )
            while left:
                left -= await _when_ready(
                    partial(os.splice, reader, target.fileno(), left, flags=_SPLICE), target, _WRITABLE
                )
            return size
        finally:
            if left or len(_spare_pipes) > 4:
                os.close(reader)
                os.close(writer)
            else:
                _spare_pipes.append(pipe)


async def receive(source: Stream, size: int = _CHUNK) -> bytes:
    if not isinstance(source, Socket):
        return bytes(await source.receive_some(size))
    return await _when_ready(partial(os.read, source.fileno(), size), source, _READABLE)


async def send_all(target: Stream, data: bytes) -> None:
    if not isinstance(target, Socket):
        await target.send_all(data)
        return
    view = memoryview(data)
    while view:
        view = view[await _when_ready(partial(os.write, target.fileno(), view), target, _WRITABLE) :]


async def _when_ready(call: Callable[[], Result], end: Socket, wait: Callable[[Socket], Awaitable[None]]) -> Result:
    """Trio's own calls take a turn of its loop each, even when the socket is ready. A connection would pay a dozen."""
    while True:
        try:
            return call()
        except BlockingIOError:
            await wait(end)


def events_of(connection: Socket | socket.socket, wanted: int) -> int:
    poller = select.poll()
    poller.register(connection.fileno(), wanted)
    return sum(events for _, events in poller.poll(0))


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
