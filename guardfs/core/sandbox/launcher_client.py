"""The launcher's client: sends it the job and signals, and dispatches the events that it reports."""

import marshal
import os
import signal
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import trio

from guardfs.base.errors import SetupError
from guardfs.base.kernel import pidfd_open, syscall_number
from guardfs.base.language import tr
from guardfs.core.sandbox.spawn import Spawned, respawn

Whom = Literal["command", "group", "all"]
_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGCONT)
_ANCILLARY_BYTES = socket.CMSG_SPACE(12) + socket.CMSG_SPACE(4)


class Event(NamedTuple):
    name: str
    values: tuple[Any, ...]
    sender: int  # a pid, as the guard sees it
    descriptor: int | None


class Sandbox:
    """A sandbox that has been spawned. Fill in `job`, register handlers with `on`, then call `run`.

    Events: `ready`; `terminal-probe` and `terminal`, with descriptors of the terminal and of its master;
    `sockets`, with the socket on which the launcher makes others, after whose handlers the launcher goes on;
    `command`, from the child just before its exec;
    `listener`, with the exec gate's descriptor, or `no-listener`, with the errno;
    `started`, with the number of processes and threads so far, after `count_started` and before `exited`;
    `stopped`, with the signal; `exited`, with the status; and `job`, with the argv of a process left behind.
    """

    def __init__(self, spawned: Spawned, job: dict[str, Any]) -> None:
        landlock = [syscall_number(name) for name in ("landlock_create_ruleset", "landlock_restrict_self")]
        self.job: dict[str, Any] = job | {
            "streams": spawned.streams,
            "terminal": None,
            "gate": None,
            "network": False,
            "processes": None,
            "landlock": landlock,
        }
        self.handlers: dict[str, list[Callable[[Event], None]]] = {}
        self.before_job: list[Callable[[int], Awaitable[None]]] = []  # each is given the waiting launcher's pid
        self._spawned = spawned
        self._has_job = self._started = False
        self._held_orders: list[bytes] = []
        self._ended_early_by: int | None = None
        self.on("ready", self._give_job)
        self.on("command", self._note_start)

    def on(self, name: str, handler: Callable[[Event], None]) -> None:
        self.handlers.setdefault(name, []).append(handler)

    def signal(self, number: int, whom: Whom) -> None:
        """Sends a signal to the command, to its process group, or to all processes of the sandbox.

        A signal waits until there is a command to get it. While the sandbox is still being built, it ends that.
        """
        order = marshal.dumps((int(number), whom))
        if self._started:
            self._send(order)
        elif self._has_job or number in _JOB_CONTROL:
            self._held_orders.append(order)
        else:
            self._ended_early_by = number
            self.kill()

    def count_started(self) -> None:
        """Asks for the event `started`. Call it only once there is a command."""
        self._send(b"count")

    def kill(self) -> None:
        if self._spawned.process.returncode is None:
            # bubblewrap's child stays in this group until it has built the sandbox, and then reads the channel.
            os.killpg(self._spawned.process.pid, signal.SIGKILL)
            self._spawned.channel.shutdown(socket.SHUT_WR)

    async def run(self) -> int:
        """Returns the command's exit status once every process of the sandbox has ended."""
        process, status = self._spawned.process, None
        while event := await self._next_event():
            status = event.values[0] if event.name == "exited" else status
            for step in self.before_job if event.name == "ready" else ():
                await step(event.sender)
            for handle in self.handlers.get(event.name, ()):
                handle(event)
            if event.name == "sockets":
                self._send(b"go")
        ended = pidfd_open(process.pid) if process.returncode is None else None
        if ended is not None:
            await trio.lowlevel.wait_readable(ended)
            os.close(ended)
        complaint = process.communicate()[1].decode(errors="replace").strip()
        if self._ended_early_by is not None:
            return 128 + self._ended_early_by
        if not self._has_job and (again := respawn(self._spawned, complaint)):
            self._spawned, self.job["streams"] = again, again.streams
            try:
                return await self.run()
            finally:
                again.process.kill()
        if not self._started:
            raise SetupError(
                tr(
                    "Cannot start the sandbox: {cause}",
                    cause=complaint or tr("bubblewrap ended with {status}", status=process.returncode),
                )
            )
        return 137 if status is None else int(status)

    def _give_job(self, _: Event) -> None:
        os.pwrite(self._spawned.job_file, marshal.dumps(self.job), 0)
        for descriptor in (self._spawned.job_file, *self._spawned.inheritance.pipes):
            os.close(descriptor)
        self._has_job = True
        self._send(b"go")

    def _note_start(self, _: Event) -> None:
        self._started = True
        for order in self._held_orders:
            self._send(order)

    def _send(self, packet: bytes) -> None:
        with suppress(OSError):
            self._spawned.channel.send(packet, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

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
