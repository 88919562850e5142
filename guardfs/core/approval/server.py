"""Serves JSON Lines on a Unix socket. No client, however it behaves, can harm the guard or another client."""

import os
import select
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import trio

from guardfs.base import wire
from guardfs.base.errors import GuardfsError, ProtocolError
from guardfs.base.language import tr
from guardfs.base.wire import Message

MAX_CLIENTS = 128
STALL_SECONDS = 30.0
_BACKLOG_MESSAGES = 4096
_CREDENTIALS = struct.Struct("iII")


class Connection:
    def __init__(self, stream: trio.SocketStream) -> None:
        credentials = stream.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid, self.uid, _ = _CREDENTIALS.unpack(credentials)
        self.watching = False
        self.approver = False
        self.on_close: list[Callable[[], None]] = []
        self.scope = trio.CancelScope()
        self._stream = stream
        self._outbox, self._queued = trio.open_memory_channel[bytes](_BACKLOG_MESSAGES)

    def send(self, message: Message) -> None:
        """Never blocks: a client that has stopped reading is dropped."""
        try:
            self._outbox.send_nowait(wire.encode(message))
        except (trio.WouldBlock, trio.ClosedResourceError):
            self.scope.cancel()

    async def serve(self, handlers: "Handlers", refusal: str | None) -> None:
        try:
            with self.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._deliver)
                    with self._outbox, suppress(trio.BrokenResourceError):
                        try:
                            await self._take_requests(handlers, refusal)
                        except ProtocolError as error:
                            self.send({"ok": False, "error": str(error)})
        finally:
            for callback in self.on_close:
                callback()
            await trio.aclose_forcefully(self._stream)

    async def _deliver(self) -> None:
        with suppress(trio.BrokenResourceError, trio.TooSlowError):
            async for line in self._queued:
                with trio.fail_after(STALL_SECONDS):
                    await self._stream.send_all(line)
        self.scope.cancel()

    async def _take_requests(self, handlers: "Handlers", refusal: str | None) -> None:
        splitter = wire.LineSplitter(wire.MAX_REQUEST_BYTES)
        while True:
            chunk = b""
            with trio.move_on_after(float("inf") if self.watching else STALL_SECONDS):
                chunk = bytes(await self._stream.receive_some())
            if refusal is not None:
                raise ProtocolError(refusal)
            if not chunk:
                return
            for line in splitter.feed(chunk):
                self.send(await self._reply(handlers, line))

    async def _reply(self, handlers: "Handlers", line: bytes) -> Message:
        reply: Message = {}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._cancel_on_hang_up)
            try:
                message = wire.decode(line)
                kind = wire.text_field(message, "type")
                if kind not in handlers:
                    raise ProtocolError(tr("This socket takes the types: {types}.", types=", ".join(sorted(handlers))))
                reply = {"ok": True, **await handlers[kind](message, self)}
            except GuardfsError as error:
                reply = {"ok": False, "error": str(error)}
            except Exception as error:  # a request must never take the guard down with it
                reply = {"ok": False, "error": tr("The request failed: {cause}.", cause=repr(error))}
            nursery.cancel_scope.cancel()
        return reply

    async def _cancel_on_hang_up(self) -> None:
        """Withdraws the question of a hook that was killed. A client that only shut its sending side still waits."""
        poller = select.poll()
        poller.register(self._stream.socket.fileno(), select.POLLHUP)
        await trio.sleep(0.1)
        while not poller.poll(0):
            await trio.sleep(0.1)
        self.scope.cancel()


Handler = Callable[[Message, Connection], Awaitable[Message]]
Handlers = Mapping[str, Handler]


def _reason_to_refuse(connection: Connection) -> str | None:
    """None for the user's own client. The agent has the same uid, so only its PID namespace tells it apart."""
    with suppress(OSError):
        same_namespace = os.readlink(f"/proc/{connection.pid}/ns/pid") == os.readlink("/proc/self/ns/pid")
        if same_namespace and connection.uid == os.getuid():
            return None
    return tr("This socket takes requests only from its user, outside any sandbox.")


async def serve(listener: socket.socket, handlers: Handlers, *, admit_sandboxed: bool = False) -> None:
    """Serves the user's own processes outside any sandbox. With `admit_sandboxed`, it serves whoever can connect."""
    connections: dict[Connection, None] = {}

    async def attend(connection: Connection) -> None:
        try:
            await connection.serve(handlers, None if admit_sandboxed else _reason_to_refuse(connection))
        finally:
            connections.pop(connection, None)

    with trio.socket.from_stdlib_socket(listener) as accepting:
        async with trio.open_nursery() as nursery:
            while True:
                try:
                    accepted, _ = await accepting.accept()
                except OSError:
                    await trio.sleep(0.1)
                    continue
                if len(connections) >= MAX_CLIENTS:
                    oldest = min(connections, key=lambda each: each.watching)
                    oldest.scope.cancel()
                    del connections[oldest]
                connection = Connection(trio.SocketStream(accepted))
                connections[connection] = None
                nursery.start_soon(attend, connection)
