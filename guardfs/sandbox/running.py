"""The guard's end of the conversation with the launcher."""

import marshal
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import trio

from guardfs.base.errors import SetupError
from guardfs.sandbox.spawning import Spawned

Whom = Literal["command", "group", "foreground", "all"]
_ANCILLARY_BYTES = socket.CMSG_SPACE(12) + socket.CMSG_SPACE(4)


class Event(NamedTuple):
    name: str
    values: tuple[Any, ...]
    sender: int  # a pid, as the guard sees it
    descriptor: int | None


class Sandbox:
    """Fill in `job` and `handlers`, then `run`.

    Events: `ready`; `terminal-probe` and `terminal`, with descriptors of the terminal and of its master;
    `command`, from the child just before its exec;
    `listener`, with the exec gate's descriptor, or `no-listener`, with the errno;
    `stopped`, with the signal; `exited`, with the status; and `job`, with the argv of a process left behind.
    """

    def __init__(self, spawned: Spawned, job: dict[str, Any]) -> None:
        self.job = job | {"streams": spawned.streams, "terminal": None, "gate": None}
        self.handlers: dict[str, list[Callable[[Event], None]]] = {}
        self._spawned = spawned

    def on(self, name: str, handler: Callable[[Event], None]) -> None:
        self.handlers.setdefault(name, []).append(handler)

    def signal(self, number: int, whom: Whom) -> None:
        """`group` is the command's process group, and `foreground` that of the sandbox's terminal."""
        with suppress(OSError):
            self._spawned.channel.send(marshal.dumps((int(number), whom)), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def kill(self) -> None:
        self._spawned.process.kill()

    async def run(self) -> int:
        """Returns the command's exit status once every process of the sandbox has ended."""
        process, channel = self._spawned.process, self._spawned.channel
        os.pwrite(self._spawned.job_file, marshal.dumps(self.job), 0)
        os.close(self._spawned.job_file)
        with suppress(OSError):
            channel.send(b"go", socket.MSG_NOSIGNAL)
        status, started = None, False
        while event := await self._next_event():
            started = started or event.name == "command"
            status = event.values[0] if event.name == "exited" else status
            for handle in self.handlers.get(event.name, ()):
                handle(event)
        ended = os.pidfd_open(process.pid) if process.returncode is None else None
        if ended is not None:
            await trio.lowlevel.wait_readable(ended)
            os.close(ended)
        complaint = process.communicate()[1].decode(errors="replace").strip()
        if not started:
            raise SetupError(f"Cannot start the sandbox: {complaint or f'bubblewrap ended with {process.returncode}'}")
        return 137 if status is None else int(status)

    async def _next_event(self) -> Event | None:
        channel = self._spawned.channel
        await trio.lowlevel.wait_readable(channel)
        try:
            packet, ancillary, _, _ = channel.recvmsg(4096, _ANCILLARY_BYTES, socket.MSG_CMSG_CLOEXEC)
        except ConnectionResetError:
            return await self._next_event()  # it ended with an order unread; what it sent is still to come
        if not packet:
            return None
        numbers = {kind: struct.unpack_from("i", data)[0] for _, kind, data in ancillary}
        name, *values = marshal.loads(packet)
        return Event(name, tuple(values), numbers[socket.SCM_CREDENTIALS], numbers.get(socket.SCM_RIGHTS))
