"""The guard's side of one command's keeper. core/sandbox/keeper.py is the other."""

import marshal
import select
import socket
import struct
from contextlib import suppress
from typing import Self

import trio

from guardfs.api.descriptors import memory_file, rights
from guardfs.core.process.procfs import Identity, identify

_KILL_INTERVAL = 0.01


class Keeper:
    """Its events are `forked`, from its child; `no-folder`, with an errno; and `exited`, with the command's status."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self.pid = 0
        self.command: Identity | None = None  # the child, once it waits for a command
        self.events: dict[str, int] = {}

    @classmethod
    async def order(cls, launcher: trio.socket.SocketType) -> Self:
        """Has the launcher fork a keeper, and does not wait for that."""
        link, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with far_end:
            await launcher.sendmsg([b"."], rights(far_end.fileno()))
        return cls(link)

    async def is_ready(self) -> bool:
        """Waits until the child can take a command. False if it could not be forked, or has been killed."""
        found = identify(await self.wait_for("forked"))
        poller = select.poll()
        poller.register(self._link, select.POLLIN)
        if found is not None and not poller.poll(0):
            self.command, self.pid = found.identity, found.parent
        return self.command is not None

    def give(self, command: bytes, streams: list[int]) -> None:
        with memory_file(command) as file, suppress(ConnectionError):
            self._link.sendmsg([b"."], rights(file.fileno(), *streams), socket.MSG_NOSIGNAL)

    async def wait_for(self, wanted: str | None) -> int:
        """Returns the pid that sent this event, or 0 once the keeper has ended."""
        while True:
            try:
                packet, ancillary, _, _ = self._link.recvmsg(256, socket.CMSG_SPACE(12), socket.MSG_DONTWAIT)
            except BlockingIOError:
                await trio.lowlevel.wait_readable(self._link)
                continue
            except ConnectionResetError:
                continue  # it ended with the command unread
            if not packet:
                return 0
            name, *values = marshal.loads(packet)
            self.events[name] = values[0] if values else 0
            if name == wanted:
                return int(struct.unpack_from("i", ancillary[0][2])[0])

    async def kill_all(self) -> None:
        """Kills the keeper's descendants until it ends, which it does when it has none."""
        while True:
            await trio.to_thread.run_sync(self._kill_descendants)
            with trio.move_on_after(_KILL_INTERVAL):
                await self.wait_for(None)
                return

    def _kill_descendants(self) -> None:
        import psutil

        with suppress(psutil.Error):
            keeper = psutil.Process(self.pid)
            for process in keeper.children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            keeper.resume()  # a command may have stopped it

    def close(self) -> None:
        self._link.close()
