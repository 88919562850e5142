"""In the guard's process: runs the commands that the caller sends, and replies with how each ended.

A request is one packet of descriptors: a socket for the reply, a file that holds the request's JSON, the command's
three streams, and the reading ends of its two outputs. Anything sent on that socket cancels the command.
"""

import marshal
import math
import os
import signal
import socket
import struct
from contextlib import suppress

import psutil
import trio

from guardfs.api.descriptors import REQUEST_DESCRIPTORS, content_of, memory_file, rights
from guardfs.base import wire
from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.base.wire import Message
from guardfs.core.approval.requests import Answer, Request
from guardfs.core.process.procfs import identify
from guardfs.core.sandbox.launcher_client import Event, Sandbox
from guardfs.hooks.ask_api import refusal_json
from guardfs.runtime.guard import Guard

_MAX_REFUSALS = 1000  # for one command
_KILL_INTERVAL = 0.01
_KILLED = 128 + signal.SIGKILL


class CommandServer:
    """`asks_anew` lets each command ask about what was just denied to another."""

    def __init__(self, channel: socket.socket, asks_anew: bool, guard: Guard, sandbox: Sandbox) -> None:
        self._channel = trio.socket.from_stdlib_socket(channel)
        self._guard, self._asks_anew = guard, asks_anew
        self._refusals: dict[int, list[Message]] = {}  # of each running command, by its keeper's pid
        self._is_ending = False
        self._folder = guard.policy.workspaces[0]
        sandbox.job["serves_commands"] = True
        sandbox.on("requests", lambda event: guard.nursery.start_soon(self._serve, event))
        sandbox.on("exited", lambda _: setattr(self, "_is_ending", True))
        guard.broker.on_refusal.append(self._note_refusal)

    async def _serve(self, event: Event) -> None:
        """Ends when the caller shuts the channel. The launcher then ends the sandbox."""
        with trio.socket.socket(fileno=event.descriptor) as self._launcher, suppress(ConnectionError):
            await self._channel.send(wire.encode({"session": self._guard.session, "workspace": self._folder}))
            space = socket.CMSG_SPACE(4 * REQUEST_DESCRIPTORS)
            while ancillary := (await self._channel.recvmsg(1, space, socket.MSG_CMSG_CLOEXEC))[1]:
                self._guard.nursery.start_soon(self._attend, memoryview(ancillary[0][2]).cast("i").tolist())
        self._is_ending = True

    async def _attend(self, descriptors: list[int]) -> None:
        (caller_fd, request_fd), streams, outputs = descriptors[:2], descriptors[2:5], descriptors[5:]
        request = wire.decode(content_of(request_fd))
        os.close(request_fd)
        keeper = _Keeper()
        with trio.socket.socket(fileno=caller_fd) as caller, keeper.link:
            await keeper.start(self._launcher, self._command(request), streams)
            reply = await self._run(keeper, request, caller)
            if self._is_ending:
                return  # with no reply, the caller learns that the sandbox has ended
            with suppress(ConnectionError):
                await trio.SocketStream(caller).send_all(wire.encode(reply))
                while await caller.recv(16):  # until the caller has read the output
                    pass
            caller.close()
            async with trio.open_nursery() as nursery:
                for output in outputs:
                    nursery.start_soon(_discard, output)
                await keeper.wait_for(None)
                self._guard.processes.keepers.pop(keeper.pid, None)

    def _command(self, request: Message) -> bytes:
        """As the keeper takes it."""
        folder = os.path.normpath(os.path.join(self._folder, request["cwd"]))
        variables = {"PWD": folder} | request["env"]
        encoded = {
            os.fsencode(name): None if value is None else os.fsencode(value) for name, value in variables.items()
        }
        return marshal.dumps(([os.fsencode(word) for word in request["argv"]], os.fsencode(folder), encoded))

    async def _run(self, keeper: "_Keeper", request: Message, caller: trio.socket.SocketType) -> Message:
        if (command := identify(await keeper.wait_for("forked"))) is None:
            return {"kind": "SetupError", "error": tr("The sandbox cannot start another process. End some, and retry.")}
        keeper.pid = command.parent
        self._guard.processes.keepers[keeper.pid] = command.identity
        refused = self._refusals[keeper.pid] = []
        if self._asks_anew:
            self._guard.broker.forget_denials()
        with suppress(ConnectionError):
            await keeper.link.send(b"go")
        with trio.move_on_after(math.inf if request["timeout"] is None else request["timeout"]) as limit:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cancel_when_readable, caller, limit)
                await keeper.wait_for("exited")
                nursery.cancel_scope.cancel()
        if is_cut_short := "exited" not in keeper.events and limit.cancel_called:
            await keeper.kill_all()
        del self._refusals[keeper.pid]
        if code := keeper.events.get("no-folder"):
            text = tr(
                "Cannot start in {folder}: {cause}. Name a folder that the sandbox can see.",
                folder=printable(request["cwd"]),
                cause=os.strerror(code),
            )
            return {"kind": "UsageError", "error": text}
        return {"returncode": keeper.events.get("exited", _KILLED), "refused": refused, "timed_out": is_cut_short}

    def _note_refusal(self, request: Request, answer: Answer) -> None:
        """A refusal with no known process belongs to the running command, if there is only one."""
        lineage = request.actor.lineage if request.actor else []
        keepers = [lineage[-1].parent] if lineage else list(self._refusals)
        refused = self._refusals.get(keepers[0]) if len(keepers) == 1 else None
        if refused is not None and len(refused) < _MAX_REFUSALS:
            refused.append(request.details | refusal_json(request, answer))


class _Keeper:
    """The guard's side of one command's keeper. core/sandbox/keeper.py is the other."""

    def __init__(self) -> None:
        link, self._far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.link = trio.socket.from_stdlib_socket(link)
        self.link.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.pid = 0
        self.events: dict[str, int] = {}

    async def start(self, launcher: trio.socket.SocketType, command: bytes, streams: list[int]) -> None:
        """Closes the streams."""
        with self._far_end, memory_file(command) as file, suppress(OSError):
            await launcher.sendmsg([b"."], rights(self._far_end.fileno(), file.fileno(), *streams))
        for stream in streams:
            os.close(stream)

    async def wait_for(self, wanted: str | None) -> int:
        """Returns the pid that sent this event, or 0 once the keeper has ended."""
        while True:
            try:
                packet, ancillary, _, _ = await self.link.recvmsg(256, socket.CMSG_SPACE(12))
            except ConnectionResetError:
                continue  # it ended with the order unread
            if not packet:
                return 0
            name, *values = marshal.loads(packet)
            self.events[name] = values[0] if values else 0
            if name == wanted:
                return int(struct.unpack_from("i", ancillary[0][2])[0])

    async def kill_all(self) -> None:
        """Kills the keeper's descendants until it ends, which it does when it has none."""
        while True:
            with suppress(psutil.Error):
                keeper = psutil.Process(self.pid)
                for process in keeper.children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
                keeper.resume()  # a command may have stopped it
            with trio.move_on_after(_KILL_INTERVAL):
                await self.wait_for(None)
                return


async def _cancel_when_readable(caller: trio.socket.SocketType, scope: trio.CancelScope) -> None:
    await trio.lowlevel.wait_readable(caller)
    scope.cancel()


async def _discard(output: int) -> None:
    """Reads what a command's background jobs go on writing. They would otherwise block, or get SIGPIPE."""
    async with trio.lowlevel.FdStream(output) as stream:
        async for _ in stream:
            pass
