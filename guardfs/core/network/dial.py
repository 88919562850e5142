"""Opens connections to addresses that have been judged already."""

import errno
import os
import select
import socket
from contextlib import nullcontext, suppress
from itertools import chain, zip_longest

import trio

from guardfs.base.hosts import Address
from guardfs.core.network.budget import descriptors
from guardfs.core.network.ports import family_of
from guardfs.core.network.relay import Socket, Stream, events_of, without_delay

_NEXT_ADDRESS_SECONDS = 0.2


async def connect(new: socket.socket, address: Address, port: int) -> Socket:
    """Takes the socket over, and closes it if that fails."""
    try:
        new.setblocking(False)
        if (code := new.connect_ex((str(address), port))) == errno.EINPROGRESS:
            if not events_of(new, select.POLLOUT):
                await trio.lowlevel.wait_writable(new)
            code = new.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        new.close()
        raise
    return without_delay(trio.socket.from_stdlib_socket(new))


async def dial(addresses: list[Address], port: int) -> Socket:
    """Connects to whichever address answers first, by Happy Eyeballs (RFC 8305). Raises `OSError`.

    `trio.open_tcp_stream` would look the name up again, and so could reach an address that was not checked.
    """
    if len(addresses) == 1:
        return await connect(socket.socket(family_of(addresses[0])), addresses[0], port)
    connected: list[Socket] = []

    async def attempt(address: Address, failed: trio.Event) -> None:
        with suppress(OSError), descriptors(1) if len(nursery.child_tasks) > 1 else nullcontext():
            connected.append(await dial([address], port))
            nursery.cancel_scope.cancel()
        failed.set()

    families = ([each for each in addresses if each.version == v] for v in dict.fromkeys(a.version for a in addresses))
    try:
        async with trio.open_nursery() as nursery:
            for address in filter(None, chain(*zip_longest(*families))):
                nursery.start_soon(attempt, address, failed := trio.Event())
                with trio.move_on_after(_NEXT_ADDRESS_SECONDS):
                    await failed.wait()
        if not connected:
            raise ConnectionRefusedError
        return connected.pop(0)
    finally:
        for spare in connected:
            spare.close()


async def start_tls(server: Socket, host: str) -> Stream:
    """Checks the certificate against the guard's own trust. Raises `trio.BrokenResourceError`."""
    import ssl

    context = await trio.to_thread.run_sync(ssl.create_default_context)
    stream = trio.SSLStream(trio.SocketStream(server), context, server_hostname=host, https_compatible=True)
    await stream.do_handshake()
    return stream
